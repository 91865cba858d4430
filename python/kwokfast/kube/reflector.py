"""List, then watch, for ever. The bytes go to a sink; only versions and errors come back."""

import asyncio
import functools
import random
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import Any, Protocol, TypeVar
from urllib.parse import urlencode

import orjson

from kwokfast.clock import REAL_WAITS, pause
from kwokfast.kube.client import JSON, METADATA_EVENTS, METADATA_LIST, Client, Request
from kwokfast.kube.errors import ApiError
from kwokfast.kube.http import Response
from kwokfast.kube.pacing import backoff, patiently
from kwokfast.logs import log

R = TypeVar("R")

PAGE_SIZE = 500
# A healthy watch may say nothing at all, so only its punctual end shows that it was alive.
WATCH_SECONDS = (28, 34)
SILENCE_GRACE = 6.0
_HEALTHY_SECONDS = 1.0


class Sink(Protocol):
    def begin_list(self) -> None: ...

    def list_page(self, body: bytes) -> tuple[str, str]:
        """Return the page's version and continue token. Raise ValueError if it is no list."""

    def end_list(self) -> None: ...

    def begin_watch(self) -> None: ...

    def feed(self, chunk: bytes) -> tuple[str, str | None]:
        """Return the version reached, or "", and the Status of any ERROR event."""


class Reflector:
    def __init__(
        self,
        client: Client,
        path: str,
        sink: Sink,
        query: Mapping[str, str] | None = None,
        *,
        accept: str = JSON,
    ) -> None:
        """`accept` is for its lists, and may be METADATA_LIST."""
        self._accept = accept
        self.synced = asyncio.Event()
        self.version = ""
        self.relists = 0
        self.resource = path.rpartition("/")[2]
        self._client, self._path, self._sink, self._query = client, path, sink, dict(query or {})

    async def run(self) -> None:
        failures, listed, interrupted = 0, False, False
        doing = f"watch {self.resource}"
        while True:
            started, version, retry_after = self._client.steady.now(), self.version, 0.0
            try:
                if not listed:
                    await self._list()
                    listed, version = True, self.version
                elif interrupted:
                    await self._check_history()
                interrupted, started = False, self._client.steady.now()
                await self._watch()
            except ApiError as error:
                if error.is_expired:
                    log.info("the watch expired; listing again", resource=self.resource)
                    listed = False
                    self.relists += 1
                else:
                    error.report(doing)
                    retry_after = error.retry_after
                    interrupted = interrupted or error.status == 0
            else:
                if self._client.steady.now() - started > _HEALTHY_SECONDS:
                    failures = 0
                    continue
            failures = 1 if self.version != version and not interrupted else failures + 1
            await pause(backoff(failures, retry_after))

    async def _list(self) -> None:
        self._sink.begin_list()
        query: dict[str, object] = {"limit": PAGE_SIZE}
        while True:
            ask = functools.partial(self._client.send, self._request(query, timeout=65.0))
            response = await _page(ask, query, self.resource)
            _check(response)
            try:
                version, query["continue"] = self._sink.list_page(response.body)
            except ValueError as error:
                raise self._client.not_kubernetes(f"its list cannot be read: {error}") from None
            if not query["continue"]:
                break
        self._sink.end_list()
        self.version = version
        self.synced.set()

    async def _watch(self) -> None:
        # Beside a simulated clock the server is on this machine, and its timers can run fast.
        seconds = random.randint(*WATCH_SECONDS) * (1000 if REAL_WAITS.are_heeded else 1)
        query = {
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": self.version,
            "timeoutSeconds": seconds,
        }
        request = self._request(query, timeout=seconds + SILENCE_GRACE)._replace(exempt=True)

        def consume(chunk: bytes) -> None:
            version, status = self._sink.feed(chunk)
            self.version = version or self.version
            if status is not None:
                response = _status_response(status)
                self._client.raise_if_retryable(request, response)
                raise ApiError.from_response(response)

        self._sink.begin_watch()
        _check(await self._client.send(request, consume))

    async def _check_history(self) -> None:
        """A server restored from a backup is behind us, and would stay silent without a word."""
        response = await self._client.send(self._request({"limit": 1}, timeout=30.0, bare=True))
        _check(response)
        try:
            behind = int(orjson.loads(response.body)["metadata"]["resourceVersion"]) < int(
                self.version
            )
        except (ValueError, KeyError, TypeError):
            return
        if behind:
            raise ApiError(410, "the server is behind the version that was last seen")

    def _request(self, query: Mapping[str, object], timeout: float, bare: bool = False) -> Request:
        path = f"{self._path}?{urlencode({**({} if bare else self._query), **query})}"
        is_partial_watch = "watch" in query and self._accept == METADATA_LIST
        accept = METADATA_EVENTS if is_partial_watch else self._accept
        return Request("GET", path, self.resource, accept=accept, timeout=timeout)


def _check(response: Response) -> None:
    if response.status != 200:
        raise ApiError.from_response(response)


async def list_objects(
    client: Client,
    path: str,
    query: Mapping[str, str] | None = None,
    *,
    accept: str = JSON,
    exempt: bool = False,
) -> AsyncIterator[dict[str, Any]]:
    """Yield every object of one listing."""
    page_query, resource = {**(query or {}), "limit": str(PAGE_SIZE)}, path.rpartition("/")[2]
    while True:
        target = f"{path}?{urlencode(page_query)}"
        ask = functools.partial(client.call, "GET", target, resource, accept=accept, exempt=exempt)
        page = await _page(ask, page_query, resource)
        for item in page.get("items") or ():
            yield item
        page_query["continue"] = page.get("metadata", {}).get("continue")
        if not page_query["continue"]:
            return


async def _page(ask: Callable[[], Awaitable[R]], query: Mapping[str, object], resource: str) -> R:
    """Ask for a later page again in place: a long list that began anew might never end."""
    return await (patiently(ask, f"list {resource}") if "continue" in query else ask())


def _status_response(status: str) -> Response:
    """Return an ERROR event, which comes inside a 200, as the response it stands for."""
    try:
        fields = orjson.loads(status)
        wait = (fields.get("details") or {}).get("retryAfterSeconds", "")
        return Response(int(fields["code"]), status.encode(), str(wait).encode())
    except (ValueError, KeyError, TypeError, AttributeError):
        return Response(500, status.encode())
