"""One self-contained HTML page, with no script and nothing to fetch."""

import itertools
from collections.abc import Sequence
from html import escape

from kwokfast.config.units import format_size
from kwokfast.report.format import Summary
from kwokfast.report.plots import COLOURS, Series, bar_plot, share_plot
from kwokfast.report.runs import LabelledReport, figures, format_seconds

_TOP_IMAGES = 10
_STYLE = """
:root { color-scheme: light dark; font: 15px/1.5 system-ui, sans-serif }
body { max-width: 760px; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h2 { margin: 2.2rem 0 0; font-size: 1.15rem }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }
th, td { padding: .2rem .6rem; text-align: right; border-bottom: 1px solid #8884 }
tr > :first-child { text-align: left; padding-left: 0; white-space: pre-wrap }
.scroll { overflow-x: auto }
th, td { min-width: 4.5em }
svg { width: 100% }
text { font-size: 12px; fill: currentColor }
.grid { stroke: #8884 }
.line { fill: none; stroke-width: 2.5; stroke-linecap: round }
.note { opacity: .75; margin: 0 0 .6rem }
.key { display: inline-block; width: .8em; height: .8em; margin: 0 .35em 0 1em }
"""


def render_page(runs: Sequence[LabelledReport]) -> str:
    summaries = [summary for _, summary in runs]
    legend = "".join(
        f'<span class="key" style="background:{colour}"></span>{escape(label)}'
        for (label, _), colour in zip(runs, itertools.cycle(COLOURS))
    )
    header, *rows = figures(runs)
    table = _row(header, "th") + "".join(_row(row, "td") for row in rows)
    sections = {
        (
            "Pod start latency",
            "Share of pods that were Running this long after binding.",
        ): share_plot(
            [_cumulative(summary) for summary in summaries],
            format_seconds,
            logarithmic=True,
        ),
        (
            "Cache hit rate over time",
            "Share of images so far that were already on the node.",
        ): share_plot([_hit_rates(summary) for summary in summaries], "{:g} s".format),
        ("Top images", "Bytes pulled, over all nodes."): bar_plot(
            _top_images(summaries), format_size
        ),
    }
    plots = "".join(
        f'<h2>{title}</h2><p class="note">{note}{legend}</p>{plot}'
        for (title, note), plot in sections.items()
    )
    starts = "; ".join(f"{label} began {summary.started_at}" for label, summary in runs)
    body = (
        f'<h1>What images cost</h1><p class="note">{escape(starts)}</p>'
        f'<div class="scroll"><table>{table}</table></div>{plots}'
    )
    return html_page("kwokfast report", _STYLE, body)


def html_page(title: str, style: str, body: str) -> str:
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        '<meta http-equiv="Content-Security-Policy" '
        "content=\"default-src 'none'; style-src 'unsafe-inline'\">"
        f"<title>{escape(title)}</title><style>{style}</style>{body}</html>\n"
    )


def _row(cells: list[str], tag: str) -> str:
    return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"


def _cumulative(summary: Summary) -> Series:
    """While pods still wait, the curve stays short of the top."""
    if not (spread := summary.pod_start).count:
        return []
    count = spread.count + (summary.pods_waiting.count if summary.pods_waiting else 0)
    totals = itertools.accumulate(each for _, each in spread.buckets)
    shares = [
        (bound, total / count) for (bound, _), total in zip(spread.buckets, totals, strict=True)
    ]
    return [(shares[0][0], 0.0), *shares]


def _hit_rates(summary: Summary) -> Series:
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
