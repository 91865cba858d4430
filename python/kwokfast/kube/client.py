"""Sends requests over pooled connections."""

import asyncio
import os
import re
import ssl
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple
from urllib.parse import quote

import orjson

from kwokfast._core import VERSION
from kwokfast.clock import REAL_WAITS, STEADY, Clock
from kwokfast.histogram import Histogram
from kwokfast.kube.auth.credentials import Credentials
from kwokfast.kube.dry_run import print_write
from kwokfast.kube.endpoint import Endpoint
from kwokfast.kube.errors import ApiError
from kwokfast.kube.fence import LeaderFence
from kwokfast.kube.gathering import Gathering
from kwokfast.kube.http import Connection, Patience, Response
from kwokfast.kube.pacing import TokenBucket
from kwokfast.kube.pipelining import PATIENCE_SECONDS, Pipelining
from kwokfast.kube.rounds import Rounds

JSON = "application/json"
MERGE_PATCH = "application/merge-patch+json"
STRATEGIC_PATCH = "application/strategic-merge-patch+json"
# The reply that costs the server least; `reply_version` reads it.
METADATA_ONLY = (
    "application/vnd.kubernetes.protobuf;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,"
    "application/json"
)
METADATA_LIST = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
METADATA_EVENTS = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"

_CONNECT_SECONDS = 10.0
# Load balancers drop idle connections without a word.
_MAX_IDLE_SECONDS = 50.0
_MAX_REDIRECTS = 10
_LARGEST_GROUP = 8
_LEAST_HEAD_BYTES = 300  # of an API server's reply
_LEAST_PATIENT_SECONDS = 3.0
_NEW_POD = b'"ADDED'  # a search for it would be slow if it ended in so common a byte as a quote
# The others would turn a write into a read.
_REDIRECTS = (307, 308)
_READ_REDIRECTS = (301, 302, 303, *_REDIRECTS)

_PLAIN_NAME = re.compile(r"[a-z0-9.-]*").fullmatch
_USUAL = frozenset((200, 201, 404, 409))

_Idle = tuple[Connection, ssl.SSLContext | None, float]


class Request(NamedTuple):
    method: str
    path: str
    resource: str  # for counters and messages, such as "nodes/status"
    body: bytes = b""
    content_type: str = JSON
    accept: str = JSON
    timeout: float = 30.0
    headers: str = ""
    exempt: bool = False  # from the client-side rate limit
    fenced: bool = True  # a write that only the leader may send


# What came of one request of a batch. None means that nobody knows, so it must be sent again.
BatchOutcome = Response | ApiError | None


