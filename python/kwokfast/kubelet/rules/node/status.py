"""What a node's status should be, and what its pods need to know about it."""

import functools
import ipaddress
import math
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from kwokfast.config.annotations import (
    CACHED_DOWNLOADS,
    DOWN,
    NOMINAL_STORAGE,
    PRESSURE,
    SHUTDOWN,
    STARTUP,
    STATE,
)
from kwokfast.config.kinds.node_groups import NodeLife, life_of
from kwokfast.config.selectors import Selection
from kwokfast.config.settings import FAKE_NODE_ANNOTATION, Settings
from kwokfast.kube.objects.accessors import NOT_YET_READY, annotations, conditions_by_type
from kwokfast.kube.objects.resources import Load, amount_of, load_of
from kwokfast.kube.objects.types import Object
from kwokfast.kubelet.rules.event import Event
from kwokfast.kubelet.rules.node import pressure, startup
from kwokfast.kubelet.rules.node.pressure import NO_PRESSURE, Pressures
from kwokfast.kubelet.rules.node.registration import (
    allocatable_of,
    missing_metadata,
    missing_status,
)
from kwokfast.kubelet.rules.server_fields import ServerFields
from kwokfast.timestamps import parse_stamp, refine_stamp, stamp_of

_READY = ("True", "KubeletReady", "kubelet is posting ready status")
_STARTING = (NOT_YET_READY["status"], NOT_YET_READY["reason"], NOT_YET_READY["message"])
_SHUTTING_DOWN = ("False", "KubeletNotReady", "node is shutting down")
_CONDITIONS = (*(each.condition for each in pressure.KINDS.values()), "Ready")
_PLAIN = NodeLife(Selection())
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
    volumes_in_use: tuple[str, ...] = ()
    disregarded: bool = False  # its status is somebody else's to write
    memory: int = 0  # its capacity
    pressures_asked: Pressures = NO_PRESSURE  # by its annotation
    pressures_shown: Pressures = NO_PRESSURE
    held_back: tuple[str, ...] = ()  # the resources that wait for its set-up
    cached_downloads: str = ""  # as its annotation lists them
    is_annotated_fake: bool = False


# Nodes of one kind that came together have the same.
_shared_facts = functools.lru_cache(maxsize=256)(NodeFacts)


class NodePlan(NamedTuple):
    """A strategic patch of the status subresource. Empty parts change nothing."""

    status: Object
    metadata: Object
    wake_at: float = math.inf
    events: tuple[Event, ...] = ()
    taints: list[Object] | None = None  # all of them, to be written to its spec before the rest
    awaits_pods: bool = False


