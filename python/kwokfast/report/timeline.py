"""A chart of lanes above one axis of time, with some stretches shaded and some moments marked."""

import bisect
import math
from collections.abc import Callable, Iterator, Sequence
from html import escape
from typing import NamedTuple

from kwokfast.report.charts import legend

_WIDTH, _HEIGHT = 1000, 100
_NARROWEST_SHADE = 5  # so that a minute of a day can be seen on a phone
_TICK_SECONDS = (1, 5, 10, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200, 86400)
_MOST_TICKS, _MOST_LETTERS = 4, 20  # that fit a phone's width


class StepLine(NamedTuple):
    """Each value holds from its time until the next."""

    label: str
    colour: str
    points: Sequence[tuple[float, float]]
    is_dashed: bool = False


class Timeline(NamedTuple):
    lanes: Sequence[Sequence[StepLine]]
    shaded: Sequence[tuple[float, float]]
    marks: Sequence[float]  # they are numbered from 1


def draw(timeline: Timeline, begin: float, end: float, show_time: Callable[[float], str]) -> str:
    def x_of(at: float) -> float:
        return round(_WIDTH * (min(max(at, begin), end) - begin) / (end - begin), 1)

    shades = "".join(
        f'<rect x="{x_of(opens)}" width="{max(x_of(closes) - x_of(opens), _NARROWEST_SHADE):.1f}" '
        f'height="{_HEIGHT}"/>'
        for opens, closes in timeline.shaded
        if opens < end and closes > begin
    )
    marks = {n: x_of(at) for n, at in enumerate(timeline.marks, 1) if begin <= at <= end}
    behind = shades + "".join(f'<path class="mark" d="M{x} 0V{_HEIGHT}"/>' for x in marks.values())
    numbers = "".join(_label(x, str(number)) for number, x in marks.items())
    lanes = "".join(_lane(lane, behind, begin, end, x_of) for lane in timeline.lanes)
    ticks = "".join(_label(x_of(at), show_time(at)) for at in _ticks(begin, end, show_time))
    above = f'<div class="x marks">{numbers}</div>' if marks else ""
    return f'<div class="plot timeline">{above}{lanes}<div class="x">{ticks}</div></div>'


def _lane(
    lane: Sequence[StepLine], behind: str, begin: float, end: float, x_of: Callable[[float], float]
) -> str:
    visible = [_within(line.points, begin, end) for line in lane]
    top = math.ceil(max(value for points in visible for _, value in points)) or 1
    paths = []
    for line, points in zip(lane, visible, strict=True):
        heights = [(x_of(at), round(_HEIGHT * (1 - value / top), 1)) for at, value in points]
        steps = "".join(f"H{x}V{y}" for x, y in heights[1:])
        dashes = ' stroke-dasharray="4 3"' if line.is_dashed else ""
        paths.append(
            f'<path stroke="{line.colour}"{dashes} d="M0 {heights[0][1]}{steps}H{_WIDTH}"/>'
        )
    title = escape(" and ".join(line.label for line in lane))
    grid = "".join(f'<path class="grid" d="M0 {y}H{_WIDTH}"/>' for y in (0, _HEIGHT))
    return (
        legend((line.label, line.colour) for line in lane)
        + f'<div class="y"><span>{top:,}</span><span>0</span></div>'
        f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" preserveAspectRatio="none" role="img" '
        f'aria-label="{title}, over time">{behind}{grid}{"".join(paths)}</svg>'
    )


def _within(
    points: Sequence[tuple[float, float]], begin: float, end: float
) -> list[tuple[float, float]]:
    first, last = (bisect.bisect_right(points, (at, math.inf)) for at in (begin, end))
    return [(begin, points[first - 1][1] if first else 0.0), *points[first:last]]


def _ticks(begin: float, end: float, show_time: Callable[[float], str]) -> Iterator[float]:
    for step in (*_TICK_SECONDS, *(86400 * 2**power for power in range(1, 10))):
        ticks = range(step * math.ceil(begin / step), math.floor(end) + 1, step)
        if (end - begin) / step <= _MOST_TICKS:
            letters = max((len(show_time(at)) for at in ticks), default=0)
            if letters * (end - begin) / step <= 2 * _MOST_LETTERS:
                yield from ticks
                return


def _label(x: float, text: str) -> str:
    return f'<span style="left:{100 * x / _WIDTH:.1f}%">{escape(text)}</span>'
