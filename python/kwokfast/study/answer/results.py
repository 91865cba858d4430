"""A study's results, as `results.json` stores them. Invalid runs count towards no figure."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Struct

from kwokfast.study.answer.batch import Waits, split_gangs, utilisation_over_time, waits_by_group
from kwokfast.study.answer.finding import Figures, Focus, choose_focus, finding, goal_finding
from kwokfast.study.answer.goal import GoalResult, Judge, horizon_of, price_of
from kwokfast.study.answer.intervals import Figure, estimate
from kwokfast.study.answer.words import PHASE_NAMES, number, phase_name
from kwokfast.study.design.cautions import variant_notes
from kwokfast.study.design.expect import Reference
from kwokfast.study.design.plan import Variant
from kwokfast.study.design.study import Study
from kwokfast.study.figures import (
    CLUSTER_FIGURES,
    FIGURES,
    NAMED_PHASES,
    PHASES,
    cluster_figures,
    figures_of,
    never_ready,
)
from kwokfast.study.run_record import Run

FORMAT_VERSION = 1
KIND = "KwokfastStudy"
_MAX_REASONS = 10


class Diagnosis(Struct, frozen=True, rename="camel"):
    bottleneck: str | None  # the longest part of the slowest pods' wait
    never_ready: dict[str, float]  # pods in an average run, by their reason
    longest_phase: str | None = None  # the same as `bottleneck`, among the named phases


class RunSummary(Struct, frozen=True, rename="camel"):
    variant: str
    seed: int
    simulated_seconds: float
    wall_seconds: float
    lag_seconds: float
    invalid: list[str]


class Checked(Struct, frozen=True):
    expect: str
    passed: bool
    figures: dict[str, float | None]


class Results(Struct, frozen=True, kw_only=True, rename="camel"):
    kind: str = KIND
    version: int = FORMAT_VERSION
    title: str
    finding: str
    focus: Focus
    valid: bool
    passed: bool
    variants: Figures
    clusters: dict[str, dict[str, Figure]]
    waits: dict[str, Waits]
    gpu_utilisation_over_time: dict[str, list[float | None]]
    horizon: float
    goal: GoalResult | None
    diagnoses: dict[str, dict[str, Diagnosis]]
    expectations: list[Checked]
    runs: list[RunSummary]
    real_time: bool
    notes: list[str]
    versions: dict[str, str]


def results_document(results: Results) -> dict[str, Any]:
    """Return what `results.json` holds, in which a workload's named phases stand together."""
    document: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(results))
    for figures in (it for own in document["variants"].values() for it in own.values()):
        figures["phases"] = {name.partition(".")[2]: figures.pop(name) for name in NAMED_PHASES}
    return document


def valid_runs(runs: Sequence[Run], variant: str) -> list[Run]:
    return [run for run in runs if run.variant == variant and not run.invalid]


def summarise(study: Study, runs: Sequence[Run], *, real_time: bool) -> Results:
    figures, horizon = _figures(study, runs), horizon_of(study, runs)
    clusters = _clusters(study, runs, horizon)
    diagnoses = {
        variant: {name: _diagnose(valid_runs(runs, variant), name, own[name]) for name in own}
        for variant, own in figures.items()
    }

    def mean_of(reference: Reference) -> float | None:
        variant, *workload, name = reference
        own = figures[variant].get(workload[0], {}) if workload else clusters[variant]
        return own[name].mean if name in own else None

    checked = []
    for each in study.expectations:
        means = {it: mean_of(it) for it in each.references}
        named = {".".join(reference): mean for reference, mean in means.items()}
        checked.append(Checked(each.text, each.holds(means), named))
    focus = choose_focus(study, figures)
    goal = Judge(study, runs).result() if study.goal else None
    notes = variant_notes(study.variants)
    notes += [note for variant in study.variants for note in _notes(variant)]
    notes += _time_notes(study, real_time)
    notes += _cost_notes(study, runs, horizon)
    notes += [
        f"Gangs in {name} whose pods were bound over a minute apart: {number(count)} a run. Each "
        "pod ran its time alone; with `gang: true` it would have held its GPUs and waited."
        for name in figures
        if (count := split_gangs(valid_runs(runs, name)))
    ]
    notes += [
        f"The workload {name} made no pods in {variant}."
        for variant, own in figures.items()
        for name in own
        if own[name]["pods"].mean == 0
    ]
    return Results(
        title=study.title,
        finding=goal_finding(goal, figures, clusters, focus, horizon)
        if goal
        else finding(figures, focus),
        focus=focus,
        valid=not any(run.invalid for run in runs),
        passed=all(each.passed for each in checked) and (goal is None or goal.best is not None),
        variants=figures,
        clusters=clusters,
        waits={name: waits_by_group(valid_runs(runs, name)) for name in figures},
        gpu_utilisation_over_time={
            name: utilisation_over_time(valid_runs(runs, name), horizon) for name in figures
        },
        horizon=horizon,
        goal=goal,
        diagnoses=diagnoses,
        expectations=checked,
        runs=[
            RunSummary(*(getattr(run, name) for name in RunSummary.__struct_fields__))
            for run in runs
        ],
        real_time=real_time,
        notes=list(dict.fromkeys([*notes, *(note for run in runs for note in run.notes)])),
        versions={name: version for run in runs for name, version in run.versions.items()},
    )


