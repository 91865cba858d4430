"""Plays a study's events: it fails nodes, reclaims them, and has them drained."""

import asyncio
import math
import random
from dataclasses import dataclass, field

from kwokfast._core import selects
from kwokfast.clock import Clock
from kwokfast.config.annotations import DOWN, SHUTDOWN
from kwokfast.config.selectors import parse_selector
from kwokfast.config.units import format_span
from kwokfast.errors import ConfigError
from kwokfast.kube.commands import for_each
from kwokfast.study.design.plan import NodeEvent, RunPlan
from kwokfast.study.play.actors.drain import Drains
from kwokfast.study.play.actors.writer import ObjectWriter
from kwokfast.study.play.changes import Changes, NodeChange, PodChange
from kwokfast.study.play.record.ledger import Ledger
from kwokfast.study.play.record.nodes import SeenNode
from kwokfast.study.run_record import EventRecord

_SHUTDOWN_SECONDS = 3.0  # in which a node that shuts down has failed its pods
_MOST_LABELS_NAMED = 8


@dataclass(eq=False)
class _Playing:
    event: NodeEvent
    nodes: dict[str, SeenNode] = field(default_factory=dict)  # by uid
    ended: float | None = None


class Events:
    def __init__(
        self, plan: RunPlan, clock: Clock, changes: Changes, ledger: Ledger, writer: ObjectWriter
    ) -> None:
        self._plan, self._clock, self._changes = plan, clock, changes
        self._nodes, self._sent, self._writer = ledger.nodes, ledger.submissions, writer
        self._drains = Drains(clock, changes, ledger, writer)
        self._begun: list[_Playing] = []
        self._failures: list[_Playing] = []  # that last just now
        self._newly_failed = asyncio.Queue[SeenNode]()
        changes.listen(PodChange, self._drains.on_pod)
        changes.listen(NodeChange, self._on_node)

    def fails_new_node(self, labels: dict[str, str]) -> bool:
        return any(_takes_in(failure.event, labels) for failure in self._failures)

    def records(self, end: float) -> list[EventRecord]:
        return [
            EventRecord(
                playing.event.action,
                playing.event.at,
                len(playing.nodes),
                playing.ended and round(playing.ended - self._sent.start, 3),
            )
            for playing in self._begun
            if self._sent.start + playing.event.at < end
        ]

    async def run(self) -> None:
        while True:
            node = await self._newly_failed.get()
            if self._is_failed(node):
                await self._writer.set_state(node.name, DOWN)

    async def play(self) -> None:
        """Return once all that can end has ended."""
        async with asyncio.TaskGroup() as group:
            for event in self._plan.variant.events:
                if event.at < (self._plan.horizon or math.inf):
                    await self._clock.sleep(self._sent.start + event.at - self._clock.now())
                    self._begun.append(playing := _Playing(event, self._pick(event)))
                    group.create_task(self._play(playing))

    def _on_node(self, change: NodeChange) -> None:
        if (node := self._nodes.present.get(change.uid)) is None:
            return
        for failure in self._failures:
            if node.uid not in failure.nodes and _takes_in(failure.event, node.labels):
                failure.nodes[node.uid] = node
                self._newly_failed.put_nowait(node)

    def _pick(self, event: NodeEvent) -> dict[str, SeenNode]:
        """Two events with one time, selector and share pick the same nodes."""
        terms, present = parse_selector(event.selector), self._nodes.present.values()
        nodes = [node for node in present if selects(terms, node.labels)]
        if not nodes:
            keys = {term.key for term in terms}
            found = sorted({f"{k}={it.labels[k]}" for it in present for k in keys & {*it.labels}})
            hint = (
                f"they have {', '.join(found[:_MOST_LABELS_NAMED])}"
                if found
                else "none has that label"
            )
            raise ConfigError(
                f"{event.place}: no node matches {event.selector!r} at "
                f"{format_span(event.at)}; {hint}"
            )
        nodes.sort(key=lambda node: (len(node.name), node.name))
        draw = random.Random(f"{self._plan.seed}/{event.at}/{event.selector}")
        positions = draw.sample(range(len(nodes)), math.ceil(round(event.share * len(nodes), 6)))
        return {nodes[position].uid: nodes[position] for position in sorted(positions)}

    async def _play(self, playing: _Playing) -> None:
        event, nodes = playing.event, playing.nodes.values()
        if event.action == "drain":
            await self._drains.drain(list(nodes), event)
        elif event.action == "reclaim":
            await self._reclaim(list(nodes), event.notice)
        else:
            self._failures.append(playing)
            await self._set_state(list(nodes), DOWN)
            if event.lasts is None:
                return
            await self._clock.sleep(self._sent.start + event.at + event.lasts - self._clock.now())
            self._failures.remove(playing)
            await self._set_state([node for node in nodes if not self._is_failed(node)], None)
        playing.ended = self._clock.now()

    async def _reclaim(self, nodes: list[SeenNode], notice: float) -> None:
        await self._clock.sleep(notice)
        await self._set_state([node for node in nodes if not node.is_down], SHUTDOWN)
        await self._clock.sleep(_SHUTDOWN_SECONDS)
        await for_each(nodes, lambda node: self._writer.delete_node(node.name, node.uid))

    def _is_failed(self, node: SeenNode) -> bool:
        return any(node.uid in failure.nodes for failure in self._failures)

    async def _set_state(self, nodes: list[SeenNode], state: str | None) -> None:
        present = (node for node in nodes if node.deleted is None)
        await for_each(present, lambda node: self._writer.set_state(node.name, state))


def _takes_in(failure: NodeEvent, labels: dict[str, str]) -> bool:
    """A failure of only some of the matching nodes spares those that come later."""
    return failure.share == 1 and selects(parse_selector(failure.selector), labels)
