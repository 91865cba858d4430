"""What a reader must know to act on a study's figures. A first line names nothing private."""

from collections.abc import Iterator, Sequence

from kwokfast.config.units import format_span as span
from kwokfast.study.answer.batch import split_gangs
from kwokfast.study.answer.finding import Figures
from kwokfast.study.design.cautions import variant_notes
from kwokfast.study.design.plan import Variant
from kwokfast.study.design.study import Study
from kwokfast.study.figures.service import ServiceRun
from kwokfast.study.figures.table import number
from kwokfast.study.run_record import Run, valid_runs

_LATE_SHARE = 0.25  # of a run, which a service's figures may miss unsaid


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
    yield from _on_pods(study, runs, figures)
    for variant in study.variants:
        yield from _on_services(variant, valid_runs(runs, variant.name))
    yield from (note for run in runs for note in run.notes)


def _on_its_design(variant: Variant) -> Iterator[str]:
    if variant.grows and not variant.autoscaler:
        yield (
            "Groups grow and shrink by kwokfast's own model of cluster-autoscaler, which reacts "
            "2 to 30 s sooner."
        )
    if variant.grows and any(it.action == "fail" and it.share == 1 for it in variant.events):
        yield (
            "An autoscaler may by chance buy nodes where they have failed, and then loses 15 min. "
            "A few repeats can miss that."
        )
    for workload in variant.workloads if variant.has_late_nodes else ():
        has_daemons = any(resource["kind"] == "DaemonSet" for _, resource in workload.objects)
        if has_daemons and not workload.is_of_daemon_sets:
            yield f"The times of {workload.name} include its DaemonSet's pods on later nodes."
    if variant.overruled:
        names = ", ".join(name.replace("_", "-") for name in variant.overruled)
        yield f"Where a catalog has rates for a registry or for nodes, they beat {names}."


def _on_services(variant: Variant, runs: Sequence[Run]) -> Iterator[str]:
    for run in runs:
        if late := len(variant.events) - len(run.events):
            yield f"Events that were due after the run's end, and are left out: {late:,}."
        if any(event.action == "drain" and event.ended is None for event in run.events):
            yield (
                f"A drain in {variant.name} had not ended when the run did. A disruption budget "
                "may allow no eviction, or the pods may have nowhere to go."
            )
        tried = (it for it in variant.workloads if it.load or it.is_scaled or variant.events)
        for workload in (it for it in tried if it.name in run.services):
            service, title = ServiceRun(run, workload.name), f"In {variant.name}, {workload.name}"
            if workload.load and workload.load[-1][0] > service.end:
                yield f"The load of {workload.name} goes on after the run's end."
            if not service.steps:
                yield f"{title} never had all its pods serving, so it has no figures of a service."
            elif not service.has_recovered:
                yield f"{title} was still short of pods at the end, so it has no time to recover."
            elif (whole := service.steps[0].at) - workload.at > _LATE_SHARE * service.end:
                yield f"{title} is judged from {span(round(whole, -1))}, when it was first whole."


def _on_costs(study: Study, runs: Sequence[Run]) -> Iterator[str]:
    for (one, other), field in study.options.rivals.items() if study.goal else ():
        yield f"The options {one} and {other} both set {field}, so they were not combined."
    prices = {node.price is None for run in runs for node in run.nodes}
    if len(prices) > 1 or (prices == {True} and any(it.is_priced for it in study.variants)):
        yield "Nodes that have no price count as free."


def _on_pods(study: Study, runs: Sequence[Run], figures: Figures) -> Iterator[str]:
    policies = {it.name for own in study.variants for it in own.workloads if it.is_only_policy}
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
            if workload not in policies:
                yield f"The workload {workload} made no pods in {variant}."
