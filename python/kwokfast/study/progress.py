"""Shows how far a study has come: a line for each run, and on a terminal a live one too."""

import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Self

from tqdm import tqdm

from kwokfast.study.answer.words import span
from kwokfast.study.design.plan import RunPlan
from kwokfast.study.run_record import Run


class Progress:
    def __init__(
        self,
        plans: Sequence[RunPlan],
        kept: Sequence[Run | None],
        is_shown: bool,
        *,
        is_open_ended: bool,
    ) -> None:
        """With `is_open_ended`, nobody knows how many more runs will be added."""
        self._is_open_ended = is_open_ended
        self._total, self._is_shown = len(plans), is_shown
        self._left = [plan.variant.name for plan, run in zip(plans, kept, strict=True) if not run]
        self._took: defaultdict[str, list[float]] = defaultdict(list)
        self._title, self._began = "", 0.0
        self._line = tqdm(bar_format="{desc}", disable=None if is_shown else True, leave=False)
        if done := self._total - len(self._left):
            self._say(f"Going on from {done} of {self._total} runs that are already finished.")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self._line.close()

    def say(self, lines: Iterable[str]) -> None:
        for line in lines:
            self._say(line)

    def add(self, plan: RunPlan, *, is_kept: bool) -> None:
        self._total += 1
        self._left += [] if is_kept else [plan.variant.name]

    def begin(self, plan: RunPlan) -> None:
        number = self._total - len(self._left) + 1
        of_all = "" if self._is_open_ended else f" of {self._total}"
        self._title = f"Run {number}{of_all}, {plan.variant.name}, seed {plan.seed}"
        self._began = time.monotonic()
        self._line.set_description_str(f"{self._title}: starting a cluster{self._time_left()}")

    def tell(self, seconds: float, done: int, pods: int) -> None:
        state = f"at {span(seconds)}, {pods - done:,} of {pods:,} pods wait" if seconds else "nodes"
        self._line.set_description_str(f"{self._title}: {state}{self._time_left()}")

    def finish(self, run: Run) -> None:
        took, self._began = time.monotonic() - self._began, time.monotonic()
        self._took[self._left.pop(0)].append(took)
        verdict = f"; INVALID: {run.invalid[0]}" if run.invalid else ""
        simulated = f"{span(run.simulated_seconds)} simulated in {span(took)}"
        self._say(f"{self._title}: {simulated}{verdict}{self._time_left()}")

    def _time_left(self) -> str:
        if not self._took or not self._left or self._is_open_ended:
            return ""
        every = [each for times in self._took.values() for each in times]
        left = sum(statistics.fmean(self._took.get(name) or every) for name in self._left)
        return f"; about {span(round(max(left - (time.monotonic() - self._began), 1)))} left"

    def _say(self, line: str) -> None:
        if self._is_shown:
            self._line.write(line, file=sys.stderr)
