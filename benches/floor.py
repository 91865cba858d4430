"""The least that a Python process can spend on our writes.

`python -m benches.floor KUBECONFIG` holds the same two watches, and sends no more
writes than we do, of the same size. Under a backlog it sleeps between them. It decides nothing and
checks nothing, finds pods by a byte search, and retries no write.
"""

import asyncio
import re
import sys
import time
from collections import defaultdict, deque
from typing import cast

import httptools
import orjson
import uvloop

from benches.objects import SIDECAR
from kwokfast.kube.auth.credentials import find_credentials
from kwokfast.kube.client import METADATA_ONLY, STRATEGIC_PATCH, Client
from kwokfast.kube.reflector import list_objects

_CONNECTIONS, _TICK = 32, 0.01
_IMAGE_GAP = 10.0
_LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"
_PODS = "/api/v1/namespaces/default/pods"
_EVENT = re.compile(rb'\{"type":"(ADDED|MODIFIED)".{0,80}?"name":"pod-(\d+)"(.{0,260})')
_VERSION = re.compile(rb'"resourceVersion":"(\d+)"')
_TIME = "2026-01-01T00:00:00Z"
_POD_CONDITIONS = ("PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady")
_NODE_CONDITIONS = ("MemoryPressure", "DiskPressure", "PIDPressure", "Ready")


def _request(method: str, path: str, body: object) -> bytes:
    data = orjson.dumps(body)
    kind = STRATEGIC_PATCH if method == "PATCH" else "application/json"
    head = f"{method} {path} HTTP/1.1\r\nHost: floor\r\nAccept: {METADATA_ONLY}\r\n"
    return f"{head}Content-Type: {kind}\r\nContent-Length: {len(data)}\r\n\r\n".encode() + data


def _watch_request(path: str, version: str) -> bytes:
    return f"GET {path}?watch=1&resourceVersion={version} HTTP/1.1\r\nHost: floor\r\n\r\n".encode()


def _conditions(kinds: tuple[str, ...], status: str) -> list[dict[str, str]]:
    return [{"type": kind, "status": status, "lastTransitionTime": _TIME} for kind in kinds]


def _pod_status(phase: str, state: dict[str, object]) -> bytes:
    identity = {"image": SIDECAR, "imageID": "i" * 100, "containerID": "containerd://" + "c" * 64}
    status = {
        "phase": phase,
        "podIP": "100.AAA.BBB.CCC",
        "podIPs": [{"ip": "100.AAA.BBB.CCC"}],
        "hostIP": "127.0.0.1",
        "startTime": _TIME,
        "conditions": _conditions(_POD_CONDITIONS, str(phase == "Running")),
        "containerStatuses": [
            {"name": name, "state": state} | identity for name in ("app", "proxy")
        ],
    }
    return _request("PATCH", f"{_PODS}/pod-%d/status", {"status": status})


def _for_pod(request: bytes, number: int) -> bytes:
    """Every address is as long as its place, so that the header's length holds."""
    address = b"%d.%d.%d" % (100 + number // 10_000, 100 + number // 100 % 100, 100 + number % 100)
    return (request % number).replace(b"AAA.BBB.CCC", address)


class _Link(asyncio.Protocol):
    def __init__(self, floor: "_Floor") -> None:
        self.floor, self.parser = floor, httptools.HttpResponseParser(self)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.write = cast(asyncio.Transport, transport).write

    def data_received(self, data: bytes) -> None:
        self.parser.feed_data(data)
        self.floor.send()

    def on_message_complete(self) -> None:
        self.floor.idle.append(self)


class _PodWatch(_Link):
    _unfinished = _latest = b""

    def on_body(self, data: bytes) -> None:
        """A busy server's chunks end in the middle of events."""
        lines, _, self._unfinished = (self._unfinished + data).rpartition(b"\n")
        self._latest = lines or self._latest
        for kind, number, metadata in _EVENT.findall(lines):
            if kind == b"ADDED":
                self.floor.start_pod(int(number), with_images=True)
            elif b'"deletionGracePeriodSeconds":30' in metadata:
                self.floor.end_pod(int(number))

    def on_message_complete(self) -> None:
        """The server ends a watch that falls behind, as any does when the machine pauses."""
        self.write(_watch_request(_PODS, _VERSION.findall(self._latest)[-1].decode()))


class _Floor:
    def __init__(self) -> None:
        self.idle: list[_Link] = []
        self.waiting: deque[bytes] = deque()
        self.nodes = 0
        self._ending: set[int] = set()
        self._listed_until = defaultdict[int, float](float)  # by node
        self._running = _pod_status("Running", {"running": {"startedAt": _TIME}})
        self._ended = _pod_status("Succeeded", {"terminated": {"exitCode": 0}})
        self._delete = _request("DELETE", f"{_PODS}/pod-%d", {"gracePeriodSeconds": 0})
        images = [{"names": ["d" * 100, SIDECAR], "sizeBytes": 111_111_111}] * 3
        self._images = _request(
            "PATCH", "/api/v1/nodes/node-%d/status", {"status": {"images": images}}
        )
        status = {"images": images, "conditions": _conditions(_NODE_CONDITIONS, "True")}
        self._ready = _request("PATCH", "/api/v1/nodes/node-%d/status", {"status": status})

    def send(self) -> None:
        while self.waiting and self.idle:
            self.idle.pop().write(self.waiting.popleft())

    def start_node(self) -> None:
        lease = {"metadata": {"name": f"node-{self.nodes}"}, "spec": {"holderIdentity": "floor"}}
        self.waiting += (_request("POST", _LEASES, lease), self._ready % self.nodes)
        self.nodes += 1

    def start_pod(self, number: int, *, with_images: bool) -> None:
        self.waiting.append(_for_pod(self._running, number))
        if with_images and (now := time.monotonic()) >= self._listed_until[number % self.nodes]:
            self._listed_until[number % self.nodes] = now + _IMAGE_GAP
            size = b"%d" % (200_000_000 + number)
            self.waiting.append((self._images % (number % self.nodes)).replace(b"111111111", size))

    def end_pod(self, number: int) -> None:
        """The second such event is the echo of the terminal status."""
        seen = number in self._ending
        self._ending ^= {number}
        self.waiting.append(self._delete % number if seen else _for_pod(self._ended, number))


async def _run(kubeconfig: str) -> None:
    credentials, floor = await find_credentials(kubeconfig, "", "", {}), _Floor()
    client, endpoint, loop = Client(credentials), credentials.endpoint, asyncio.get_running_loop()

    async def connect(kind: type[_Link]) -> _Link:
        address = endpoint.host, endpoint.port
        return (await loop.create_connection(lambda: kind(floor), *address, ssl=credentials.tls))[1]

    async for _ in list_objects(client, "/api/v1/nodes"):
        floor.start_node()
    async for pod in list_objects(client, _PODS):
        floor.start_pod(int(pod["metadata"]["name"][4:]), with_images=False)
    for path, kind in (("/api/v1/nodes", _Link), (_PODS, _PodWatch)):
        version = (await client.call("GET", f"{path}?limit=1", ""))["metadata"]["resourceVersion"]
        (await connect(kind)).write(_watch_request(path, version))
    floor.idle += [await connect(_Link) for _ in range(_CONNECTIONS)]
    floor.send()
    while True:
        if floor.waiting:
            time.sleep(_TICK)  # noqa: ASYNC251
        await asyncio.sleep(0 if floor.waiting else 0.25)


if __name__ == "__main__":
    uvloop.run(_run(sys.argv[1]))
