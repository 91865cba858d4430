"""One run of a container, as it follows from its start, its spec and its behaviour."""

import math

from kwokfast.kube.objects.types import Object
from kwokfast.kubelet.rules.container.exits import (
    NEVER,
    End,
    Stop,
    grace_of,
    own_end,
    restarts_after,
    stopped_end,
)
from kwokfast.kubelet.rules.container.probes import (
    NO_HOOK,
    ProbeFailure,
    Probing,
    has_probes,
    hook_of,
    probe_times,
)
from kwokfast.kubelet.rules.context import Context
from kwokfast.kubelet.rules.event import Event
from kwokfast.kubelet.rules.spec.behaviour import Behaviour, Role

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
                grace = grace_of(context.pod["spec"])
                self.kill = Stop(failure.at, grace if self._is_the_last else own or grace)
        else:
            serves = max(began + behaviour.start_time, hooked)
            self.probing = Probing(serves, serves)

    @property
    def stops_at_once(self) -> bool:
        pre_stop = hook_of(self.spec, "preStop", self.context.settings)
        return not self.behaviour.stop_time and pre_stop == NO_HOOK

    @property
    def is_killed_by_a_probe(self) -> bool:
        return bool(self.probing.kill) and self.killed_end() < self.own_end()

    @property
    def kill_cause(self) -> str:
        return f"{self.probing.kill.kind} probe" if self.probing.kill else "postStart hook"

    @property
    def _is_the_last(self) -> bool:
        """Whether its kill ends the pod. The kubelet then stops the pod, and not the container."""
        spec = self.context.pod["spec"]
        return spec["containers"] == [self.spec] and not restarts_after(
            1, Role.REGULAR, self.spec, spec
        )

    def repeat_failure(self, field_path: str) -> None:
        """Tell of a probe that goes on failing, between its first failure and its last."""
        if failure := self.probing.failure:
            period = max(self.spec[f"{failure.kind}Probe"].get("periodSeconds", 10), 1)
            recovers_at = 0.0 if failure.kind == "liveness" else self.probing.ready
            until = self.probing.kill.at - period / 2 if self.probing.kill else recovers_at
            label = f"{self.spec['name']}/probe"
            if failure.at <= self.context.now < until:
                self.context.repeat(label, period, [_unhealthy(failure, field_path)])
            else:
                self.context.end_repeats(label)

    def own_end(self) -> End:
        end = own_end(self.spec, self.behaviour, self.began)
        is_late = self.behaviour.is_overridden and end.at < self.context.now - _LATE_SECONDS
        return end._replace(at=self.context.now) if is_late else end

    def killed_end(self) -> End:
        return self.stopped_end(self.kill) if self.kill and self.kill.began < math.inf else NEVER

    def stopped_end(self, stop: Stop, turn: float = 0.0) -> End:
        pre_stop = hook_of(self.spec, "preStop", self.context.settings)
        return stopped_end(self.behaviour, pre_stop, stop, turn)

    def stop_events(self, message: str, field_path: str, grace: float) -> list[Event]:
        events = [Event("Normal", "Killing", message, field_path)]
        pre_stop = hook_of(self.spec, "preStop", self.context.settings)
        if pre_stop.fails or pre_stop.seconds > grace:
            events.append(Event("Warning", "FailedPreStopHook", "PreStopHook failed", field_path))
        return events

    def timed_events(self, field_path: str, restarts: bool) -> list[tuple[float, list[Event]]]:
        """Of a probe's failures only the first and the fatal one are told, which needs no timer."""
        if self.hook.fails and self.kill:
            failed = Event("Warning", "FailedPostStartHook", "PostStartHook failed", field_path)
            return [
                (
                    self.kill.began,
                    [failed, *self.stop_events(failed.reason, field_path, self.kill.grace)],
                )
            ]
        timed = []
        for failure in dict.fromkeys(filter(None, (self.probing.failure, self.probing.kill))):
            events = [_unhealthy(failure, field_path)]
            if failure == self.probing.kill and self.kill:
                why = f"Container {self.spec['name']} failed {failure.kind} probe"
                if restarts:
                    why += ", will be restarted"
                elif self._is_the_last:
                    why = f"Stopping container {self.spec['name']}"
                events += self.stop_events(why, field_path, self.kill.grace)
            timed.append((failure.at, events))
        return timed


def _unhealthy(failure: ProbeFailure, field_path: str) -> Event:
    return Event(
        "Warning", "Unhealthy", f"{failure.kind.title()} probe failed: {failure.output}", field_path
    )
