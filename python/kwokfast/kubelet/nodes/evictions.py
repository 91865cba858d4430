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
from kwokfast.kubelet.rules.pod.status import is_admitted
from kwokfast.kubelet.rules.spec.usage import (
    RECHECK_SECONDS,
    Measured,
    UsageSource,
    running_containers,
)
from kwokfast.kubelet.state.node_table import Node
from kwokfast.kubelet.state.pressures import Pressures
from kwokfast.kubelet.work.events import EventRecorder
from kwokfast.kubelet.work.timers import Timers

# A kubelet that has evicted a pod looks again as soon as it finds the pod gone.
_CLEANUP_SECONDS = 1.0
# It waits this long for that at most, and then goes on to another pod.
_CLEANUP_TIMEOUT = 30.0


@dataclass(slots=True)
class _Watched:
    node: Node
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
        self._watched: dict[str, _Watched] = {}
        self._timers = Timers[str](clock, self._review)

    def on_node(self, node: Node) -> None:
        watched = self._place(node)
        if not node.uid:
            watched.met_at, watched.is_new = {}, True
            self._pressures.observe(node.name, pressure.NO_PRESSURE)
            self._acquit(watched)
        elif watched.is_new:
            # What an earlier process found lasts for the transition period, as if found now.
            found = node.facts.pressures_shown - node.facts.pressures_asked
            watched.met_at, watched.is_new = dict.fromkeys(found, self._clock.now()), False
            self._pressures.observe(node.name, found)
        self._changed(watched)

    def on_pod(self, key: int, node: Node, pod: Object | None) -> None:
        watched = self._place(node)
        for table in (watched.uses, watched.varying, watched.ended):
            table.pop(key, None)
        watched.not_ours.discard(key)
        watched.passed_over.discard(key)
        if pod and is_terminal(pod):
            watched.ended[key] = pod["metadata"]["uid"]
        elif pod and is_admitted(pod) and node.uid:
            # If the node becomes ours, its pods are read again.
            self._measure(watched, key, pod)
            is_staged = self._is_staged and self._is_staged(pod)
            if is_staged or self._settings.disregards(pod["metadata"]):
                watched.not_ours.add(key)
        if key == watched.victim and (key not in watched.uses or key in watched.not_ours):
            self._acquit(watched)
            pause = RECHECK_SECONDS if node.facts.pressures_asked else _CLEANUP_SECONDS
            watched.next_eviction = self._clock.now() + pause
        self._changed(watched)

    def _place(self, node: Node) -> _Watched:
        watched = self._watched.get(node.name)
        if watched is None or watched.node is not node:
            watched = self._watched[node.name] = _Watched(node)
        return watched

    def _changed(self, watched: _Watched) -> None:
        name = watched.node.name
        if watched.node.uid:
            self._timers.set(name, self._clock.now())
        else:
            self._timers.cancel(name)
            if not watched.uses and not watched.ended:
                del self._watched[name]

    def _measure(self, watched: _Watched, key: int, pod: Object) -> None:
        containers, node = [], watched.node.resource or {}
        for spec, status in running_containers(pod):
            usage = self._usage.usage(Measured(pod, spec, status, node), self._clock.now())
            resources = status.get("resources", spec.get("resources")) or {}
            request, limit = (load_of(resources.get(it)).memory for it in ("requests", "limits"))
            # At its limit it is killed, so it never takes more from the node.
            memory = int(min(usage.memory, limit or math.inf))
            containers.append(ContainerUse(spec["name"], memory, request))
            if usage.varies:
                watched.varying[key] = pod
        is_static = MIRROR_ANNOTATION in annotations(pod)
        priority = pressure.CRITICAL_PRIORITY if is_static else pod["spec"].get("priority", 0)
        asked = granted_requests(pod).amounts
        requests = asked.get("memory", 0), asked.get("ephemeral-storage", 0)
        watched.uses[key] = PodUse(priority, *requests, tuple(containers))

    def _review(self, name: str) -> None:
        watched, now = self._watched[name], self._clock.now()
        if not watched.node.up:
            return
        for key, pod in list(watched.varying.items()):
            self._measure(watched, key, pod)
        shortages = self._shortages(watched)
        lingers = self._settings.eviction_pressure_transition_period
        watched.met_at = {kind: at for kind, at in watched.met_at.items() if now < at + lingers}
        watched.met_at |= {each.kind: now for each in shortages if each.threshold is not None}
        if self._pressures.observe(name, frozenset(watched.met_at)):
            self._wake_node(name)
        if watched.victim is not None and now >= watched.victim_deadline:
            watched.passed_over.add(watched.victim)
            self._acquit(watched)
        if not shortages:
            watched.passed_over.clear()
            self._acquit(watched)
        elif watched.victim is None and now >= watched.next_eviction:
            self._relieve(watched, shortages[0])
        if shortages or watched.varying:
            soonest = watched.next_eviction if watched.next_eviction > now else math.inf
            self._timers.set(name, min(now + RECHECK_SECONDS, soonest))
        elif watched.met_at:
            self._timers.set(name, min(watched.met_at.values()) + lingers)

    def _shortages(self, watched: _Watched) -> list[Shortage]:
        facts, found = watched.node.facts, []
        disk = facts.disk or self._settings.image_disk_capacity
        memory = sum(use.memory for use in watched.uses.values())
        figures = {
            "memory": (facts.memory, memory),
            "disk": (disk, self._store.disk_usage(watched.node.name) or 0),
        }
        for kind in pressure.KINDS:
            capacity, used = figures.get(kind, (0, 0))
            threshold = self._settings.eviction_hard.bytes_of(kind, capacity)
            available = capacity - used
            if kind == "memory" and facts.allocatable.memory:
                # What is reserved for the system is not the pods' to use.
                available = min(available, facts.allocatable.memory + threshold - used)
            if capacity and threshold and available < threshold:
                found.append(Shortage(kind, threshold, max(available, 0)))
            elif kind in facts.pressures_asked:
                found.append(Shortage(kind))
        return found

    def _relieve(self, watched: _Watched, shortage: Shortage) -> None:
        name, kind = watched.node.name, shortage.kind
        watched.next_eviction = self._clock.now() + RECHECK_SECONDS
        keys = [
            key
            for key, use in watched.uses.items()
            if use.priority < pressure.CRITICAL_PRIORITY and key not in watched.not_ours
        ]
        is_tried = bool(keys)
        if kind == "disk":
            for uid in watched.ended.values():
                self._store.set_pod(uid, name, [])
            is_tried |= self._store.reclaim_images(name)
            self._wake_node(name)
            if not any(each.kind == kind for each in self._shortages(watched)):
                keys = []
        if self._events and is_tried:
            message = f"Attempting to reclaim {pressure.KINDS[kind].resource}"
            self._events.record_for_node(name, Event("Warning", "EvictionThresholdMet", message))
        if keys:
            if watched.passed_over.issuperset(keys):
                watched.passed_over.clear()
            candidates = (it for it in keys if it not in watched.passed_over)
            key = min(candidates, key=lambda it: pressure.rank(watched.uses[it], kind))
            watched.victim, watched.victim_deadline = key, self._clock.now() + _CLEANUP_TIMEOUT
            self._pressures.evictions[key] = pressure.eviction_message(watched.uses[key], shortage)
            self._reread(name)

    def _acquit(self, watched: _Watched) -> None:
        if watched.victim is not None:
            del self._pressures.evictions[watched.victim]
            watched.victim = None
