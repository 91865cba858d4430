"""Finds out who a caller is and what it may do, as a kubelet does."""

import asyncio
import hashlib
import math
from typing import TYPE_CHECKING, Any, NamedTuple

import orjson
from aiohttp import typedefs, web

from kwokfast.config.settings import Settings
from kwokfast.kube.client import Client
from kwokfast.kube.errors import ApiError
from kwokfast.kube.objects.types import Object
from kwokfast.kubelet.server.replies import HttpError
from kwokfast.logs import warn_sparingly

if TYPE_CHECKING:
    from kwokfast.kubelet.server.client_certificates import PeerCertificate

_TOKEN_REVIEWS = "/apis/authentication.k8s.io/v1/tokenreviews"
_ACCESS_REVIEWS = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
_FRONT_PROXY = "/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication"
_AGGREGATED = ("/apis", "/openapi/")
# Probes have no credentials, and may share this port.
_ALWAYS_OPEN = ("/healthz", "/livez", "/readyz")
_SUBRESOURCES = {"stats": "stats", "metrics": "metrics", "discovery": "metrics", "apis": "metrics"}
_SESSIONS = ("exec", "attach", "portForward")
_KEPT_SECONDS, _REFUSAL_KEPT_SECONDS, _MOST_KEPT = 120.0, 10.0, 1024


class _UserInfo(NamedTuple):
    name: str
    groups: list[str]
    more: Object  # its uid and extra


class Authorizer:
    def __init__(self, settings: Settings, client: Client) -> None:
        self._settings, self._client = settings, client
        self._reviews: dict[bytes, tuple[float, Object]] = {}
        self._front_proxy: tuple[float, Object] = -math.inf, {}  # until when it is kept, and it
        # Callers must not be able to flood the API server through us.
        self._turns = asyncio.Semaphore(4)

    @web.middleware
    async def middleware(
        self, request: web.Request, handler: typedefs.Handler
    ) -> web.StreamResponse:
        is_open = self._settings.anonymous_auth or request.path in _ALWAYS_OPEN
        if not is_open and not await self._is_the_aggregator(request):
            await self.admit(request)
        return await handler(request)

    async def admit(self, request: web.Request) -> str:
        """Return the caller's name, or raise Refusal. Nobody anonymous gets past this."""
        user = self._certified(request) or await self._by_token(request)
        if user is None:
            raise HttpError(
                401, "this needs a client certificate or a token that is valid, over TLS"
            )
        if not self._settings.reviews_access:
            return user.name
        area = request.path.split("/")[1]
        # A session runs something, whichever method opens it.
        verb = "create" if area in _SESSIONS or request.method == "POST" else "get"
        subresource = _SUBRESOURCES.get(area, "proxy")
        asked = {"verb": verb, "version": "v1", "resource": "nodes", "subresource": subresource}
        spec = {"user": user.name, "groups": user.groups, "resourceAttributes": asked} | user.more
        if not (await self._review(_ACCESS_REVIEWS, spec)).get("allowed"):
            raise HttpError(403, f"{user.name!r} may not {verb} nodes/{subresource}")
        return user.name

    async def would_admit(self, request: web.Request) -> bool:
        """For a route that is open to anybody, and so must not fail with a review."""
        try:
            await self.admit(request)
        except (HttpError, ApiError):
            return False
        return True

    def _certified(self, request: web.Request) -> _UserInfo | None:
        peer: PeerCertificate | None = request.get_extra_info("peercert")
        if peer and peer.error:
            warn_sparingly(
                "client certificate",
                "a caller counts as anonymous, as its certificate is not of --client-ca-file's CAs",
                issuer=peer.own.issuer.rfc4514_string()[:200],
                openssl_error=peer.error,
            )
        if not peer or peer.error or not peer.common_names:
            return None
        return _UserInfo(peer.common_names[-1], [*peer.organizations, "system:authenticated"], {})

    async def _is_the_aggregator(self, request: web.Request) -> bool:
        """Whether an API server asks for metrics, on behalf of a caller whom it has checked."""
        peer: PeerCertificate | None = request.get_extra_info("peercert")
        if not (peer and self._settings.metrics_api and request.path.startswith(_AGGREGATED)):
            return False
        async with self._turns:
            if self._client.steady.now() >= self._front_proxy[0]:
                self._front_proxy = (
                    self._client.steady.now() + _KEPT_SECONDS,
                    await self._read_front_proxy(),
                )
        known = self._front_proxy[1]
        names = orjson.loads(known.get("requestheader-allowed-names") or "[]")
        is_named = not names or any(name in names for name in peer.common_names[-1:])
        return is_named and peer.is_signed_by(
            known.get("requestheader-client-ca-file", "").encode()
        )

    async def _read_front_proxy(self) -> Object:
        try:
            return dict(
                (await self._client.call("GET", _FRONT_PROXY, "configmaps")).get("data", {})
            )
        except ApiError as error:
            if error.status not in (403, 404):
                raise
            error.report("learn the API server's certificate for metrics.k8s.io")
            return {}

    async def _by_token(self, request: web.Request) -> _UserInfo | None:
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        is_usable = scheme.lower() == "bearer" and token.strip() and token.isascii()
        if not (self._settings.authentication_token_webhook and request.secure and is_usable):
            return None
        status = await self._review(_TOKEN_REVIEWS, {"token": token.strip()})
        if not status.get("authenticated"):
            return None
        user = status["user"]
        more = {field: user[field] for field in ("uid", "extra") if field in user}
        return _UserInfo(user["username"], user.get("groups", []), more)

    async def _review(self, path: str, spec: Object) -> Any:
        if self._settings.dry_run:
            # It would print the request, and a token with it.
            raise HttpError(503, "callers cannot be checked under --dry-run")
        key, now = hashlib.sha256(orjson.dumps(spec)).digest(), self._client.steady.now()
        if (kept := self._reviews.get(key)) and now < kept[0]:
            return kept[1]
        async with self._turns:
            resource = path.rpartition("/")[2]
            answer = await self._client.call("POST", path, resource, {"spec": spec}, fenced=False)
        status = answer.get("status") or {}
        if len(self._reviews) >= _MOST_KEPT:
            del self._reviews[next(iter(self._reviews))]
        is_granted = status.get("authenticated") or status.get("allowed")
        self._reviews[key] = now + (_KEPT_SECONDS if is_granted else _REFUSAL_KEPT_SECONDS), status
        return status
