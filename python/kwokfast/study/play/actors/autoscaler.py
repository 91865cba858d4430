"""A model of cluster-autoscaler. It decides as soon as anything changes, and buys once a scan.

It checks itself against the real scheduler, and refuses to go on where that disagrees.
"""

import asyncio
import itertools
import math
import random
from collections import Counter
from collections.abc import Callable, Collection, Iterator

from kwokfast.clock import Alarm, Clock
from kwokfast.config.annotations import DOWN, STATE
from kwokfast.errors import ConfigError
from kwokfast.kube.commands import for_each
from kwokfast.study.design.plan import PlannedNodeGroup, RunPlan
from kwokfast.study.play.actors.shrinking import Shrinking
from kwokfast.study.play.actors.writer import ObjectWriter
from kwokfast.study.play.changes import ObjectChange
from kwokfast.study.play.fit.fleet import Fleet, Room
from kwokfast.study.play.fit.purchase import choose_purchase, free_places, promise_rooms
from kwokfast.study.play.record.layout import LONGEST_START, LiveNode, LivePod, planned_node
from kwokfast.study.play.record.ledger import Ledger

_GATHER_SECONDS = 0.1  # so that pods which come together are packed together
# kube-scheduler tries every pod again within five and a half minutes, whatever it has missed.
_LONGEST_PROMISE = 360.0
_SCAN_SECONDS = 10.0
_BEARABLE_UNREADY, _BEARABLE_UNREADY_SHARE = 3, 0.45
_TRIAL_NUMBERS = 10**6  # for the names of nodes that are only counted


