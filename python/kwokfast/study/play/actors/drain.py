"""Drains nodes as `kubectl drain` does, and gives them back."""

import asyncio
from collections import deque
from collections.abc import Callable

from kwokfast.clock import Clock
from kwokfast.kube.commands import for_each
from kwokfast.study.design.plan import NodeEvent
from kwokfast.study.play.actors.writer import ObjectWriter
from kwokfast.study.play.changes import Changes, PodChange
from kwokfast.study.play.record.ledger import Ledger
from kwokfast.study.play.record.nodes import SeenNode
from kwokfast.study.play.record.pods import SeenPod

_RETRY_SECONDS = 5.0  # kubectl's
# While no pod changes, a budget hardly can. Tries then come as seldom as any timer may.
_SHARE_OF_THE_QUIET = 0.02


class Drains:
    def __init__(
        self, clock: Clock, changes: Changes, ledger: Ledger, writer: ObjectWriter
    ) -> None:
        self._clock, self._changes, self._ledger, self._writer = clock, changes, ledger, writer
        self._pods_changed_at = 0.0

    def on_pod(self, change: PodChange) -> None:
        self._pods_changed_at = change.at

    async def drain(self, nodes: list[SeenNode], event: NodeEvent) -> None:
        left = deque(nodes)

        async def take_turns() -> None:
            while left:
                if (node := left.popleft()).deleted is None:
                    await self._drain(node, event.lasts or 0.0)

        async with asyncio.TaskGroup() as group:
            for _ in nodes[: event.at_once]:
                group.create_task(take_turns())

    async def _drain(self, node: SeenNode, time_away: float) -> None:
        await self._writer.cordon(node.name)
        while pods := self._pods_on(node):
            await self._evict(pods, node)
        if node.deleted is None:
            await self._clock.sleep(time_away)
            await self._writer.cordon(node.name, is_on=False)

    async def _evict(self, pods: list[SeenPod], node: SeenNode) -> None:
        """Return once they have all ended."""

        def are_gone() -> bool:
            return node.deleted is not None or all(pod.ended is not None for pod in pods)

        while not are_gone():
            staying = [pod for pod in pods if pod.leaving_since is None]
            await for_each(staying, lambda it: self._writer.evict(it.namespace, it.name, it.uid))
            await self._changes.wait_until(are_gone, self._clock.now() + _RETRY_SECONDS)
            await self._wait_out_the_quiet(are_gone)

    async def _wait_out_the_quiet(self, are_gone: Callable[[], bool]) -> None:
        now, since = self._clock.now(), self._pods_changed_at
        deadline = now + _SHARE_OF_THE_QUIET * (now - since) - _RETRY_SECONDS
        await self._changes.wait_until(
            lambda: are_gone() or self._pods_changed_at > since, deadline
        )

    def _pods_on(self, node: SeenNode) -> list[SeenPod]:
        pods = self._ledger.pods.pods.values() if node.deleted is None else ()
        return [it for it in pods if it.node == node.name and it.ended is None and not it.is_daemon]
