"""One pass of the rules over one pod."""

from msgspec import Struct

from kwokfast.config.settings import Settings
from kwokfast.kube.objects.accessors import MIRROR_ANNOTATION, annotations
from kwokfast.kube.objects.types import Object
from kwokfast.kubelet.rules.event import Event
from kwokfast.kubelet.rules.node_view import NodeView, PodPlan
from kwokfast.kubelet.rules.spec.behaviour import Behaviours
from kwokfast.kubelet.rules.sync import Sync
from kwokfast.timestamps import parse_stamp, stamp_of

# After a burst, the limit on each object's Events lets only one through in this time.
_QUICK_REPEATS, _SLOW_REPEAT_SECONDS = 12, 300.0


class Context(Struct):
    pod: Object
    view: NodeView
    now: float
    settings: Settings
    behaviours: Behaviours
    with_events: bool
    plan: PodPlan
    sync: Sync | None  # without it, all that is due happens and shows at once

    @property
    def creating(self) -> Object:
        """The state of a container that waits for nothing in particular."""
        has_init = "initContainers" in self.pod["spec"]
        return {"reason": "PodInitializing" if has_init else "ContainerCreating"}

    @property
    def set_up_at(self) -> float:
        """The pod's start as its status shows it, and so the same in every process."""
        return parse_stamp(
            (self.pod.get("status") or {}).get("startTime") or stamp_of(self.view.seen_at)
        )

    @property
    def generation(self) -> int | None:
        """What the status is to show as observed. A pod's first write tries it on any server."""
        status = self.pod.get("status") or {}
        if self.sync and MIRROR_ANNOTATION in annotations(self.pod):
            return None  # the pod behind a mirror has none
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

    def repeat(self, label: str, period: float, events: list[Event]) -> None:
        """A kubelet records these again each period, for as long as their cause lasts."""
        if not (self.sync and self.with_events):
            return
        notes = self.plan.notes
        since = notes.setdefault(f"repeats/{label}", self.now)
        if self.now - since > _QUICK_REPEATS * period:
            period = _SLOW_REPEAT_SECONDS
        due = notes.setdefault(f"repeat/{label}", self.now + period)
        if due <= self.now:
            self.plan.alerts += events
            due = notes[f"repeat/{label}"] = self.now + period
        self.plan.wake(due)

    def end_repeats(self, label: str) -> None:
        self.plan.notes.pop(f"repeats/{label}", None)
        self.plan.notes.pop(f"repeat/{label}", None)
