"""Where the API server is, and how to open a connection to it, directly or through a proxy."""

import asyncio
import base64
import contextlib
import dataclasses
import functools
import ipaddress
import re
import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import SplitResult, unquote, urljoin, urlsplit

from kwokfast.kube.http import Connection

_DEFAULT_PORTS = {"http": 80, "https": 443, "socks5": 1080, "socks5h": 1080}


@dataclass(frozen=True)
class Endpoint:
    secure: bool
    host: str
    port: int
    prefix: str = ""
    server_name: str = ""
    proxy: SplitResult | None = field(default=None, repr=False)  # it may hold a password

    @classmethod
    def parse(
        cls, server: str, server_name: str, proxy_url: str, environ: Mapping[str, str]
    ) -> "Endpoint":
        """Raise ValueError, without the URLs: either can hold a password."""
        url = _split(server if "://" in server else f"https://{server}", ("https", "http"))
        if url is None:
            raise ValueError("the server is not an address like https://HOST:PORT")
        host = url.hostname or ""
        proxy_url = proxy_url or proxy_from_environment(url.scheme, host, environ)
        proxy = None
        if proxy_url:
            proxy_url = proxy_url if "://" in proxy_url else f"http://{proxy_url}"
            if (proxy := _split(proxy_url, tuple(_DEFAULT_PORTS))) is None:
                raise ValueError("the proxy is not an http, https or socks5 URL")
        return cls(
            url.scheme == "https", host, _port(url), url.path.rstrip("/"), server_name, proxy
        )

    @property
    def authority(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    def __str__(self) -> str:
        return f"{'https' if self.secure else 'http'}://{self.authority}{self.prefix}"

    @property
    def _is_relayed(self) -> bool:
        """Proxies allow CONNECT only to TLS as a rule, so plain requests go to the proxy itself."""
        return bool(self.proxy and self.proxy.scheme.startswith("http") and not self.secure)

    @functools.cached_property
    def request_parts(self) -> tuple[str, str]:
        """What stands before a request's path, and the headers that say where it goes."""
        headers = f"Host: {self.authority}\r\n"
        if self.proxy and self._is_relayed:
            return f"http://{self.authority}", headers + _proxy_login(self.proxy)
        return "", headers

    def follow(self, location: str, environ: Mapping[str, str]) -> tuple["Endpoint", str]:
        """Return where a redirect leads, and its whole path. Raise ValueError if it may not."""
        url = _split(
            urljoin(f"{self}/", location), ("https",) if self.secure else ("https", "http")
        )
        if url is None:
            raise ValueError("it redirects to a place that is no address, or lacks TLS")
        path = (url.path or "/") + (f"?{url.query}" if url.query else "")
        origin = Endpoint.parse(f"{url.scheme}://{url.netloc}", "", "", environ)
        if (origin.secure, origin.authority) == (self.secure, self.authority):
            return self, path
        if not self.secure and not (
            is_loopback(self.host) and is_loopback(origin.host) and not origin.secure
        ):
            raise ValueError(f"it redirects to {origin}; give that as the server")
        return dataclasses.replace(origin, proxy=self.proxy or origin.proxy), path

    async def connect(self, tls: ssl.SSLContext | None) -> Connection:
        loop = asyncio.get_running_loop()
        name = (self.server_name or self.host) if tls else None
        if self.proxy is None:
            opening = loop.create_connection(
                Connection, self.host, self.port, ssl=tls, server_hostname=name
            )
            return (await opening)[1]
        if self._is_relayed:
            secure = self.proxy.scheme == "https" or None
            opening = loop.create_connection(
                Connection, self.proxy.hostname or "", _port(self.proxy), ssl=secure
            )
            return (await opening)[1]
        open_tunnel = _socks_tunnel if self.proxy.scheme.startswith("socks") else _http_tunnel
        transport = await open_tunnel(self.proxy, self)
        connection = Connection()
        try:
            if tls:
                secured = await loop.start_tls(transport, connection, tls, server_hostname=name)
                connection.connection_made(secured or transport)
            else:
                transport.set_protocol(connection)
                connection.connection_made(transport)
        except BaseException:
            transport.abort()
            raise
        return connection


def is_loopback(host: str) -> bool:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


class _Tunnel(asyncio.Protocol):
    """Reads a proxy's answer to CONNECT, which has a head and no body."""

    def __init__(self) -> None:
        self.status: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        self._head = b""

    def data_received(self, data: bytes) -> None:
        self._head += data
        if b"\r\n\r\n" in self._head or len(self._head) > 65536:
            self.connection_lost(None)

    def connection_lost(self, error: Exception | None) -> None:
        if not self.status.done():
            match = re.match(rb"HTTP/1\.[01] ([0-9]{3})", self._head)
            self.status.set_result(match[1].decode() if match else "nothing")


def _proxy_login(proxy: SplitResult) -> str:
    if not proxy.username:
        return ""
    secret = f"{unquote(proxy.username)}:{unquote(proxy.password or '')}"
    return f"Proxy-Authorization: Basic {base64.b64encode(secret.encode()).decode()}\r\n"


async def _http_tunnel(proxy: SplitResult, target: Endpoint) -> asyncio.Transport:
    transport, tunnel = await asyncio.get_running_loop().create_connection(
        _Tunnel, proxy.hostname or "", _port(proxy), ssl=proxy.scheme == "https" or None
    )
    head = f"CONNECT {target.authority} HTTP/1.1\r\nHost: {target.authority}\r\n"
    head += _proxy_login(proxy)
    try:
        transport.write(f"{head}\r\n".encode())
        if (status := await tunnel.status) != "200":
            raise ConnectionError(f"the proxy answered {status}")
    except BaseException:
        transport.abort()
        raise
    return transport


async def _socks_tunnel(proxy: SplitResult, target: Endpoint) -> asyncio.Transport:
    from python_socks import ProxyError, ProxyType
    from python_socks.async_.asyncio import Proxy

    username, password = (part and unquote(part) for part in (proxy.username, proxy.password))
    socks = Proxy(ProxyType.SOCKS5, proxy.hostname or "", _port(proxy), username, password, True)
    try:
        opened = await socks.connect(target.host, target.port)
    except ProxyError as error:
        raise ConnectionError(f"the proxy refused: {error}") from None
    return (await asyncio.get_running_loop().create_connection(asyncio.Protocol, sock=opened))[0]


def _split(url: str, schemes: tuple[str, ...]) -> SplitResult | None:
    with contextlib.suppress(ValueError):
        parts = urlsplit(url)
        if re.fullmatch(r"[!-~]+", url) and parts.scheme in schemes and parts.hostname:
            parts.hostname.encode("idna")
            return parts if _port(parts) else None
    return None


def _port(url: SplitResult) -> int:
    return _DEFAULT_PORTS[url.scheme] if url.port is None else url.port


def proxy_from_environment(scheme: str, host: str, environ: Mapping[str, str]) -> str:
    """Follow Go: HTTPS_PROXY or HTTP_PROXY, but not for loopback or what NO_PROXY names."""

    def variable(name: str) -> str:
        return environ.get(name.upper()) or environ.get(name, "")

    for rule in variable("no_proxy").lower().replace(" ", "").split(","):
        with contextlib.suppress(ValueError):
            if ipaddress.ip_address(host) in ipaddress.ip_network(rule, strict=False):
                return ""
        domain = re.sub(r":[0-9]+$", "", rule).lstrip("*.")
        if rule == "*" or (domain and f".{host}".endswith(f".{domain}")):
            return ""
    return "" if is_loopback(host) else variable(f"{scheme}_proxy")
