"""Runs the index's clock, and remembers each waiting container's latest pull."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass

from kwokfast.kube.types import Object
from kwokfast.rules.node_view import Need, Pull
from kwokfast.rules.objects import Event
from kwokfast.rules.pulls import ended_events, pulling_event
from kwokfast.state.services import Services

_STATUS_FIELDS = {
    "initContainers": "initContainerStatuses",
    "containers": "containerStatuses",
    "ephemeralContainers": "ephemeralContainerStatuses",
}


@dataclass(slots=True)
class _Ticket:
    pod_key: int
    metadata: Object
    node_name: str
    need: Need
    pull: Pull


class PullDesk:
    """A pod's tickets go when it settles or is deleted. `collect` hands on the store's changes."""

    def __init__(self, services: Services, collect: Callable[[], None]) -> None:
        self.on_ended: Callable[[int], None] = lambda pod_key: None
        self._services, self._collect = services, collect
        self._tickets: dict[int, dict[str, _Ticket]] = {}
        self._under_way: dict[int, _Ticket] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._timer_due: float | None = None

    def last(self, pod_key: int, need: Need) -> Pull | None:
        ticket = self._tickets.get(pod_key, {}).get(need.owner)
        return ticket.pull if ticket and ticket.need == need else None

    def start(self, pod_key: int, metadata: Object, node_name: str, need: Need) -> Pull:
        store, before = self._services.store, self.last(pod_key, need)
        who = {field: metadata[field] for field in ("name", "namespace", "uid")}
        ticket = _Ticket(
            pod_key, who, node_name, need, Pull(failures=before.failures if before else 0)
        )
        self._tickets.setdefault(pod_key, {})[need.owner] = ticket
        store.advance(time.time())
        self._under_way[store.start_pull(node_name, need.reference, pod_key)] = ticket
        self._record(ticket, [pulling_event(need)])
        self._arm(time.time())
        return ticket.pull

    def forget(self, pod_key: int) -> None:
        self._tickets.pop(pod_key, None)

    def restore(self, pod: Object) -> None:
        """A container that has run has its image, though the node's list may not show it."""
        spec, status = pod["spec"], pod.get("status") or {}
        images = []
        for field, status_field in _STATUS_FIELDS.items():
            ran = {each["name"] for each in status.get(status_field) or () if _has_started(each)}
            # A running container whose image was just changed has yet to pull the new one.
            if status.get("observedGeneration") in (None, pod["metadata"].get("generation")):
                images += [each["image"] for each in spec.get(field, ()) if each["name"] in ran]
        if images:
            images += [volume["image"]["reference"] for volume in spec.get("volumes", ())]
        for image in images:
            self._services.store.place_image(spec["nodeName"], image)

    def settle(self) -> None:
        """Act on the pulls that have ended, and set the timer for the next."""
        services = self._services
        for number, times, outcome, size, error in services.store.take_ended():
            if outcome == "pulled":
                services.stats.pull_wait.observe(times[2] - times[0])
            ticket = self._under_way.pop(number, None)
            tickets = self._tickets.get(ticket.pod_key, {}) if ticket else {}
            if ticket is None or tickets.get(ticket.need.owner) is not ticket:
                continue
            if outcome == "cancelled":
                del tickets[ticket.need.owner]
            else:
                error = (error or "refused") if outcome == "failed" else ""
                ticket.pull = Pull(times[2], error, ticket.pull.failures + bool(error))
                self._record(ticket, ended_events(ticket.need, times, size, error))
            self.on_ended(ticket.pod_key)
        if (due := services.store.next_deadline()) is not None:
            self._arm(due)

    def _arm(self, due: float) -> None:
        if self._timer_due is None or due < self._timer_due:
            if self._timer:
                self._timer.cancel()
            self._timer_due = due
            self._timer = asyncio.get_running_loop().call_later(
                due - time.time() + 0.001, self._fire
            )

    def _fire(self) -> None:
        self._timer = self._timer_due = None
        self._services.store.advance(time.time())
        self._collect()

    def _record(self, ticket: _Ticket, events: list[Event]) -> None:
        if self._services.settings.enable_events:
            for event in events:
                self._services.events.record("v1", "Pod", ticket.metadata, ticket.node_name, event)


def _has_started(status: Object) -> bool:
    state = status.get("state") or {}
    return "running" in state or bool(state.get("terminated", {}).get("startedAt"))