@dataclass(frozen=True)
class NodeRules:
    settings: Settings
    is_staged: Callable[[Object], bool] | None = None
    server_fields: ServerFields = field(default_factory=ServerFields)
    heartbeats: bool = True  # a study turns them off, as they are due by the wall clock
    lives: tuple[NodeLife, ...] = ()

    @property
    def heartbeat_period(self) -> float:
        """Without leases, status is the only sign of life, and a kubelet sends it every 10 s."""
        settings = self.settings
        return settings.node_status_report_frequency if settings.node_lease_duration_seconds else 10

    def facts(self, node: Object, seen_at: float) -> NodeFacts:
        """`seen_at` is when this process first saw the node."""
        status, spec = node.get("status") or {}, node.get("spec") or {}
        conditions, given = conditions_by_type(status), annotations(node)
        ready, state = conditions.get("Ready", {}), given.get(STATE, "")
        kinds = pressure.KINDS.items()
        shown = [
            kind for kind, it in kinds if conditions.get(it.condition, {}).get("status") == "True"
        ]
        own_ips = (a["address"] for a in status.get("addresses") or () if a["type"] == "InternalIP")
        shutting_down = state == SHUTDOWN and _value_of(ready) == _SHUTTING_DOWN
        storage = _capacity(status, "ephemeral-storage")
        life = self._life_of(node)
        steps = startup.steps_left(node, life.setup) if life.setup else ()
        return _shared_facts(
            state if state in (DOWN, SHUTDOWN) else "",
            _one_per_family(tuple(own_ips)) or _one_per_family((self.settings.node_ip,)),
            tuple(spec.get("podCIDRs") or filter(None, [spec.get("podCIDR")])),
            load_of(allocatable_of(status)),
            parse_stamp(ready.get("lastHeartbeatTime")),
            self._ready_at(node, life, ready, seen_at),
            parse_stamp(ready.get("lastTransitionTime")) if shutting_down else 0.0,
            None if storage == given.get(NOMINAL_STORAGE) else _disk_size(storage),
            tuple(status.get("volumesInUse") or ()),
            (self.settings.disregards(node["metadata"]))
            or bool(self.is_staged and self.is_staged(node)),
            amount_of("memory", _capacity(status, "memory")),
            pressure.read_pressures(given[PRESSURE][:200])[0] if PRESSURE in given else NO_PRESSURE,
            frozenset(shown) if shown else NO_PRESSURE,
            tuple(name for step in steps for name in step.resources),
            given.get(CACHED_DOWNLOADS, ""),
            given.get(FAKE_NODE_ANNOTATION) == "fake",
        )

    def plan(
        self,
        node: Object,
        facts: NodeFacts,
        now: float,
        pressures: Pressures = NO_PRESSURE,
        ready_pods: Collection[str] = (),
    ) -> NodePlan:
        """`ready_pods` has the selectors of set-up steps that a Ready pod on the node matches."""
        life = self._life_of(node)
        if facts.state or not (life.boot or life.setup or STARTUP in annotations(node)):
            return self._plan_status(node, facts, now, pressures)
        ready_at = stamp_of(facts.ready_at) if now < facts.ready_at else ""
        start = startup.plan_startup(node, life.setup or (), ready_at, ready_pods)
        plan = self._plan_status(start.applied_to(node), facts, now, pressures)
        for part, changes in start.amounts.items():
            plan.status[part] = plan.status.get(part, {}) | changes
        if start.note:
            plan.metadata.setdefault("annotations", {})[STARTUP] = start.note
        awaits_pods = bool(startup.steps_left(node, life.setup or ()))
        return plan._replace(taints=start.taints, awaits_pods=awaits_pods)

    def _plan_status(
        self, node: Object, facts: NodeFacts, now: float, pressures: Pressures
    ) -> NodePlan:
        status, name = node.get("status") or {}, node["metadata"]["name"]
        old = conditions_by_type(status)
        was = _value_of(old.get("Ready", {}))
        # Once the node controller has given up on a node that shut down, it stays silent.
        if facts.state == DOWN or (facts.state and (was == _SHUTTING_DOWN or was[0] == "Unknown")):
            return NodePlan({}, {})
        starting = now < facts.ready_at
        ready = _SHUTTING_DOWN if facts.state else _STARTING if starting else _READY
        patch = missing_status(node, self.settings, self.server_fields.version)
        wanted = {**_pressure_conditions(pressures), "Ready": ready}
        differs = any(_value_of(old.get(kind, {})) != value for kind, value in wanted.items())
        # A copy of a node needs one heartbeat of its own, even where there are no others.
        if differs or (not self.heartbeats and startup.has_a_copied_heartbeat(node)):
            patch["conditions"] = [
                _condition(kind, wanted[kind], old, stamp_of(now)) for kind in wanted
            ]
        # Only beside another change, as a server without the field would have it sent for ever.
        if patch and self.server_fields.is_from(36):
            declared = (node.get("status") or {}).get("declaredFeatures") or ()
            patch["declaredFeatures"] = sorted({*declared, "RestartAllContainersOnContainerExits"})
        event = _NODE_EVENTS.get(ready) if ready != was else None
        events: tuple[Event, ...] = (
            (event._replace(message=event.message.format(name)),) if event else ()
        )
        events += (*pressure.change_events(name, facts.pressures_shown, pressures),)
        metadata = missing_metadata(node, self.settings)
        return NodePlan(patch, metadata, facts.ready_at if starting else math.inf, events)

    def heartbeat(self, now: float) -> list[Object]:
        """Return conditions that change only their heartbeat, for a node that is settled."""
        return [{"type": kind, "lastHeartbeatTime": stamp_of(now)} for kind in _CONDITIONS]

    def plan_pressures(
        self, name: str, facts: NodeFacts, now: float, pressures: Pressures
    ) -> NodePlan:
        """For a node that is settled in all else, and so is known only by its facts."""
        changed = [
            _condition(
                pressure.KINDS[kind].condition,
                pressure.condition_value(kind, pressures),
                {},
                stamp_of(now),
            )
            for kind in sorted(facts.pressures_shown ^ pressures)
        ]
        events = tuple(pressure.change_events(name, facts.pressures_shown, pressures))
        return NodePlan({"conditions": changed} if changed else {}, {}, events=events)

    def _life_of(self, node: Object) -> NodeLife:
        return life_of(self.lives, node["metadata"].get("labels") or {}) if self.lives else _PLAIN

    def _ready_at(self, node: Object, life: NodeLife, ready: Object, seen_at: float) -> float:
        name, delay = node["metadata"]["name"], self.settings.node_ready_delay
        if life.boot:
            if not startup.is_booting(node):
                return 0.0
            since = startup.created_at(node, seen_at)
            return since + life.boot.draw(self.settings.seed, name)
        if not delay.high:
            return 0.0
        if _value_of(ready) == _STARTING:
            # Our first write follows the first sight closely, unless we have restarted since.
            written = ready.get("lastTransitionTime")
            since = min(refine_stamp(written, seen_at), seen_at) if written else seen_at
        elif startup.has_never_reported(ready):
            since = seen_at
        else:
            return 0.0
        return since + delay.draw(self.settings.seed, name)


