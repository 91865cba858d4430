"""Finds the combination of options that meets a goal at the lowest cost.

Each candidate is played once, in the order of the least that it can cost. The best so far must
then meet the goal in every repeat, and so must those that chance could yet put before it. Their
means decide. Whatever cannot beat the best is never played.
"""

import math
from collections.abc import Callable, Sequence

import msgspec

from kwokfast.study.answer.goal import Judge
from kwokfast.study.design.plan import RunPlan, Variant
from kwokfast.study.design.study import Study
from kwokfast.study.figures.cluster import hours_paid
from kwokfast.study.run_record import Run

# Pods that come later than this may have waited for others, and so come sooner or later by option.
_PROMPT_SECONDS = 60.0
_RUNS_AGAINST_CHANCE = 5


def search(
    study: Study,
    runs: list[Run],
    play: Callable[[list[RunPlan]], list[Run]],
    jobs: int,
    *,
    real_time: bool,
) -> list[Variant]:
    """Add runs to those of the study's own variants, and return the variants that were added.

    `play` is given up to `jobs` runs at a time, of which any might still win.
    """
    played = [each for each in study.variants if each.options is not None]
    names = {each.name for each in played}
    left = [study.options.variant(each) for each in study.options.combinations()]
    left = [each for each in left if each.name not in names]
    shapes = {each.name: _shape(each) for each in (*played, *left)}
    while True:
        judge = Judge(study, runs)
        best, floors = judge.best(played), _Floors(study, judge, played, shapes)
        hopefuls = [each for each in left if judge.could_beat(each, floors.of(each), best)]
        if hopefuls:
            chosen = sorted(hopefuls, key=lambda it: (floors.of(it), judge.rank(it)))[:jobs]
            left = [each for each in left if not any(each is it for it in chosen)]
            played += chosen
            turns = [(variant, 0) for variant in chosen]
        elif not (best and (turns := _more_runs(study, judge, floors, played, best)[:jobs])):
            return [each for each in played if each.name not in names]
        runs += play([study.run_of(*turn, real_time=real_time) for turn in turns])


def _more_runs(
    study: Study, judge: Judge, floors: "_Floors", played: list[Variant], best: Variant
) -> list[tuple[Variant, int]]:
    rivals = [
        it for it in judge.contenders(played, best) if judge.could_beat(it, floors.of(it), best)
    ]
    is_open = rivals and any(variant.has_chance for variant in (best, *rivals))
    repeats = max(study.repeats, _RUNS_AGAINST_CHANCE) if is_open else study.repeats
    return [
        (it, repeat) for it in (best, *rivals) for repeat in range(len(judge.runs_of(it)), repeats)
    ]


def _shape(variant: Variant) -> int:
    """Variants of one shape differ only in how quickly their pods start."""
    work = [
        (it.at, [resource for _, resource in it.objects], it.pod, it.jobs, it.stream, it.placing)
        for it in variant.workloads
    ]
    return hash(msgspec.json.encode([variant.nodes, work, variant.control_plane, variant.programs]))


class _Floors:
    """The least that a variant can come to, in the figure that is to be minimised."""

    def __init__(
        self, study: Study, judge: Judge, played: Sequence[Variant], shapes: dict[str, int]
    ) -> None:
        self._figure = study.goal.minimise if study.goal else ()
        self._horizon, self._shapes = judge.horizon, shapes
        self._of_nodes: dict[int, float] = {}  # by shape
        for variant in played:
            # A component, an autoscaler of pods or an event may lead to other nodes in each.
            is_open = variant.programs or variant.serves_metrics or variant.events
            if _needs_its_nodes(run := judge.runs_of(variant)[0]) and not is_open:
                paid = (self._rate(it.price) * hours_paid(it, self._horizon) for it in run.nodes)
                shape = shapes[variant.name]
                self._of_nodes[shape] = min(sum(paid), self._of_nodes.get(shape, math.inf))

    def of(self, variant: Variant) -> float:
        if self._figure not in (("cost",), ("nodeHours",)):
            return -math.inf
        fixed = sum(
            group.count * self._rate(group.price) * max(self._horizon - (group.at or 0), 0)
            for group in variant.nodes
        )
        own = variant.price * self._horizon if self._figure == ("cost",) else 0.0
        return own / 3600 + self._of_nodes.get(self._shapes[variant.name], fixed / 3600)

    def _rate(self, price: float | None) -> float:
        return (price or 0.0) if self._figure == ("cost",) else 1.0


def _needs_its_nodes(run: Run) -> bool:
    """Whether a quicker start could not have saved a node: all pods came at once, and stayed."""
    pods = [pod for pod in run.pods if not pod.is_daemon]
    return not (run.invalid or run.uncreated or any(it.deleted for it in run.nodes)) and all(
        pod.ready is not None and pod.ended is None and pod.created - pod.asked < _PROMPT_SECONDS
        for pod in pods
    )
