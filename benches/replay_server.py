"""A stand-in API server, for sizes that a real one cannot reach on a small machine.

It makes objects up from their numbers, accepts every write and echoes it on the watch. It checks
no version and stores little but node status, so it measures the controller and nothing else.
"""

import asyncio
import ssl
import sys
import time
from collections import Counter
from pathlib import Path
from typing import Any, cast
from urllib.parse import parse_qsl, urlsplit

import httptools
import orjson
import uvloop

from benches import objects

_PENDING = b'{"phase":"Pending","qosClass":"Burstable"}'
# It serves as a list of leases with none in it, and as a shard's own lease that nobody holds.
_NO_RIVAL = b'{"metadata":{"resourceVersion":"1"},"spec":{},"items":[]}'
_CHURN_WINDOW = 256


class World:
    def __init__(self, nodes: int, pods: int, shards: int) -> None:
        self.nodes, self.pods, self.version = nodes, pods, 1
        self.counts: Counter[str] = Counter()
        # By resource and caller, as each shard has a watch of its own.
        self.watchers: dict[tuple[str, str], asyncio.Transport] = {}
        self.backlog: dict[str, dict[str, list[bytes]]] = {
            resource: {str(index): [] for index in range(shards)} for resource in ("nodes", "pods")
        }
        self._unflushed: dict[str, list[bytes]] = {"nodes": [], "pods": []}
        self._statuses: dict[int, bytes] = {}
        self._starting: dict[int, bytes] = {}
        self._right_lists: set[int] = set()
        self._renewed_at: dict[str, float] = {}
        self._created, self._to_replace = pods, 0
        pod = objects.stored_pod("pod-%(n)d", "node-%(node)d", "%(image)b")
        pod["metadata"]["resourceVersion"] = "%(version)d"
        self._pod = orjson.dumps(pod)[:-1] + b',"status":%(status)b}'

    def pod(self, number: int, status: bytes = _PENDING) -> bytes:
        image = objects.image_of(number % self.pods, self.nodes).encode()
        return self._pod % {
            b"n": number,
            b"node": number % self.pods % self.nodes,
            b"image": image,
            b"version": self.version,
            b"status": status,
        }

    def node(self, number: int) -> dict[str, Any]:
        node = objects.node(f"node-{number}")
        node["metadata"] |= {
            "uid": f"7b1e4c9a-52d0-4f6b-8c3e-{number:012}",
            "resourceVersion": str(self.version),
        }
        if number in self._statuses:
            node["status"], node["metadata"]["annotations"] = orjson.loads(self._statuses[number])
        return node

    def page(self, resource: str, start: int, limit: int) -> bytes:
        total = {"nodes": self.nodes, "pods": self.pods}.get(resource, 0)
        numbers = range(start, min(start + limit, total))
        items = (
            map(self.pod, numbers)
            if resource == "pods"
            else (orjson.dumps(self.node(n)) for n in numbers)
        )
        token = b"%d" % numbers.stop if numbers.stop < total else b""
        return b'{"metadata":{"resourceVersion":"1","continue":"%b"},"items":[%b]}' % (
            token,
            b",".join(items),
        )

    def write(self, path: str, body: bytes) -> bytes:
        self.version += 1
        if path.endswith("/events"):
            self.counts["events"] += 1
        elif not path.endswith("/status"):
            self.counts["leases"] += 1
            now, name = time.monotonic(), orjson.loads(body)["metadata"]["name"]
            gap, self._renewed_at[name] = now - self._renewed_at.get(name, now), now
            self.counts["lease gap, ms"] = max(self.counts["lease gap, ms"], int(gap * 1000))
        elif "/pods/" in path:
            status = body[body.index(b',"status":') + 10 : -1]
            self._patch_pod(int(path[:-7].rpartition("-")[2]), status)
            self.replace_pods(0)
        else:
            self._patch_node(int(path[:-7].rpartition("-")[2]), orjson.loads(body))
        self.counts["writes"] += 1
        return b'{"metadata":{"resourceVersion":"%d"}}' % self.version

    def replace_pods(self, more: int) -> None:
        """Delete the oldest pods and create others in their places, a few at a time."""
        self._to_replace += more
        while self._to_replace and self._created - self.counts["running"] < min(
            _CHURN_WINDOW, self.pods // 2
        ):
            self.version += 1
            self._emit("pods", b"DELETED", self.pod(self._created - self.pods))
            self._emit("pods", b"ADDED", self.pod(self._created))
            self._created, self._to_replace = self._created + 1, self._to_replace - 1

    def flush(self, resource: str) -> None:
        news, self._unflushed[resource] = b"".join(self._unflushed[resource]), []
        for caller, backlog in self.backlog[resource].items():
            backlog.append(news)
            transport = self.watchers.get((resource, caller))
            if transport and not transport.is_closing() and (data := b"".join(backlog)):
                transport.write(b"%x\r\n%b\r\n" % (len(data), data))
                backlog.clear()

    def _patch_pod(self, number: int, status: bytes) -> None:
        """Only the status of a pod that has yet to run is kept, as only that is patched again."""
        if earlier := self._starting.pop(number, None):
            status = orjson.dumps(_merged(orjson.loads(earlier), orjson.loads(status)))
        if b'"phase":"Running"' in status:
            self.counts["running"] += 1
        else:
            self._starting[number] = status = b'{"phase":"Pending",' + status[1:]
        self._emit("pods", b"MODIFIED", self.pod(number, status))

    def _patch_node(self, number: int, patch: dict[str, Any]) -> None:
        node, status = self.node(number), patch["status"]
        if number not in self._right_lists and "images" in status:
            listed = {image["names"][-1] for image in status["images"]}
            if listed == objects.images_on(number, self.nodes, self.pods):
                self._right_lists.add(number)
                self.counts["right lists"] += 1
        node["status"] = _merged(node["status"], status)
        node["metadata"]["annotations"] |= patch["metadata"].get("annotations", {})
        self._statuses[number] = orjson.dumps([node["status"], node["metadata"]["annotations"]])
        self._emit("nodes", b"MODIFIED", orjson.dumps(node))

    def _emit(self, resource: str, kind: bytes, item: bytes) -> None:
        if not self._unflushed[resource]:
            asyncio.get_running_loop().call_soon(self.flush, resource)
        self._unflushed[resource].append(b'{"type":"%b","object":%b}\n' % (kind, item))


