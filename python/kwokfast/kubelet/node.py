"""What a node's status should be, and what its pods need to know about it."""

import functools
import hashlib
import ipaddress
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from kwokfast._core import VERSION
from kwokfast.config.settings import Settings
from kwokfast.config.units import parse_quantity
from kwokfast.kubelet.objects import Event, Object, annotations, conditions_by_type
from kwokfast.kubelet.resources import Load, load_of
from kwokfast.kubelet.times import parse_stamp, refine, stamp

STATE_ANNOTATION = "kwokfast.io/state"
DOWN, SHUTDOWN = "down", "shutdown"

# The same as kwok's, so that a scenario fits the same pods under either.
_DEFAULT_CAPACITY = {"cpu": "1k", "memory": "1Ti", "pods": "1M"}
_PRESSURES = {
    "MemoryPressure": (
        "False",
        "KubeletHasSufficientMemory",
        "kubelet has sufficient memory available",
    ),
    "DiskPressure": ("False", "KubeletHasNoDiskPressure", "kubelet has no disk pressure"),
    "PIDPressure": ("False", "KubeletHasSufficientPID", "kubelet has sufficient PID available"),
}
_READY = ("True", "KubeletReady", "kubelet is posting ready status")
_STARTING = (
    "False",
    "KubeletNotReady",
    "container runtime status check may not have completed yet",
)
_SHUTTING_DOWN = ("False", "KubeletNotReady", "node is shutting down")
_NODE_EVENTS = {
    _READY: Event("Normal", "NodeReady", "Node {} status is now: NodeReady"),
    _SHUTTING_DOWN: Event("Normal", "Shutdown", "Shutdown manager detected shutdown event"),
}


class NodeFacts(NamedTuple):
    """All that is kept of a settled node."""

    state: str = ""  # "", DOWN or SHUTDOWN
    host_ips: tuple[str, ...] = ()
    pod_cidrs: tuple[str, ...] = ()
    allocatable: Load = Load()
    heartbeat_at: float = 0.0
    ready_at: float = 0.0  # set while a new node waits out its ready delay
    shutdown_at: float = 0.0  # set while the node says that it is shutting down
    disk: int | None = None


class NodePlan(NamedTuple):
    """A strategic patch of the status subresource. Empty parts change nothing."""

    status: Object
    labels: dict[str, str]
    wake_at: float = math.inf
    events: tuple[Event, ...] = ()


