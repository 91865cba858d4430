"""A study's page: one HTML file with no script and nothing to fetch. All text is escaped."""

import itertools
from collections.abc import Iterator, Sequence
from html import escape

from kwokfast.config.units import format_span as span
from kwokfast.report import charts
from kwokfast.report.markup import bullets, html_page, html_table, paragraph, prose
from kwokfast.study.answer import table
from kwokfast.study.answer.cost_section import cost_section, waits_section
from kwokfast.study.answer.finding import is_incidental
from kwokfast.study.answer.intervals import Figure
from kwokfast.study.answer.reason_words import without_names
from kwokfast.study.answer.results import Results
from kwokfast.study.answer.setup import NOT_MODELLED, setup_rows
from kwokfast.study.answer.shareable import printable, without_details
from kwokfast.study.answer.timeline_section import timeline_section
from kwokfast.study.design.study import Study
from kwokfast.study.figures.table import (
    FIGURES,
    SERVICE_FIGURES,
    number,
    parts_of,
    shown,
    title_of,
)
from kwokfast.study.figures.workload import WorkloadRun
from kwokfast.study.run_record import Run, valid_runs

# None of them is a variant's colour. Most are from Paul Tol's muted scheme.
_PHASE_COLOURS = (
    "#999933",
    "#aa4499",
    "#5a4fcf",
    "#88ccee",
    "#117733",
    "#882255",
    "#ddcc77",
    "#bbb",
)

_ByVariant = dict[str, dict[str, Figure]]


def render_page(study: Study, runs: Sequence[Run], results: Results) -> str:
    colours = dict(zip(table.compared(results), itertools.cycle(charts.COLOURS)))
    repeats = f"the mean of {study.repeats} runs" if study.repeats > 1 else "from one run"
    if results.goal and study.repeats > 1:
        repeats += ", but a combination that did not win may have had fewer"
    parts = [
        paragraph(results.finding, "finding"),
        paragraph(
            f"Simulated by kwokfast on the real Kubernetes scheduler and controllers. "
            f"Each figure is {repeats}.",
            "note",
        ),
        *(paragraph(without_details(line), "problem") for line in table.problems(results)),
    ]
    parts += timeline_section(study, runs, results)
    sections, focus = table.sections(study, results), results.focus
    deadline = _deadline(study, focus.workload, focus.figure)
    costs = itertools.chain(
        cost_section(study, results, colours, deadline), waits_section(study, results)
    )
    parts += costs if results.goal else ()
    for workload, figure in sorted(sections, key=lambda it: is_incidental(study, it[0])):
        if not (own := table.figures_by_variant(results, workload)):
            continue
        if is_incidental(study, workload):
            title = f"Workload {escape(workload)}: DaemonSets, whose pods come with their nodes"
            parts += [
                f"<details><summary>{title}</summary>",
                *_never_ready(results, workload),
                *_all_figures(study, own, figure),
                "</details>",
            ]
            continue
        parts.append(f"<h2>Workload {escape(workload)}</h2>")
        if any(each["pods"].mean or not each["pods"].runs for each in own.values()):
            deadline = _deadline(study, workload, figure)
            parts += _leading_figure(own, figure, colours, deadline)
            parts += _never_ready(results, workload)
            parts += _split(
                own,
                results,
                workload,
                deadline if figure in ("lastReady", "p90", "p99") else None,
            )
            if figure not in SERVICE_FIGURES:
                parts += _over_time(study, runs, workload, colours, deadline)
            parts += _all_figures(study, own, figure)
        else:
            parts.append(paragraph("It made no pods.", "note"))
        # They follow the workload of the finding, unless they have led.
        parts += costs
    parts += _background(study, results)
    return printable(html_page(results.title, parts))


def _never_ready(results: Results, workload: str) -> Iterator[str]:
    for line in table.never_ready_lines(results, workload, without_names):
        yield paragraph(line, "problem")


def _deadline(study: Study, workload: str, figure: str) -> float | None:
    """Return the first limit that the goal or an expectation sets on this figure."""
    for each in (*(study.goal.meet if study.goal else ()), *study.expectations):
        if each.limit and each.references[0][-2:] == (workload, figure):
            return each.limit
    return None


def _line_note(deadline: float | None) -> str:
    return f" The dashed line is the deadline, {span(deadline)}." if deadline else ""


def _leading_figure(
    own: _ByVariant, name: str, colours: dict[str, str], deadline: float | None
) -> Iterator[str]:
    rows = []
    for variant, figures in own.items():
        figure, text = figures[name], table.cell(name, figures[name])
        if figure.runs and figure.mean is None:
            text = "never" if figures["neverReady"].mean or name in SERVICE_FIGURES else "no pods"
        if figure.ratio:
            text += f", {table.ratio(figure).replace(' (', ' of the baseline (', 1)}"
        rows.append(
            charts.Bar(variant, colours[variant], text, figure.mean, figure.low, figure.high)
        )
    yield f"<h3>{title_of(name)}</h3>"
    yield paragraph(
        "Shorter is better. Whiskers and brackets are 95 % intervals over runs. "
        "A difference marked as noise is no larger than runs differ by." + _line_note(deadline),
        "note",
    )
    yield charts.bars(rows, deadline)


