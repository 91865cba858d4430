"""What a batch team asks: waits by priority and by queue, and the use of GPUs over time."""

import itertools
import operator
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from kwokfast.study.answer.intervals import Figure, estimate
from kwokfast.study.figures.cluster import served
from kwokfast.study.figures.workload import Waits
from kwokfast.study.run_record import PodRecord, Run

GROUPINGS = ("priority", "queue")
STRETCHES = 100  # that the horizon is cut into
# A gang whose pods were bound further apart than this was not placed as one.
_GANG_SECONDS = 60.0

WaitsByGroup = dict[str, dict[str, dict[str, Figure]]]  # by grouping, by its value, and by figure


def waits_by_group(runs: Sequence[Run]) -> WaitsByGroup:
    """The pods of all workloads count, but for DaemonSets'. The highest priority comes first."""
    waits: WaitsByGroup = {}
    for grouping in GROUPINGS:
        by_seed = {run.seed: _grouped(run, grouping) for run in runs}
        values = sorted(
            {it for own in by_seed.values() for it in own}, reverse=grouping == "priority"
        )
        absent = _figures([], 0)
        waits[grouping] = {
            str(value): {
                name: estimate(
                    {seed: own.get(value, absent)[name] for seed, own in by_seed.items()}, {}
                )
                for name in absent
            }
            for value in values
        }
    return waits


def _grouped(run: Run, grouping: str) -> dict[int | str, dict[str, float | None]]:
    value_of = operator.attrgetter(grouping)
    ready: defaultdict[int | str, list[PodRecord]] = defaultdict(list)
    never = Counter[int | str]()
    for pod in (it for it in run.pods if not (it.is_daemon or it.was_replaced)):
        if pod.ready is None:
            never[value_of(pod)] += 1
        else:
            ready[value_of(pod)].append(pod)
    for each in run.uncreated:
        never[value_of(each)] += each.pods
    return {it: _figures(ready[it], never[it]) for it in {*ready, *never} - {""}}


def _figures(ready: Sequence[PodRecord], never: int) -> dict[str, float | None]:
    waits = Waits(ready, never)
    ranks = {f"p{percent}": waits.percentile(percent) for percent in (50, 90, 99)}
    return {"pods": waits.pods, "meanWait": waits.mean} | ranks


def utilisation_over_time(runs: Sequence[Run], horizon: float) -> list[float | None]:
    """Return Ready pods' share of the GPUs in each stretch, or None if there were none."""
    used = _spread(
        ((*span, pod.gpus) for run in runs for pod in run.pods for span in served(pod, horizon)),
        horizon,
    )
    nodes = (node for run in runs for node in run.nodes)
    paid = _spread(((it.created, it.deleted or horizon, it.gpus) for it in nodes), horizon)
    return [round(min(a / b, 1), 4) if b > 1e-6 else None for a, b in zip(used, paid, strict=True)]


def _spread(spans: Iterable[tuple[float, float, int]], horizon: float) -> list[float]:
    """Add up the GPU time of these spans in each stretch, whose length is taken as 1."""
    steps = [0.0] * (STRETCHES + 2)
    for begin, end, gpus in spans if horizon else ():
        for at, change in ((begin, gpus), (end, -gpus)):
            whole, part = divmod(min(at / horizon, 1) * STRETCHES, 1)
            steps[int(whole)] += change * (1 - part)
            steps[int(whole) + 1] += change * part
    return list(itertools.accumulate(steps))[:STRETCHES]


def split_gangs(runs: Sequence[Run]) -> float:
    """Count, in an average run, the jobs of which some pods ran while others had no node."""

    def count(run: Run) -> int:
        bound: defaultdict[tuple[str, float], list[float]] = defaultdict(list)
        for pod in (it for it in run.pods if it.gang):
            at = pod.waited_until if pod.scheduled is None else pod.scheduled
            bound[pod.gang, pod.asked].append(at)
        return len({gang for (gang, _), at in bound.items() if max(at) - min(at) > _GANG_SECONDS})

    return statistics.fmean(map(count, runs)) if runs else 0.0
