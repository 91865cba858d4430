"""Finds the cluster as kubectl would, and keeps its credentials fresh."""

import asyncio
import functools
import re
import ssl
import tempfile
import time
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

from kwokfast.config.files.schema import convert
from kwokfast.errors import ConfigError
from kwokfast.kube.auth import client_library
from kwokfast.kube.auth.kubeconfig import KubeContext, find_target
from kwokfast.kube.auth.kubeconfig_login import KubeconfigLogin
from kwokfast.kube.auth.secrets import CredentialError, Secrets
from kwokfast.kube.endpoint import Endpoint, is_loopback
from kwokfast.kube.pacing import MAX_BACKOFF
from kwokfast.logs import log, warn_sparingly

_MIN_REFRESH_GAP = 1.0


class Credentials:
    """`tls` and `headers` are current whenever `stale` is false."""

    def __init__(
        self, endpoint: Endpoint, target: KubeContext, source: Callable[[], Awaitable[Secrets]]
    ) -> None:
        self.endpoint = endpoint
        self.namespace = target.namespace
        self.tls: ssl.SSLContext | None = None
        self.headers = ""
        self._verify = target.cluster.get("insecure-skip-tls-verify") is not True
        self._impersonation = _impersonation(target)
        self._source = source
        self._secrets = Secrets()
        self._loaded_at = self._due = 0.0
        self._refreshing: asyncio.Task[None] | None = None

    @property
    def own_namespace(self) -> str:
        """The namespace that this process runs in, or outside a cluster kube-system."""
        return _pod_namespace() or "kube-system"

    @property
    def stale(self) -> bool:
        return time.monotonic() >= self._due

    def expire(self) -> None:
        """Have the credentials read again, after the server has rejected them."""
        self._due = min(self._due, self._loaded_at + _MIN_REFRESH_GAP)

    async def refresh(self) -> None:
        """Read them again. A slow source is left running, and the old ones serve meanwhile."""
        if self._refreshing is None or self._refreshing.done():
            self._refreshing = asyncio.create_task(self._refresh())
            await asyncio.wait([self._refreshing], timeout=_MIN_REFRESH_GAP)

    async def load(self) -> None:
        secrets, old = await self._source(), self._secrets
        same_tls = (secrets.ca, secrets.certificate, secrets.key) == (
            old.ca,
            old.certificate,
            old.key,
        )
        if self.endpoint.secure and not (self.tls and same_tls):
            self.tls = _tls_context(secrets, self._verify)
        # Like kubectl, send no secret in the clear; loopback is the exception.
        private = self.endpoint.secure or is_loopback(self.endpoint.host)
        sent = header("Authorization", secrets.authorization) if private else ""
        self.headers = sent + self._impersonation
        self._secrets, self._loaded_at = secrets, time.monotonic()
        self._due = self._loaded_at + secrets.lifetime

    async def _refresh(self) -> None:
        try:
            await self.load()
        except CredentialError as error:
            self._loaded_at = time.monotonic()
            self._due = self._loaded_at + MAX_BACKOFF
            warn_sparingly("credentials", "cannot refresh the credentials; retrying", cause=error)


async def find_credentials(
    kubeconfig: str, context: str, master: str, environ: Mapping[str, str]
) -> Credentials:
    target = _target(kubeconfig, context, master, environ)
    place = target.source if target else "--master" if master else "in-cluster credentials"
    try:
        if target is None and environ.get("KUBERNETES_SERVICE_HOST") and _in_pod(master):
            server = master or client_library.in_cluster_secrets(environ)[0]
            target = KubeContext(place, {"server": server}, {}, _pod_namespace())

            async def source() -> Secrets:
                return client_library.in_cluster_secrets(environ)[1]

            credentials = Credentials(Endpoint.parse(server, "", "", environ), target, source)
        elif target or master:
            credentials = _from_kubeconfig(
                target or KubeContext(place, {}, {}), kubeconfig, master, environ
            )
        else:
            raise ConfigError(
                "no cluster is configured; pass --kubeconfig, set KUBECONFIG, "
                "or start a local one with `kwokfast cluster up`"
            )
        await credentials.load()
    except ConfigError:
        raise
    except (CredentialError, ValueError) as error:
        raise ConfigError(f"{place}: {str(error).strip()}") from None
    return credentials