def _over_time(
    study: Study,
    runs: Sequence[Run],
    workload: str,
    colours: dict[str, str],
    deadline: float | None,
) -> Iterator[str]:
    lines, from_creation = [], False
    for variant in (it for it in study.variants if it.name in colours):
        for each in (it for it in variant.workloads if it.name == workload):
            from_creation = from_creation or each.arrives_over_time
            valid = [WorkloadRun(run, workload, each.at) for run in valid_runs(runs, variant.name)]
            times = sorted(
                pod.waited_until - (pod.submitted if from_creation else each.at)
                for run in valid
                for pod in run.ready
            )
            if pods := sum(run.waits.pods for run in valid):
                points = [(at, count / pods) for count, at in enumerate(times, 1)]
                lines.append(charts.Curve(variant.name, colours[variant.name], points))
    if lines:
        yield "<h3>Pods Ready over time</h3>"
        origin = "each pod's creation" if from_creation else "the start of the workload"
        yield paragraph(f"The share of all its pods, by the time since {origin}.", "note")
        yield charts.curves(
            lines,
            "The share of pods that are Ready, over time",
            span,
            limit=deadline,
            end=study.horizon,
        )


def _split(
    own: _ByVariant, results: Results, workload: str, deadline: float | None
) -> Iterator[str]:
    rows = []
    for variant, figures in own.items():
        if bottleneck := table.bottleneck(results, variant, workload):
            times = [figures[phase].mean or 0.0 for phase in parts_of("phases")]
            segments = [
                charts.Segment(colour, f"{title_of(phase)} {span(seconds)}", seconds)
                for phase, colour, seconds in zip(
                    parts_of("phases"), _PHASE_COLOURS, times, strict=True
                )
            ]
            if str(results.diagnoses[variant][workload].bottleneck).startswith("pull."):
                bottleneck = f"pull, mostly its {bottleneck.removeprefix('pull ')}"
            text = f"{span(sum(times))}. Bottleneck: {bottleneck}"
            rows.append(charts.StackedBar(variant, text, segments))
    if rows:
        yield "<h3>Where the time went</h3>"
        yield paragraph(
            "Each bar is the whole wait of the slowest tenth of the pods. A pull is of images, "
            f"and a fetch of anything else.{_line_note(deadline)}",
            "note",
        )
        yield charts.stacked_bars(rows, span, deadline)


def _all_figures(study: Study, own: _ByVariant, leading: str) -> Iterator[str]:
    def cell(name: str, figure: Figure) -> str:
        varies = shown(name, figure.low) != shown(name, figure.high)
        below = [table.interval(name, figure)] if varies else []
        if figure.ratio and FIGURES[name].show is not number:
            times = f"{table.ratio_text(figure.ratio.mean)} times"
            below.append(f"{times}, noise" if figure.ratio.noise else times)
        return table.cell(name, figure) + "".join(f"<small>{prose(each)}</small>" for each in below)

    rows = (
        [title_of(name), *(cell(name, each[name]) for each in own.values())]
        for name in table.shown_figures(study, own, leading)
    )
    yield "<h3>All figures</h3>"
    yield html_table(["", *own], rows, "wraps" if len(own) > 2 else "")


def _background(study: Study, results: Results) -> Iterator[str]:
    yield "<h2>Settings</h2>"
    compared = table.compared(results)
    variants = [each for each in study.variants if each.name in compared]
    rows = (map(escape, row) for row in setup_rows(variants))
    yield html_table(["Variant", "What", "Value"], rows, "settings")
    if results.expectations:
        yield "<h3>Expectations</h3>"
        yield bullets(
            f"{'Met' if it.passed else 'Not met'}: {table.with_values(it)}"
            for it in results.expectations
        )
    versions = ", ".join(f"{name} {version}" for name, version in results.versions.items())
    lag = max((run.lag_seconds for run in results.runs if not run.invalid), default=0)
    pace = "Every program ran on one simulated clock."
    if not any(variant.times_pulls for variant in study.variants):
        pace += " Pulls took no time."
    if results.real_time:
        pace = f"It ran in real time, and no pod of a valid run lagged by over {span(lag)}."
    yield "<h2>How it was run</h2>"
    yield bullets(
        [
            f"Versions: {versions}.",
            f"Each of {len(results.runs)} runs had a new cluster. Seeds count from {study.seed}.",
            pace,
            *map(without_details, results.notes),
        ]
    )
    yield "<h2>What is not modelled</h2>"
    yield bullets(NOT_MODELLED)
