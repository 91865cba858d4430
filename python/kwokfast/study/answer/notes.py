"""What a reader must know to act on a study's figures. A first line names nothing private."""

from collections.abc import Iterator, Sequence

from kwokfast.study.answer.batch import split_gangs
from kwokfast.study.answer.finding import Figures
from kwokfast.study.design.cautions import variant_notes
from kwokfast.study.design.plan import Variant
from kwokfast.study.design.study import Study
from kwokfast.study.figures.table import number
from kwokfast.study.run_record import Run, valid_runs


def notes_on(
    study: Study, runs: Sequence[Run], figures: Figures, *, real_time: bool
) -> Iterator[str]:
    yield from variant_notes(study.variants)
    for variant in study.variants:
        yield from _on_its_design(variant)
    if real_time and study.start:
        yield "In real time a run has today's date, so `start` has no effect."
    if study.horizon and any(it.timeout not in (None, study.horizon) for it in study.variants):
        yield "A run lasts until the horizon, so `timeout` has no effect."
    yield from _on_costs(study, runs)
    yield from _on_pods(runs, figures)
    yield from (note for run in runs for note in run.notes)


def _on_its_design(variant: Variant) -> Iterator[str]:
    if variant.grows and not variant.autoscaler:
        yield (
            "Groups grow and shrink by kwokfast's own model of cluster-autoscaler, which reacts "
            "10 to 20 s sooner."
        )
    for workload in variant.workloads if variant.has_late_nodes else ():
        has_daemons = any(resource["kind"] == "DaemonSet" for _, resource in workload.objects)
        if has_daemons and not workload.is_of_daemon_sets:
            yield f"The times of {workload.name} include its DaemonSet's pods on later nodes."
    if variant.overruled:
        names = ", ".join(name.replace("_", "-") for name in variant.overruled)
        yield f"Where a catalog has rates for a registry or for nodes, they beat {names}."


def _on_costs(study: Study, runs: Sequence[Run]) -> Iterator[str]:
    for (one, other), field in study.options.rivals.items() if study.goal else ():
        yield f"The options {one} and {other} both set {field}, so they were not combined."
    prices = {node.price is None for run in runs for node in run.nodes}
    if len(prices) > 1 or (prices == {True} and any(it.is_priced for it in study.variants)):
        yield "Nodes that have no price count as free."


def _on_pods(runs: Sequence[Run], figures: Figures) -> Iterator[str]:
    pods = [pod for run in runs if not run.invalid for pod in run.pods]
    for workload in dict.fromkeys(pod.workload for pod in pods if pod.is_of_unknown_length):
        yield (
            f"Nothing says how long the Jobs of {workload} run, so they never end, and there is "
            "no makespan and no cost. Annotate their pods with kwokfast.io/run-time, or give the "
            "setting job-run-time."
        )
    for workload in dict.fromkeys(pod.workload for pod in pods if pod.is_lost):
        yield f"Some work of {workload} was lost and never done again, so that run has no makespan."
    counts = {
        name: sum(it["preempted"].mean or 0 for it in own.values()) for name, own in figures.items()
    }
    if where := [f"{number(count)} in {name}" for name, count in counts.items() if count]:
        yield f"Pods were preempted or evicted: {', '.join(where)}."
    for variant, own in figures.items():
        if count := split_gangs(valid_runs(runs, variant)):
            yield (
                f"Gangs in {variant} whose pods were bound over a minute apart: {number(count)} a "
                "run. Each pod ran its time alone, where a real one would have waited."
            )
        for workload in (name for name in own if own[name]["pods"].mean == 0):
            yield f"The workload {workload} made no pods in {variant}."