def _merged(status: dict[str, Any], patch: dict[str, Any]) -> dict[str, Any]:
    conditions = {each["type"]: each for each in status.get("conditions", ())}
    for change in patch.get("conditions", ()):
        merged = conditions.get(change["type"], {}) | change
        conditions[change["type"]] = {key: value for key, value in merged.items() if value}
    status = status | patch | {"conditions": list(conditions.values())}
    if "addresses" in patch:
        status["addresses"] = [each for each in patch["addresses"] if "$patch" not in each]
    return status


class Handler(asyncio.Protocol):
    def __init__(self, world: World) -> None:
        self._world, self._parser = world, httptools.HttpRequestParser(self)
        self._url = self._body = b""
        self._replies: list[bytes] = []

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)
        if self._replies:
            self._transport.write(b"".join(self._replies))
            self._replies.clear()

    def on_url(self, url: bytes) -> None:
        self._url += url

    def on_body(self, body: bytes) -> None:
        self._body += body

    def on_message_complete(self) -> None:
        url, body, self._url, self._body = self._url.decode(), self._body, b"", b""
        # A process's index is the first part of its server's path.
        caller, _, url = url[1:].partition("/")
        if "/kube-system/leases" in url:
            reply: bytes | None = _NO_RIVAL
        elif self._parser.get_method() == b"GET":
            reply = self._get(url, caller)
        else:
            reply = self._world.write(url, body)
        if reply:
            self._replies.append(
                b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(reply), reply)
            )

    def _get(self, url: str, caller: str) -> bytes | None:
        world, parts = self._world, urlsplit(url)
        resource, query = parts.path.rpartition("/")[2], dict(parse_qsl(parts.query))
        if resource == "counts":
            world.replace_pods(int(query.get("replace", 0)))
            return orjson.dumps(world.counts)
        if "watch" not in query:
            return world.page(resource, int(query.get("continue", 0)), int(query.get("limit", 0)))
        self._transport.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
        world.watchers[resource, caller] = self._transport
        world.flush(resource)
        asyncio.get_running_loop().call_later(
            int(query["timeoutSeconds"]), self._end_watch, (resource, caller)
        )
        return None

    def _end_watch(self, watch: tuple[str, str]) -> None:
        if not self._world.watchers.pop(watch).is_closing():
            self._transport.write(b"0\r\n\r\n")


async def serve(pki: Path, nodes: int, pods: int, shards: int) -> None:
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(pki / "server.crt", pki / "server.key")
    world = World(nodes, pods, shards)
    server = await asyncio.get_running_loop().create_server(
        lambda: Handler(world), "127.0.0.1", 0, ssl=tls
    )
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(serve(Path(sys.argv[1]), *map(int, sys.argv[2:])))
