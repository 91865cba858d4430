"""What is particular to nodes and pods under Stages: they play only while their node is up."""

from collections.abc import Callable

import orjson

from kwokfast._core import Store
from kwokfast.config.kinds.stages import NODE, POD
from kwokfast.kube.objects.types import Object
from kwokfast.kubelet.rules.node_view import RangeFull
from kwokfast.kubelet.stages.render import StageError
from kwokfast.kubelet.stages.runner import StageContext, StageRunner
from kwokfast.kubelet.stages.steps import Outdated
from kwokfast.kubelet.state.node_table import NodeTable, TrackedNode
from kwokfast.kubelet.state.pod_ips import PodIps
from kwokfast.kubelet.state.pod_table import PodTable, TrackedPod
from kwokfast.kubelet.state.waiters import WaitingPods, for_node
from kwokfast.logs import warn_sparingly


class NodeStages(StageRunner[str]):
    def __init__(
        self,
        context: StageContext,
        store: Store,
        nodes: NodeTable,
        wake_images: Callable[[str], None],
    ) -> None:
        super().__init__(context, NODE)
        self._store, self._nodes, self._wake_images = store, nodes, wake_images

    def is_about_to_begin(self, name: str) -> bool:
        """A node's first Stage takes its images along, which spares a write and a conflict."""
        return name in self._queue and name in self._objects and not self._objects[name].executions

    async def _reconcile(self, key: str) -> bool:
        first = key in self._objects and not self._objects[key].executions
        try:
            return await super()._reconcile(key)
        finally:
            if first:
                self._wake_images(key)

    def on_node(self, node: TrackedNode, resource: Object | None, body: bytes) -> None:
        if not node.uid:
            self.discard(node.name)
        elif resource:
            self.put(node.name, resource, body)
        else:
            self.wake(node.name)

    def _may_act(self, key: str) -> bool:
        return self._nodes.nodes[key].up

    def _note_unselected(self, body: bytes) -> None:
        if b'"lastHeartbeatTime":"' not in body and b'"status":"True"' not in body:
            _warn_unselected("node", "is never Ready", orjson.loads(body))

    def _reread(self, key: str) -> None:
        self._store.reread_node(key)

    def _node_name(self, key: str) -> str:
        return key


class PodStages(StageRunner[int]):
    def __init__(
        self,
        context: StageContext,
        store: Store,
        table: PodTable,
        pod_ips: PodIps,
        waiters: WaitingPods,
    ) -> None:
        super().__init__(context, POD)
        self._store, self._table, self._ips, self._waiters = store, table, pod_ips, waiters

    def on_pod(self, key: int, record: TrackedPod, pod: Object, body: bytes) -> None:
        node = record.node
        if node.uid or (node.deleted and "deletionTimestamp" in pod["metadata"]):
            self.put(key, pod, body)
        else:
            self.on_pod_gone(key, record)

    def on_pod_gone(self, key: int, _record: TrackedPod) -> None:
        self.discard(key)
        self._waiters.leave(key)

    def on_node(self, node: TrackedNode) -> None:
        if node.up or node.deleted:
            self._waiters.call_all(for_node(node))

    def _note_unselected(self, body: bytes) -> None:
        if b'"phase":"Pending"' in body and b'"containerStatuses"' not in body:
            _warn_unselected("pod", "stays Pending", orjson.loads(body))

    def _reread(self, key: int) -> None:
        self._store.reread_pod(key)

    def _may_act(self, key: int) -> bool:
        node = self._table.pods[key].node
        body = self._objects[key].body
        if (
            node.up
            or not body
            or (node.deleted and "deletionTimestamp" in orjson.loads(body)["metadata"])
        ):
            return True
        self._waiters.wait(key, [for_node(node)])
        return False

    def _node_name(self, key: int) -> str:
        return self._table.pods[key].node.name

    def _pod_ips(self, key: int) -> list[str]:
        if (record := self._table.pods.get(key)) is None:
            raise Outdated
        try:
            return self._ips.assign(key, record)
        except RangeFull as full:
            raise StageError(f"no pod IP is free in {full}, or after it") from None


def _warn_unselected(noun: str, fate: str, resource: Object) -> None:
    metadata = resource["metadata"]
    warn_sparingly(
        ("unselected", noun),
        f"no Stage selects a new {noun}, so it {fate}; with --stage-scope=selected, the built-in "
        f"kubelet runs such {noun}s",
        object="/".join(filter(None, (metadata.get("namespace"), metadata["name"]))),
    )
