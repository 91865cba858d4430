"""One pass of the rules over one pod."""

from dataclasses import dataclass

from kwokfast.kube.types import Object
from kwokfast.rules.behaviour import Behaviour
from kwokfast.rules.node_view import NodeView, PodPlan
from kwokfast.rules.objects import Event


@dataclass(slots=True)
class Context:
    pod: Object
    view: NodeView
    now: float
    behaviour: Behaviour
    with_events: bool
    plan: PodPlan

    @property
    def creating(self) -> Object:
        """The state of a container that waits for nothing in particular."""
        has_init = "initContainers" in self.pod["spec"]
        return {"reason": "PodInitializing" if has_init else "ContainerCreating"}

    @property
    def generation(self) -> int | None:
        """What the status is to show as observed. A pod's first write tries it on any server."""
        status = self.pod.get("status") or {}
        shown = self.view.kept.observed_generation or "observedGeneration" in status
        return (
            self.pod["metadata"].get("generation") if shown or "startTime" not in status else None
        )

    def event(self, kind: str, reason: str, message: str, field_path: str = "") -> None:
        if self.with_events:
            self.plan.events.append(Event(kind, reason, message, field_path))
