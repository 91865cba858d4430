"""Runs the index's clock, and remembers each waiting container's latest pull."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from kwokfast._core import Store
from kwokfast.clock import Alarm, Clock
from kwokfast.kube.objects.types import Object
from kwokfast.kubelet.images.ended import Ended
from kwokfast.kubelet.rules.container.pulls import ended_events, images_in_place, pulling_event
from kwokfast.kubelet.rules.event import Event
from kwokfast.kubelet.rules.node_view import Need, Pull
from kwokfast.kubelet.work.events import EventRecorder
from kwokfast.kubelet.work.stats import Stats


class PullListener(Protocol):
    def on_pull(self, number: int, pod_key: int, node_name: str, reference: str) -> None: ...

    def on_ended(self, ended: Ended) -> None: ...


@dataclass(slots=True)
class _Ticket:
    pod_key: int
    metadata: Object
    node_name: str
    need: Need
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
        self._tickets: dict[int, dict[str, _Ticket]] = {}
        self._under_way: dict[int, _Ticket] = {}
        self._alarm = Alarm(clock, notify)

    def last(self, pod_key: int, need: Need) -> Pull | None:
        ticket = self._tickets.get(pod_key, {}).get(need.owner)
        return ticket.pull if ticket and ticket.need == need else None

    def start(self, pod_key: int, metadata: Object, node_name: str, need: Need) -> Pull:
        before = self.last(pod_key, need)
        who = {field: metadata[field] for field in ("name", "namespace", "uid")}
        ticket = _Ticket(
            pod_key, who, node_name, need, Pull(failures=before.failures if before else 0)
        )
        self._tickets.setdefault(pod_key, {})[need.owner] = ticket
        self._store.advance(self._clock.now())
        number = self._store.start_pull(node_name, need.reference, pod_key)
        self._under_way[number] = ticket
        if self._listener:
            self._listener.on_pull(number, pod_key, node_name, need.reference)
        self._record(ticket, [pulling_event(need)])
        self._notify()
        return ticket.pull

    def forget(self, pod_key: int) -> None:
        self._tickets.pop(pod_key, None)

    def restore(self, pod: Object) -> None:
        """A container that has run has its image, though the node's list may not show it."""
        for image in images_in_place(pod):
            self._store.place_image(pod["spec"]["nodeName"], image)

    def on_ended(self, ended: Ended) -> None:
        number, times, outcome, size, error, *_ = ended
        ticket = self._under_way.get(number)
        tickets = self._tickets.get(ticket.pod_key, {}) if ticket else {}
        if ticket and tickets.get(ticket.need.owner) is ticket:
            self._wake_pod(ticket.pod_key)
            if outcome == "cancelled":
                del tickets[ticket.need.owner]
            else:
                error = (error or "refused") if outcome == "failed" else ""
                self._record(ticket, ended_events(ticket.need, times, size, error))
                ticket.pull = Pull(times[2], error, ticket.pull.failures + bool(error))
        self._under_way.pop(number, None)
        if self._listener:
            self._listener.on_ended(ended)
        if outcome == "pulled":
            self._stats.pull_wait.observe(times[2] - times[0])
            for phase, seconds in ended.phases.items():
                self._stats.pull_phases[phase].observe(seconds)

    def set_alarm(self) -> None:
        if (due := self._store.next_deadline()) is not None:
            self._alarm.set(due)

    def _record(self, ticket: _Ticket, events: list[Event]) -> None:
        if self._events:
            for event in events:
                self._events.record("v1", "Pod", ticket.metadata, ticket.node_name, event)
