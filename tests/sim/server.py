"""An in-memory API server that speaks HTTP to the real client, over a network that can fail."""

import asyncio
import itertools
import json
import re
from collections import deque
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, urlsplit

import httptools

from kwokfast.kube.http import Connection
from tests.sim.loop import now
from tests.sim.objects import Failure, Objects

_PATH = re.compile(
    r"/(?:api/v1|apis/[^/]+/[^/]+)(?:/namespaces/(?P<namespace>[^/]+))?"
    r"/(?P<resource>[^/]+)(?:/(?P<name>[^/]+))?(?:/status)?"
)
_DISCOVERY = {
    "/api/v1": ("ConfigMap", "configmaps", True),
    "/apis/kwok.x-k8s.io/v1alpha1": ("Stage", "stages", False),
}


@dataclass
class Call:
    caller: str
    method: str
    path: str
    query: dict
    content_type: str
    body: dict | None
    at: float = field(default_factory=now)
    status: int = 0
    behind: int = 0  # how many requests were before it on its connection

    def __post_init__(self):
        parts = _PATH.fullmatch(self.path)
        self.resource = parts["resource"] if parts else ""
        self.key = (parts["namespace"] or "", parts["name"]) if parts else ("", None)
        self.is_watch = "watch" in self.query


@dataclass
class Fate:
    """What the network and the server do to one call."""

    to_server: float = 0.001
    to_client: float = 0.001
    status: int = 0  # an answer in place of the real one
    retry_after: int = 0
    cut: str = ""  # "before" or "after" the server has acted, or "halfway" through a delete


class Server:
    """`fate(call)` may return a Fate. `watch_lag(resource)` gives the seconds that an event is under way."""

    def __init__(self):
        self.objects, self.calls, self.links = Objects(), [], []
        self.fate, self.watch_lag = lambda call: None, lambda resource: 0.001
        self.page_size, self.version = 1000, "v1.34.3"
        self.pipelining = "served"  # or, as by some proxy, "ignored", "cut" or "refused"
        self._pages, self._tokens = {}, itertools.count()

    def writes(self, resource, since=0.0):
        calls = (call for call in self.calls if call.method != "GET" and call.at >= since)
        return [call for call in calls if re.fullmatch(resource, call.resource)]

    def cut_connections(self):
        for link in list(self.links):
            link.abort()

    def restore(self, backup, *, bump):
        self.objects.restore(backup, bump=bump)
        self._pages.clear()
        self.cut_connections()

    def answer(self, call, *, halfway=False):
        objects, resource, key = self.objects, call.resource, call.key
        if call.path == "/version":
            return {"gitVersion": self.version}
        if call.path in _DISCOVERY:
            listed = dict(zip(("kind", "name", "namespaced"), _DISCOVERY[call.path], strict=True))
            return {"resources": [listed]}
        if call.method == "GET":
            return objects.get(resource, key) if key[1] else self._page(call)
        if call.method == "POST":
            return (
                call.body if "dryRun" in call.query else objects.create(resource, key[0], call.body)
            )
        if call.method == "PUT" and call.path.endswith("/status"):
            return objects.replace_status(resource, key, call.body)
        if call.method == "PUT":
            return objects.replace(resource, key, call.body)
        if call.method == "PATCH":
            return objects.patch(resource, key, call.body, "strategic" in call.content_type)
        return objects.delete(resource, key, 0, call.body["preconditions"]["uid"], halfway=halfway)

    def _page(self, call):
        if token := call.query.get("continue"):
            if token not in self._pages:
                raise Failure(410, "the continue token has expired")
            revision, items = self._pages[token]
        else:
            if int(call.query.get("resourceVersion", 0)) > self.objects.cached_revision(
                call.resource
            ):
                raise Failure(504, "Too large resource version", reason="ResourceVersionTooLarge")
            revision = self.objects.revision
            items = [each for each in self.objects.all(call.resource) if selected(call, each)]
        size = (
            min(int(call.query["limit"]), self.page_size) if "limit" in call.query else len(items)
        )
        metadata = {"resourceVersion": str(revision)}
        if items[size:]:
            metadata["continue"] = str(next(self._tokens))
            self._pages[metadata["continue"]] = revision, items[size:]
        return {"metadata": metadata, "items": items[:size]}


def selected(call, resource):
    if call.key[0] not in ("", resource["metadata"].get("namespace")):
        return False
    for term in filter(None, call.query.get("labelSelector", "").split(",")):
        key, value = term.split("=")
        if resource["metadata"].get("labels", {}).get(key) != value:
            return False
    for term in filter(None, call.query.get("fieldSelector", "").split(",")):
        part, name, sign, value = re.fullmatch(r"(\w+)\.(\w+)(!?=)(.*)", term).groups()
        if (resource[part].get(name, "") == value) != (sign == "="):
            return False
    return True


class Access:
    """Stands for one process's credentials and endpoint."""

    stale, tls, headers, own_namespace = False, None, "", "kube-system"
    prefix, request_parts = "", ("", "Host: memory\r\n")

    def __init__(self, server, caller):
        self.server, self.caller, self.endpoint = server, caller, self
        self.reachable = True

    def expire(self):
        """They never change."""

    async def connect(self, _tls):
        if not self.reachable:
            raise ConnectionRefusedError("the server cannot be reached")
        connection = Connection()
        connection.connection_made(Link(self.server, self.caller, connection))
        return connection

    def disconnect(self):
        self.reachable = False
        for link in list(self.server.links):
            if link.caller == self.caller:
                link.abort()


