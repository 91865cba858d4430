"""A pod that begins again in place, after an exit that matches a RestartAllContainers rule.

Its condition becomes True. At the next whole second all its containers are removed and the
condition becomes False, and a second later they start in their usual order.
"""

import math

from kwokfast.kube.objects.types import Object
from kwokfast.kubelet.rules.container.exits import RESTART_ALL
from kwokfast.kubelet.rules.container.lifecycle import ContainerLifecycle
from kwokfast.kubelet.rules.context import Context
from kwokfast.kubelet.rules.pod.conditions import ConditionValue
from kwokfast.kubelet.rules.spec.behaviour import Role
from kwokfast.timestamps import parse_stamp

RESTARTING = "AllContainersRestarting"
_UNDER_WAY = ConditionValue(
    "True", "RestartAllContainersStarted", "container exited with restart policy rule"
)
_AFTER_THE_END = {"Succeeded": "PodCompleted", "Failed": "PodFailed"}


def could_restart_all(containers: list[ContainerLifecycle]) -> bool:
    rules = (rule for each in containers for rule in each.spec.get("restartPolicyRules", ()))
    return any(rule.get("action") == RESTART_ALL for rule in rules)


def hold_for_restart(context: Context, containers: list[ContainerLifecycle], shown: Object) -> bool:
    """Take the restart's next step if that is due. Return whether nothing else may happen now."""
    due = parse_stamp(shown.get("lastTransitionTime")) + 1
    is_under_way = shown.get("status") == "True"
    if is_under_way and context.now >= due:
        for each in containers:
            if each.role is not Role.EPHEMERAL:
                each.remove()
        due = math.floor(context.now) + 1
    elif not (is_under_way or any(each.is_removed for each in containers)) or context.now >= due:
        return False
    context.plan.wake(due)
    return True


def restarting_condition(
    context: Context, containers: list[ContainerLifecycle], phase: str
) -> ConditionValue:
    if phase in _AFTER_THE_END or not any(each.restarts_all for each in containers):
        return ConditionValue("False", _AFTER_THE_END.get(phase))
    context.plan.wake(math.floor(context.now) + 1)
    return _UNDER_WAY
