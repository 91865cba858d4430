"""What the server knows of the nodes that it answers for."""

import asyncio
import re
from dataclasses import dataclass, field
from urllib.parse import urlencode

from aiohttp import web

from kwokfast.clock import Clock
from kwokfast.kube.client import Client
from kwokfast.kube.objects.accessors import by_container
from kwokfast.kube.objects.types import Object
from kwokfast.kubelet.server.replies import HttpError, quoted
from kwokfast.kubelet.state.node_table import NodeTable
from kwokfast.kubelet.state.pod_table import PodTable

_PROXIED = re.compile(r"/api/v1/nodes/(?:https?:)?([^/:]+)(?::[0-9]*)?/proxy/")
_NAME = re.compile(r"[a-z0-9][-.a-z0-9]{0,252}")


@dataclass(frozen=True)
class ObjectLookup:
    client: Client
    clock: Clock
    nodes: NodeTable
    pods: PodTable
    synced: asyncio.Event
    # Callers must not be able to flood the API server through us.
    _lookups: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(8))

    def is_up(self, name: str) -> bool | None:
        """Return None for a node that is not ours."""
        node = self.nodes.nodes.get(name)
        return node.up if node and node.held else None

    def require_synced(self) -> None:
        require_synced(self.synced)

    def require_node(self, name: str) -> None:
        self.require_synced()
        if (up := self.is_up(name)) is None:
            raise HttpError(404, f"node {quoted(name)} is not one that this process simulates")
        if not up:
            raise HttpError(503, f"node {quoted(name)} is down")

    def node_asked_for(self, request: web.Request, route: str) -> str:
        """Return the node that is named by the path, by an API server's proxy, or by the host."""
        self.require_synced()
        if (name := request.match_info.get("node")) is None:
            proxied = _PROXIED.match(request.headers.get("X-Forwarded-Uri", ""))
            name = proxied[1] if proxied else request.host.partition(":")[0]
            if self.is_up(name) is None:
                example = route.format(node="NAME")
                raise HttpError(404, f"this port serves many nodes; ask for {example}")
        self.require_node(name)
        return name

    async def pods_on(self, node: str) -> list[Object]:
        """They come from the API server's cache, which is indexed by node."""
        query = urlencode({"fieldSelector": f"spec.nodeName={node}", "resourceVersion": 0})
        async with self._lookups:
            page = await self.client.call("GET", f"/api/v1/pods?{query}", "pods")
        return list(page["items"])

    async def find_node(self, name: str) -> Object:
        return await self._find("nodes", "node", name)

    async def find_pod(self, namespace: str, name: str, container: str | None = None) -> Object:
        """Other nodes' pods do not exist here."""
        self.require_synced()
        pod = await self._find(f"namespaces/{checked('namespace', namespace)}/pods", "pod", name)
        if self.is_up(node := pod["spec"].get("nodeName", "")) is None:
            raise HttpError(404, f"pod {quoted(name)} does not exist")
        self.require_node(node)
        if container is not None and container not in by_container(pod["spec"]):
            raise HttpError(404, f"container {quoted(container)} not found in pod {quoted(name)}")
        return pod

    async def _find(self, collection: str, kind: str, name: str) -> Object:
        # A list of one needs no permission beyond that of our watches.
        query = urlencode({"fieldSelector": f"metadata.name={checked(kind, name)}"})
        async with self._lookups:
            page = await self.client.call("GET", f"/api/v1/{collection}?{query}", f"{kind}s")
        if not page["items"]:
            raise HttpError(404, f"{kind} {quoted(name)} does not exist")
        found: Object = page["items"][0]
        return found


def require_synced(synced: asyncio.Event) -> None:
    if not synced.is_set():
        raise HttpError(503, "nodes and pods have not synced yet")


def checked(kind: str, name: str) -> str:
    if not _NAME.fullmatch(name):
        raise HttpError(400, f"{quoted(name)} is not a valid {kind} name")
    return name
