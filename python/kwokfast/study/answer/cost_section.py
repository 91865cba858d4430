"""The part of a study's page that is about its clusters: their cost, their use and their queues."""

from collections.abc import Iterator
from html import escape

from kwokfast.config.units import format_span as span
from kwokfast.report import charts
from kwokfast.report.markup import html_table, paragraph, prose
from kwokfast.study.answer import table
from kwokfast.study.answer.results import Results
from kwokfast.study.design.study import Study
from kwokfast.study.figures.table import (
    shown,
    title_of,
)

_OTHERS_COLOUR = "#88888877"


def cost_section(
    study: Study, results: Results, colours: dict[str, str], deadline: float | None
) -> Iterator[str]:
    if not (names := table.cluster_figures_shown(study, results)) and not results.goal:
        return
    yield f"<h2>The cluster, over {span(results.horizon)}</h2>"
    if results.goal or ("cost" in names and len(results.variants) > 1):
        yield from _time_against_cost(results, colours, deadline)
    if results.goal:
        header, *rows = table.candidate_rows(results)
        yield html_table(header, (map(prose, row) for row in rows))
        yield paragraph(table.not_played(results), "note")
    cells = (
        [escape(variant), *(table.cell(it, results.clusters[variant][it]) for it in names)]
        for variant in table.compared(results)
    )
    yield "<h3>What was paid for</h3>"
    yield paragraph(
        "A node is paid for from its creation to its deletion. Utilisation is the GPU time of "
        "Ready pods, as a share of the GPU time paid for.",
        "note",
    )
    yield html_table(["", *map(title_of, names)], cells)
    if "gpuUtilisation" in names:
        yield from _utilisation(results, colours)


def waits_section(study: Study, results: Results) -> Iterator[str]:
    """Only the queues that the study or its CSV names go by their names."""
    workloads = [each for variant in study.variants for each in variant.workloads]
    named = {job.queue for workload in workloads for job in workload.jobs}
    named |= {workload.placing.queue for workload in workloads}
    for header, *rows in table.wait_tables(results, named | {""}):
        yield f"<h3>{header[0]}</h3>"
        style = "wraps" if len(header) > 3 else ""
        yield html_table(["", *header[1:]], (map(prose, row) for row in rows), style)


def _utilisation(results: Results, colours: dict[str, str]) -> Iterator[str]:
    lines = []
    for variant, colour in colours.items():
        shares = results.gpu_utilisation_over_time[variant]
        points = [(results.horizon * n / len(shares), it or 0.0) for n, it in enumerate(shares)]
        lines.append(charts.Curve(variant, colour, [*points, (results.horizon, 0.0)]))
    yield "<h3>GPU utilisation over time</h3>"
    yield paragraph("The share of the GPUs at each time that Ready pods had.", "note")
    yield charts.curves(lines, "The share of GPUs in use, over time", span, end=results.horizon)


def _time_against_cost(
    results: Results, colours: dict[str, str], deadline: float | None
) -> Iterator[str]:
    (paid, points), focus = table.trade_off(results), results.focus
    dots = [
        charts.Dot(
            f"{variant}: {table.cell(focus.figure, time)}, {table.cell(paid, cost)}",
            colours.get(variant, _OTHERS_COLOUR),
            cost.mean,
            time.mean,
        )
        # Those with colours are drawn last, and so on top.
        for variant, (cost, time) in sorted(points.items(), key=lambda it: it[0] in colours)
        if cost.mean is not None and time.mean is not None
    ]
    if not dots:
        return
    title = f"Time against {title_of(paid).lower()}"
    yield f"<h3>{title}</h3>"
    line = " The dashed line is the deadline." if deadline else ""
    yield paragraph(
        f"{title_of(focus.figure)} in {focus.workload}, for all that was played. Lower and "
        f"further left is better.{line}",
        "note",
    )
    yield charts.scatter(dots, title, lambda it: shown(paid, it), span, deadline)
    others = [("other combinations", _OTHERS_COLOUR)] if points.keys() - colours.keys() else []
    yield charts.legend([*((it, colours[it]) for it in colours if it in points), *others])
