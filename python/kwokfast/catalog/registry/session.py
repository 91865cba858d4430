"""HTTP to registries: logins, redirects and patience with 429."""

import asyncio
import os
import ssl
from collections.abc import Collection, Mapping
from typing import NamedTuple

import aiohttp
import orjson
from yarl import URL

from kwokfast.catalog.registry.challenges import bearer_challenge
from kwokfast.catalog.registry.credentials import Keychain, Login
from kwokfast.catalog.registry.errors import RegistryError
from kwokfast.kube.endpoint import is_loopback, proxy_from_environment
from kwokfast.kube.errors import retry_after_seconds
from kwokfast.kube.pacing import backoff

MAX_BODY_BYTES = 4 << 20
_MAX_REDIRECTS = _MAX_ATTEMPTS = 5
_MAX_WAIT_SECONDS = 60.0


class Reply(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: bytes
    url: URL
    challenges: list[str]


class RegistrySession:
    """`plain_hosts` may be reached over http, as may loopback, if they do not speak TLS."""

    def __init__(
        self, http: aiohttp.ClientSession, keychain: Keychain, plain_hosts: Collection[str] = ()
    ) -> None:
        self._http, self._keychain, self._plain_hosts = http, keychain, plain_hosts
        self._schemes: dict[str, str] = {}
        # For each repository: the Authorization of each origin that has asked for one.
        self._authorizations: dict[tuple[str, str], dict[URL, str]] = {}

    async def get(self, host: str, repository: str, path: str, accept: str) -> bytes:
        reply, answered = await self._get_from(host, repository, path, accept), set[URL]()
        while reply.status == 401 and (asker := reply.url.origin()) not in answered:
            if len(answered) > _MAX_REDIRECTS:
                break
            answered.add(asker)
            # A challenge from wherever a redirect has led is not the registry's, and gets no login.
            login = await self._keychain.login(host) if asker == self._origin(host) else None
            authorization = await self._answer(reply, host, repository, login)
            self._authorizations.setdefault((host, repository), {})[asker] = authorization
            reply = await self._get_from(host, repository, path, accept)
        if reply.status != 200:
            raise RegistryError(_describe(reply, host))
        return reply.body

    def _origin(self, host: str) -> URL:
        address = "registry-1.docker.io" if host == "docker.io" else host
        try:
            return URL(f"{self._schemes.get(host, 'https')}://{address}").origin()
        except ValueError:
            raise RegistryError(f"{host} is not a host that can be reached") from None

    def _may_be_plain(self, url: URL) -> bool:
        return (
            is_loopback(url.host or "")
            or url.authority in self._plain_hosts
            or url.host in self._plain_hosts
        )

    async def _get_from(self, host: str, repository: str, path: str, accept: str) -> Reply:
        origin, known = self._origin(host), self._authorizations.get((host, repository), {})
        try:
            return await self._follow(origin / "v2" / repository / path, known, accept)
        except _Unreachable as error:
            # A host with no port of its own has its plain one at 80, and may have nothing at 443.
            lacks_tls = isinstance(error, _NotTls)
            worth_trying = lacks_tls or (origin.is_default_port() and self._may_be_plain(origin))
            if origin.scheme == "http" or error.origin != origin or not worth_trying:
                raise
            if not self._may_be_plain(origin):
                remedy = f"pass --plain-http {host} if that is intended"
                raise RegistryError(f"{error}; {remedy}") from None
            self._schemes[host] = "http"
            return await self._get_from(host, repository, path, accept)

    async def _answer(self, reply: Reply, host: str, repository: str, login: Login | None) -> str:
        """Return the Authorization that meets a 401's challenge."""
        if (given := bearer_challenge(reply.challenges)) is None:
            if login is None:
                raise RegistryError(_describe(reply, host))
            return login.basic
        if login and login.registry_token:
            return f"Bearer {login.registry_token}"
        realm = _parse_url(given.get("realm", ""))
        if realm.scheme != "https" and not (
            reply.url.scheme == "http" and self._may_be_plain(realm)
        ):
            raise RegistryError(f"{host} names a token server that does not use TLS")
        # A mirror may know the repository by another name, and says so in its challenge.
        scopes = given.get("scope", "").split() or [f"repository:{repository}:pull"]
        service = {"service": given.get("service", host)}
        if login and login.identity_token:
            form = service | {
                "scope": " ".join(scopes),
                "grant_type": "refresh_token",
                "refresh_token": login.identity_token,
                "client_id": "kwokfast",
            }
            granted = await self._patiently(realm, {}, form)
        else:
            url = realm.update_query([*service.items(), *(("scope", each) for each in scopes)])
            proof = {url.origin(): login.basic} if login else {}
            granted = await self._follow(url, proof, "application/json")
        if granted.status != 200:
            raise RegistryError(_describe(granted, host))
        try:
            fields = orjson.loads(granted.body)
            return f"Bearer {fields.get('token') or fields['access_token']}"
        except (ValueError, KeyError, AttributeError):
            raise RegistryError(f"the token server of {host} sent no token") from None

    async def _follow(self, url: URL, authorizations: Mapping[URL, str], accept: str) -> Reply:
        home = url.origin()
        for _ in range(_MAX_REDIRECTS + 1):
            own = authorizations.get(url.origin())
            secret = {"Authorization": own} if own else {}
            reply = await self._patiently(url, {"Accept": accept} | secret)
            if reply.status not in (301, 302, 303, 307, 308):
                return reply
            url = _parse_url(reply.headers.get("Location", ""), url)
            if url.scheme != "https" and not (home.scheme == "http" and self._may_be_plain(url)):
                raise RegistryError(f"{home.authority} redirects to a place without TLS")
        raise RegistryError(f"{home.authority} redirects more than {_MAX_REDIRECTS} times")

    async def _patiently(
        self, url: URL, headers: dict[str, str], form: dict[str, str] | None = None
    ) -> Reply:
        for attempt in range(1, _MAX_ATTEMPTS + 1):
            reply = await self._request(url, headers, form)
            asked = retry_after_seconds(reply.headers.get("Retry-After", ""))
            if (
                reply.status not in (429, 502, 503, 504)
                or asked > _MAX_WAIT_SECONDS
                or attempt == _MAX_ATTEMPTS
            ):
                break
            await asyncio.sleep(backoff(attempt + 1, asked))
        return reply

    async def _request(
        self, url: URL, headers: dict[str, str], form: dict[str, str] | None
    ) -> Reply:
        # aiohttp's own messages quote URLs, and a redirect's query is often a signature.
        where = url.origin().authority
        try:
            async with self._http.request(
                "POST" if form else "GET",
                url,
                headers=headers,
                data=form,
                allow_redirects=False,
                proxy=proxy_from_environment(url.scheme, url.host or "", os.environ) or None,
            ) as response:
                body = bytearray()
                async for chunk in response.content.iter_any():
                    body += chunk
                    if len(body) > MAX_BODY_BYTES:
                        raise RegistryError(
                            f"{where} sent more than the limit of {MAX_BODY_BYTES >> 20} MiB"
                        )
                challenges = response.headers.getall("WWW-Authenticate", [])
                return Reply(response.status, response.headers, bytes(body), url, challenges)
        except aiohttp.ClientConnectorCertificateError:
            raise RegistryError(
                f"the certificate of {where} is not trusted; pass its CA with --ca-file"
            ) from None
        except (aiohttp.ClientSSLError, ssl.SSLError):
            raise _NotTls(f"{where} does not speak TLS", url) from None
        except (aiohttp.ClientError, OSError, ValueError) as error:
            cause = error.strerror if isinstance(error, OSError) else None
            raise _Unreachable(
                f"cannot reach {where}: {cause or type(error).__name__}", url
            ) from None


class _Unreachable(RegistryError):
    def __init__(self, message: str, url: URL) -> None:
        super().__init__(message)
        self.origin = url.origin()


class _NotTls(_Unreachable):
    pass


def _parse_url(text: str, base: URL | None = None) -> URL:
    try:
        url = (base or URL()).join(URL(text, encoded=True))
        if url.host:
            return url.with_user(None)
    except ValueError:
        pass
    raise RegistryError("the registry gave an address that is no URL")


def _describe(reply: Reply, host: str) -> str:
    """Use only the status: a body may echo what was sent."""
    meanings = {
        401: f"not authorized; run `docker login {host}`, or check the name",
        403: "access is denied",
        404: "not found",
        429: "too many requests; log in, or try again later",
    }
    return f"{host} answered {reply.status}: {meanings.get(reply.status, 'an unexpected status')}"
