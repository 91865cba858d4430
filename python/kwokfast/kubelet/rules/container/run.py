"""One run of a container, as it follows from its start, its spec and its behaviour."""

import math

from kwokfast.kube.objects.types import Object
from kwokfast.kubelet.rules.container.exits import NEVER, End, Stop, grace_of, own_end, stopped_end
from kwokfast.kubelet.rules.container.probes import (
    NO_HOOK,
    Probing,
    has_probes,
    hook_of,
    probe_times,
)
from kwokfast.kubelet.rules.context import Context
from kwokfast.kubelet.rules.event import Event
from kwokfast.kubelet.rules.spec.behaviour import Behaviour

# An end that was asked for and is more overdue than this was asked for just now.
_LATE_SECONDS = 1.0


class ContainerRun:
    """`kill` is when the kubelet begins to kill it, for a probe or a hook that has failed."""

    __slots__ = ("began", "behaviour", "context", "hook", "kill", "probing", "spec")

    def __init__(self, context: Context, spec: Object, behaviour: Behaviour, began: float) -> None:
        self.context, self.spec, self.behaviour, self.began = context, spec, behaviour, began
        settings, self.kill = context.settings, None
        self.hook = hook_of(spec, "postStart", settings) if "lifecycle" in spec else NO_HOOK
        hooked = began + self.hook.seconds
        if self.hook.fails or hooked == math.inf:
            self.probing = Probing(math.inf, math.inf)
            self.kill = Stop(hooked, grace_of(context.pod["spec"]))
        elif settings.simulate_probes and has_probes(spec):
            self.probing = probe_times(spec, behaviour, settings, context.set_up_at, began, hooked)
            if failure := self.probing.kill:
                own = spec[f"{failure.kind}Probe"].get("terminationGracePeriodSeconds")
                self.kill = Stop(failure.at, own or grace_of(context.pod["spec"]))
        else:
            serves = max(began + behaviour.start_time, hooked)
            self.probing = Probing(serves, serves)

    @property
    def stops_at_once(self) -> bool:
        pre_stop = hook_of(self.spec, "preStop", self.context.settings)
        return not self.behaviour.stop_time and pre_stop == NO_HOOK

    def own_end(self) -> End:
        end = own_end(self.spec, self.behaviour, self.began)
        is_late = self.behaviour.is_overridden and end.at < self.context.now - _LATE_SECONDS
        return end._replace(at=self.context.now) if is_late else end

    def killed_end(self) -> End:
        return self.stopped_end(self.kill) if self.kill and self.kill.began < math.inf else NEVER

    def stopped_end(self, stop: Stop, turn: float = 0.0) -> End:
        pre_stop = hook_of(self.spec, "preStop", self.context.settings)
        return stopped_end(self.behaviour, pre_stop, stop, turn)

    def stop_events(self, message: str, field_path: str) -> list[Event]:
        events = [Event("Normal", "Killing", message, field_path)]
        if hook_of(self.spec, "preStop", self.context.settings).fails:
            events.append(Event("Warning", "FailedPreStopHook", "PreStopHook failed", field_path))
        return events

    def timed_events(self, field_path: str, restarts: bool) -> list[tuple[float, list[Event]]]:
        """Of a probe's failures only the first and the fatal one are told, which needs no timer."""
        if self.hook.fails and self.kill:
            failed = Event("Warning", "FailedPostStartHook", "PostStartHook failed", field_path)
            return [(self.kill.began, [failed, *self.stop_events(failed.reason, field_path)])]
        timed = []
        for failure in dict.fromkeys(filter(None, (self.probing.failure, self.probing.kill))):
            message = f"{failure.kind.title()} probe failed: {failure.output}"
            events = [Event("Warning", "Unhealthy", message, field_path)]
            if failure == self.probing.kill:
                why = f"Container {self.spec['name']} failed {failure.kind} probe"
                if restarts:
                    why += ", will be restarted"
                events += self.stop_events(why, field_path)
            timed.append((failure.at, events))
        return timed
