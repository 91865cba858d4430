"""A study's results, as `results.json` stores them. Invalid runs count towards no figure."""

import math
from collections import Counter
from collections.abc import Sequence

from msgspec import Struct

from kwokfast.study.answer.finding import Figures, Focus, choose_focus, finding
from kwokfast.study.answer.intervals import Figure, estimate
from kwokfast.study.answer.words import PHASE_NAMES
from kwokfast.study.design.plan import Variant
from kwokfast.study.design.study import Study
from kwokfast.study.figures import FIGURES, PHASES, figures_of, never_ready
from kwokfast.study.run_record import Run

FORMAT_VERSION = 1
KIND = "KwokfastStudy"
_MAX_REASONS = 10


class Diagnosis(Struct, frozen=True, rename="camel"):
    bottleneck: str | None  # the longest part of the slowest pods' wait
    never_ready: dict[str, float]  # pods in an average run, by their reason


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
    diagnoses: dict[str, dict[str, Diagnosis]]
    expectations: list[Checked]
    runs: list[RunSummary]
    real_time: bool
    notes: list[str]
    versions: dict[str, str]


def valid_runs(runs: Sequence[Run], variant: str) -> list[Run]:
    return [run for run in runs if run.variant == variant and not run.invalid]


def summarise(study: Study, runs: Sequence[Run], *, real_time: bool) -> Results:
    figures = _figures(study, runs)
    diagnoses = {
        variant: {name: _diagnose(valid_runs(runs, variant), name, own[name]) for name in own}
        for variant, own in figures.items()
    }
    checked = []
    for each in study.expectations:
        means = {it: figures[it[0]][it[1]][it[2]].mean for it in each.references}
        named = {".".join(reference): mean for reference, mean in means.items()}
        checked.append(Checked(each.text, each.holds(means), named))
    focus = choose_focus(study, figures)
    notes = [note for variant in study.variants for note in _notes(variant, real_time)]
    notes += [
        f"The workload {name} made no pods in {variant}."
        for variant, own in figures.items()
        for name in own
        if own[name]["pods"].mean == 0
    ]
    return Results(
        title=study.title,
        finding=finding(figures, focus),
        focus=focus,
        valid=not any(run.invalid for run in runs),
        passed=all(each.passed for each in checked),
        variants=figures,
        diagnoses=diagnoses,
        expectations=checked,
        runs=[
            RunSummary(*(getattr(run, name) for name in RunSummary.__struct_fields__))
            for run in runs
        ],
        real_time=real_time,
        notes=list(dict.fromkeys([*notes, *(note for run in runs for note in run.notes)])),
        versions=runs[-1].versions,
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


def _diagnose(runs: Sequence[Run], workload: str, figures: dict[str, Figure]) -> Diagnosis:
    reasons = sum((never_ready(run, workload) for run in runs), Counter[str]())
    parts = {phase: mean for phase in PHASES if (mean := figures[phase].mean) is not None}
    return Diagnosis(
        PHASE_NAMES[max(parts, key=parts.__getitem__)] if parts else None,
        {why: round(count / len(runs), 2) for why, count in reasons.most_common(_MAX_REASONS)},
    )


def _notes(variant: Variant, real_time: bool) -> list[str]:
    notes = [note for workload in variant.workloads for note in workload.notes]
    if variant.wall_timers and not real_time:
        timers = " and ".join(variant.wall_timers[:3])
        notes.append(f"No time was skipped in runs with {timers}, whose timers cannot jump.")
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
