"""Reads the fields of pods and nodes that many parts need."""

from kwokfast.kube.objects.types import Object

TERMINAL_PHASES = ("Succeeded", "Failed")
# A kubelet registers with this condition. The node controller lifts the not-ready taint off a node
# that has no Ready condition at all, and the scheduler would then bind pods to it.
NOT_YET_READY = {
    "type": "Ready",
    "status": "False",
    "reason": "KubeletNotReady",
    "message": "container runtime status check may not have completed yet",
}


def annotations(resource: Object) -> dict[str, str]:
    return resource["metadata"].get("annotations") or {}


def is_terminal(pod: Object) -> bool:
    return (pod.get("status") or {}).get("phase") in TERMINAL_PHASES


def conditions_by_type(status: Object) -> dict[str, Object]:
    return {condition.get("type"): condition for condition in status.get("conditions") or ()}


def is_ready(resource: Object) -> bool:
    """For a pod or a node."""
    return conditions_by_type(resource.get("status") or {}).get("Ready", {}).get("status") == "True"


def by_container(part: Object | None, suffix: str = "s") -> dict[str, Object]:
    """Return a pod spec's containers by name or, with the suffix "Statuses", a pod status's."""
    return {
        each["name"]: each
        for kind in ("initContainer", "container", "ephemeralContainer")
        for each in (part or {}).get(kind + suffix) or ()
    }


MIRROR_ANNOTATION = "kubernetes.io/config.mirror"


def awaits_final_delete(metadata: Object) -> bool:
    """Whether the pod is being deleted, and will stay until its kubelet deletes it too.

    At grace 0, finalizers are their owners' to remove. Without any, the pod is still there only
    if the API server died between the two writes of a delete, so that must be sent again.
    """
    if "deletionTimestamp" not in metadata:
        return False
    return metadata.get("deletionGracePeriodSeconds") != 0 or not metadata.get("finalizers")


def scheduler_verdict(condition: Object) -> str:
    """Return why PodScheduled is false, without what the scheduler then tried in vain."""
    message: str = condition.get("message", "")
    return message.partition(" preemption:")[0].removesuffix(" no new claims to deallocate,")
