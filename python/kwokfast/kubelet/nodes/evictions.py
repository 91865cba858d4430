"""Compares what each node's pods and images use with what it has, and picks pods to evict."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

from kwokfast._core import Store
from kwokfast.clock import Clock
from kwokfast.config.settings import Settings
from kwokfast.kube.objects.accessors import MIRROR_ANNOTATION, annotations, is_terminal
from kwokfast.kube.objects.resources import granted_requests, load_of
from kwokfast.kube.objects.types import Object
from kwokfast.kubelet.rules.event import Event
from kwokfast.kubelet.rules.node import pressure
from kwokfast.kubelet.rules.node.pressure import ContainerUse, PodUse, Shortage
from kwokfast.kubelet.rules.node.status import NodeFacts
from kwokfast.kubelet.rules.pod.status import is_admitted
from kwokfast.kubelet.rules.spec.usage import (
    RECHECK_SECONDS,
    RunningContainer,
    UsageSource,
    running_containers,
)
from kwokfast.kubelet.state.node_table import TrackedNode
from kwokfast.kubelet.state.pressures import Pressures
from kwokfast.kubelet.state.usage_meter import usage_with_warnings
from kwokfast.kubelet.work.events import EventRecorder
from kwokfast.kubelet.work.timers import Timers

# A kubelet that has evicted a pod looks again as soon as it finds the pod gone.
_CLEANUP_SECONDS = 1.0
# It waits this long for that at most, and then goes on to another pod.
_CLEANUP_TIMEOUT = 30.0


@dataclass(slots=True)
class _NodeUse:
    node: TrackedNode
    uses: dict[int, PodUse] = field(default_factory=dict)
    varying: dict[int, Object] = field(default_factory=dict)  # pods whose use changes by itself
    ended: dict[int, str] = field(default_factory=dict)  # the uids of pods that have
    met_at: dict[str, float] = field(default_factory=dict)  # when each threshold last was
    not_ours: set[int] = field(default_factory=set)  # pods whose status somebody else writes
    passed_over: set[int] = field(default_factory=set)  # victims that did not end in time
    victim: int | None = None
    victim_deadline: float = 0.0
    next_eviction: float = 0.0
    is_new: bool = True
    is_short: bool = False  # at its last review
    memory: int = 0  # that `uses` add up to
    limits: dict[str, tuple[int, int]] = field(default_factory=dict)  # each threshold and size

    def set_use(self, key: int, use: PodUse | None) -> None:
        if before := self.uses.pop(key, None):
            self.memory -= before.memory
        if use:
            self.uses[key] = use
            self.memory += use.memory


class Evictions:
    """`reread` has a node's pods handed on again, as the one to evict has been let go of."""

    def __init__(
        self,
        settings: Settings,
        store: Store,
        clock: Clock,
        usage: UsageSource,
        pressures: Pressures,
        events: EventRecorder | None,
        wake_node: Callable[[str], None],
        reread: Callable[[str], None],
        is_staged: Callable[[Object], bool] | None,
    ) -> None:
        self._settings, self._store, self._clock, self._usage = settings, store, clock, usage
        self._pressures, self._events = pressures, events
        self._wake_node, self._reread, self._is_staged = wake_node, reread, is_staged
        self._tracked: dict[str, _NodeUse] = {}
        self._timers = Timers[str](clock, self._review)

    def on_node(self, node: TrackedNode) -> None:
        tracked = self._place(node)
        if not node.uid:
            tracked.met_at, tracked.is_new = {}, True
            self._pressures.observe(node.name, pressure.NO_PRESSURE)
            self._clear_victim(tracked)
        elif tracked.is_new:
            # What an earlier process found lasts for the transition period, as if found now.
            found = node.facts.pressures_shown - node.facts.pressures_asked
            tracked.met_at, tracked.is_new = dict.fromkeys(found, self._clock.now()), False
            self._pressures.observe(node.name, found)
        tracked.limits = self._limits(node.facts)
        self._changed(tracked)

    def on_pod(self, key: int, node: TrackedNode, pod: Object | None) -> None:
        tracked = self._place(node)
        tracked.set_use(key, None)
        tracked.varying.pop(key, None)
        tracked.ended.pop(key, None)
        tracked.not_ours.discard(key)
        tracked.passed_over.discard(key)
        if pod and is_terminal(pod):
            tracked.ended[key] = pod["metadata"]["uid"]
        elif pod and is_admitted(pod) and node.uid:
            # If the node becomes ours, its pods are read again.
            self._measure(tracked, key, pod)
            is_staged = self._is_staged and self._is_staged(pod)
            if is_staged or self._settings.disregards(pod["metadata"]):
                tracked.not_ours.add(key)
        if key == tracked.victim and (key not in tracked.uses or key in tracked.not_ours):
            self._clear_victim(tracked)
            pause = RECHECK_SECONDS if node.facts.pressures_asked else _CLEANUP_SECONDS
            tracked.next_eviction = self._clock.now() + pause
        self._changed(tracked)

    def on_images(self, name: str) -> None:
        """A pull can fill the disk and change no pod's status."""
        if tracked := self._tracked.get(name):
            self._changed(tracked)

    def _place(self, node: TrackedNode) -> _NodeUse:
        tracked = self._tracked.get(node.name)
        if tracked is None or tracked.node is not node:
            tracked = self._tracked[node.name] = _NodeUse(node)
        return tracked

    def _changed(self, tracked: _NodeUse) -> None:
        name = tracked.node.name
        if not tracked.node.uid:
            self._timers.cancel(name)
            if not tracked.uses and not tracked.ended:
                del self._tracked[name]
        elif tracked.varying or tracked.met_at or tracked.is_short or self._shortages(tracked):
            self._timers.set(name, self._clock.now())

    def _measure(self, tracked: _NodeUse, key: int, pod: Object) -> None:
        containers, node = [], tracked.node.resource or {}
        for spec, status in running_containers(pod):
            usage = usage_with_warnings(
                self._usage, RunningContainer(pod, spec, status, node), self._clock.now()
            )
            resources = status.get("resources", spec.get("resources")) or {}
            request, limit = (load_of(resources.get(it)).memory for it in ("requests", "limits"))
            # At its limit it is killed, so it never takes more from the node.
            memory = int(min(usage.memory, limit or math.inf))
            containers.append(ContainerUse(spec["name"], memory, request))
            if usage.varies:
                tracked.varying[key] = pod
        is_static = MIRROR_ANNOTATION in annotations(pod)
        priority = pressure.CRITICAL_PRIORITY if is_static else pod["spec"].get("priority", 0)
        asked = granted_requests(pod).amounts
        requests = asked.get("memory", 0), asked.get("ephemeral-storage", 0)
        tracked.set_use(key, PodUse(priority, *requests, tuple(containers)))

    def _review(self, name: str) -> None:
        tracked, now = self._tracked[name], self._clock.now()
        if not tracked.node.up:
            return
        for key, pod in list(tracked.varying.items()):
            self._measure(tracked, key, pod)
        tracked.is_short = bool(shortages := self._shortages(tracked))
        lingers = self._settings.eviction_pressure_transition_period
        tracked.met_at = {kind: at for kind, at in tracked.met_at.items() if now < at + lingers}
        tracked.met_at |= {each.kind: now for each in shortages if each.threshold is not None}
        if self._pressures.observe(name, frozenset(tracked.met_at)):
            self._wake_node(name)
        if tracked.victim is not None and now >= tracked.victim_deadline:
            tracked.passed_over.add(tracked.victim)
            self._clear_victim(tracked)
        if not shortages:
            tracked.passed_over.clear()
            self._clear_victim(tracked)
        elif tracked.victim is None and now >= tracked.next_eviction:
            self._relieve(tracked, shortages[0])
        if shortages or tracked.varying:
            soonest = tracked.next_eviction if tracked.next_eviction > now else math.inf
            self._timers.set(name, min(now + RECHECK_SECONDS, soonest))
        elif tracked.met_at:
            self._timers.set(name, min(tracked.met_at.values()) + lingers)

    def _limits(self, facts: NodeFacts) -> dict[str, tuple[int, int]]:
        sizes = {"memory": facts.memory, "disk": facts.disk or self._settings.image_disk_capacity}
        limits = {}
        for kind, size in sizes.items():
            if size and (threshold := self._settings.eviction_hard.bytes_of(kind, size)):
                if kind == "memory" and facts.allocatable.memory:
                    # A kubelet keeps the threshold and the system's share out of the allocatable.
                    size = facts.allocatable.memory + threshold
                limits[kind] = threshold, size
        return limits

    def _shortages(self, tracked: _NodeUse) -> list[Shortage]:
        node, found = tracked.node, []
        used = {"memory": tracked.memory, "disk": self._store.disk_usage(node.name) or 0}
        for kind in pressure.KINDS:
            threshold, size = tracked.limits.get(kind, (0, 0))
            if threshold and (available := size - used[kind]) < threshold:
                found.append(Shortage(kind, threshold, max(available, 0)))
            elif kind in node.facts.pressures_asked:
                found.append(Shortage(kind))
        return found

    def _relieve(self, tracked: _NodeUse, shortage: Shortage) -> None:
        name, kind = tracked.node.name, shortage.kind
        tracked.next_eviction = self._clock.now() + RECHECK_SECONDS
        keys = [
            key
            for key, use in tracked.uses.items()
            if use.priority < pressure.CRITICAL_PRIORITY and key not in tracked.not_ours
        ]
        is_tried = bool(keys)
        if kind == "disk":
            for uid in tracked.ended.values():
                self._store.set_pod(uid, name, [])
            is_tried |= self._store.reclaim_images(name)
            self._wake_node(name)
            if not any(each.kind == kind for each in self._shortages(tracked)):
                keys = []
        if self._events and is_tried:
            message = f"Attempting to reclaim {pressure.KINDS[kind].resource}"
            self._events.record_for_node(name, Event("Warning", "EvictionThresholdMet", message))
        if keys:
            if tracked.passed_over.issuperset(keys):
                tracked.passed_over.clear()
            candidates = (it for it in keys if it not in tracked.passed_over)
            key = min(candidates, key=lambda it: pressure.rank(tracked.uses[it], kind))
            tracked.victim, tracked.victim_deadline = key, self._clock.now() + _CLEANUP_TIMEOUT
            self._pressures.evictions[key] = pressure.eviction_message(tracked.uses[key], shortage)
            self._reread(name)

    def _clear_victim(self, tracked: _NodeUse) -> None:
        if tracked.victim is not None:
            del self._pressures.evictions[tracked.victim]
            tracked.victim = None