def _figures(study: Study, runs: Sequence[Run]) -> Figures:
    by_seed = {
        variant.name: {
            each.name: {
                run.seed: figures_of(run, each.name, each.at)
                for run in valid_runs(runs, variant.name)
            }
            for each in variant.workloads
        }
        for variant in study.variants
    }
    baseline = study.variants[0].name

    def column(variant: str, workload: str, figure: str) -> dict[int, float | None]:
        return {seed: it[figure] for seed, it in by_seed[variant].get(workload, {}).items()}

    return {
        variant: {
            workload: {
                figure: estimate(
                    column(variant, workload, figure),
                    {} if variant == baseline else column(baseline, workload, figure),
                    highest=1 if figure == "cacheHitRate" else math.inf,
                )
                for figure in FIGURES
            }
            for workload in workloads
        }
        for variant, workloads in by_seed.items()
    }


def _clusters(study: Study, runs: Sequence[Run], horizon: float) -> dict[str, dict[str, Figure]]:
    columns: dict[str, dict[str, dict[int, float | None]]] = {}
    for variant in study.variants:
        price = price_of(study, variant, runs)
        own = {
            it.seed: cluster_figures(it, horizon, price) for it in valid_runs(runs, variant.name)
        }
        columns[variant.name] = {
            it: {seed: own[seed][it] for seed in own} for it in CLUSTER_FIGURES
        }
    baseline = study.variants[0].name
    return {
        variant: {
            name: estimate(
                column,
                {} if variant == baseline else columns[baseline][name],
                highest=1 if name == "gpuUtilisation" else math.inf,
            )
            for name, column in own.items()
        }
        for variant, own in columns.items()
    }


def _diagnose(runs: Sequence[Run], workload: str, figures: dict[str, Figure]) -> Diagnosis:
    reasons = sum((never_ready(run, workload) for run in runs), Counter[str]())
    parts = {phase: mean for phase in PHASES if (mean := figures[phase].mean) is not None}
    return Diagnosis(
        PHASE_NAMES[max(parts, key=parts.__getitem__)] if parts else None,
        {why: round(count / len(runs), 2) for why, count in reasons.most_common(_MAX_REASONS)},
        phase_name(max(NAMED_PHASES, key=lambda it: figures[it].mean or 0)) if parts else None,
    )


def _time_notes(study: Study, real_time: bool) -> list[str]:
    notes = []
    if real_time and study.start:
        notes.append("In real time a run has today's date, so `start` has no effect.")
    if study.horizon and any(it.timeout not in (None, study.horizon) for it in study.variants):
        notes.append("A run lasts until the horizon, so `timeout` has no effect.")
    return notes


def _notes(variant: Variant) -> list[str]:
    notes: list[str] = []
    if variant.grows:
        notes.append(
            "Groups with a `max` grow and shrink by kwokfast's own model of an autoscaler, which "
            "reacts at once and never moves a pod."
        )
    if variant.has_late_nodes:
        notes += [
            f"The times of {each.name} include its DaemonSet's pods on nodes that came later."
            for each in variant.workloads
            if not each.is_of_daemon_sets
            and any(it["kind"] == "DaemonSet" for _, it in each.objects)
        ]
    if variant.overruled:
        names = ", ".join(name.replace("_", "-") for name in variant.overruled)
        notes.append(f"Where a catalog has rates for a registry or for nodes, they beat {names}.")
    if variant.instant_pulls:
        notes.append(f"In {variant.name}, no rate is set for pulls, so their bytes take no time.")
    if variant.control_plane.rates == "unlimited":
        notes.append(
            "With unlimited rates, creation and scheduling show the speed of the machine that "
            "ran the study, and not that of a real control plane."
        )
    return notes


def _cost_notes(study: Study, runs: Sequence[Run], horizon: float) -> list[str]:
    notes = [
        f"The options {one} and {other} both set {field}, so they were not combined."
        for (one, other), field in study.options.rivals.items()
        if study.goal
    ]
    prices = {node.price is None for run in runs for node in run.nodes or ()}
    if len(prices) > 1 or (prices == {True} and any(it.is_priced for it in study.variants)):
        notes.append("Nodes that have no price count as free.")
    if study.horizon and any(
        pod.ready is None and pod.waited_until >= horizon for run in runs for pod in run.pods
    ):
        notes.append("Some pods still waited at the horizon, and count as never Ready.")
    return notes
