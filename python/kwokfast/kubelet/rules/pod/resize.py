"""In-place resize. An admitted resize takes effect at once, so it is never seen in progress."""

from kwokfast.kube.objects.resources import (
    Load,
    granted_requests,
    limits_of,
    quantities_of,
    wanted_requests,
)
from kwokfast.kube.objects.types import Object
from kwokfast.kubelet.rules.container.lifecycle import ContainerLifecycle
from kwokfast.kubelet.rules.context import Context
from kwokfast.kubelet.rules.pod.conditions import ConditionValue
from kwokfast.kubelet.rules.spec.behaviour import Role
from kwokfast.timestamps import parse_stamp


def resize(
    context: Context, containers: list[ContainerLifecycle], pending: Object
) -> ConditionValue | None:
    """Apply the spec's resources if they fit. Otherwise return the PodResizePending condition."""
    changed = [
        each
        for each in containers
        if (each.role is Role.REGULAR or each.role is Role.SIDECAR)
        and "resources" in each.status
        and each.status["resources"] != each.wanted_resources
    ]
    if not changed:
        return None
    pod = context.pod
    same_request = pending.get("observedGeneration") == context.generation is not None
    before = (
        ConditionValue("True", pending.get("reason"), pending.get("message"))
        if same_request
        else None
    )
    if before and before.reason == "Infeasible":
        return before
    wanted = wanted_requests(pod)
    if refusal := _refusal(context, wanted.load):
        if refusal.reason == "Deferred":
            context.plan.deferred = _rank(context, pending)
        # On a server that shows no generation, the amount asked for tells requests apart.
        if context.generation is None and _asked(pending.get("message")) == _asked(refusal.message):
            before = ConditionValue("True", pending.get("reason"), pending.get("message"))
        if before and before.reason == refusal.reason:
            # The message counts other pods' requests; a change in those is not worth a write.
            return before
        context.event(
            "Warning", f"Resize{refusal.reason}", f"Pod resize {refusal.reason}: {refusal.message}"
        )
        return refusal
    context.plan.granted = wanted
    for container in changed:
        if container.running and _needs_restart(container):
            container.restart("resize requires restart")
        container.grant_resources()
    context.event("Normal", "ResizeCompleted", "Pod resize completed")
    return None


def pod_resources(pod: Object) -> Object:
    """Return the status fields in which a kubelet of 1.36 adds up a pod's resources."""
    requests = quantities_of(wanted_requests(pod).amounts)
    parts = {"limits": quantities_of(limits_of(pod["spec"])), "requests": requests}
    resources = {part: given for part, given in parts.items() if given}
    return {"resources": resources} | ({"allocatedResources": requests} if requests else {})


def _refusal(context: Context, wanted: Load) -> ConditionValue | None:
    """Only growth is checked: a node may be overfull, as bound pods are never rejected."""
    view, held = context.view, granted_requests(context.pod).load
    rows = zip(
        Load._fields, wanted, held, view.load_of_others(), view.facts.allocatable, strict=True
    )
    growing = [(name, asked, used, room) for name, asked, has, used, room in rows if asked > has]
    for name, asked, _, room in growing:
        if asked > room:
            figures = f"{name}, requested: {asked}, capacity: {room}"
            return ConditionValue(
                "True", "Infeasible", f"Node didn't have enough capacity: {figures}"
            )
    for name, asked, used, room in growing:
        if asked + used > room:
            figures = f"{name}, requested: {asked}, used: {used}, capacity: {room}"
            return ConditionValue(
                "True", "Deferred", f"Node didn't have enough resource: {figures}"
            )
    return None


def _asked(message: str | None) -> list[str]:
    return (message or "").split(", ")[:2]


def _rank(context: Context, pending: Object) -> tuple[float, ...]:
    """Higher priority first, then Guaranteed pods, then the longest wait."""
    pod = context.pod
    guaranteed = pod["status"].get("qosClass") == "Guaranteed"
    since = parse_stamp(pending.get("lastTransitionTime")) or context.now
    return -pod["spec"].get("priority", 0), not guaranteed, since


def _needs_restart(container: ContainerLifecycle) -> bool:
    old, new = container.status["resources"], container.wanted_resources
    return any(
        old.get(part, {}).get(policy["resourceName"])
        != new.get(part, {}).get(policy["resourceName"])
        for policy in container.spec.get("resizePolicy") or ()
        if policy.get("restartPolicy") == "RestartContainer"
        for part in ("requests", "limits")
    )