def header(name: str, value: str) -> str:
    """Return one header line, or nothing for an empty value."""
    if re.search(r"[\x00-\x1f\x7f]", value):
        raise CredentialError(f"the value for {name} has a line break or control character")
    return f"{name}: {value}\r\n" if value else ""


def _target(
    kubeconfig: str, context: str, master: str, environ: Mapping[str, str]
) -> KubeContext | None:
    elsewhere = master or environ.get("KUBERNETES_SERVICE_HOST")
    if elsewhere and kubeconfig and not Path(kubeconfig).expanduser().exists():
        # kwok goes on in the same way, and command lines written for it may rely on that.
        log.warning("--kubeconfig does not exist, so it is not used", file=kubeconfig)
        return None
    return find_target(kubeconfig, context, environ)


def _in_pod(master: str) -> bool:
    return not master or (client_library.SERVICE_ACCOUNT / "token").exists()


def _pod_namespace() -> str:
    path = client_library.SERVICE_ACCOUNT / "namespace"
    return path.read_text().strip() if path.exists() else ""


def _from_kubeconfig(
    target: KubeContext, kubeconfig: str, master: str, environ: Mapping[str, str]
) -> Credentials:
    cluster = target.cluster
    try:
        endpoint = Endpoint.parse(
            _with_scheme(master or cluster.get("server", ""), target),
            cluster.get("tls-server-name", ""),
            cluster.get("proxy-url", ""),
            environ,
        )
    except ValueError as error:
        raise ConfigError(f"{'--master' if master else target.source}: {error}") from None
    reread = functools.partial(find_target, kubeconfig, target.context, environ)
    return Credentials(endpoint, target, KubeconfigLogin(target, str(endpoint), reread).secrets)


def _with_scheme(server: str, target: KubeContext) -> str:
    """As kubectl does, take a bare address for plain HTTP unless something speaks for TLS."""
    if "://" in server:
        return server
    fields = (*target.cluster, *target.user)
    has_tls = any("certificate" in name or name == "insecure-skip-tls-verify" for name in fields)
    port = re.search(r":([0-9]+)(/|\Z)", server)
    return f"{'https' if has_tls or not port or port[1].endswith('443') else 'http'}://{server}"


def _impersonation(target: KubeContext) -> str:
    def field(name: str, model: type[Any]) -> Any:
        return convert(target.user.get(name, model()), model, f"{target.source}: {name}")

    pairs = [("User", field("as", str)), ("Uid", field("as-uid", str))]
    pairs += [("Group", group) for group in field("as-groups", list[str])]
    for key, values in field("as-user-extra", dict[str, list[str]]).items():
        pairs += [(f"Extra-{quote(key, safe='')}", value) for value in values]
    return "".join(header(f"Impersonate-{name}", value) for name, value in pairs)


def _tls_context(secrets: Secrets, verify: bool) -> ssl.SSLContext:
    # Not create_default_context: from Python 3.13 its strict checks reject older cluster CAs.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    try:
        if not verify:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        elif secrets.ca:
            context.load_verify_locations(cadata=secrets.ca.decode("ascii", "ignore"))
        else:
            context.load_default_certs()
    except (ssl.SSLError, ValueError):
        raise CredentialError("certificate-authority: not a PEM certificate") from None
    if secrets.certificate or secrets.key:
        try:
            load_pair(context, secrets.certificate + b"\n" + secrets.key)
        except ssl.SSLError:
            raise CredentialError(
                "client-certificate and client-key are not a matching, unencrypted PEM pair"
            ) from None
    return context


def load_pair(context: ssl.SSLContext, pem: bytes) -> None:
    """The standard library loads a certificate and its key only from a file."""
    with tempfile.NamedTemporaryFile() as file:
        file.write(pem)
        file.flush()
        context.load_cert_chain(file.name, password=b"")
