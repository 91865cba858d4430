"""The half of the model of an autoscaler that drains and deletes the nodes that are unneeded."""

import math
from collections import Counter

from kwokfast.clock import Clock
from kwokfast.kube.objects.accessors import annotations
from kwokfast.study.design.plan import PlannedNodeGroup
from kwokfast.study.play.actors.writer import ObjectWriter
from kwokfast.study.play.fit.fleet import Fleet
from kwokfast.study.play.fit.removal import unneeded_rooms
from kwokfast.study.play.record.layout import LiveNode, LivePod
from kwokfast.study.play.record.ledger import Ledger

# These are cluster-autoscaler's.
_KEEP = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
_UNREADY_SECONDS, _EVICTION_RETRY_SECONDS, _LONGEST_DRAIN = 1200.0, 10.0, 600.0


class Shrinking:
    def __init__(self, clock: Clock, ledger: Ledger, writer: ObjectWriter) -> None:
        self._clock, self._ledger, self._layout, self._writer = clock, ledger, ledger.layout, writer
        self._grew_at = -math.inf
        self._unneeded_since: dict[str, float] = {}  # by the node's uid, as is the next
        self._draining_since: dict[str, float] = {}
        self._is_blocked: set[str] = set()  # a disruption budget has kept these at the last try

    @property
    def has_work(self) -> bool:
        return bool(self._unneeded_since.keys() - self._is_blocked or self._draining_since)

    def note_growth(self) -> None:
        self._grew_at = self._clock.now()

    async def shrink(self, fleet: Fleet) -> float:
        """Return when to look again."""
        now, nodes, due = self._clock.now(), self._layout.nodes, [math.inf]
        self._draining_since = {uid: at for uid, at in self._draining_since.items() if uid in nodes}
        spare, before = self._spare_nodes(), self._unneeded_since
        self._unneeded_since = {uid: before.get(uid, now) for uid in self._unneeded(fleet, spare)}
        for uid, since in self._unneeded_since.items():
            if (node := nodes.get(uid)) is None or not node.group or spare[_pool(node)] <= 0:
                continue
            if now < (at := self._removal_time(node, node.group, since)):
                due.append(at)
            elif await self._begin_to_remove(node):
                spare[_pool(node)] -= 1
            else:
                due.append(now + node.group.delay_after_growth + _EVICTION_RETRY_SECONDS)
        for uid, since in list(self._draining_since.items()):
            if uid in nodes and not await self._drain(
                nodes[uid], is_overdue=now > since + _LONGEST_DRAIN
            ):
                due.append(now + _EVICTION_RETRY_SECONDS)
        return min(due)

    def _spare_nodes(self) -> Counter[tuple[str, int]]:
        """Count those above `count`, in each zone of each group that grows."""
        spare = Counter[tuple[str, int]]()
        for uid, node in self._layout.nodes.items():
            if (group := node.group) and group.most and uid not in self._draining_since:
                pool = _pool(node)
                spare[pool] = spare.get(pool, -group.share_of(group.count, pool[1])) + 1
        return spare

    def _unneeded(self, fleet: Fleet, spare: Counter[tuple[str, int]]) -> list[str]:
        uids = {
            node.seen.name: uid
            for uid, node in self._layout.nodes.items()
            if node.group and spare[_pool(node)] > 0 and uid not in self._draining_since
            if node.seen.set_up or node.has_failed_to_start(self._clock.now())
            if annotations(node.resource).get(_KEEP) != "true"
        }
        # Of two that are as empty, the newer goes.
        rooms = (fleet.rooms[name] for name in reversed(uids) if name in fleet.rooms)
        return [uids[room.offer.name] for room in unneeded_rooms(fleet, rooms)]

    def _removal_time(self, node: LiveNode, group: PlannedNodeGroup, since: float) -> float:
        patience = (
            group.idle_timeout if node.seen.uid in self._ledger.nodes.ready else _UNREADY_SECONDS
        )
        return max(since + patience, self._grew_at + group.delay_after_growth)

    async def _begin_to_remove(self, node: LiveNode) -> bool:
        uid, pods = node.seen.uid, self._pods_on(node)
        for pod in pods:
            if not await self._writer.evict(
                pod.needs.namespace, pod.name, pod.uid, is_dry_run=True
            ):
                self._is_blocked.add(uid)
                return False
        self._draining_since[uid] = self._clock.now()
        if pods:
            await self._writer.cordon(node.seen.name)
        return True

    async def _drain(self, node: LiveNode, *, is_overdue: bool) -> bool:
        """Return whether it has been deleted. The pods of a dead node would never end."""
        if (
            (pods := self._pods_on(node))
            and node.seen.uid in self._ledger.nodes.ready
            and not is_overdue
        ):
            for pod in pods:
                await self._writer.evict(pod.needs.namespace, pod.name, pod.uid)
            return False
        await self._writer.delete_node(node.seen.name, node.seen.uid)
        return True

    def _pods_on(self, node: LiveNode) -> list[LivePod]:
        pods = self._layout.pods.values()
        return [pod for pod in pods if pod.node == node.seen.name and not pod.needs.is_daemon]


def _pool(node: LiveNode) -> tuple[str, int]:
    assert node.group
    return node.group.name, node.group.zone_of(node.offer.labels)
