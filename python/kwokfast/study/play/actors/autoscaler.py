"""A model of cluster-autoscaler that needs no scans: it decides as soon as anything has changed.

It checks itself against the real scheduler, and refuses to go on where that disagrees.
"""

import asyncio
import math
from collections import Counter
from collections.abc import Iterator

from kwokfast.clock import Alarm, Clock
from kwokfast.cluster.populate.templates import GROUP_LABEL
from kwokfast.errors import ConfigError
from kwokfast.kube.commands import for_each
from kwokfast.study.design.plan import PlannedNodeGroup
from kwokfast.study.play.actors.shrinking import Shrinking
from kwokfast.study.play.actors.writer import ObjectWriter
from kwokfast.study.play.changes import ObjectChange
from kwokfast.study.play.fit.fleet import Fleet, Room
from kwokfast.study.play.fit.purchase import buy_rooms, promise_rooms
from kwokfast.study.play.record.layout import LivePod, planned_node, zone_of
from kwokfast.study.play.record.ledger import Ledger

_GATHER_SECONDS = 0.1  # so that pods which come together are packed together
# kube-scheduler tries every pod again within five and a half minutes, whatever it has missed.
_LONGEST_PROMISE = 360.0


class ModelAutoscaler:
    def __init__(
        self, groups: list[PlannedNodeGroup], clock: Clock, ledger: Ledger, writer: ObjectWriter
    ) -> None:
        self._by_price = sorted((it for it in groups if it.most), key=lambda it: it.price or 0)
        self._clock, self._ledger, self._layout, self._writer = clock, ledger, ledger.layout, writer
        self._shrinking = Shrinking(clock, ledger, writer)
        self._ordered: dict[str, tuple[PlannedNodeGroup, int]] = {}  # every node that it has bought
        self._promises: dict[
            str, tuple[str, float]
        ] = {}  # by a pod's uid: its node, and since when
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
            if bought := self._grow(fleet):
                self._shrinking.note_growth()
            await for_each(bought, lambda it: self._writer.create_node(it[0], planned_node(*it)))
            if (due := min(await self._shrinking.shrink(fleet), *self._times())) < math.inf:
                self._alarm.set(max(due, self._clock.now() + _GATHER_SECONDS))
            self._ledger.announce()

    def _fleet(self) -> Fleet:
        """It has the nodes that have been ordered, and have yet to show."""
        fleet = self._layout.fleet()
        for name, (group, index) in self._ordered.items():
            if name not in self._ledger.nodes.by_name:
                (fleet.rooms[name],) = self._layout.new_rooms(group, [index])
        return fleet

    def _grow(self, fleet: Fleet) -> list[tuple[PlannedNodeGroup, int]]:
        pending = {
            pod.needs: pod for pod in self._layout.unschedulable() if not pod.needs.is_expendable
        }
        for needs, pod in pending.items():
            if needs.beyond_the_model:
                raise _refusal(pod, f"it has {needs.beyond_the_model}")
        promised, known = promise_rooms(fleet, pending), set(fleet.rooms)
        self._check({pending[needs].uid: room for needs, room in promised.items()}, fleet)
        left = (needs for needs in pending if needs not in promised)
        buy_rooms(fleet, left, self._by_price, lambda group: self._next_rooms(group, fleet))
        groups, bought = {group.name: group for group in self._by_price}, []
        for name in (name for name in fleet.rooms if name not in known):
            group_name, _, index = name.rpartition("-")
            bought.append(self._ordered.setdefault(name, (groups[group_name], int(index))))
        return bought

    def _next_rooms(self, group: PlannedNodeGroup, fleet: Fleet) -> Iterator[Room]:
        """The zone with the fewest nodes comes first. A name is never used twice."""
        own = [
            it.offer
            for it in fleet.rooms.values()
            if it.offer.labels.get(GROUP_LABEL) == group.name
        ]
        start = self._ledger.submissions.start
        if len(own) >= group.most or not start or self._clock.now() < start + (group.at or 0):
            return iter(())
        sizes, zones = Counter(zone_of(group, offer) for offer in own), len(group.zones) or 1

        def is_free(index: int) -> bool:
            name = f"{group.name}-{index}"
            return index >= group.count and name not in fleet.rooms and name not in self._ordered

        indexes = [
            next(filter(is_free, range(zone + zones * sizes[zone], 2**62, zones)))
            for zone in sorted(range(zones), key=sizes.__getitem__)
        ]
        return self._layout.new_rooms(group, indexes)

    def _check(self, promised: dict[str, Room], fleet: Fleet) -> None:
        """A pod that is left waiting beside room that fits it has a need that is unknown here."""
        now, before = self._clock.now(), self._promises
        working = {node.seen.name for node in self._layout.nodes.values() if node.seen.set_up}
        self._promises = {}
        for uid, room in promised.items():
            if (name := room.offer.name) in working:
                since = before[uid][1] if uid in before and before[uid][0] == name else now
                self._promises[uid] = name, since
                may_grow = (any(self._next_rooms(group, fleet)) for group in self._by_price)
                if now >= since + _LONGEST_PROMISE and any(may_grow):
                    why = f"it seems to fit {name}, but its scheduler leaves it waiting"
                    raise _refusal(self._layout.pods[uid], why)

    def _times(self) -> Iterator[float]:
        """Yield when it must look again, even if nothing changes."""
        now, start = self._clock.now(), self._ledger.submissions.start
        times = [since + _LONGEST_PROMISE for _, since in self._promises.values()]
        times += [start + group.at for group in self._by_price if group.at and start]
        yield from (at for at in times if at > now)
        yield math.inf


def _refusal(pod: LivePod, why: str) -> ConfigError:
    return ConfigError(
        f"kwokfast's model of an autoscaler cannot judge the pod {pod.needs.namespace}/{pod.name}, "
        f"as {why}. Give the study `autoscaler: cluster-autoscaler`, to run the real one"
    )
