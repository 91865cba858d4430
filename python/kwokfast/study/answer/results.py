"""A study's results, as `results.json` stores them. Invalid runs count towards no figure."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from kwokfast.study.answer.batch import WaitsByGroup, utilisation_over_time, waits_by_group
from kwokfast.study.answer.finding import (
    Clusters,
    Figures,
    Focus,
    choose_focus,
    finding,
    goal_finding,
)
from kwokfast.study.answer.goal import GoalResult, Judge, horizon_of, price_of
from kwokfast.study.answer.intervals import Figure, estimate
from kwokfast.study.answer.notes import notes_on
from kwokfast.study.answer.reason_words import in_full
from kwokfast.study.answer.service_finding import service_finding
from kwokfast.study.design.expect import Reference
from kwokfast.study.design.study import Study
from kwokfast.study.figures.cluster import ClusterRun
from kwokfast.study.figures.table import (
    CLUSTER_FIGURES,
    FIGURES,
    SERVICE_FIGURES,
    FigureKind,
    parts_of,
)
from kwokfast.study.figures.workload import WorkloadRun
from kwokfast.study.reasons import Reason, WaitCause
from kwokfast.study.run_record import Run, valid_runs

R = TypeVar("R")

FORMAT_VERSION = 2
KIND = "KwokfastStudy"
_MAX_REASONS = 10
_TELLING_WAIT = 0.5  # seconds. A shorter one has no bottleneck to speak of


class NeverReady(Struct, frozen=True):
    pods: float  # in an average run
    cause: WaitCause
    subject: str
    detail: str
    text: str

    @property
    def reason(self) -> Reason:
        return Reason(self.cause, self.detail, self.subject)


class Diagnosis(Struct, frozen=True, rename="camel"):
    bottleneck: str | None  # the longest phase, or if that is the pull its longest part
    never_ready: list[NeverReady]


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
    clusters: Clusters
    waits: dict[str, WaitsByGroup]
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
    """Return what `results.json` holds, in which the phases of a wait are a tree."""
    document: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(results))
    for figures in (it for own in document["variants"].values() for it in own.values()):
        figures["phases"] = _taken_as_a_tree(figures, "phases")
    return document


def _taken_as_a_tree(figures: dict[str, Any], whole: str) -> dict[str, Any]:
    tree = {}
    for key in parts_of(whole):
        parts = {"parts": _taken_as_a_tree(figures, key)} if parts_of(key) else {}
        tree[key.rpartition(".")[2]] = figures.pop(key) | parts
    return tree


def summarise(study: Study, runs: Sequence[Run], *, real_time: bool) -> Results:
    horizon, baseline = horizon_of(study, runs), study.variants[0].name
    workloads = {
        variant.name: {
            it.name: {
                run.seed: WorkloadRun(run, it.name, it.at) for run in valid_runs(runs, variant.name)
            }
            for it in variant.workloads
        }
        for variant in study.variants
    }
    figures = {
        variant: {
            name: _estimates(
                FIGURES, by_seed, {} if variant == baseline else workloads[baseline].get(name, {})
            )
            for name, by_seed in own.items()
        }
        for variant, own in workloads.items()
    }
    paid = {
        variant.name: {
            run.seed: ClusterRun(run, horizon, price) for run in valid_runs(runs, variant.name)
        }
        for variant in study.variants
        for price in [price_of(study, variant, runs)]
    }
    clusters = {
        variant: _estimates(CLUSTER_FIGURES, by_seed, {} if variant == baseline else paid[baseline])
        for variant, by_seed in paid.items()
    }
    diagnoses = {
        variant: {name: _diagnose(by_seed, figures[variant][name]) for name, by_seed in own.items()}
        for variant, own in workloads.items()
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
    if goal:
        sentence = goal_finding(study, goal, figures, clusters, focus)
    elif focus.figure in SERVICE_FIGURES:
        sentence = service_finding(study, figures, clusters, focus)
    else:
        sentence = finding(figures, focus)
    return Results(
        title=study.title,
        finding=sentence,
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
        notes=list(dict.fromkeys(notes_on(study, runs, figures, real_time=real_time))),
        versions={name: version for run in runs for name, version in run.versions.items()},
    )


def _estimates(
    kinds: Mapping[str, FigureKind[R]], own: Mapping[int, R], baseline: Mapping[int, R]
) -> dict[str, Figure]:
    """Both are by seed."""
    return {
        key: estimate(
            {seed: kind.of(run) for seed, run in own.items()},
            {seed: kind.of(run) for seed, run in baseline.items()},
            kind.highest,
        )
        for key, kind in kinds.items()
    }


def _diagnose(runs: Mapping[int, WorkloadRun], figures: dict[str, Figure]) -> Diagnosis:
    def seconds(key: str) -> float:
        return figures[key].mean or 0.0

    longest = "phases"
    while parts := parts_of(longest):
        longest = max(parts, key=seconds)
    is_telling = sum(map(seconds, parts_of("phases"))) >= _TELLING_WAIT
    reasons = sum((run.reasons for run in runs.values()), Counter[Reason]())
    return Diagnosis(
        longest.removeprefix("phases.") if is_telling else None,
        [
            NeverReady(
                round(count / len(runs), 2), why.cause, why.subject, why.detail, in_full(why)
            )
            for why, count in reasons.most_common(_MAX_REASONS)
        ],
    )