@functools.lru_cache(maxsize=256)
def _disk_size(quantity: str) -> int | None:
    return min(amount_of("ephemeral-storage", quantity), 2**63 - 1) or None


@functools.cache
def _pressure_conditions(pressures: Pressures) -> dict[str, tuple[str, str, str]]:
    return {
        own.condition: pressure.condition_value(kind, pressures)
        for kind, own in pressure.KINDS.items()
    }


def _value_of(condition: Object) -> tuple[str, str, str]:
    return condition.get("status", ""), condition.get("reason", ""), condition.get("message", "")


def _condition(kind: str, value: tuple[str, str, str], old: dict[str, Object], now: str) -> Object:
    before = old.get(kind, {})
    since = before.get("lastTransitionTime") if before.get("status") == value[0] else None
    return {
        "type": kind,
        "status": value[0],
        "reason": value[1],
        "message": value[2],
        "lastHeartbeatTime": now,
        "lastTransitionTime": now if value == _SHUTTING_DOWN else since or now,
    }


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


def registered(node: Object, settings: Settings, version: str, now: float) -> Object:
    """Return a node that is still to be stored, as it will be once its kubelet has reported."""
    rules = NodeRules(settings, server_fields=ServerFields(version=version))
    plan = rules.plan(node, rules.facts(node, now), now)
    metadata, status = node["metadata"].copy(), node["status"].copy()
    for part, changes in ((metadata, plan.metadata), (status, plan.status)):
        for name, value in changes.items():
            if isinstance(value, dict):
                part[name] = part.get(name, {}) | value
            else:
                part[name] = [each for each in value if "$patch" not in each]
    return node | {"metadata": metadata, "status": status}


def _capacity(status: Object, resource: str) -> str:
    """Karpenter's nodes claim less of it than is allocatable, which no machine can have."""
    given = (status.get(part, {}).get(resource) for part in ("capacity", "allocatable"))
    return max(filter(None, given), key=lambda it: amount_of(resource, it), default="0")
