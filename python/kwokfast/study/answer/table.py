"""The results as text for a terminal, and the wording that the page shares with it."""

import itertools
import math
from collections.abc import Callable, Collection, Iterator

from kwokfast.config.units import format_span as span
from kwokfast.report.table import columns
from kwokfast.study.answer.batch import GROUPINGS
from kwokfast.study.answer.finding import is_incidental, usual_figure
from kwokfast.study.answer.intervals import Figure
from kwokfast.study.answer.reason_words import in_full
from kwokfast.study.answer.results import Checked, Results
from kwokfast.study.design.study import Study
from kwokfast.study.figures.table import (
    CLUSTER_FIGURES,
    FIGURES,
    PULL_FIGURES,
    SERVICE_FIGURES,
    number,
    shown,
    title_of,
)
from kwokfast.study.reasons import Reason

_MOST_COMPARED = 7  # as many as have colours
_MOST_GROUPS = 10


def render_text(study: Study, results: Results) -> str:
    blocks = []
    for workload, figure in sections(study, results):
        if not (own := figures_by_variant(results, workload)) or is_incidental(study, workload):
            continue
        rows = [[workload, *own]]
        for name in shown_figures(study, own, figure):
            rows.append([title_of(name), *(cell(name, it[name]) for it in own.values())])
            if name == figure:
                if study.repeats > 1:
                    bounds = (interval(name, each[name]) for each in own.values())
                    rows.append(["  95 % interval", *bounds])
                if any(it[name].ratio for it in own.values()):
                    rows.append(["  of the baseline", *(ratio(it[name]) for it in own.values())])
        if any(longest := [bottleneck(results, variant, workload) for variant in own]):
            rows.append(["Bottleneck", *(phase or "-" for phase in longest)])
        blocks.append("\n".join([columns(rows), *map(_safe, never_ready_lines(results, workload))]))
    if names := cluster_figures_shown(study, results):
        own = {variant: results.clusters[variant] for variant in compared(results)}
        rows = [[title_of(it), *(cell(it, each[it]) for each in own.values())] for it in names]
        blocks.append(columns([[f"Over {span(results.horizon)}", *own], *rows]))
    blocks += map(columns, wait_tables(results))
    if results.goal:
        blocks.append(columns(candidate_rows(results)) + f"\n{not_played(results)}".rstrip())
    closing = [*problems(results), *results.notes, results.finding]
    return "\n\n".join([*blocks, "\n".join(map(_safe_lines, closing))])


def sections(study: Study, results: Results) -> list[tuple[str, str]]:
    """Return each workload with its leading figure, that of the finding first."""
    focus = results.focus
    workloads = (it for variant in study.variants for it in variant.workloads)
    names = dict.fromkeys(it.name for it in workloads if not it.is_only_policy)
    others = [(name, usual_figure(study, name)) for name in names if name != focus.workload]
    return [(focus.workload, focus.figure), *others]


def compared(results: Results) -> list[str]:
    """Return the variants that are shown in full. A search can have played too many for that."""
    if (goal := results.goal) is None:
        return list(results.variants)
    searched = {each.variant: len(each.options) for each in goal.played}
    first = [it for it in results.variants if not searched.get(it) or it == goal.winner]
    others = sorted((it for it in searched if it not in first), key=searched.__getitem__)
    return first + others[: max(_MOST_COMPARED - len(first), 0)]


def figures_by_variant(results: Results, workload: str) -> dict[str, dict[str, Figure]]:
    every = ((name, results.variants[name]) for name in compared(results))
    return {name: own[workload] for name, own in every if workload in own}


def bottleneck(results: Results, variant: str, workload: str) -> str | None:
    phase = results.diagnoses[variant][workload].bottleneck
    return phase and title_of(f"phases.{phase}")


def cluster_figures_shown(study: Study, results: Results) -> list[str]:
    """Without a horizon, a price or an end to the work, they say nothing that was asked."""
    has_ends = any(it["makespan"].mean for own in results.variants.values() for it in own.values())
    if not (
        has_ends
        or study.horizon
        or any(it.grows or it.is_priced or it.components or it.events for it in study.variants)
    ):
        return []
    has_late_nodes = any(variant.has_late_nodes or variant.components for variant in study.variants)
    keys = (key for key in CLUSTER_FIGURES if key != "nodes" or has_late_nodes)
    return [
        key for key in keys if any(own[key].mean is not None for own in results.clusters.values())
    ]


def wait_tables(
    results: Results, nameable: Collection[str] | None = None
) -> Iterator[list[list[str]]]:
    """Yield a header and rows for each grouping that tells pods apart.

    With `nameable`, any other queue goes by a number.
    """
    variants = compared(results)
    for grouping in GROUPINGS:
        own = [results.waits[variant][grouping] for variant in variants]
        if len(values := dict.fromkeys(value for each in own for value in each)) > 1:
            hides = grouping == "queue" and nameable is not None
            hidden = [it for it in values if hides and it not in (nameable or ())]
            names = {value: f"queue {number}" for number, value in enumerate(hidden, 1)}
            rows = [
                [
                    f"{names.get(value, value)}, {title}",
                    *(cell(name, it[value][name]) if value in it else "-" for it in own),
                ]
                for value in list(values)[:_MOST_GROUPS]
                for name, title in (("meanWait", "mean"), ("p90", "p90"))
            ]
            more = len(values) - _MOST_GROUPS
            rest = [[f"{more} more are in results.json", *[""] * len(own)]] if more > 0 else []
            yield [[f"Wait by {grouping}", *variants], *rows, *rest]


