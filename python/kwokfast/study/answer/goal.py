"""Judges runs by a study's goal: which combinations meet it, and which of those is the best."""

import math
import statistics
from collections import defaultdict
from collections.abc import Sequence

from msgspec import Struct

from kwokfast.study.design.expect import Reference
from kwokfast.study.design.plan import Variant
from kwokfast.study.design.study import Study
from kwokfast.study.figures.cluster import ClusterRun
from kwokfast.study.figures.table import CLUSTER_FIGURES, FIGURES
from kwokfast.study.figures.workload import WorkloadRun
from kwokfast.study.run_record import Run

# Runs of one variant differ by a few seconds in when their nodes come and go.
_NOISE_SECONDS = 5.0
# With nothing drawn from the seed, they still differ by where the scheduler puts pods.
_CLOSE_SHARE = 0.05


class Candidate(Struct, frozen=True):
    variant: str
    options: list[str]
    met: bool  # in each of its runs


class GoalResult(Struct, frozen=True, rename="camel"):
    meet: list[str]
    minimise: str
    best: list[str] | None
    played: list[Candidate]
    not_played: list[list[str]]  # the combinations that could not have won

    @property
    def winner(self) -> str | None:
        return next((it.variant for it in self.played if it.options == self.best), None)


def horizon_of(study: Study, runs: Sequence[Run]) -> float:
    return study.horizon or max((it.simulated_seconds for it in runs if not it.invalid), default=0)


def price_of(study: Study, variant: Variant, runs: Sequence[Run]) -> float | None:
    """Return what the variant costs an hour besides its nodes, or None if nothing has a price."""
    variants = (*study.variants, *(study.options.variant((name,)) for name in study.options))
    is_priced = any(each.is_priced for each in variants) or any(
        node.price is not None for run in runs for node in run.nodes
    )
    return variant.price if is_priced else None


class Judge:
    """Combinations are compared by the means of their runs, whose seeds count from the same one."""

    def __init__(self, study: Study, runs: Sequence[Run]) -> None:
        assert study.goal
        self._study, self._goal, self.horizon = study, study.goal, horizon_of(study, runs)
        self._runs: defaultdict[str, list[Run]] = defaultdict(list)
        for run in runs:
            self._runs[run.variant].append(run)

    def runs_of(self, variant: Variant) -> list[Run]:
        return self._runs[variant.name]

    def meets(self, variant: Variant) -> bool:
        return all(
            not run.invalid
            and each.holds({it: self._value(variant, run, it) for it in each.references})
            for run in self.runs_of(variant)
            for each in self._goal.meet
        )

    def best(self, played: Sequence[Variant]) -> Variant | None:
        if not (met := self._meeting(played)):
            return None
        lowest = min(met, key=self.score)
        bar = self.score(lowest) + self._noise(lowest)
        return min((it for it in met if self.score(it) <= bar), key=self.rank)

    def contenders(self, played: Sequence[Variant], best: Variant) -> list[Variant]:
        """Return those that meet the goal, and that chance could yet put before the best."""
        bar = self.score(best) * (1 + _CLOSE_SHARE)
        return [
            variant
            for variant in self._meeting(played)
            if variant is not best
            and (variant.has_chance or best.has_chance or self.score(variant) <= bar)
        ]

    def _meeting(self, played: Sequence[Variant]) -> list[Variant]:
        return [
            variant for variant in played if self.meets(variant) and self.score(variant) < math.inf
        ]

    def could_beat(self, variant: Variant, floor: float, best: Variant | None) -> bool:
        if best is None:
            return True
        noise = self._noise(best) * (1 if self.rank(variant) < self.rank(best) else -1)
        return floor < self.score(best) + noise

    @staticmethod
    def rank(variant: Variant) -> tuple[float, int, str]:
        """Where runs cannot tell two apart, the lower price wins, and then the fewer options."""
        return variant.price, len(variant.options or ()), variant.name

    def result(self) -> GoalResult:
        played = [each for each in self._study.variants if each.options is not None]
        best, known = self.best(played), [each.options for each in played]
        return GoalResult(
            [each.text for each in self._goal.meet],
            ".".join(self._goal.minimise),
            best.options if best else None,
            [Candidate(each.name, each.options or [], self.meets(each)) for each in played],
            [list(it) for it in self._study.options.combinations() if list(it) not in known],
        )

    def score(self, variant: Variant) -> float:
        """Return the mean of the figure to be minimised, or infinity if a run lacks it."""
        values = (self._value(variant, run, self._goal.minimise) for run in self.runs_of(variant))
        return statistics.fmean(math.inf if value is None else value for value in values)

    def _noise(self, variant: Variant) -> float:
        """Return by how much the figure to be minimised can differ between equal runs."""
        nodes = [it for it in self.runs_of(variant)[0].nodes if it.created or it.deleted]
        hourly = {("cost",): sum(it.price or 0 for it in nodes), ("nodeHours",): len(nodes)}
        if self._goal.minimise in hourly:
            return hourly[self._goal.minimise] * _NOISE_SECONDS / 3600 + 1e-9
        return self.score(variant) / 200

    def _value(self, variant: Variant, run: Run, reference: Reference) -> float | None:
        if len(reference) == 1:
            price = price_of(self._study, variant, [run])
            return CLUSTER_FIGURES[reference[0]].of(ClusterRun(run, self.horizon, price))
        name, figure = reference
        own = (WorkloadRun(run, name, it.at) for it in variant.workloads if it.name == name)
        return next(map(FIGURES[figure].of, own), None)
