"""One pass of the rules over one pod."""

from dataclasses import dataclass

from kwokfast.config.settings import Settings
from kwokfast.kube.objects.types import Object
from kwokfast.kubelet.rules.event import Event
from kwokfast.kubelet.rules.node_view import NodeView, PodPlan
from kwokfast.kubelet.rules.spec.behaviour import Behaviours
from kwokfast.timestamps import Calendar


@dataclass(slots=True)
class Context:
    pod: Object
    view: NodeView
    now: float
    calendar: Calendar
    settings: Settings
    behaviours: Behaviours
    with_events: bool
    plan: PodPlan

    @property
    def creating(self) -> Object:
        """The state of a container that waits for nothing in particular."""
        has_init = "initContainers" in self.pod["spec"]
        return {"reason": "PodInitializing" if has_init else "ContainerCreating"}

    @property
    def set_up_at(self) -> float:
        """The pod's start as its status shows it, and so the same in every process."""
        return self.calendar.moment(
            (self.pod.get("status") or {}).get("startTime")
            or self.calendar.stamp(self.view.seen_at)
        )

    @property
    def generation(self) -> int | None:
        """What the status is to show as observed. A pod's first write tries it on any server."""
        status = self.pod.get("status") or {}
        shown = self.view.server_fields.observed_generation or "observedGeneration" in status
        return (
            self.pod["metadata"].get("generation") if shown or "startTime" not in status else None
        )

    def event(self, kind: str, reason: str, message: str, field_path: str = "") -> None:
        if self.with_events:
            self.plan.events.append(Event(kind, reason, message, field_path))

    def events_at(self, label: str, at: float, events: list[Event], *, is_fresh: bool) -> None:
        """Record these once, at that time, though the status may not change then.

        With `is_fresh`, no earlier pass can have done so.
        """
        if not self.with_events:
            return
        if self.now < at:
            self.plan.notes[label] = at
            self.plan.wake(at)
        elif is_fresh:
            self.plan.events += events
        elif self.plan.notes.pop(label, None) is not None:
            self.plan.alerts += events
