"""Judges runs by a study's goal: which combinations meet it, and which of those is the best."""

import math
from collections import defaultdict
from collections.abc import Sequence

from msgspec import Struct

from kwokfast.study.design.expect import Reference
from kwokfast.study.design.plan import Variant
from kwokfast.study.design.study import Study
from kwokfast.study.figures import cluster_figures, figures_of
from kwokfast.study.run_record import Run

# Runs of one variant differ by a few seconds in when their nodes come and go.
_NOISE_SECONDS = 5.0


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
        node.price is not None for run in runs for node in run.nodes or ()
    )
    return variant.price if is_priced else None


class Judge:
    """Combinations are compared by their first runs, which have the same seed."""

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
        met = [it for it in played if self.meets(it) and self._score(it) < math.inf]
        if not met:
            return None
        lowest = min(met, key=self._score)
        bar = self._score(lowest) + self._noise(lowest)
        return min((it for it in met if self._score(it) <= bar), key=self.rank)

    def could_beat(self, variant: Variant, floor: float, best: Variant | None) -> bool:
        if best is None:
            return True
        noise = self._noise(best) * (1 if self.rank(variant) < self.rank(best) else -1)
        return floor < self._score(best) + noise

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

    def _score(self, variant: Variant) -> float:
        value = self._value(variant, self.runs_of(variant)[0], self._goal.minimise)
        return math.inf if value is None else value

    def _noise(self, variant: Variant) -> float:
        """Return by how much the figure to be minimised can differ between equal runs."""
        nodes = [it for it in self.runs_of(variant)[0].nodes or () if it.created or it.deleted]
        hourly = {("cost",): sum(it.price or 0 for it in nodes), ("nodeHours",): len(nodes)}
        if self._goal.minimise in hourly:
            return hourly[self._goal.minimise] * _NOISE_SECONDS / 3600 + 1e-9
        return self._score(variant) / 200

    def _value(self, variant: Variant, run: Run, reference: Reference) -> float | None:
        if len(reference) == 1:
            price = price_of(self._study, variant, [run])
            return cluster_figures(run, self.horizon, price)[reference[0]]
        name, figure = reference
        own = (figures_of(run, name, it.at)[figure] for it in variant.workloads if it.name == name)
        return next(own, None)
