"""All Stages of one kind of object."""

import hashlib
from collections.abc import Iterable
from typing import NamedTuple

from kwokfast._core import Matcher, Subject
from kwokfast.config.kinds.stages import Stage


class Match(NamedTuple):
    stage: Stage
    weight: int | None
    delay: tuple[float, float]  # the least and the most, in seconds


class ScheduledStage(NamedTuple):
    stage: Stage
    since: float
    due: float


class Choice(NamedTuple):
    scheduled: ScheduledStage | None
    matches: list[Match]
    problems: list[tuple[str, str]]  # where an expression failed, and how


class Lifecycle:
    def __init__(self, stages: Iterable[Stage] = ()) -> None:
        self.stages = [stage for stage in stages if stage.rule]
        self._positions = {stage: position for position, stage in enumerate(self.stages)}
        self._matcher = Matcher([stage.rule for stage in self.stages if stage.rule])

    def choose(
        self, subject: Subject, now: float, seed: int, before: ScheduledStage | None = None
    ) -> Choice:
        """A Stage that is chosen again keeps its timer, or a busy object would never play."""
        stages = self.stages
        kept = (
            (self._positions[before.stage], before.since)
            if before and before.stage in self._positions
            else None
        )
        chosen, matches, problems = self._matcher.choose(subject, now, seed, kept)
        scheduled = None
        if chosen:
            position, due = chosen
            scheduled = ScheduledStage(
                stages[position], kept[1] if kept and kept[0] == position else now, due
            )
        return Choice(
            scheduled,
            [Match(stages[position], weight, delay) for position, weight, delay in matches],
            [
                (f"{stages[position].place}: {field}", problem)
                for position, field, problem in problems
            ],
        )


def object_seed(seed: int, namespace: str, name: str, executions: int) -> int:
    """Depends on nothing that differs between runs, such as a uid or the order of events."""
    text = f"{seed}/{namespace}/{name}/{executions}"
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest())
