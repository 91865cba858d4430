"""A model of an autoscaler: groups grow for unschedulable pods, and shrink when nodes are idle."""

import asyncio
import itertools
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from kwokfast.clock import Alarm, Clock
from kwokfast.cluster.populate.templates import ObjectTemplate
from kwokfast.kube.commands import for_each
from kwokfast.kube.objects.accessors import conditions_by_type, is_terminal
from kwokfast.kube.objects.types import Object
from kwokfast.kubelet import Offer
from kwokfast.study.design.plan import PlannedNodeGroup
from kwokfast.study.play.actors.driver import Driver
from kwokfast.study.play.actors.packing import (
    PodNeeds,
    needs_of,
    needs_of_template,
    offer_once_set_up,
    room_of,
)
from kwokfast.study.play.actors.writer import ObjectWriter
from kwokfast.study.play.changes import NodeChange, PodChange
from kwokfast.study.play.record.ledger import Ledger
from kwokfast.study.play.record.pods import is_daemon

_GATHER_SECONDS = 0.1  # so that pods which come together are packed together
# A scheduler has tried its pods again this long after a node gained room. Until then, the room
# counts as theirs.
_RETRY_SECONDS = 15.0


@dataclass(slots=True)
class _GroupNode:
    group: PlannedNodeGroup
    offer: Offer
    uid: str = ""
    pods: dict[str, PodNeeds] = field(default_factory=dict)  # by uid, without DaemonSets'
    freed_at: float = math.inf  # when its set-up ended, or a pod last left it after that
    promised: list[str] = field(default_factory=list)  # the uids of unschedulable pods