class ModelAutoscaler:
    """`is_failing` says whether a node with those labels would be down from its creation."""

    def __init__(
        self,
        plan: RunPlan,
        clock: Clock,
        ledger: Ledger,
        writer: ObjectWriter,
        is_failing: Callable[[dict[str, str]], bool],
    ) -> None:
        groups, self._random = plan.variant.nodes, random.Random(plan.seed)
        self._is_failing = is_failing
        self._by_price = sorted((it for it in groups if it.most), key=lambda it: it.price or 0)
        self._clock, self._ledger, self._layout, self._writer = clock, ledger, ledger.layout, writer
        self._shrinking = Shrinking(clock, ledger, writer)
        self._ordered: dict[str, tuple[PlannedNodeGroup, int]] = {}  # every node that it has bought
        self._promises: dict[
            str, tuple[str, float]
        ] = {}  # by a pod's uid: its node, and since when
        self._bought, self._next_scan = Counter[tuple[str, int]](), 0.0  # by group and zone
        self._is_due, self._version = asyncio.Event(), -1
        self._alarm = Alarm(clock, self._is_due.set)

    @property
    def has_idle_nodes(self) -> bool:
        return self._version != self._layout.version or self._shrinking.has_work

    def on_change(self, change: ObjectChange) -> None:
        if self._version != self._layout.version:
            self._alarm.set(change.at + _GATHER_SECONDS)

    async def run(self) -> None:
        while True:
            await self._is_due.wait()
            self._is_due.clear()
            self._version, fleet = self._layout.version, self._fleet()
            if self._is_unhealthy(self._layout.nodes.values()):
                self._ledger.announce()
                continue
            if bought := self._grow(fleet):
                self._shrinking.note_growth()
                self._next_scan = self._clock.now() + _SCAN_SECONDS
            await for_each(bought, lambda it: self._buy(*it))
            if (due := min(await self._shrinking.shrink(fleet), *self._times())) < math.inf:
                self._alarm.set(max(due, self._clock.now() + _GATHER_SECONDS))
            self._ledger.announce()

    async def _buy(self, group: PlannedNodeGroup, index: int) -> None:
        metadata = (node := planned_node(group, index))["metadata"]
        if self._is_failing(metadata["labels"]):
            metadata["annotations"] |= {STATE: DOWN}
        await self._writer.create_node(group, node)

    def _fleet(self) -> Fleet:
        """It has the nodes that have been ordered, and have yet to show."""
        fleet = self._layout.fleet(self._clock.now())
        for name, (group, index) in self._ordered.items():
            if name not in self._ledger.nodes.by_name:
                fleet.rooms[name] = self._layout.new_room(group, index)
        return fleet

    def _grow(self, fleet: Fleet) -> list[tuple[PlannedNodeGroup, int]]:
        pending = {
            pod.needs: pod for pod in self._layout.unschedulable() if not pod.needs.is_expendable
        }
        for needs, pod in pending.items():
            if needs.beyond_the_model:
                raise _refusal(pod, f"it has {needs.beyond_the_model}")
        promised = promise_rooms(fleet, pending)
        self._check({pending[needs].uid: room for needs, room in promised.items()}, fleet)
        left, now = [needs for needs in pending if needs not in promised], self._clock.now()
        if not left or now < self._next_scan:
            return []
        numbers, start = itertools.count(_TRIAL_NUMBERS), self._ledger.submissions.start

        def on_trial(group: PlannedNodeGroup, zone: int) -> Room:
            return self._layout.new_room(group, zone + (len(group.zones) or 1) * next(numbers))

        begun = [group for group in self._by_price if start and now >= start + (group.at or 0)]
        purchase = choose_purchase(fleet, left, begun, on_trial, self._healthy_zones)
        return list(itertools.starmap(self._order, purchase))

    def _healthy_zones(self, group: PlannedNodeGroup) -> list[int]:
        """The real one picks among equal zones by chance, which matters only if one has failed."""
        nodes: dict[int, list[LiveNode]] = {zone: [] for zone in range(len(group.zones) or 1)}
        for node in (node for node in self._layout.nodes.values() if node.group is group):
            nodes[group.zone_of(node.offer.labels)].append(node)
        zones = [zone for zone in nodes if not self._is_unhealthy(nodes[zone])]
        if any(node.seen.is_down for node in self._layout.nodes.values()):
            self._random.shuffle(zones)
        return zones

    def _is_unhealthy(self, nodes: Collection[LiveNode]) -> bool:
        """The real one leaves a zone of a group alone if it is so, and does nothing if all are."""
        now, ready = self._clock.now(), self._ledger.nodes.ready
        unready = sum(
            it.has_failed_to_start(now) if it.seen.booted is None else it.seen.uid not in ready
            for it in nodes
        )
        return unready > max(_BEARABLE_UNREADY, _BEARABLE_UNREADY_SHARE * len(nodes))

    def _order(self, group: PlannedNodeGroup, zone: int) -> tuple[PlannedNodeGroup, int]:
        """A node's index decides its zone, and none is used twice."""
        zones = len(group.zones) or 1
        index = zone + zones * (group.share_of(group.count, zone) + self._bought[group.name, zone])
        self._bought[group.name, zone] += 1
        return self._ordered.setdefault(f"{group.name}-{index}", (group, index))

    def _check(self, promised: dict[str, Room], fleet: Fleet) -> None:
        """A pod that is left waiting beside room that fits it has a need that is unknown here."""
        now, before = self._clock.now(), self._promises
        working = {node.seen.name for node in self._layout.nodes.values() if node.seen.set_up}
        self._promises = {}
        for uid, room in promised.items():
            if (name := room.offer.name) in working:
                since = before[uid][1] if uid in before and before[uid][0] == name else now
                self._promises[uid] = name, since
                may_grow = (free_places(fleet, group) for group in self._by_price)
                if now >= since + _LONGEST_PROMISE and any(may_grow):
                    why = f"it seems to fit {name}, but its scheduler leaves it waiting"
                    raise _refusal(self._layout.pods[uid], why)

    def _times(self) -> Iterator[float]:
        """Yield when it must look again, even if nothing changes."""
        now, start = self._clock.now(), self._ledger.submissions.start
        times = [since + _LONGEST_PROMISE for _, since in self._promises.values()]
        times += [start + group.at for group in self._by_price if group.at and start]
        nodes = (node.seen for node in self._layout.nodes.values())
        times += [node.created + LONGEST_START for node in nodes if node.is_down]
        yield from (at for at in (*times, self._next_scan) if at > now)
        yield math.inf


def _refusal(pod: LivePod, why: str) -> ConfigError:
    return ConfigError(
        f"kwokfast's model of an autoscaler cannot judge the pod {pod.needs.namespace}/{pod.name}, "
        f"as {why}. Give the study `autoscaler: cluster-autoscaler`, to run the real one"
    )
