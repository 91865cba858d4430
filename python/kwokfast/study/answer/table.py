"""The results as text for a terminal, and the wording that the page shares with it."""

from collections.abc import Callable, Collection, Iterator

from kwokfast.report.table import columns
from kwokfast.study.answer import words
from kwokfast.study.answer.batch import GROUPINGS
from kwokfast.study.answer.finding import is_incidental, usual_figure
from kwokfast.study.answer.intervals import Figure
from kwokfast.study.answer.results import Checked, Results
from kwokfast.study.design.study import Study

_MOST_COMPARED = 7  # as many as have colours
_MOST_GROUPS = 10
_PULL_PARTS = ("pullQueue", "download", "unpack")


def render_text(study: Study, results: Results) -> str:
    blocks = []
    for workload, figure in sections(study, results):
        if not (own := figures_by_variant(results, workload)) or is_incidental(study, workload):
            continue
        rows = [[workload, *own]]
        for name in shown_figures(own):
            rows.append([words.NAMES[name][0], *(cell(name, it[name]) for it in own.values())])
            if name == figure:
                if study.repeats > 1:
                    bounds = (interval(name, each[name]) for each in own.values())
                    rows.append(["  95 % interval", *bounds])
                if any(it[name].ratio for it in own.values()):
                    rows.append(["  of the baseline", *(ratio(it[name]) for it in own.values())])
        rows.append(["Bottleneck", *(bottleneck(results, it, workload) or "-" for it in own)])
        blocks.append("\n".join([columns(rows), *map(_safe, never_ready_lines(results, workload))]))
    if names := cluster_figures_shown(study, results):
        own = {variant: results.clusters[variant] for variant in compared(results)}
        rows = [[words.title(it), *(cell(it, each[it]) for each in own.values())] for it in names]
        blocks.append(columns([[f"Over {words.span(results.horizon)}", *own], *rows]))
    blocks += map(columns, wait_tables(results))
    if results.goal:
        blocks.append(columns(candidate_rows(results)) + f"\n{not_played(results)}".rstrip())
    closing = [*problems(results), *results.notes, results.finding]
    return "\n\n".join([*blocks, "\n".join(map(_safe_lines, closing))])


def sections(study: Study, results: Results) -> list[tuple[str, str]]:
    """Return each workload with its leading figure, that of the finding first."""
    focus = results.focus
    names = dict.fromkeys(name for own in results.variants.values() for name in own)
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
    """Of a pull, say which part is the longest."""
    phase, own = (
        results.diagnoses[variant][workload].longest_phase,
        results.variants[variant][workload],
    )
    if phase != "pull":
        return phase
    return words.PHASE_NAMES[max(_PULL_PARTS, key=lambda it: own[it].mean or 0)]


def cluster_figures_shown(study: Study, results: Results) -> list[str]:
    """Without a horizon, a price or an end to the work, they say nothing that was asked."""
    has_ends = any(it["makespan"].mean for own in results.variants.values() for it in own.values())
    if not (
        has_ends
        or study.horizon
        or any(it.grows or it.is_priced or it.components for it in study.variants)
    ):
        return []
    every = results.clusters.values()
    return [it for it in words.CLUSTER_NAMES if any(own[it].mean is not None for own in every)]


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
            rest = [[f"{more} more are in results.json", *[""] * len(own)]] * (more > 0)
            yield [[f"Wait by {grouping}", *variants], *rows, *rest]


def trade_off(results: Results) -> tuple[str, dict[str, tuple[Figure, Figure]]]:
    """Return the figure that is paid for time, and both for each variant that has the workload."""
    is_priced = any(own["cost"].mean is not None for own in results.clusters.values())
    paid, focus = "cost" if is_priced else "nodeHours", results.focus
    return paid, {
        variant: (results.clusters[variant][paid], own[focus.workload][focus.figure])
        for variant, own in results.variants.items()
        if focus.workload in own
    }


def candidate_rows(results: Results) -> list[list[str]]:
    """Return a header, and a row for each combination that was played, the cheapest first."""
    assert results.goal
    (paid, points), name = trade_off(results), results.focus.figure
    rows = [["Options", words.title(name), words.title(paid), "Goal"]]
    played = (each for each in results.goal.played if each.variant in points)
    for each in sorted(played, key=lambda it: points[it.variant][0].mean or 0):
        cost, time = points[each.variant]
        verdict = "best" if each.variant == results.goal.winner else "met" if each.met else "missed"
        rows.append([each.variant, cell(name, time), cell(paid, cost), verdict])
    return rows


def not_played(results: Results) -> str:
    count = len(results.goal.not_played) if results.goal else 0
    return f"Combinations that could not have won, and were not played: {count}." if count else ""


def shown_figures(by_variant: dict[str, dict[str, Figure]]) -> list[str]:
    optional = (
        "preempted",
        "finished",
        "makespan",
        "idleGpuHours",
        "bytesFromPeers",
        "bytesFromStores",
    )
    return [
        name
        for name in words.NAMES
        if name not in optional or any(each[name].mean for each in by_variant.values())
    ]


def cell(name: str, figure: Figure) -> str:
    return words.shown(name, figure.mean) if figure.runs else "invalid"


def interval(name: str, figure: Figure) -> str:
    if figure.low is None:
        return "-"
    return f"{words.shown(name, figure.low)} to {words.shown(name, figure.high)}"


def ratio(figure: Figure) -> str:
    if (own := figure.ratio) is None:
        return "-"
    if own.low is None or own.high is None:
        return f"{words.ratio(own.mean)} (one run)"
    bounds = f"{words.ratio(own.low)} to {words.ratio(own.high)}"
    return f"{words.ratio(own.mean)} ({bounds}){', noise' if own.noise else ''}"


def never_ready_lines(
    results: Results, workload: str, worded: Callable[[str], str] = str
) -> Iterator[str]:
    for variant in compared(results):
        own = results.diagnoses[variant]
        for why, count in own[workload].never_ready.items() if workload in own else ():
            cause = worded(why).rstrip(".")
            yield f"Never Ready in {variant}, {words.number(count)} a run. {cause}."


def problems(results: Results) -> Iterator[str]:
    for run in results.runs:
        for cause in run.invalid:
            yield f"The run of {run.variant} with seed {run.seed} is invalid and left out: {cause}."
    for each in results.expectations:
        if not each.passed:
            yield f"Not as expected: {with_values(each)}."


def with_values(checked: Checked) -> str:
    values = (
        f"{name} is {'null' if value is None else words.shown(name.rpartition('.')[2], value)}"
        for name, value in checked.figures.items()
    )
    return f"{checked.expect}, as {' and '.join(values)}"


def _safe_lines(text: str) -> str:
    """The end of a log has several, which are indented below the first."""
    return "\n    ".join(map(_safe, text.expandtabs().split("\n")))


def _safe(line: str) -> str:
    return line if line.isprintable() else repr(line)