class Autoscaler:
    def __init__(
        self,
        groups: list[PlannedNodeGroup],
        clock: Clock,
        ledger: Ledger,
        driver: Driver,
        writer: ObjectWriter,
    ) -> None:
        self._groups = {group.name: group for group in groups}
        self._by_price = sorted((it for it in groups if it.most), key=lambda it: it.price or 0)
        self._clock, self._ledger, self._driver, self._writer = clock, ledger, driver, writer
        self._nodes: dict[str, _GroupNode] = {}
        self._sizes = {group.name: group.count for group in groups}
        self._next_index = dict(self._sizes)
        self._unschedulable: dict[str, PodNeeds] = {}
        self._homes: dict[str, _GroupNode] = {}  # of each bound pod
        # The groups in which a pod left a node empty that seemed to fit it.
        self._turned_down: defaultdict[str, set[str]] = defaultdict(set)
        self._is_due = asyncio.Event()
        self._alarm = Alarm(clock, self._is_due.set)

    @property
    def has_idle_nodes(self) -> bool:
        return any(self._idle_until(node) < math.inf for node in self._nodes.values())

    def on_pod(self, change: PodChange) -> None:
        uid, pod = change.uid, change.resource
        if not self._by_price or (pod and is_daemon(pod)):
            return
        if pod and _is_unschedulable(pod):
            if uid not in self._unschedulable:
                self._unschedulable[uid] = needs_of(pod)
                self._look_in(_GATHER_SECONDS)
            return
        self._unschedulable.pop(uid, None)
        if pod and not is_terminal(pod):
            if uid not in self._homes and (node := self._node(pod["spec"].get("nodeName", ""))):
                node.pods[uid], self._homes[uid] = needs_of(pod), node
        elif node := self._homes.pop(uid, None):
            del node.pods[uid]
            if node.freed_at < math.inf:
                node.freed_at = self._clock.now()
                if (until := self._idle_until(node)) < math.inf:
                    self._alarm.set(until)

    def on_node(self, change: NodeChange) -> None:
        seen = self._ledger.nodes.present.get(change.uid)
        if self._by_price and seen and (node := self._node(seen.name)):
            node.uid = seen.uid
            if seen.set_up is not None and node.freed_at == math.inf:
                node.freed_at = seen.set_up
                self._look_in(min(_RETRY_SECONDS, node.group.idle_timeout + _GATHER_SECONDS))

    async def run(self) -> None:
        while True:
            await self._is_due.wait()
            self._is_due.clear()
            await for_each(self._grown(), lambda it: self._writer.create_node(*it))
            await for_each(
                self._shrunk(), lambda it: self._writer.delete_node(it.offer.name, it.uid)
            )
            self._set_alarm()

    def _grown(self) -> list[tuple[PlannedNodeGroup, Object]]:
        """Promise each unschedulable pod the first room that fits, and return the nodes to add."""
        now, added = self._clock.now(), list[tuple[PlannedNodeGroup, Object]]()
        for node in self._nodes.values():
            node.promised = []
        if not self._unschedulable:
            return added
        daemons = list(self._daemons())
        rooms = [
            (node, room_of(node.offer, daemons, node.pods))
            for node in self._nodes.values()
            if not node.pods or now < node.freed_at + _RETRY_SECONDS
        ]
        full_before: dict[bytes, int] = {}  # no earlier room has anything for this shape
        for uid, pod in self._unschedulable.items():
            allowed = [it for it in self._by_price if it.name not in self._turned_down.get(uid, ())]
            shape = pod.shape + uid.encode() if len(allowed) < len(self._by_price) else pod.shape
            turns = range(full_before.get(shape, 0), len(rooms))
            at = full_before[shape] = next(
                (it for it in turns if rooms[it][1].fits(pod)), len(rooms)
            )
            if at == len(rooms):
                for group, resource in itertools.islice(self._new_nodes(allowed, pod, daemons), 1):
                    node = self._add(group, resource)
                    rooms.append((node, room_of(node.offer, daemons, {})))
                    added.append((group, resource))
            if at < len(rooms):
                rooms[at][1].add(pod)
                rooms[at][0].promised.append(uid)
        return added

    def _new_nodes(
        self, groups: list[PlannedNodeGroup], pod: PodNeeds, daemons: list[PodNeeds]
    ) -> Iterator[tuple[PlannedNodeGroup, Object]]:
        """Yield the nodes that could be added and would fit the pod, the cheapest first."""
        for group in groups:
            has_begun = self._clock.now() >= self._ledger.submissions.start + (group.at or 0)
            if has_begun and self._sizes[group.name] < group.most:
                for step in range(len(group.zones) or 1):
                    resource = _rendered(group, self._next_index[group.name] + step)
                    offer = offer_once_set_up(resource, group.startup_taints)
                    if room_of(offer, daemons, {}).fits(pod):
                        yield group, resource

    def _add(self, group: PlannedNodeGroup, resource: Object) -> _GroupNode:
        name = resource["metadata"]["name"]
        self._sizes[group.name] += 1
        self._next_index[group.name] = int(name.rpartition("-")[2]) + 1
        self._nodes[name] = _GroupNode(group, offer_once_set_up(resource, group.startup_taints))
        return self._nodes[name]

    def _shrunk(self) -> list[_GroupNode]:
        """A pod that the scheduler has yet to look at may be about to land on any node."""
        now, pods, removed = self._clock.now(), self._ledger.pods, list[_GroupNode]()
        is_placing = self._driver.is_acting or any(
            now - pods.pods[key].created < _RETRY_SECONDS for key in pods.not_yet_attempted
        )
        for name, node in reversed(list(self._nodes.items())):
            if self._idle_until(node) <= now and not is_placing:
                for uid in node.promised:
                    self._turned_down[uid].add(node.group.name)
                self._sizes[node.group.name] -= 1
                removed.append(self._nodes.pop(name))
        return removed

    def _idle_until(self, node: _GroupNode) -> float:
        group = node.group
        if node.pods or self._sizes[group.name] <= group.count:
            return math.inf
        least = _RETRY_SECONDS if node.promised or self._unschedulable else 0.0
        return node.freed_at + max(group.idle_timeout, least)

    def _set_alarm(self) -> None:
        now, times = self._clock.now(), [self._idle_until(it) for it in self._nodes.values()]
        if self._unschedulable:
            later = [it.freed_at + _RETRY_SECONDS for it in self._nodes.values() if it.promised]
            later += [
                self._ledger.submissions.start + (it.at or 0) + _GATHER_SECONDS
                for it in self._by_price
            ]
            times += [at for at in later if at > now]
        if (first := min(times, default=math.inf)) < math.inf:
            self._alarm.set(max(first, now + _GATHER_SECONDS))

    def _look_in(self, seconds: float) -> None:
        self._alarm.set(self._clock.now() + seconds)

    def _node(self, name: str) -> _GroupNode | None:
        """The nodes that a group begins with are noted when they first show."""
        group_name, _, index = name.rpartition("-")
        group, namesakes = self._groups.get(group_name), self._ledger.nodes.by_name.get(name)
        is_first = group and index.isdecimal() and int(index) < group.count
        if (
            group
            and is_first
            and name not in self._nodes
            and not any(it.deleted for it in namesakes or ())
        ):
            offer = offer_once_set_up(_rendered(group, int(index)), group.startup_taints)
            self._nodes[name] = _GroupNode(group, offer)
        return self._nodes.get(name)

    def _daemons(self) -> Iterator[PodNeeds]:
        for owner in self._ledger.owners.objects.values():
            if owner["kind"] == "DaemonSet":
                yield needs_of_template(owner["spec"]["template"])


def _is_unschedulable(pod: Object) -> bool:
    """One that has preempted others waits for them to go, and needs no new node."""
    status = pod.get("status") or {}
    reason = conditions_by_type(status).get("PodScheduled", {}).get("reason")
    is_leaving = "deletionTimestamp" in pod["metadata"]
    return reason == "Unschedulable" and not status.get("nominatedNodeName") and not is_leaving


def _rendered(group: PlannedNodeGroup, index: int) -> Object:
    return ObjectTemplate(group.template, group.zones).render(group.name, index)