class Link(asyncio.Transport):
    """One connection. A request that has been sent reaches the server even if it is then cut."""

    def __init__(self, server, caller, client):
        self.server, self.caller, self._client = server, caller, client
        self._loop, self._parser = asyncio.get_running_loop(), httptools.HttpRequestParser(self)
        self._url, self._body, self._type = b"", b"", ""
        self._listener, self._last_arrival = None, 0.0
        self._unanswered, self.muffled = deque(), None
        server.links.append(self)

    def write(self, data):
        self._parser.feed_data(data)

    def abort(self):
        if self in self.server.links:
            self.server.links.remove(self)
            self._stop_listening()
            self._loop.call_soon(self._client.connection_lost, None)

    def on_url(self, url):
        self._url += url

    def on_header(self, name, value):
        self._type = value.decode() if name == b"Content-Type" else self._type

    def on_body(self, body):
        self._body += body

    def on_message_complete(self):
        url, body = urlsplit(self._url.decode()), json.loads(self._body or "null")
        method, self._url, self._body = self._parser.get_method().decode(), b"", b""
        call = Call(self.caller, method, url.path, dict(parse_qsl(url.query)), self._type, body)
        call.behind = len(self._unanswered)
        self._unanswered.append(call)
        if not call.behind:
            self._begin()
        elif self.server.pipelining == "ignored":
            self._unanswered.pop()

    def _begin(self):
        """Like Go's server, it reads a request when it has answered the one before."""
        call = self._unanswered[0]
        call.at = now()
        self.server.calls.append(call)
        fate = self.server.fate(call) or Fate()
        if call.behind and self.server.pipelining != "served":
            fate = Fate(cut="before") if self.server.pipelining == "cut" else Fate(status=400)
        self._loop.call_later(fate.to_server, self._serve, call, fate)

    def _serve(self, call, fate):
        self._arrive(call, fate)
        self._unanswered.popleft()
        if self._unanswered and self in self.server.links:
            self._begin()

    def _arrive(self, call, fate):
        if fate.cut == "before":
            return self.abort()
        try:
            if fate.status:
                raise Failure(fate.status, "a fault of the test's")
            if call.is_watch:
                return self._watch(call)
            call.status, reply = 200, self.server.answer(call, halfway=fate.cut == "halfway")
        except Failure as failure:
            reply = {
                "kind": "Status",
                "message": str(failure),
                "details": {"causes": failure.causes},
            }
            call.status = failure.code
        if fate.cut:
            return self.abort()
        body = _encoded(reply)
        head = f"HTTP/1.1 {call.status} X\r\nRetry-After: {fate.retry_after}\r\nContent-Length: {len(body)}"
        return self._send(head.encode() + b"\r\n\r\n" + body, fate.to_client)

    def _watch(self, call):
        objects, since = self.server.objects, int(call.query["resourceVersion"])

        def listen(resource, kind, changed):
            if resource == call.resource and (kind == "ERROR" or selected(call, changed)):
                line = _encoded({"type": kind, "object": changed}) + b"\n"
                self._send(b"%x\r\n%b\r\n" % (len(line), line), self.server.watch_lag(resource))

        def end():
            self._stop_listening()
            self._send(b"0\r\n\r\n", 0.001)

        call.status = 200
        self._send(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n", 0.001)
        if since < objects.compacted:
            listen(call.resource, "ERROR", {"kind": "Status", "code": 410})
            return
        for revision, kind, changed in objects.history[call.resource]:
            if revision > since:
                listen(call.resource, kind, changed)
        if self in self.server.links:
            self._listener = listen
            objects.listeners.append(listen)
            self._loop.call_later(int(call.query["timeoutSeconds"]), end)

    def _stop_listening(self):
        if self._listener:
            self.server.objects.listeners.remove(self._listener)
            self._listener = None

    def _send(self, data, delay):
        # Bytes on one connection never overtake each other.
        self._last_arrival = max(self._last_arrival + 1e-6, self._loop.time() + delay)
        self._loop.call_at(self._last_arrival, self._deliver, data)

    def _deliver(self, data):
        if self.muffled is not None:
            self.muffled.append(data)
        elif self in self.server.links:
            for start in range(0, len(data), size := len(buffer := self._client.get_buffer(-1))):
                piece = data[start : start + size]
                buffer[: len(piece)] = piece
                self._client.buffer_updated(len(piece))

    def hand_on(self):
        """Deliver what came while it was muffled, as one read."""
        kept, self.muffled = self.muffled, None
        if kept:
            self._deliver(b"".join(kept))


class LinkMuffler:
    """Does for a Link what the kernel does for a muffled socket."""

    def __init__(self, link):
        self._link, self._is_on, self.is_urgent = link, False, False

    def set(self, *, is_on):
        self._is_on = is_on
        if not is_on:
            asyncio.get_running_loop().call_soon(lambda: self._is_on or self._link.hand_on())
        elif self._link.muffled is None:
            self._link.muffled = []

    @property
    def unread(self):
        return sum(map(len, self._link.muffled or ()))

    def close(self):
        """It holds nothing open."""


def _encoded(value):
    return json.dumps(value, separators=(",", ":")).encode()
