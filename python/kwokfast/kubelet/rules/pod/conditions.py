"""A pod's conditions, as a strategic patch that leaves everybody else's alone."""

from typing import NamedTuple

from kwokfast.kube.objects.accessors import TERMINAL_PHASES, conditions_by_type
from kwokfast.kube.objects.types import Object
from kwokfast.kubelet.rules.container.lifecycle import ContainerLifecycle
from kwokfast.kubelet.rules.context import Context
from kwokfast.kubelet.rules.spec.behaviour import Role
from kwokfast.timestamps import stamp_of

RESIZE_PENDING = "PodResizePending"
_TRANSIENT = (RESIZE_PENDING, "PodResizeInProgress")


class ConditionValue(NamedTuple):
    status: str
    reason: str | None = None
    message: str | None = None


_TRUE, _FALSE = ConditionValue("True"), ConditionValue("False")


def lifecycle_conditions(
    pod: Object,
    old: dict[str, Object],
    containers: list[ContainerLifecycle],
    phase: str,
    sandbox: bool,
) -> dict[str, ConditionValue]:
    """Return the five conditions that a kubelet always reports, in its order."""
    if phase in TERMINAL_PHASES:
        containers_ready = ConditionValue(
            "False", "PodCompleted" if phase == "Succeeded" else "PodFailed"
        )
    elif unready := _unready(containers, Role.SIDECAR, Role.REGULAR):
        containers_ready = ConditionValue(
            "False", "ContainersNotReady", f"containers with unready status: {unready}"
        )
    else:
        containers_ready = _TRUE
    wanted = {
        "PodReadyToStartContainers": _TRUE if sandbox and phase not in TERMINAL_PHASES else _FALSE,
        "Initialized": _initialized(containers, phase),
        "Ready": containers_ready,
        "ContainersReady": containers_ready,
        "PodScheduled": _TRUE,
    }
    if containers_ready is _TRUE and (gates := pod["spec"].get("readinessGates")):
        wanted["Ready"] = _gated(gates, old)
    return wanted


def conditions_patch(
    context: Context, old: dict[str, Object], wanted: dict[str, ConditionValue]
) -> list[Object]:
    generation = context.generation
    patch, now = [], stamp_of(context.now)
    for kind, (status, reason, message) in wanted.items():
        before = old.get(kind, {})
        changed: Object = {}
        # A merged condition keeps what is merely left out, so old texts are nulled.
        if before.get("reason") != reason:
            changed["reason"] = reason
        if before.get("message") != message:
            changed["message"] = message
        if before.get("observedGeneration") != generation:
            changed["observedGeneration"] = generation
        if before.get("status") != status:
            changed["lastTransitionTime"] = now
        if changed:
            patch.append({"type": kind, "status": status, **changed})
    patch += [
        {"type": kind, "$patch": "delete"}
        for kind in _TRANSIENT
        if kind in old and kind not in wanted
    ]
    return patch


def _unready(containers: list[ContainerLifecycle], *roles: Role) -> str:
    names = [
        each.name for each in containers if each.role in roles and not each.status.get("ready")
    ]
    return f"[{' '.join(names)}]" if names else ""


def _initialized(containers: list[ContainerLifecycle], phase: str) -> ConditionValue:
    if phase == "Succeeded":
        return ConditionValue("True", "PodCompleted")
    if any(each.role is Role.REGULAR and "containerID" in each.status for each in containers):
        return _TRUE
    first = (each for each in containers if each.role is Role.INIT or each.role is Role.SIDECAR)
    if incomplete := " ".join(each.name for each in first if not each.lets_others_start):
        message = f"containers with incomplete status: [{incomplete}]"
        return ConditionValue("False", "ContainersNotInitialized", message)
    return _TRUE


def _gated(gates: list[Object], old: dict[str, Object]) -> ConditionValue:
    problems = []
    for kind in (gate["conditionType"] for gate in gates):
        if kind not in old:
            problems.append(
                f'corresponding condition of pod readiness gate "{kind}" does not exist.'
            )
        elif (status := old[kind].get("status")) != "True":
            problems.append(
                f'the status of pod readiness gate "{kind}" is not "True", but {status}'
            )
    return (
        ConditionValue("False", "ReadinessGatesNotReady", ", ".join(problems))
        if problems
        else _TRUE
    )


def with_patch(status: Object, patch: Object) -> Object:
    """Return a pod's status as the server would leave it after one of our patches."""
    old, conditions = conditions_by_type(status), []
    for change in patch.get("conditions", ()):
        merged = old.pop(change["type"], {}) | change
        if "$patch" not in change:
            conditions.append({name: value for name, value in merged.items() if value is not None})
    return status | patch | {"conditions": [*conditions, *old.values()]}
