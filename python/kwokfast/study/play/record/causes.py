"""Finds why a pod is not Ready: from its status, and if it has no node from the study's groups."""

from kwokfast.kube.objects.accessors import by_container, conditions_by_type, scheduler_verdict
from kwokfast.kube.objects.notes import startup_note
from kwokfast.kube.objects.types import Object
from kwokfast.study.design.jobs import awaits_its_gang
from kwokfast.study.design.plan import PlannedNodeGroup
from kwokfast.study.play.fit.purchase import free_places, promise_rooms
from kwokfast.study.play.record.layout import Layout, LiveNode
from kwokfast.study.reasons import Reason, WaitCause

MAX_DETAIL = 300
_ORDINARY_WAITS = ("ContainerCreating", "PodInitializing")


def why_not_ready(pod: Object) -> Reason:
    status = pod.get("status") or {}
    if "deletionTimestamp" in pod["metadata"]:
        return Reason(WaitCause.DELETED)
    if status.get("phase") == "Failed":
        return Reason(WaitCause.FAILED, status.get("reason") or "a container exited with an error")
    if not pod["spec"].get("nodeName"):
        if not (verdict := conditions_by_type(status).get("PodScheduled")):
            return Reason(WaitCause.NO_SCHEDULER)
        if verdict.get("reason") == "SchedulingGated":
            return Reason(WaitCause.GATED)
        return Reason(WaitCause.UNSCHEDULABLE, scheduler_verdict(verdict)[:MAX_DETAIL])
    containers = by_container(status, "Statuses").values()
    for container in containers:
        reason = (container.get("state") or {}).get("waiting", {}).get("reason")
        if reason in ("ErrImagePull", "ImagePullBackOff"):
            return Reason(WaitCause.PULL_FAILED, container["image"])
        if reason and reason not in _ORDINARY_WAITS:
            return Reason(
                WaitCause.CONTAINER_WAITING, f"{container['name']} is in {reason}"[:MAX_DETAIL]
            )
    if status.get("phase") == "Running":
        return Reason(WaitCause.GANG_NOT_WHOLE if awaits_its_gang(pod) else WaitCause.NOT_READY)
    if not containers:
        return Reason(WaitCause.NOT_TAKEN_ON)
    return Reason(WaitCause.CREATING if status.get("podIP") else WaitCause.NO_SANDBOX)


def why_no_node(layout: Layout, groups: list[PlannedNodeGroup], now: float) -> dict[str, Reason]:
    """Return what the scheduler's verdict does not say, by the uid of each such pod."""
    fleet, waiting = layout.fleet(now), layout.unschedulable()
    growing = sorted((group for group in groups if group.most), key=lambda it: it.price or 0)
    nodes = {node.seen.name: node for node in layout.nodes.values()}
    promised = promise_rooms(fleet, (pod.needs for pod in waiting))
    new_rooms = [
        (group, layout.new_room(group, zone), zone in free_places(fleet, group))
        for group in growing
        for zone in range(len(group.zones) or 1)
    ]
    reasons = {}
    for pod in waiting:
        if room := promised.get(pod.needs):
            if (node := nodes[room.offer.name]).seen.set_up is None:
                reasons[pod.uid] = _why_not_set_up(node)
        elif layout.volumes.limits_of(pod.needs) is None:
            reasons[pod.uid] = Reason(WaitCause.CLAIM_UNBOUND, ", ".join(pod.needs.claims))
        elif growing and pod.needs.is_expendable:
            reasons[pod.uid] = Reason(WaitCause.EXPENDABLE)
        elif growing:
            fits = fleet.test_for(pod.needs)
            fitting = [(group, may_grow) for group, room, may_grow in new_rooms if fits(room)]
            if not fitting:
                reasons[pod.uid] = Reason(WaitCause.NO_GROUP_FITS)
            elif not any(may_grow for _, may_grow in fitting):
                reasons[pod.uid] = Reason(WaitCause.GROUP_AT_MAX, subject=fitting[0][0].name)
    return reasons


def _why_not_set_up(node: LiveNode) -> Reason:
    note = startup_note(node.resource)
    if node.seen.booted is None or not (note and note.waits_for):
        return Reason(WaitCause.NODE_BOOTING)
    return Reason(WaitCause.NODE_SETTING_UP, " and ".join(note.waits_for))