@dataclass
class NodeRules:
    settings: Settings
    kubelet_version: str = "v1.34.0"  # the server's own, once that is known

    @property
    def heartbeat_period(self) -> float:
        """Without leases, status is the only sign of life, and a kubelet sends it every 10 s."""
        return 300.0 if self.settings.node_lease_duration_seconds else 10.0

    def facts(self, node: Object, seen_at: float) -> NodeFacts:
        """`seen_at` is when this process first saw the node."""
        status, spec = node.get("status") or {}, node.get("spec") or {}
        ready = conditions_by_type(status).get("Ready", {})
        state = annotations(node).get(STATE_ANNOTATION, "")
        own_ips = (a["address"] for a in status.get("addresses") or () if a["type"] == "InternalIP")
        allocatable = _DEFAULT_CAPACITY | status.get("capacity", {}) | status.get("allocatable", {})
        shutting_down = state == SHUTDOWN and _says(ready) == _SHUTTING_DOWN
        return NodeFacts(
            state if state in (DOWN, SHUTDOWN) else "",
            _one_per_family(tuple(own_ips)) or _one_per_family((self.settings.node_ip,)),
            tuple(spec.get("podCIDRs") or filter(None, [spec.get("podCIDR")])),
            load_of(allocatable),
            parse_stamp(ready.get("lastHeartbeatTime")),
            self._ready_at(node["metadata"]["name"], ready, seen_at),
            parse_stamp(ready.get("lastTransitionTime")) if shutting_down else 0.0,
            _disk_size(status.get("capacity", {}).get("ephemeral-storage", "0")),
        )

    def plan(self, node: Object, facts: NodeFacts, now: float) -> NodePlan:
        status, name = node.get("status") or {}, node["metadata"]["name"]
        old = conditions_by_type(status)
        was = _says(old.get("Ready", {}))
        # Once the node controller has given up on a node that shut down, it stays silent.
        if facts.state == DOWN or (facts.state and (was == _SHUTTING_DOWN or was[0] == "Unknown")):
            return NodePlan({}, {})
        starting = now < facts.ready_at
        ready = _SHUTTING_DOWN if facts.state else _STARTING if starting else _READY
        patch, labels = self._registration(node, status)
        wanted = {**_PRESSURES, "Ready": ready}
        if any(_says(old.get(kind, {})) != says for kind, says in wanted.items()):
            patch["conditions"] = [_condition(kind, wanted[kind], old, now) for kind in wanted]
        event = _NODE_EVENTS.get(ready) if ready != was else None
        events = (event._replace(message=event.message.format(name)),) if event else ()
        return NodePlan(patch, labels, facts.ready_at if starting else math.inf, events)

    @staticmethod
    def heartbeat(now: float) -> list[Object]:
        """Return conditions that change only their heartbeat, for a node that is settled."""
        return [{"type": kind, "lastHeartbeatTime": stamp(now)} for kind in (*_PRESSURES, "Ready")]

    def _ready_at(self, name: str, ready: Object, seen_at: float) -> float:
        delay = self.settings.node_ready_delay
        if not delay.high:
            return 0.0
        if _says(ready) == _STARTING:
            # Our first write follows the first sight closely, unless we have restarted since.
            since = parse_stamp(ready.get("lastTransitionTime"))
            since = seen_at if since > seen_at else refine(stamp(since), seen_at)
        elif not ready or ready.get("reason") == "NodeStatusNeverUpdated":
            since = seen_at
        else:
            return 0.0
        return since + delay.draw(self.settings.seed, name)

    def _registration(self, node: Object, status: Object) -> tuple[Object, dict[str, str]]:
        """Return the status fields and labels that are still missing."""
        metadata, settings = node["metadata"], self.settings
        name, labels = metadata["name"], metadata.get("labels") or {}
        info = status.get("nodeInfo") or {}
        system = info.get("operatingSystem") or labels.get("kubernetes.io/os") or "linux"
        architecture = info.get("architecture") or labels.get("kubernetes.io/arch") or "amd64"
        capacity, allocatable = status.get("capacity") or {}, status.get("allocatable") or {}
        machine = hashlib.md5(metadata["uid"].encode(), usedforsecurity=False).hexdigest()
        defaults = {
            "capacity": _DEFAULT_CAPACITY | allocatable,
            "allocatable": _DEFAULT_CAPACITY | capacity,
            "nodeInfo": {
                "machineID": machine,
                "systemUUID": metadata["uid"],
                "bootID": metadata["uid"],
                "kernelVersion": "6.12.0",
                "osImage": f"kwokfast {VERSION}",
                "containerRuntimeVersion": "containerd://2.1.4",
                "kubeletVersion": self.kubelet_version,
                "operatingSystem": system,
                "architecture": architecture,
            },
        }
        patch: Object = {}
        for field, values in defaults.items():
            if missing := _missing(values, status.get(field) or {}):
                patch[field] = missing
        addresses = status.get("addresses") or []
        kinds = {address["type"] for address in addresses}
        own = {"InternalIP": settings.node_ip, "Hostname": settings.node_name or name}
        if added := [{"type": kind, "address": own[kind]} for kind in own if kind not in kinds]:
            # Merging by type would fail on a dual-stack node's two InternalIPs.
            patch["addresses"] = [*addresses, *added, {"$patch": "replace"}]
        port = (status.get("daemonEndpoints") or {}).get("kubeletEndpoint", {}).get("Port")
        if settings.node_port and not port:
            patch["daemonEndpoints"] = {"kubeletEndpoint": {"Port": settings.node_port}}
        own_labels = {
            "kubernetes.io/hostname": _hostname_label(name),
            "kubernetes.io/os": system,
            "kubernetes.io/arch": architecture,
        }
        return patch, {key: value for key, value in own_labels.items() if key not in labels}


@functools.lru_cache(maxsize=256)
def _disk_size(quantity: str) -> int | None:
    return min(int(parse_quantity(quantity)), 2**63 - 1) or None


def _missing(defaults: Object, present: Object) -> Object:
    return {key: value for key, value in defaults.items() if not present.get(key)}


def _says(condition: Object) -> tuple[str, str, str]:
    return condition.get("status", ""), condition.get("reason", ""), condition.get("message", "")


def _condition(kind: str, says: tuple[str, str, str], old: dict[str, Object], now: float) -> Object:
    before = old.get(kind, {})
    since = before.get("lastTransitionTime") if before.get("status") == says[0] else None
    return {
        "type": kind,
        "status": says[0],
        "reason": says[1],
        "message": says[2],
        "lastHeartbeatTime": stamp(now),
        "lastTransitionTime": stamp(now) if says == _SHUTTING_DOWN else since or stamp(now),
    }


def _hostname_label(name: str) -> str:
    """A node's name may be longer than a label's value, which must still tell nodes apart."""
    if len(name) <= 63:
        return name
    return f"{name[:54]}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"


@functools.lru_cache(maxsize=256)
def _one_per_family(addresses: Iterable[str]) -> tuple[str, ...]:
    first: dict[int, str] = {}
    for text in addresses:
        try:
            address = ipaddress.ip_address(text)
        except ValueError:
            continue
        first.setdefault(address.version, str(address))
    return tuple(first.values())
