"""Works out from a container's start when its probes pass or fail, so that none needs a timer."""

import math
from typing import NamedTuple

from kwokfast.config.settings import Settings
from kwokfast.kube.objects.types import Object
from kwokfast.kubelet.rules.spec.behaviour import Behaviour
from kwokfast.kubelet.rules.spec.script import script_of

_KINDS = ("startup", "readiness", "liveness")
_SLACK = 1e-6  # of a period, for rounding


class ProbeFailure(NamedTuple):
    at: float
    kind: str
    output: str


class Probing(NamedTuple):
    """The moments of one run of a container. Any of them may be infinite."""

    started: float
    ready: float
    failure: ProbeFailure | None = None  # the first
    kill: ProbeFailure | None = None  # the one that makes the kubelet kill it


class Hook(NamedTuple):
    seconds: float = 0.0
    fails: bool = False


NO_HOOK = Hook()


class _TimedProbe(NamedTuple):
    kind: str
    spec: Object
    first: float  # the time of its first try
    step: float
    takes: float
    passes_from: float
    output: str

    def tries_before_passing(self) -> float:
        if self.passes_from == math.inf:
            return math.inf
        return max(math.ceil((self.passes_from - self.first) / self.step - _SLACK), 0)

    def end_of_try(self, number: float) -> float:
        return self.first + number * self.step + self.takes

    def passed(self) -> float:
        streak = self.spec.get("successThreshold", 1)
        return self.end_of_try(self.tries_before_passing() + streak - 1)

    def failure(self, count: int) -> ProbeFailure | None:
        """Return the end of that many failures in a row, if there are as many."""
        if self.tries_before_passing() < count:
            return None
        return ProbeFailure(self.end_of_try(count - 1), self.kind, self.output)

    def fatal_failure(self) -> ProbeFailure | None:
        return self.failure(self.spec.get("failureThreshold", 3))


def has_probes(container: Object) -> bool:
    return any(f"{kind}Probe" in container for kind in _KINDS)


def probe_times(
    container: Object,
    behaviour: Behaviour,
    settings: Settings,
    set_up: float,
    began: float,
    hooked: float,
) -> Probing:
    """The pod was `set_up`, the container `began`, and its postStart hook ended at `hooked`."""
    serves = max(began + behaviour.start_time, hooked)

    def probe(kind: str, ticks_from: float, not_before: float) -> _TimedProbe | None:
        if not (spec := container.get(f"{kind}Probe")):
            return None
        period = max(spec.get("periodSeconds", 10), 1)
        earliest = max(began + spec.get("initialDelaySeconds", 0), not_before)
        first = ticks_from + math.ceil((earliest - ticks_from) / period - _SLACK) * period
        takes, passes_from, output = _outcome(container, spec, serves, settings)
        return _TimedProbe(kind, spec, first, max(period, takes), takes, passes_from, output)

    # The kubelet's first try of these comes before the container is there.
    after_start = max(hooked, set_up + 1e-3)
    started, failure = hooked, None
    if startup := probe("startup", set_up, after_start):
        started, failure = startup.passed(), startup.failure(1)
        if kill := startup.fatal_failure():
            return Probing(math.inf, math.inf, failure, kill)
    # It tries an unready container as soon as that has started, and counts periods from then.
    readiness = probe("readiness", started, started)
    liveness = probe("liveness", set_up, max(started, after_start))
    failures = [failure, *(each.failure(1) for each in (readiness, liveness) if each)]
    return Probing(
        started,
        readiness.passed() if readiness else max(started, serves),
        min(filter(None, failures), default=None),
        liveness.fatal_failure() if liveness else None,
    )


def hook_of(container: Object, name: str, settings: Settings) -> Hook:
    """A request, and a command that cannot be read, succeed at once."""
    if not settings.simulate_hooks or not (hook := container.get("lifecycle", {}).get(name)):
        return NO_HOOK
    if "sleep" in hook:
        return Hook(hook["sleep"].get("seconds", 0))
    if settings.read_commands and (script := script_of(container, _command_of(hook))):
        return Hook(script.seconds, bool(script.exit_code))
    return NO_HOOK


def _outcome(
    container: Object, spec: Object, serves: float, settings: Settings
) -> tuple[float, float, str]:
    """Return how long a try takes, from when it passes, and what a failure says."""
    script = script_of(container, _command_of(spec)) if settings.read_commands else None
    if script is None:
        return 0.0, serves, "" if "exec" in spec else "connect: connection refused"
    if script.seconds > (timeout := spec.get("timeoutSeconds", 1)):
        command = " ".join(_command_of(spec))[:200]
        return timeout, math.inf, f'command timed out: "{command}" timed out after {timeout}s'
    return script.seconds, math.inf if script.exit_code else 0.0, script.output[-200:]


def _command_of(action: Object) -> list[str]:
    command: list[str] = action.get("exec", {}).get("command", [])
    return command
