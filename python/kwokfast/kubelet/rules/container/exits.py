"""How one run of a container ends, and whether another follows."""

import math
from typing import NamedTuple

from kwokfast.kube.objects.types import Object
from kwokfast.kubelet.rules.container.probes import Hook
from kwokfast.kubelet.rules.spec.behaviour import Behaviour, Role

SIGKILL_EXIT = 137
OOM_KILLED = "OOMKilled"
RESTART_ALL = "RestartAllContainers"  # a rule's action
# However little grace is left, a process gets this long after SIGTERM.
_LEAST_GRACE = 2.0
_DEFAULT_GRACE = 30
_MAX_MESSAGE, _MAX_LOG_TAIL = 4096, 2048


class End(NamedTuple):
    at: float
    exit_code: int = 0
    reason: str = ""  # if it does not follow from the code
    message: str = ""


NEVER = End(math.inf)


class Stop(NamedTuple):
    """The kubelet's wish that a container end."""

    began: float
    grace: float


def own_end(container: Object, behaviour: Behaviour, started_at: float) -> End:
    if behaviour.run_time == math.inf:
        return NEVER
    message = ""
    if script := behaviour.script:
        path = container.get("terminationMessagePath", "/dev/termination-log")
        message = script.files.get(path, "")[-_MAX_MESSAGE:]
        falls_back = container.get("terminationMessagePolicy") == "FallbackToLogsOnError"
        if falls_back and behaviour.exit_code and not message:
            message = script.output[-_MAX_LOG_TAIL:]
    reason = OOM_KILLED if behaviour.is_oom else ""
    return End(started_at + behaviour.run_time, behaviour.exit_code, reason, message)


def stopped_end(behaviour: Behaviour, pre_stop: Hook, stop: Stop, turn: float = 0.0) -> End:
    """The hook comes first, then the wait for its `turn`, then SIGTERM, and SIGKILL last."""
    out_of_grace = stop.began + stop.grace
    signalled = min(max(stop.began + pre_stop.seconds, turn), out_of_grace)
    killed = max(out_of_grace, signalled + _LEAST_GRACE)
    if signalled + behaviour.stop_time > killed:
        return End(killed, SIGKILL_EXIT)
    return End(signalled + behaviour.stop_time, behaviour.code_on_sigterm)


def grace_of(pod_spec: Object) -> float:
    return float(pod_spec.get("terminationGracePeriodSeconds", _DEFAULT_GRACE))


def restarts_after(exit_code: int, role: Role, container: Object, pod_spec: Object) -> bool:
    """Its own rules decide first, then its own policy, and then the pod's."""
    if role is Role.SIDECAR or role is Role.EPHEMERAL:
        return role is Role.SIDECAR
    if role is Role.INIT and not exit_code:
        return False
    if matching_rule(exit_code, container):
        return True
    policy = container.get("restartPolicy") or pod_spec.get("restartPolicy", "Always")
    return bool(policy == "Always" or (exit_code and policy == "OnFailure"))


def matching_rule(exit_code: int, container: Object) -> Object | None:
    rules: list[Object] = container.get("restartPolicyRules", [])
    for rule in rules:
        codes = rule.get("exitCodes") or {}
        is_listed = exit_code in codes.get("values", ())
        if codes.get("operator") == ("In" if is_listed else "NotIn"):
            return rule
    return None
