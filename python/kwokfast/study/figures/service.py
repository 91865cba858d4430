"""One service in one run. Its figures count from when it was first whole."""

import itertools
from collections.abc import Callable

from kwokfast.study.run_record import Run, ServiceStep

_ROUNDING_CORES = 1e-9


class ServiceRun:
    """A workload that is no service, or was never whole, has no steps and so no figures."""

    def __init__(self, run: Run, name: str) -> None:
        self.every_step, self.end = run.services.get(name, []), run.simulated_seconds
        self.steps = list(
            itertools.dropwhile(lambda step: not 0 < step.wanted <= step.serving, self.every_step)
        )
        self.has_load = any(step.load for step in self.every_step)

    @property
    def min_ready(self) -> int | None:
        return min((step.serving for step in self.steps), default=None)

    @property
    def shortages(self) -> list[tuple[float, float]]:
        """The stretches in which fewer served than were wanted."""
        return self._stretches(lambda step: step.serving < step.wanted)

    @property
    def overloads(self) -> list[tuple[float, float]]:
        """The stretches in which the load was more than the serving pods' requests."""
        return self._stretches(lambda step: step.load > step.capacity + _ROUNDING_CORES)

    @property
    def has_recovered(self) -> bool:
        """Whether its longest shortage was over by the run's end, and so has a known length."""
        longest = max(self.shortages, key=lambda it: it[1] - it[0], default=None)
        is_whole = self.steps and self.steps[-1].serving >= self.steps[-1].wanted
        return longest is None or longest[1] < self.end or bool(is_whole)

    @property
    def time_to_recover(self) -> float | None:
        longest = max((end - begin for begin, end in self.shortages), default=0.0)
        return longest if self.steps and self.has_recovered else None

    @property
    def under_capacity(self) -> float | None:
        seconds = sum(end - begin for begin, end in self.overloads)
        return seconds if self.steps and self.has_load else None

    def _stretches(self, holds: Callable[[ServiceStep], bool]) -> list[tuple[float, float]]:
        turns = [(next(steps).at, is_on) for is_on, steps in itertools.groupby(self.steps, holds)]
        pairs = itertools.pairwise([*turns, (self.end, False)])
        return [(begin, end) for (begin, is_on), (end, _) in pairs if is_on]
