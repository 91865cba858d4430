"""What the node controller writes once a node has fallen silent."""

from kwokfast.kube.objects.accessors import conditions_by_type, is_ready
from kwokfast.kube.objects.types import Object

_WATCHED = ("Ready", "MemoryPressure", "DiskPressure", "PIDPressure")
_UNKNOWN = {
    "status": "Unknown",
    "reason": "NodeStatusUnknown",
    "message": "Kubelet stopped posting node status.",
}


def unknown_conditions(node: Object, now: str) -> list[Object]:
    old = conditions_by_type(node.get("status") or {})
    return [
        {"type": kind, **_UNKNOWN, "lastTransitionTime": now}
        for kind in _WATCHED
        if old.get(kind, {}).get("status") != "Unknown"
    ]


def unready_conditions(pod: Object, now: str) -> list[Object]:
    """Its containers go on showing as ready, since only its kubelet speaks for them."""
    changed = {"type": "Ready", "status": "False", "lastTransitionTime": now}
    return [changed] if is_ready(pod) else []
