"""The page of `kwokfast report`."""

import itertools
from collections.abc import Callable, Sequence
from html import escape

from kwokfast.config.units import format_size
from kwokfast.report import charts
from kwokfast.report.format import Summary
from kwokfast.report.markup import html_page, html_table, paragraph
from kwokfast.report.runs import LabelledReport, figures, format_seconds

_TOP_IMAGES = 10

_Points = Sequence[tuple[float, float]]
TITLE = "What images cost"


def render_page(runs: Sequence[LabelledReport]) -> str:
    coloured = list(zip(runs, itertools.cycle(charts.COLOURS)))

    def lines(points_of: Callable[[Summary], _Points]) -> list[charts.Curve]:
        return [charts.Curve(label, colour, points_of(it)) for (label, it), colour in coloured]

    header, *rows = figures(runs)
    starts = "Share of pods that were Running this long after binding."
    hits = "Share of images so far that were already on the node."
    bars = [
        charts.Bar(name, colour, format_size(pulled), pulled)
        for name, by_run in _top_images([summary for _, summary in runs])
        for pulled, (_, colour) in zip(by_run, coloured, strict=True)
    ]
    parts = [
        paragraph("; ".join(f"{label} began {it.started_at}" for label, it in runs), "note"),
        html_table(header, (map(escape, row) for row in rows)),
        "<h2>Pod start latency</h2>",
        paragraph(starts, "note"),
        charts.curves(lines(_cumulative), starts, format_seconds, logarithmic=True),
        "<h2>Cache hit rate over time</h2>",
        paragraph(hits, "note"),
        charts.curves(lines(_hit_rates), hits, "{:g} s".format),
        "<h2>Top images</h2>",
        paragraph("Bytes pulled, over all nodes.", "note"),
        charts.bars(bars),
        charts.legend((label, colour) for (label, _), colour in coloured),
    ]
    return html_page(TITLE, parts)


def _cumulative(summary: Summary) -> _Points:
    """While pods still wait, the curve stays short of the top."""
    if not (spread := summary.pod_start).count:
        return []
    count = spread.count + (summary.pods_waiting.count if summary.pods_waiting else 0)
    totals = itertools.accumulate(each for _, each in spread.buckets)
    shares = [
        (bound, total / count) for (bound, _), total in zip(spread.buckets, totals, strict=True)
    ]
    return [(shares[0][0], 0.0), *shares]


def _hit_rates(summary: Summary) -> _Points:
    return [
        (each.seconds, each.hits / seen)
        for each in summary.timeline
        if (seen := each.hits + each.misses)
    ]


def _top_images(summaries: list[Summary]) -> list[tuple[str, list[float]]]:
    by_run = [
        {image.name: image.bytes_pulled for image in summary.top_images} for summary in summaries
    ]
    rows = {name: [float(run.get(name, 0)) for run in by_run] for each in by_run for name in each}
    return sorted(rows.items(), key=lambda row: -max(row[1]))[:_TOP_IMAGES]
