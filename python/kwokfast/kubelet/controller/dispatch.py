"""Hands each change to the parts that need it, in the order written here.

No part calls another about a change. It leaves a nudge, or a change in the store, and `drain`
passes that on. So nothing is re-entered, and a pod's event reads as one straight line.
"""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from kwokfast._core import Store, join_pod
from kwokfast.clock import Clock
from kwokfast.kube.objects.accessors import is_terminal
from kwokfast.kube.objects.schemas import read_node, read_pod
from kwokfast.kube.objects.types import Object
from kwokfast.kubelet.images.ended_pull import EndedPull
from kwokfast.kubelet.images.pull_tracker import PullTracker
from kwokfast.kubelet.nodes.evictions import Evictions
from kwokfast.kubelet.nodes.leases import Leases
from kwokfast.kubelet.nodes.status import NodeStatus
from kwokfast.kubelet.pods.fast_path.shapes import Shapes
from kwokfast.kubelet.pods.relist import PodRelister
from kwokfast.kubelet.pods.runner import PodRunner
from kwokfast.kubelet.pods.static_pods import StaticPods
from kwokfast.kubelet.stages.kinds import NodeStages, PodStages
from kwokfast.kubelet.state.admissions import Admissions
from kwokfast.kubelet.state.capacity import Capacity
from kwokfast.kubelet.state.dirty_set import DirtySet
from kwokfast.kubelet.state.node_table import NodeTable, TrackedNode
from kwokfast.kubelet.state.pod_ips import PodIps
from kwokfast.kubelet.state.pod_table import PodTable
from kwokfast.kubelet.storage.mounts import Mounts
from kwokfast.kubelet.work.events import EventRecorder
from kwokfast.kubelet.work.retrier import HandlerRetrier

if TYPE_CHECKING:
    from kwokfast.kubelet.server.routes import KubeletApi


