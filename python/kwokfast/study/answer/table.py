"""The results as text for a terminal, and the wording that the page shares with it."""

from collections.abc import Iterator

from kwokfast.report.table import columns
from kwokfast.study.answer import words
from kwokfast.study.answer.finding import usual_figure
from kwokfast.study.answer.intervals import Figure
from kwokfast.study.answer.results import Results
from kwokfast.study.design.study import Study


def render_text(study: Study, results: Results) -> str:
    blocks = []
    for workload, figure in sections(study, results):
        own = figures_by_variant(results, workload)
        rows = [[workload, *own]]
        for name in shown_figures(own):
            rows.append([words.NAMES[name][0], *(cell(name, it[name]) for it in own.values())])
            if name == figure:
                if study.repeats > 1:
                    bounds = (interval(name, each[name]) for each in own.values())
                    rows.append(["  95 % interval", *bounds])
                if any(it[name].ratio for it in own.values()):
                    rows.append(["  of the baseline", *(ratio(it[name]) for it in own.values())])
        diagnoses = [results.diagnoses[variant][workload] for variant in own]
        rows.append(["Bottleneck", *(each.bottleneck or "-" for each in diagnoses)])
        blocks.append("\n".join([columns(rows), *map(_safe, never_ready_lines(results, workload))]))
    closing = [*problems(results), *results.notes, results.finding]
    return "\n\n".join([*blocks, "\n".join(map(_safe, closing))])


def sections(study: Study, results: Results) -> list[tuple[str, str]]:
    """Return each workload with its leading figure, that of the finding first."""
    focus = results.focus
    names = dict.fromkeys(name for own in results.variants.values() for name in own)
    others = [(name, usual_figure(study, name)) for name in names if name != focus.workload]
    return [(focus.workload, focus.figure), *others]


def figures_by_variant(results: Results, workload: str) -> dict[str, dict[str, Figure]]:
    return {name: own[workload] for name, own in results.variants.items() if workload in own}


def shown_figures(by_variant: dict[str, dict[str, Figure]]) -> list[str]:
    optional = ("preempted", "idleGpuHours", "bytesFromPeers")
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


def never_ready_lines(results: Results, workload: str) -> Iterator[str]:
    for variant, own in results.diagnoses.items():
        for why, count in own[workload].never_ready.items() if workload in own else ():
            yield f"Never Ready in {variant}, {words.number(count)} a run. {why.rstrip('.')}."


def problems(results: Results) -> Iterator[str]:
    for run in results.runs:
        for cause in run.invalid:
            yield f"The run of {run.variant} with seed {run.seed} is invalid and left out: {cause}."
    for each in results.expectations:
        if not each.passed:
            values = (
                f"{name} is {'null' if value is None else words.number(value)}"
                for name, value in each.figures.items()
            )
            yield f"Not as expected: {each.expect}, as {' and '.join(values)}."


def _safe(line: str) -> str:
    return line if line.isprintable() else repr(line)
