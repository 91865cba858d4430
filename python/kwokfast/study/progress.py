"""Shows how far a study has come: a line for each run, and on a terminal a live one too."""

import statistics
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

from tqdm import tqdm

from kwokfast.config.units import format_span as span
from kwokfast.study.design.duration import real_seconds
from kwokfast.study.design.plan import RunPlan
from kwokfast.study.run_record import Run

_WORTH_SAYING_SECONDS = 600


class _Begun(NamedTuple):
    number: int
    at: float


class Progress:
    """Runs that go side by side call it from threads of their own."""

    def __init__(self, is_shown: bool, jobs: int, *, is_open_ended: bool) -> None:
        """With `is_open_ended`, nobody knows how many more runs will be added."""
        self._is_shown, self._jobs, self._is_open_ended = is_shown, jobs, is_open_ended
        self._total = self._numbered = 0
        self._left: list[str] = []  # the variant of each run that is still to end
        self._begun: dict[tuple[str, int], _Begun] = {}
        self._took: defaultdict[str, list[float]] = defaultdict(list)
        self._lock = threading.Lock()
        self._line = tqdm(bar_format="{desc}", disable=None if is_shown else True, leave=False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self._line.close()

    def say(self, lines: Iterable[str]) -> None:
        for line in lines if self._is_shown else ():
            self._line.write(line, file=sys.stderr)

    def expect(self, plans: Sequence[RunPlan], *, kept: int) -> None:
        if kept and not self._total:
            self.say(
                [f"Going on from {kept} of {kept + len(plans)} runs that are already finished."]
            )
        seconds = sum(map(real_seconds, plans)) / max(min(self._jobs, len(plans)), 1)
        if seconds > _WORTH_SAYING_SECONDS:
            roughly = span(float(f"{seconds / 60:.1g}") * 60)
            self.say([f"These runs will take roughly {roughly}. Ctrl-C keeps the finished ones."])
        self._total, self._numbered = self._total + kept + len(plans), self._numbered + kept
        self._left += [plan.variant.name for plan in plans]

    def begin(self, plan: RunPlan) -> None:
        with self._lock:
            before = self._begun.get(key := (plan.variant.name, plan.seed))
            self._numbered += before is None
            self._begun[key] = _Begun(before.number if before else self._numbered, time.monotonic())
        self._show(plan, "starting a cluster")

    def tell(self, plan: RunPlan, seconds: float, done: int, pods: int) -> None:
        waiting = f"at {span(seconds)}, {pods - done:,} of {pods:,} pods wait"
        self._show(plan, waiting if seconds else "nodes")

    def put_off(self, plan: RunPlan, why: str) -> None:
        self.say([f"{self._title(plan)}: it will be played again by itself, as {why}"])

    def finish(self, plan: RunPlan, run: Run) -> None:
        with self._lock:
            title = self._title(plan)
            took = time.monotonic() - self._begun.pop((plan.variant.name, plan.seed)).at
            self._left.remove(plan.variant.name)
            self._took[plan.variant.name].append(took)
            verdict = f"; INVALID: {run.invalid[0]}" if run.invalid else ""
            simulated = f"{span(run.simulated_seconds)} simulated in {span(took)}"
            self.say([f"{title}: {simulated}{verdict}{self._time_left()}"])

    def _show(self, plan: RunPlan, state: str) -> None:
        with self._lock:
            self._line.set_description_str(f"{self._title(plan)}: {state}{self._time_left()}")

    def _title(self, plan: RunPlan) -> str:
        number = self._begun[plan.variant.name, plan.seed].number
        of_all = "" if self._is_open_ended else f" of {self._total}"
        return f"Run {number}{of_all}, {plan.variant.name}, seed {plan.seed}"

    def _time_left(self) -> str:
        if not self._took or not self._left or self._is_open_ended:
            return ""
        every = [each for times in self._took.values() for each in times]
        left = sum(statistics.fmean(self._took.get(name) or every) for name in self._left)
        left -= sum(time.monotonic() - each.at for each in self._begun.values())
        return f"; about {span(round(max(left / min(self._jobs, len(self._left)), 1)))} left"