class Client:
    """Never makes a request wait for a connection: callers bound how many they have open."""

    def __init__(
        self,
        credentials: Credentials,
        qps: float = 0.0,
        burst: int = 0,
        *,
        dry_run: bool = False,
        steady: Clock = STEADY,
        paced_by: Clock | None = None,
    ) -> None:
        """`steady` is a real clock. `qps` goes by `paced_by`, where that is a simulated one."""
        self.credentials, self.steady, self._dry_run = credentials, steady, dry_run
        self.fence = LeaderFence(steady)
        self.limiter = TokenBucket(paced_by or steady, qps, burst) if qps else None
        self.pipelining = Pipelining(steady, allowed=not qps and not dry_run)
        self.rounds: Rounds | None = None  # without them, every answer is read at once
        self._gathering = Gathering[Request, Response | ApiError](self.send, self.send_batch)
        self.requests: Counter[tuple[str, str, int]] = Counter()  # by method, resource and code
        self.latency: defaultdict[tuple[str, str], Histogram] = defaultdict(Histogram)
        self._reply_sizes: dict[tuple[str, str], int] = {}  # the smallest of the last batch
        # By their Host header. Only a redirect leads to another than the server's own.
        self._idle: defaultdict[str, list[_Idle]] = defaultdict(list)

    async def send(
        self, request: Request, consume: Callable[[bytes], None] | None = None
    ) -> Response:
        """Return the response, which may be a refusal. Raise ApiError if a retry may help."""
        credentials = self.credentials
        if self.limiter and not request.exempt:
            await self.limiter.take()
        if credentials.stale:
            await credentials.refresh()
        if self._dry_run and request.method != "GET":
            return print_write(request.method, request.path, request.resource, request.body)
        endpoint = credentials.endpoint
        replies: list[Response] = []
        await self._exchange(
            endpoint, endpoint.prefix, [request], replies, request.timeout, consume
        )
        if (response := replies[0]).status < 300:
            return response
        for _ in range(_MAX_REDIRECTS):
            if response.status not in (_READ_REDIRECTS if request.method == "GET" else _REDIRECTS):
                break
            try:
                endpoint, path = endpoint.follow(response.location.decode("latin-1"), os.environ)
            except ValueError as error:
                raise self.not_kubernetes(str(error)) from None
            moved, replies = [request._replace(path=path)], []
            await self._exchange(endpoint, "", moved, replies, request.timeout, consume)
            response = replies[0]
        if response.status >= 300:
            self.raise_if_retryable(request, response)
        return response

    def group_size(self) -> int:
        """Return how many repeatable writes go together just now, even if they are urgent."""
        has_backlog = self.rounds and self.rounds.has_backlog
        return min(self.pipelining.depth, _LARGEST_GROUP) if has_backlog else 1

    async def send_repeatable(
        self, request: Request, *, is_urgent: bool, on_doubt: Callable[[], None] = lambda: None
    ) -> Response:
        """As `send`, for a write that does no harm if it is repeated. It may go behind others.

        `on_doubt` is called after each try that may have landed unanswered.
        """
        rounds, most = self.rounds, self.group_size()
        if rounds and rounds.has_time and (rounds.is_patient or not is_urgent):
            most = self.pipelining.depth
        try:
            if most > 1:
                kind = request.method, request.resource
                outcome = await self._gathering.send(kind, request, most)
                if isinstance(outcome, ApiError):
                    raise outcome
                if outcome:
                    return outcome
                on_doubt()
            return await self.send(request)
        except ApiError as error:
            if error.may_have_landed:
                on_doubt()
            raise

    async def send_batch(self, requests: list[Request]) -> list[BatchOutcome]:
        """Send writes to one resource together, on one connection. None may harm if it is repeated.

        There must be no more of them than `pipelining` allows.
        """
        started = self.steady.now()
        replies: list[Response] = []
        try:
            if len(requests) == 1:
                replies.append(await self.send(requests[0]))
            else:
                if self.credentials.stale:
                    await self.credentials.refresh()
                endpoint = self.credentials.endpoint
                patience = min(PATIENCE_SECONDS, requests[0].timeout / 3)
                await self._exchange(endpoint, endpoint.prefix, requests, replies, patience)
        except ApiError as error:
            if len(requests) == 1:
                return [error]
        if len(replies) == len(requests) and all(map(is_usual, replies)):
            kind = requests[0].method, requests[0].resource
            self._reply_sizes[kind] = min(len(reply.body) for reply in replies)
            unread = self.rounds.seconds / 2 if self.rounds and self.rounds.is_loaded else 0.0
            self.pipelining.went_well(len(requests), self.steady.now() - started - unread)
            return list(replies)
        if len(requests) == 1:
            return list(replies)
        self.pipelining.went_wrong()
        outcomes = list(map(self._outcome, requests, replies))
        return outcomes + [None] * (len(requests) - len(outcomes))

    def _outcome(self, request: Request, response: Response) -> BatchOutcome:
        """Any other refusal may be of the pipelining, and not of the request."""
        try:
            if response.status in (401, 403, 429):
                self.raise_if_retryable(request, response)
        except ApiError as error:
            return error
        return response if is_usual(response) else None

    async def _exchange(
        self,
        endpoint: Endpoint,
        prefix: str,
        requests: list[Request],
        replies: list[Response],
        timeout: float,
        consume: Callable[[bytes], None] | None = None,
    ) -> None:
        first, credentials = requests[0], self.credentials
        origin, addressing = endpoint.request_parts
        common = f"{addressing}User-Agent: kwokfast/{VERSION}\r\n{credentials.headers}"
        parts: list[bytes] = []
        for method, path, _, body, content_type, accept, _, headers, _, _ in requests:
            head = (
                f"{method} {origin}{prefix}{path} HTTP/1.1\r\n{common}{headers}Accept: {accept}\r\n"
                f"Content-Type: {content_type}\r\nContent-Length: {len(body)}\r\n\r\n"
            )
            parts += (head.encode(), body)
        tls, idle, started = credentials.tls, self._idle[addressing], self.steady.now()
        count = len(requests)
        patience = self._patience(first, count, is_watch=bool(consume))
        # Leases have workers and a rhythm of their own.
        paced_by = patience.rounds if patience and not first.exempt else None
        # Only a watch may stay open while simulated time moves on.
        waits = 0 if consume else 1
        REAL_WAITS.tally.real_waits += waits
        try:
            connection = _reuse(idle, tls, started)
            if connection is None:
                async with asyncio.timeout(min(first.timeout, _CONNECT_SECONDS)):
                    connection = await endpoint.connect(tls)
                timeout = min(timeout, max(first.timeout - (self.steady.now() - started), 0.01))
            if first.fenced and first.method != "GET" and not self.fence.open:
                connection.close()
                problem = "this process is no longer the leader"
                raise ApiError(0, "its term ran out", problem=problem, remedy="none; it stands by")
            if paced_by:
                paced_by.note_sent(count)
            try:
                await connection.exchange(parts, replies, count, timeout, consume, patience)
            finally:
                if paced_by:
                    paced_by.note_answered()
                for request, reply in zip(requests, replies, strict=False):
                    self.requests[request.method, request.resource, reply.status] += 1
        except OSError as error:
            self.requests[first.method, first.resource, 0] += count - len(replies)
            # Whatever cut this connection has probably cut the idle ones too.
            if count == 1 or not isinstance(error, TimeoutError):
                self.close()
            raise self._unreachable(error) from None
        finally:
            REAL_WAITS.tally.real_waits -= waits
        finished = self.steady.now()
        if consume is None:
            self.latency[first.method, first.resource].observe((finished - started) / count, count)
        if connection.reusable:
            idle.append((connection, tls, finished))
        else:
            connection.close()

    def _patience(self, request: Request, count: int, *, is_watch: bool) -> Patience | None:
        """Only writes and the two busy watches wait for a round, and none that is short of time."""
        if not self.rounds or request.timeout < _LEAST_PATIENT_SECONDS or not request.fenced:
            return None
        if request.method == "GET":
            is_busy = is_watch and request.resource in ("pods", "nodes")
            urgent = _NEW_POD if request.resource == "pods" and not self.rounds.is_patient else b""
            return Patience(self.rounds, urgent) if is_busy else None
        size = self._reply_sizes.get((request.method, request.resource), 0)
        return Patience(self.rounds, b"", request.exempt and count > 1, size + _LEAST_HEAD_BYTES)

    async def call(
        self,
        method: str,
        path: str,
        resource: str,
        body: object = None,
        *,
        accept: str = JSON,
        exempt: bool = False,
        fenced: bool = True,
    ) -> Any:
        """Exchange JSON, for low rates. Any failure raises ApiError."""
        data = b"" if body is None else orjson.dumps(body)
        content_type = MERGE_PATCH if method == "PATCH" else JSON
        response = await self.send(
            Request(
                method, path, resource, data, content_type, accept, exempt=exempt, fenced=fenced
            )
        )
        if response.status >= 300:
            raise ApiError.from_response(response)
        try:
            return orjson.loads(response.body)
        except orjson.JSONDecodeError:
            raise self.not_kubernetes("the answer is not JSON") from None

    async def server_version(self) -> str | None:
        """Return None if the server will not say. Raise ApiError if it may yet."""
        try:
            return str((await self.call("GET", "/version", "version"))["gitVersion"])
        except ApiError as error:
            if error.is_retryable:
                raise
            return None
        except (LookupError, TypeError):
            return None

    def close(self) -> None:
        for idle in self._idle.values():
            while idle:
                idle.pop()[0].close()

    def not_kubernetes(self, cause: str) -> ApiError:
        return ApiError(
            0,
            cause,
            problem=f"{self.credentials.endpoint} does not answer like an API server",
            remedy="check the server's address in the kubeconfig or --master",
        )

    def raise_if_retryable(self, request: Request, response: Response) -> None:
        error = ApiError.from_response(response)
        if not error.is_retryable:
            return
        if error.status == 401:
            self.credentials.expire()
            problem = "the API server rejects the credentials"
            remedy = "renew the token or certificate in the kubeconfig"
        elif error.status == 403:
            problem = "the API server denies permission"
            remedy = f"grant this user {_verb(request)} on {request.resource} in a ClusterRole"
        elif error.status == 429:
            problem = "the API server asks us to slow down"
            remedy = "set --kube-api-qps, or give kwokfast more seats with a FlowSchema"
        else:
            problem, remedy = "the API server is failing", "check its log and etcd"
        error.problem, error.remedy = problem, remedy
        raise error

    def _unreachable(self, error: OSError) -> ApiError:
        remedy = "check that it is running, and the address in the kubeconfig or --master"
        if isinstance(error, ssl.SSLError):
            remedy = "check certificate-authority and tls-server-name in the kubeconfig"
        problem = f"cannot reach the API server at {self.credentials.endpoint}"
        return ApiError(0, str(error) or "timed out", problem=problem, remedy=remedy)


def _reuse(idle: list[_Idle], tls: ssl.SSLContext | None, now: float) -> Connection | None:
    while idle:
        connection, made_with, since = idle.pop()
        if connection.reusable and made_with is tls and now - since < _MAX_IDLE_SECONDS:
            return connection
        connection.close()
    return None


def is_usual(response: Response) -> bool:
    """Whether a write has landed, or has met an object or a namespace that has changed or gone."""
    if response.status == 403:
        return ApiError.from_response(response).is_in_ending_namespace
    return response.status in _USUAL


def segment(name: str) -> str:
    """Return an object's name as one part of a path."""
    if name in (".", ".."):
        raise ApiError(400, f"{name!r} cannot be a name")
    return name if _PLAIN_NAME(name) else quote(name, safe="")


def _verb(request: Request) -> str:
    verbs = {"GET": "get, list and watch", "POST": "create", "PUT": "create and update"}
    return verbs.get(request.method, request.method.lower())
