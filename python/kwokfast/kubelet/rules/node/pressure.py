"""When a node is under pressure, whom it then turns away, and which pod it evicts first."""

import functools
from collections.abc import Iterable
from typing import NamedTuple

from kwokfast.kube.objects.types import Object
from kwokfast.kubelet.rules.event import Event

CRITICAL_PRIORITY = 2_000_000_000


class PressureKind(NamedTuple):
    condition: str
    resource: str
    reasons: tuple[str, str]  # without the pressure and with it, less the "Kubelet" or "Node"
    messages: tuple[str, str]


# In the order in which a kubelet relieves them.
KINDS = {
    "memory": PressureKind(
        "MemoryPressure",
        "memory",
        ("HasSufficientMemory", "HasInsufficientMemory"),
        ("kubelet has sufficient memory available", "kubelet has insufficient memory available"),
    ),
    "disk": PressureKind(
        "DiskPressure",
        "ephemeral-storage",
        ("HasNoDiskPressure", "HasDiskPressure"),
        ("kubelet has no disk pressure", "kubelet has disk pressure"),
    ),
    "pid": PressureKind(
        "PIDPressure",
        "pids",
        ("HasSufficientPID", "HasInsufficientPID"),
        ("kubelet has sufficient PID available", "kubelet has insufficient PID available"),
    ),
}
Pressures = frozenset[str]
NO_PRESSURE: Pressures = frozenset()


class Shortage(NamedTuple):
    """Bytes. A pressure that an annotation has asked for has no figures."""

    kind: str
    threshold: int | None = None
    available: int = 0


class ContainerUse(NamedTuple):
    name: str
    memory: int
    request: int


class PodUse(NamedTuple):
    priority: int
    memory_request: int
    disk_request: int
    containers: tuple[ContainerUse, ...]  # those that run

    @property
    def memory(self) -> int:
        return sum(each.memory for each in self.containers)


@functools.lru_cache(maxsize=64)
def read_pressures(text: str) -> tuple[Pressures, list[str]]:
    """Return the kinds that an annotation lists, and the words in it that are none."""
    words = text.lower().translate(str.maketrans("[]\"',", "     ")).split()
    known = frozenset(words).intersection(KINDS)
    return known or NO_PRESSURE, [word for word in words if word not in known]


def condition_value(kind: str, pressures: Pressures) -> tuple[str, str, str]:
    own, is_under = KINDS[kind], kind in pressures
    return str(is_under), f"Kubelet{own.reasons[is_under]}", own.messages[is_under]


def change_events(node: str, before: Pressures, after: Pressures) -> Iterable[Event]:
    for kind in sorted(before ^ after):
        reason = f"Node{KINDS[kind].reasons[kind in after]}"
        yield Event("Normal", reason, f"Node {node} status is now: {reason}")


def turns_away(pod: Object, pressures: Pressures, tolerates_memory_pressure: bool) -> str:
    """Return the reason, if there is one."""
    if not pressures or pod["spec"].get("priority", 0) >= CRITICAL_PRIORITY:
        return ""
    is_best_effort = (pod.get("status") or {}).get("qosClass", "BestEffort") == "BestEffort"
    if pressures == {"memory"} and (tolerates_memory_pressure or not is_best_effort):
        return ""
    conditions = " ".join(own.condition for kind, own in KINDS.items() if kind in pressures)
    return f"The node had condition: [{conditions}]. "


def rank(use: PodUse, kind: str) -> tuple[int, ...]:
    """The lowest goes first. A pod in which nothing runs has no figures, and ranks before all."""
    if kind == "pid":
        return use.priority, bool(use.containers), -len(use.containers)
    # Of the disk, every running pod uses a little.
    excess = use.memory - use.memory_request if kind == "memory" else 1 - use.disk_request
    return (1, excess <= 0, use.priority, -excess) if use.containers else (0, use.priority)


def eviction_message(use: PodUse, shortage: Shortage) -> str:
    message = f"The node was low on resource: {KINDS[shortage.kind].resource}. "
    if shortage.threshold is not None:
        threshold, available = _quantity(shortage.threshold), _quantity(shortage.available)
        message += f"Threshold quantity: {threshold}, available: {available}. "
    for name, memory, request in use.containers if shortage.kind == "memory" else ():
        if memory > request:
            figures = f"was using {_quantity(memory)}, request is {_quantity(request)}"
            message += f"Container {name} {figures}, has larger consumption of memory. "
    return message


def _quantity(size: int) -> str:
    for power, unit in ((40, "Ti"), (30, "Gi"), (20, "Mi"), (10, "Ki")):
        if size and not size % (1 << power):
            return f"{size >> power}{unit}"
    return str(size)