@dataclass(frozen=True, kw_only=True, slots=True)
class Dispatcher:
    """A part is None if its feature is off."""

    store: Store
    clock: Clock
    retrier: HandlerRetrier
    notified: asyncio.Event
    woken_pods: DirtySet[int]
    woken_nodes: DirtySet[str]
    changed_holds: DirtySet[TrackedNode]
    sharded: bool
    syncs_images: bool
    restores_images: bool

    nodes: NodeTable
    pods: PodTable
    capacity: Capacity
    pod_ips: PodIps
    events: EventRecorder
    admissions: Admissions | None
    mounts: Mounts | None
    pulls: PullTracker | None
    leases: Leases | None
    node_status: NodeStatus
    node_stages: NodeStages | None
    relister: PodRelister
    shapes: Shapes
    evictions: Evictions | None
    pod_runner: PodRunner | None
    pod_stages: PodStages | None
    static_pods: StaticPods | None
    server: "KubeletApi | None"

    async def run(self) -> None:
        while True:
            await self.notified.wait()
            self.notified.clear()
            self.store.advance(self.clock.now())
            self.drain()

    def sink(self, resource: str) -> "StoreSink":
        def before_list() -> None:
            if resource == "pods" and self.pod_runner:
                self.pod_runner.before_relist()
            if stages := self.pod_stages if resource == "pods" else self.node_stages:
                stages.before_relist()

        def after_list() -> None:
            if resource == "pods" and self.pod_runner:
                self.pod_runner.after_list()
            if resource == "pods" and self.static_pods:
                self.static_pods.review_all()

        return StoreSink(self.store, resource, self.clock, self.drain, before_list, after_list)

    def drain(self) -> None:
        store, apply, now = self.store, self.retrier.apply, self.clock.now()
        for name, fate, node in store.take_nodes():
            apply(f"Node {name!r}", name, self._node_changed, name, fate, node)
        if self.changed_holds.waiting:
            for held in self.changed_holds.take():
                apply(f"Node {held.name!r}", held, self._hold_changed, held)
        for key, pod in store.take_pods():
            if pod is None:
                apply("a Pod", key, self._pod_gone, key)
            elif isinstance(pod, bytes):
                apply("a Pod", key, self._pod_changed, key, pod)
            else:
                apply("a Pod", key, self._pod_came, key, now, *pod)
        if self.sharded:
            for foreign in store.take_foreign_pod_ips():
                apply("another shard's Pod", foreign[0], self.pod_ips.on_other_shards_pod, *foreign)
        if self.pulls:
            for ended in map(EndedPull._make, store.take_ended()):
                apply("a pull", ("pull", ended.number), self.pulls.on_ended, ended)
            self.pulls.set_alarm()
        if self.woken_pods.waiting:
            for key in self.woken_pods.take():
                if self.pod_runner:
                    self.pod_runner.wake(key)
                if self.pod_stages:
                    self.pod_stages.wake(key)
        if self.woken_nodes.waiting:
            for name in self.woken_nodes.take():
                self.node_status.wake(name)
        for name in store.take_changed():
            if self.syncs_images:
                self.node_status.wake(name)
        for problem in store.take_skipped():
            self.retrier.skip(problem)

    def _pod_came(
        self, key: int, now: float, node_name: str, text: bytes, own: bytes, metadata: str
    ) -> None:
        """A new pod whose shape has forms is never read. Few parts have anything to do for it."""
        node = self.nodes.nodes.get(node_name)
        alone = node and node.uid and not (self.server and self.server.follows_pods())
        shape = self.shapes.find(text, own) if alone and key not in self.pods.pods else None
        if shape and self.pod_runner:
            record = self.pods.add(key, node_name, now)
            self.capacity.grant(record, shape.requests)
            self.pod_runner.on_new_pod(key, record, shape, own, metadata)
        else:
            self._pod_changed(key, join_pod(text, own))

    def _pod_changed(self, key: int, body: bytes) -> None:
        pod = read_pod(body)
        record = self.pods.update(key, pod, self.clock.now())
        self.capacity.update(record, pod)
        self.pod_ips.update(record, pod)
        if self.admissions:
            self.admissions.update(key, record, pod)
        if self.mounts and "volumes" in pod["spec"]:
            self.mounts.update(key, record.node, pod)
        # An ended pod's images may have been reclaimed since.
        is_witness = self.restores_images and not (self.evictions and is_terminal(pod))
        if self.pulls and is_witness and record.node.uid:
            self.pulls.restore(pod)
        if self.evictions:
            self.evictions.on_pod(key, record.node, pod)
        if self.pod_runner:
            self.pod_runner.on_pod(key, record, pod, body)
        if self.pod_stages:
            self.pod_stages.on_pod(key, record, pod, body)
        if self.static_pods:
            self.static_pods.on_pod(key, pod)
        if self.server:
            self.server.on_pod(key, pod)

    def _pod_gone(self, key: int) -> None:
        if (record := self.pods.pods.get(key)) is None:
            return
        if self.pod_runner:
            self.pod_runner.on_pod_gone(key, record)
        if self.pod_stages:
            self.pod_stages.on_pod_gone(key, record)
        if self.evictions:
            self.evictions.on_pod(key, record.node, None)
        if self.mounts:
            self.mounts.remove(key)
        if self.admissions:
            self.admissions.remove(key)
        self.pod_ips.remove(record)
        self.capacity.remove(record)
        self.events.forget(key)
        if self.static_pods:
            self.static_pods.on_pod(key, None)
        if self.server:
            self.server.on_pod(key, None)
        self.pods.remove(key)

    def _node_changed(self, name: str, fate: str, body: bytes) -> None:
        resource = read_node(body) if fate == "present" else None
        known = self.nodes.nodes.get(name)
        if known and (resource is None or known.uid not in ("", resource["metadata"]["uid"])):
            self.nodes.release(known, deleted=fate != "released")
            self._run_node_handlers(known)
            self.nodes.tidy(known)
        if resource:
            node = self.nodes.update(resource, self.clock.now())
            self.store.set_capacity(name, node.facts.disk)
            self.store.set_up(name, not node.facts.state)
            self._run_node_handlers(node, resource, body)

    def _hold_changed(self, node: TrackedNode) -> None:
        if node.uid:
            self._run_node_handlers(node)

    def _run_node_handlers(
        self, node: TrackedNode, resource: Object | None = None, body: bytes = b""
    ) -> None:
        """There is a `resource` only if the node's object is what has changed."""
        if self.leases:
            self.leases.on_node(node)
        if self.admissions:
            self.admissions.on_node(node, resource)
        if self.evictions:
            self.evictions.on_node(node)
        self.node_status.on_node(node, resource, body)
        if self.node_stages:
            self.node_stages.on_node(node, resource, body)
        self.relister.on_node(node)
        if self.pod_runner:
            self.pod_runner.on_node(node)
        if self.pod_stages:
            self.pod_stages.on_node(node)
        if self.static_pods:
            self.static_pods.on_node(node)
        if self.server:
            self.server.on_node(node)


@dataclass(frozen=True, slots=True)
class StoreSink:
    """Passes one resource's bytes to the store, and then has its changes drained."""

    store: Store
    resource: str
    clock: Clock
    drain: Callable[[], None]
    before_list: Callable[[], None] = lambda: None
    after_list: Callable[[], None] = lambda: None

    def begin_list(self) -> None:
        self.before_list()
        self.store.begin_list(self.resource)

    def list_page(self, body: bytes) -> tuple[str, str]:
        self.store.advance(self.clock.now())
        position = self.store.list_page(self.resource, body)
        self.drain()
        return position

    def end_list(self) -> None:
        self.store.end_list(self.resource)
        self.drain()
        self.after_list()

    def begin_watch(self) -> None:
        self.store.begin_watch(self.resource)

    def feed(self, chunk: bytes) -> tuple[str, str | None]:
        self.store.advance(self.clock.now())
        progress = self.store.feed(self.resource, chunk)
        self.drain()
        return progress
