"""Stands in for the node controller's grace period, for nodes that are told to go down.

Long leases need a long grace period, so that controller would take an hour to notice. It still
taints a node that is marked here, and evicts its pods.
"""

from typing import NamedTuple

import orjson

from kwokfast.clock import Clock
from kwokfast.kube.client import Client
from kwokfast.kube.objects.types import Object
from kwokfast.kube.reflector import list_objects
from kwokfast.kube.writes import patch_object, pod_path
from kwokfast.kubelet.rules.node.silence import unknown_conditions, unready_conditions
from kwokfast.kubelet.state.node_table import TrackedNode
from kwokfast.kubelet.work.pool import WorkerPool
from kwokfast.timestamps import stamp_of

_CONFLICT_SECONDS = 1.0


class _Silent(NamedTuple):
    node: TrackedNode
    resource: Object
    noticed_at: float


class SilentNodes:
    def __init__(self, grace: float, client: Client, pool: WorkerPool, clock: Clock) -> None:
        self._grace, self._client, self._clock = grace, client, clock
        self._queue = pool.queue("nodes", self._reconcile, clock)
        self._silent: dict[str, _Silent] = {}

    def on_node(self, node: TrackedNode, resource: Object | None) -> None:
        known = self._silent.get(node.name)
        if not (node.uid and node.facts.state) or node.facts.disregarded:
            if self._silent.pop(node.name, None):
                self._queue.forget(node.name)
            return
        if resource:
            noticed_at = known.noticed_at if known else self._clock.now() + self._grace
            known = self._silent[node.name] = _Silent(node, resource, noticed_at)
        if known:
            self._queue.add_at(node.name, known.noticed_at)

    async def _reconcile(self, name: str) -> bool:
        """The event of the node's own write brings it back here, for its pods."""
        if (silent := self._silent.get(name)) is None or not silent.node.held:
            return False
        if self._clock.now() < silent.noticed_at:
            self._queue.add_at(name, silent.noticed_at)
            return False
        now = stamp_of(self._clock.now())
        if conditions := unknown_conditions(silent.resource, now):
            # The store keeps back changes that no rule reads, so the version here may be old.
            # If the node has come back meanwhile, its next status undoes this write.
            path, guard = f"/api/v1/nodes/{name}", {"uid": silent.node.uid}
            return await self._mark(name, path, "nodes/status", guard, conditions)
        wrote, on_it = False, {"fieldSelector": f"spec.nodeName={name}"}
        async for pod in list_objects(self._client, "/api/v1/pods", on_it):
            if name in self._silent and (conditions := unready_conditions(pod, now)):
                path = pod_path(pod["metadata"]["namespace"], pod["metadata"]["name"])
                guard = {field: pod["metadata"][field] for field in ("uid", "resourceVersion")}
                wrote |= await self._mark(name, path, "pods/status", guard, conditions)
        return wrote

    async def _mark(
        self, node_name: str, path: str, resource: str, guard: Object, conditions: list[Object]
    ) -> bool:
        patch = orjson.dumps({"metadata": guard, "status": {"conditions": conditions}})
        written = await patch_object(self._client, f"{path}/status", resource, patch)
        if written is None and node_name in self._silent:
            self._queue.add_at(node_name, self._clock.now() + _CONFLICT_SECONDS)
        return written is not None