def trade_off(results: Results) -> tuple[str, dict[str, tuple[Figure, Figure]]]:
    """Return the figure that is paid for time, and both for each variant that has the workload."""
    is_priced = any(own["cost"].mean is not None for own in results.clusters.values())
    paid, focus = "cost" if is_priced else "nodeHours", results.focus
    if results.goal and results.goal.minimise in CLUSTER_FIGURES:
        paid = results.goal.minimise
    return paid, {
        variant: (results.clusters[variant][paid], own[focus.workload][focus.figure])
        for variant, own in results.variants.items()
        if focus.workload in own
    }


def candidate_rows(results: Results) -> list[list[str]]:
    """Return a header, and a row for each combination that was played, the cheapest first."""
    assert results.goal
    (paid, points), name = trade_off(results), results.focus.figure
    rows = [["Choice", title_of(name), title_of(paid), "Goal"]]
    played = (each for each in results.goal.played if each.variant in points)
    for each in sorted(played, key=lambda it: points[it.variant][0].mean or 0):
        cost, time = points[each.variant]
        verdict = "best" if each.variant == results.goal.winner else "met" if each.met else "missed"
        rows.append([each.variant, cell(name, time), cell(paid, cost), verdict])
    return rows


def not_played(results: Results) -> str:
    count = len(results.goal.not_played) if results.goal else 0
    return f"Combinations that could not have won, and were not played: {count}." if count else ""


def shown_figures(
    study: Study, by_variant: dict[str, dict[str, Figure]], leading: str
) -> list[str]:
    """Leave out those that say nothing, or no more than the leading one."""

    is_tried = any(figures["timeToRecover"].mean for figures in by_variant.values()) or any(
        variant.events or variant.serves_metrics for variant in study.variants
    )

    def column(key: str) -> list[str]:
        return [cell(key, figures[key]) for figures in by_variant.values()]

    def is_telling(key: str, least: float) -> bool:
        if key in PULL_FIGURES and not any(variant.times_pulls for variant in study.variants):
            return False
        if key in SERVICE_FIGURES and not is_tried:
            return False
        if key == "lastReady" and leading in SERVICE_FIGURES:
            return False
        if key in ("meanWait", "p50", "p90", "p99") and column(key) == column(leading):
            return False
        means = (figures[key].mean for figures in by_variant.values())
        return least == -math.inf or any(mean is not None and mean >= least for mean in means)

    return [
        key for key, kind in FIGURES.items() if key == leading or is_telling(key, kind.telling_from)
    ]


def cell(name: str, figure: Figure) -> str:
    return shown(name, figure.mean) if figure.runs else "invalid"


def interval(name: str, figure: Figure) -> str:
    if figure.low is None:
        return "-"
    return f"{shown(name, figure.low)} to {shown(name, figure.high)}"


def ratio(figure: Figure) -> str:
    if (own := figure.ratio) is None:
        return "-"
    if own.low is None or own.high is None:
        return f"{ratio_text(own.mean)} (one run)"
    bounds = f"{ratio_text(own.low)} to {ratio_text(own.high)}"
    return f"{ratio_text(own.mean)} ({bounds}){', noise' if own.noise else ''}"


def never_ready_lines(
    results: Results, workload: str, worded: Callable[[Reason], str] = in_full
) -> Iterator[str]:
    for variant in compared(results):
        own = results.diagnoses[variant]
        for never in own[workload].never_ready if workload in own else ():
            yield f"Never Ready in {variant}, {number(never.pods)} a run. {worded(never.reason)}."


def problems(results: Results) -> Iterator[str]:
    for run in results.runs:
        for cause in run.invalid:
            yield f"The run of {run.variant} with seed {run.seed} is invalid and left out: {cause}."
    for each in results.expectations:
        if not each.passed:
            yield f"Not as expected: {with_values(each)}."


def with_values(checked: Checked) -> str:
    def said(name: str, value: float | None) -> str:
        key = max((it for it in (*FIGURES, *CLUSTER_FIGURES) if name.endswith(f".{it}")), key=len)
        return f"{name} is {'null' if value is None else shown(key, value)}"

    return f"{checked.expect}, as {' and '.join(itertools.starmap(said, checked.figures.items()))}"


def ratio_text(value: float) -> str:
    if 0 < value < 0.0005:
        return "under 0.001"
    return f"{value:,.2f}" if value >= 0.095 or not value else f"{value:.3f}"


def _safe_lines(text: str) -> str:
    """The end of a log has several, which are indented below the first."""
    return "\n    ".join(map(_safe, text.expandtabs().split("\n")))


def _safe(line: str) -> str:
    return line if line.isprintable() else repr(line)
