"""Runs the index's clock, and remembers each waiting container's latest pull."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol

from kwokfast._core import Store
from kwokfast.clock import Alarm, Clock
from kwokfast.kube.objects.types import Object
from kwokfast.kubelet.images.ended_pull import EndedPull
from kwokfast.kubelet.rules.container.pulls import ended_events, images_in_place, pulling_event
from kwokfast.kubelet.rules.event import Event
from kwokfast.kubelet.rules.node_view import Pull, PullKey
from kwokfast.kubelet.work.events import EventRecorder
from kwokfast.kubelet.work.stats import Stats


class PullListener(Protocol):
    def on_pull(self, number: int, pod_key: int, node_name: str, reference: str) -> None: ...

    def on_ended(self, ended: EndedPull) -> None: ...


@dataclass(slots=True)
class _TrackedPull:
    pod_key: int
    metadata: Object
    node_name: str
    pull_key: PullKey
    pull: Pull


class PullTracker:
    """A pod's tickets go when it settles or is deleted.

    `notify` has the dispatcher move the index's clock on, and pass on the pulls that have ended.
    There are no `events` unless they are enabled.
    """

    def __init__(
        self,
        store: Store,
        clock: Clock,
        stats: Stats,
        events: EventRecorder | None,
        wake_pod: Callable[[int], None],
        notify: Callable[[], None],
        listener: PullListener | None = None,
    ) -> None:
        self._store, self._clock, self._stats, self._events = store, clock, stats, events
        self._wake_pod, self._notify, self._listener = wake_pod, notify, listener
        self._by_pod: dict[int, dict[str, _TrackedPull]] = {}
        self._under_way: dict[int, _TrackedPull] = {}
        self._alarm = Alarm(clock, notify)

    def last(self, pod_key: int, pull_key: PullKey) -> Pull | None:
        tracked = self._by_pod.get(pod_key, {}).get(pull_key.owner)
        if tracked is None or tracked.pull_key.reference != pull_key.reference:
            return None
        # The status that showed an earlier run may have been lost, but that run had its image.
        if tracked.pull_key.run > pull_key.run:
            return Pull(ended_at=0.0)
        return tracked.pull if tracked.pull_key == pull_key else None

    def is_pulling(self, pod_key: int) -> bool:
        return any(it.pull.ended_at is None for it in self._by_pod.get(pod_key, {}).values())

    def start(self, pod_key: int, metadata: Object, node_name: str, pull_key: PullKey) -> int:
        before = self.last(pod_key, pull_key)
        who = {field: metadata[field] for field in ("name", "namespace", "uid")}
        tracked = _TrackedPull(
            pod_key, who, node_name, pull_key, Pull(failures=before.failures if before else 0)
        )
        self._by_pod.setdefault(pod_key, {})[pull_key.owner] = tracked
        self._store.advance(self._clock.now())
        number = self._store.start_pull(node_name, pull_key.reference, pod_key)
        self._under_way[number] = tracked
        if self._listener:
            self._listener.on_pull(number, pod_key, node_name, pull_key.reference)
        self._record(tracked, [pulling_event(pull_key)])
        self._notify()
        return number

    def forget(self, pod_key: int) -> None:
        self._by_pod.pop(pod_key, None)

    def restore(self, pod: Object) -> None:
        """A container that has run has its image, though the node's list may not show it."""
        for image in images_in_place(pod):
            self._store.place_image(pod["spec"]["nodeName"], image)

    def on_ended(self, ended: EndedPull) -> None:
        number, times, outcome, size, error, *_ = ended
        tracked = self._under_way.get(number)
        of_pod = self._by_pod.get(tracked.pod_key, {}) if tracked else {}
        if tracked and of_pod.get(tracked.pull_key.owner) is tracked:
            self._wake_pod(tracked.pod_key)
            if outcome == "cancelled":
                del of_pod[tracked.pull_key.owner]
            else:
                error = (error or "refused") if outcome == "failed" else ""
                self._record(tracked, ended_events(tracked.pull_key, times, size, error))
                tracked.pull = Pull(times[2], error, tracked.pull.failures + bool(error))
        self._under_way.pop(number, None)
        if self._listener:
            self._listener.on_ended(ended)
        if outcome == "pulled":
            self._stats.pull_wait.observe(times[2] - times[0])
            for phase, seconds in ended.phases.items():
                self._stats.pull_phases[phase].observe(seconds)

    def pod_title(self, number: int) -> str:
        """Name the pod that asked for a pull which is under way."""
        tracked = self._under_way.get(number)
        return "{namespace}/{name}".format_map(tracked.metadata) if tracked else ""

    def scratch_copy(
        self, pod_key: int, store: Store, clock: Clock, wake_pod: Callable[[int], None]
    ) -> "PullTracker":
        """Return one that follows only this pod, in a copy of the store."""
        copy = PullTracker(store, clock, Stats(), None, wake_pod, lambda: None)
        own = self._by_pod.get(pod_key, {})
        copied = copy._by_pod[pod_key] = {owner: replace(it) for owner, it in own.items()}
        for number, tracked in self._under_way.items():
            if own.get(tracked.pull_key.owner) is tracked:
                copy._under_way[number] = copied[tracked.pull_key.owner]
        return copy

    def set_alarm(self) -> None:
        if (due := self._store.next_deadline()) is not None:
            self._alarm.set(due)

    def _record(self, tracked: _TrackedPull, events: list[Event]) -> None:
        if self._events:
            for event in events:
                self._events.record("v1", "Pod", tracked.metadata, tracked.node_name, event)
