"""The charts of reports and studies. Their text is HTML, so that it keeps its size on a phone."""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from html import escape
from typing import NamedTuple

from kwokfast.report.markup import paragraph, prose

# Okabe and Ito's, which are told apart under every common colour blindness.
COLOURS = ("#d55e00", "#0072b2", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#999999")
_TIME_STEPS = (0.1, 0.25, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 180, 300, 600, 900, 1800, 3600)
_DASHES = ("none", "7 4", "2 4")
_ROOM = 1.04  # so that a limit stands clear of the edge
_COLUMNS = 400  # that a curve is drawn in


class Bar(NamedTuple):
    label: str
    colour: str
    text: str
    value: float | None = None
    low: float | None = None
    high: float | None = None


class Segment(NamedTuple):
    colour: str
    title: str
    value: float


class Curve(NamedTuple):
    """A share from 0 to 1, which holds from each time until the next."""

    label: str
    colour: str
    points: Sequence[tuple[float, float]]


class StackedBar(NamedTuple):
    label: str
    text: str
    segments: Sequence[Segment]


class Dot(NamedTuple):
    title: str
    colour: str
    x: float
    y: float


def bars(rows: Sequence[Bar], limit: float | None = None) -> str:
    """A `limit`, such as a deadline, is drawn as a line, here and below."""
    longest = max([_ROOM * (limit or 0), *(row.value or 0 for row in rows)]) or 1
    # A wide interval runs off the edge, and does not flatten every bar.
    scale = min(max([longest, *(row.high or 0 for row in rows)]), 1.5 * longest)

    def percent(value: float) -> str:
        return f"{100 * min(value / scale, 1):.2f}%"

    parts = []
    for row in rows:
        marks = ""
        if row.value is not None:
            marks = f'<i style="width:{percent(row.value)};background:{row.colour}"></i>'
        if row.low is not None and row.high is not None:
            width = percent(min(row.high, scale) - row.low)
            marks += f'<u style="left:{percent(row.low)};width:{width}"></u>'
        parts.append(_row(row.label, row.text, marks + _limit(limit, scale)))
    return "".join(parts)


def stacked_bars(
    rows: Sequence[StackedBar], show_time: Callable[[float], str], limit: float | None = None
) -> str:
    """All are drawn to one scale. A segment that is wide enough to see is named below."""
    totals = [sum(each.value for each in row.segments) for row in rows]
    ticks = _even_ticks(max([limit or 0, *totals]) or 1)
    parts: list[str] = []
    for row, total in zip(rows, totals, strict=True):
        marks = "".join(
            f'<i style="width:{100 * value / ticks[-1]:.2f}%;background:{colour}" '
            f'title="{escape(title)}"></i>'
            for colour, title, value in row.segments
        )
        named = ((it.title, it.colour) for it in row.segments if it.value > total / 100)
        parts += _row(row.label, row.text, marks + _limit(limit, ticks[-1])), legend(named, "parts")
    labels = _tick_labels((tick / ticks[-1], show_time(tick)) for tick in ticks)
    return f'{"".join(parts)}<div class="x axis">{labels}</div>'


def scatter(
    dots: Sequence[Dot],
    title: str,
    show_x: Callable[[float], str],
    show_y: Callable[[float], str],
    limit: float | None = None,
) -> str:
    """The vertical axis is a time from zero. The horizontal one spans only the dots."""
    ticks = _even_ticks(max([limit or 0, *(dot.y for dot in dots)]) or 1)
    low, high = min(dot.x for dot in dots), max(dot.x for dot in dots)

    def place(x: float) -> float:
        return 0.06 + 0.88 * (x - low) / (high - low) if high > low else 0.5

    marks = [f'<u style="bottom:{100 * tick / ticks[-1]:.1f}%"></u>' for tick in ticks]
    if limit:
        marks.append(f'<s style="bottom:{100 * limit / ticks[-1]:.1f}%"></s>')
    marks += (
        f'<i style="left:{100 * place(x):.1f}%;bottom:{100 * y / ticks[-1]:.1f}%;'
        f'background:{colour}" title="{escape(name)}"></i>'
        for name, colour, x, y in dots
    )
    heights = "".join(f"<span>{escape(show_y(tick))}</span>" for tick in reversed(ticks))
    labels = _tick_labels({place(x): show_x(x) for x in (low, (low + high) / 2, high)}.items())
    return (
        f'<div class="plot wide"><div class="y">{heights}</div>'
        f'<div class="dots" role="img" aria-label="{escape(title)}">{"".join(marks)}</div>'
        f'<div class="x">{labels}</div></div>'
    )


def curves(
    lines: Sequence[Curve],
    title: str,
    show_time: Callable[[float], str],
    *,
    logarithmic: bool = False,
    limit: float | None = None,
    end: float | None = None,
) -> str:
    """Nothing is drawn past `end`."""
    if not (times := [at for line in lines for at, _ in line.points]):
        return paragraph("There is no data for this.", "note")
    last = max(*times, limit or 0)
    ticks = _decades(min(times), last) if logarithmic else _even_ticks(last or 1)
    if end and ticks[-1] > end:
        ticks = [*(tick for tick in ticks if tick < 0.9 * end), end]
        limit = limit if limit and limit <= end else None
    scale: Callable[[float], float] = math.log10 if logarithmic else float

    def place(at: float) -> float:
        first, last = scale(ticks[0]), scale(ticks[-1])
        return (scale(max(at, ticks[0])) - first) / (last - first)

    paths = []
    for line, dashes in zip(lines, itertools.cycle(_DASHES)):
        heights = {round(_COLUMNS * place(at)): 100 - 100 * share for at, share in line.points}
        steps = "".join(f"H{x}V{y:.1f}" for x, y in heights.items())
        path = f"M0 100{steps}H{_COLUMNS}"
        paths.append(f'<path stroke="{line.colour}" stroke-dasharray="{dashes}" d="{path}"/>')
    if limit:
        paths.append(f'<path class="limit" d="M{_COLUMNS * place(limit):.1f} 0V100"/>')
    labels = _tick_labels((place(tick), show_time(tick)) for tick in ticks)
    grid = "".join(f'<path class="grid" d="M0 {y}H{_COLUMNS}"/>' for y in (0, 50, 100))
    return (
        '<div class="plot"><div class="y"><span>100%</span><span>50%</span><span>0%</span></div>'
        f'<svg viewBox="0 0 {_COLUMNS} 100" preserveAspectRatio="none" role="img" '
        f'aria-label="{escape(title)}">{grid}{"".join(paths)}</svg>'
        f'<div class="x">{labels}</div></div>'
    ) + legend((line.label, line.colour) for line in lines)


def _tick_labels(ticks: Iterable[tuple[float, str]]) -> str:
    shown = list(ticks)
    # The last label ends at its tick, so on a phone a long one would run into its neighbour.
    if len(shown) > 4 and len(shown[-1][1]) + len(shown[-2][1]) / 2 > 9:
        del shown[-2]
    return "".join(f'<span style="left:{100 * at:.1f}%">{escape(it)}</span>' for at, it in shown)


def _limit(limit: float | None, scale: float) -> str:
    return f'<s style="left:{100 * limit / scale:.2f}%"></s>' if limit else ""


def _even_ticks(last: float) -> list[float]:
    step = next((it for it in _TIME_STEPS if last <= 5 * it), 3600 * math.ceil(last / 18000))
    return [step * number for number in range(math.floor(last / step) + 2)]


def _decades(first: float, last: float) -> list[float]:
    low = math.floor(math.log10(max(first, 1e-3)))
    high = max(math.ceil(math.log10(max(last, 1e-3))), low + 1)
    return [10.0**power for power in range(low, high + 1)]


def legend(keys: Iterable[tuple[str, str]], style: str = "") -> str:
    items = (f'<span><i style="background:{it}"></i>{escape(label)}</span>' for label, it in keys)
    return f'<p class="legend {style}">{"".join(items)}</p>'


def _row(label: str, text: str, marks: str) -> str:
    head = f"<p><b>{escape(label)}</b><span>{prose(text)}</span></p>"
    return f'<div class="row">{head}<div class="bar">{marks}</div></div>'
