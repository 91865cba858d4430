"""Hands each change to the parts that need it.

No part calls another about a change. It marks a key as dirty, or changes the store, and `drain`
passes that on. So no handler is ever entered while another is running.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from kwokfast._core import Store, join_pod
from kwokfast.clock import Clock
from kwokfast.kube.objects.schemas import read_node, read_pod
from kwokfast.kube.objects.types import Object
from kwokfast.kubelet.controller.parts import SharedParts
from kwokfast.kubelet.pods.fast_path.shapes import Shapes
from kwokfast.kubelet.pods.runner import PodRunner
from kwokfast.kubelet.state.node_table import TrackedNode, warn_of_real_node
from kwokfast.kubelet.state.pod_table import TrackedPod

K = TypeVar("K")


class Handlers:
    """Each list is run in order, but `pod_gone` backwards, so that writers let go before tables."""

    def __init__(self) -> None:
        # There is an object and its bytes only if the node's object is what has changed.
        self.node_changed: list[Callable[[TrackedNode, Object | None, bytes], None]] = []
        self.pod_changed: list[Callable[[int, TrackedPod, Object, bytes], None]] = []
        self.pod_gone: list[Callable[[int, TrackedPod], None]] = []
        self.store_changed: list[Callable[[], None]] = []
        self.pod_woken: list[Callable[[int], None]] = []
        self.node_woken: list[Callable[[str], None]] = []
        self.images_changed: list[Callable[[str], None]] = []
        self.before_node_list: list[Callable[[], None]] = []
        self.before_pod_list: list[Callable[[], None]] = []
        self.after_pod_list: list[Callable[[], None]] = []


class Dispatcher:
    def __init__(self, shared: SharedParts, handlers: Handlers, runner: PodRunner | None) -> None:
        self._shared, self._on, self._runner = shared, handlers, runner
        self._store, self._clock = shared.store, shared.clock
        self._nodes, self._pods = shared.nodes, shared.pods
        self._shapes = Shapes(shared.settings)

    async def run(self) -> None:
        while True:
            await self._shared.notified.wait()
            self._shared.notified.clear()
            self._store.advance(self._clock.now())
            self.drain()

    def sink(
        self,
        resource: str,
        before: Sequence[Callable[[], None]],
        after: Sequence[Callable[[], None]],
    ) -> "StoreSink":
        after_events = (
            self._start_new_pods if resource == "pods" and self._shared.splits_pods else self.drain
        )
        return StoreSink(
            self._store, resource, self._clock, self.drain, after_events, before, after
        )

    def _start_new_pods(self) -> None:
        """Under load, all other changes stay in the store until the next round."""
        if not ((rounds := self._shared.client.rounds) and rounds.is_loaded):
            return self.drain()
        for key, pod in self._store.take_new_pods():
            self._shared.retrier.apply("a Pod", key, self._pod_came, key, self._clock.now(), *pod)
        return rounds.put_off(self.drain)

    def drain(self) -> None:
        shared, on = self._shared, self._on
        store, apply, now = self._store, shared.retrier.apply, self._clock.now()
        for name, fate, node in store.take_nodes():
            apply(f"Node {name!r}", name, self._node_changed, name, fate, node)
        if shared.changed_holds.waiting:
            for held in shared.changed_holds.take():
                apply(f"Node {held.name!r}", held, self._hold_changed, held)
        for key, pod in store.take_pods():
            if pod is None:
                apply("a Pod", key, self._pod_gone, key)
            elif isinstance(pod, bytes):
                apply("a Pod", key, self._pod_changed, key, pod)
            else:
                apply("a Pod", key, self._pod_came, key, now, *pod)
        for take in on.store_changed:
            take()
        if shared.woken_pods.waiting:
            _call_for_each(on.pod_woken, shared.woken_pods.take())
        if shared.woken_nodes.waiting:
            _call_for_each(on.node_woken, shared.woken_nodes.take())
        if changed := store.take_changed():
            _call_for_each(on.images_changed, changed)
        for problem in store.take_skipped():
            shared.retrier.skip(problem)

    def _pod_came(
        self, key: int, now: float, node_name: str, text: bytes, own: bytes, metadata: str
    ) -> None:
        """A pod that the fast path can start or end is never parsed, and no handler hears of it."""
        node, record = self._nodes.nodes.get(node_name), self._pods.pods.get(key)
        if (runner := self._runner) and node and node.uid and not runner.is_followed():
            shape = self._shapes.find(text, own)
            if shape and not shape.is_ending and not record:
                record = self._pods.add(key, node_name, now)
                self._shared.capacity.grant(record, shape.requests)
                return runner.starter.add(key, record, shape, own, metadata)
            if shape and shape.is_ending and record and not record.work and not record.seen_at:
                return runner.ender.add(key, record, shape, own, metadata)
        return self._pod_changed(key, join_pod(text, own))

    def _pod_changed(self, key: int, body: bytes) -> None:
        pod = read_pod(body)
        record = self._pods.update(key, pod, self._clock.now())
        for handle in self._on.pod_changed:
            handle(key, record, pod, body)

    def _pod_gone(self, key: int) -> None:
        if (record := self._pods.pods.get(key)) is None:
            return
        for handle in reversed(self._on.pod_gone):
            handle(key, record)
        self._pods.remove(key)

    def _node_changed(self, name: str, fate: str, body: bytes) -> None:
        if fate == "real":
            return warn_of_real_node(name)
        resource = read_node(body) if fate == "present" else None
        known = self._nodes.nodes.get(name)
        if known and (resource is None or known.uid not in ("", resource["metadata"]["uid"])):
            self._nodes.release(known, deleted=fate != "released")
            self._run_node_handlers(known)
            self._nodes.tidy(known)
        if resource:
            node = self._nodes.update(resource, self._clock.now())
            self._store.set_capacity(name, node.facts.disk)
            self._store.set_up(name, not node.facts.state)
            self._run_node_handlers(node, resource, body)
        return None

    def _hold_changed(self, node: TrackedNode) -> None:
        if node.uid:
            self._run_node_handlers(node)

    def _run_node_handlers(
        self, node: TrackedNode, resource: Object | None = None, body: bytes = b""
    ) -> None:
        for handle in self._on.node_changed:
            handle(node, resource, body)


def _call_for_each(handlers: Sequence[Callable[[K], None]], keys: Iterable[K]) -> None:
    for key in keys:
        for handle in handlers:
            handle(key)


@dataclass(frozen=True, slots=True)
class StoreSink:
    """Passes one resource's bytes to the store, and then has its changes drained."""

    store: Store
    resource: str
    clock: Clock
    drain: Callable[[], None]
    after_events: Callable[[], None]
    before_list: Sequence[Callable[[], None]] = ()
    after_list: Sequence[Callable[[], None]] = ()

    def begin_list(self) -> None:
        for handle in self.before_list:
            handle()
        self.store.begin_list(self.resource)

    def list_page(self, body: bytes) -> tuple[str, str]:
        self.store.advance(self.clock.now())
        position = self.store.list_page(self.resource, body)
        self.drain()
        return position

    def end_list(self) -> None:
        self.store.end_list(self.resource)
        self.drain()
        for handle in self.after_list:
            handle()

    def begin_watch(self) -> None:
        self.store.begin_watch(self.resource)

    def feed(self, chunk: bytes) -> tuple[str, str | None]:
        self.store.advance(self.clock.now())
        progress = self.store.feed(self.resource, chunk)
        self.after_events()
        return progress
