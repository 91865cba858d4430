"""The two kinds of plot that a report has, as inline SVG. All text is escaped here."""

import itertools
import math
from collections.abc import Callable, Sequence
from html import escape

# Okabe and Ito's, which are told apart under every common colour blindness.
COLOURS = ("#d55e00", "#0072b2", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#999999")

_WIDTH, _HEIGHT = 760, 280
_LEFT, _RIGHT, _TOP, _BOTTOM = 52, 28, 12, 30

Series = Sequence[tuple[float, float]]


def share_plot(
    series: Sequence[Series], show_x: Callable[[float], str], *, logarithmic: bool = False
) -> str:
    """Draw shares from 0 to 1 as steps."""
    xs = [x for points in series for x, _ in points]
    if not xs:
        return '<p class="note">The run has no data for this.</p>'
    if logarithmic:
        low = math.floor(math.log10(max(min(xs), 1e-3)))
        ticks = [
            10.0**power
            for power in range(low, max(math.ceil(math.log10(max(*xs, 1e-3))), low + 1) + 1)
        ]
    else:
        step = _round_step(max(*xs, 1e-3) / 6)
        ticks = [step * number for number in range(math.ceil(max(*xs, 1e-3) / step) + 1)]
    scale: Callable[[float], float] = math.log10 if logarithmic else float
    first, last = scale(ticks[0]), scale(ticks[-1])

    def at_x(x: float) -> float:
        return _LEFT + (scale(max(x, ticks[0])) - first) / (last - first) * (
            _WIDTH - _LEFT - _RIGHT
        )

    def at_y(share: float) -> float:
        return _TOP + (1 - share) * (_HEIGHT - _TOP - _BOTTOM)

    parts = []
    for quarter in range(5):
        y = at_y(quarter / 4)
        parts.append(f'<path class="grid" d="M{_LEFT} {y}H{_WIDTH - _RIGHT}"/>')
        parts.append(_text(_LEFT - 8, y + 4, f"{quarter * 25}%", "end"))
    parts += [_text(at_x(tick), _HEIGHT - 10, show_x(tick), "middle") for tick in ticks]
    for points, colour in zip(series, itertools.cycle(COLOURS)):
        if points:
            steps = "".join(f"H{at_x(x):.1f}V{at_y(share):.1f}" for x, share in points)
            start = f"M{at_x(points[0][0]):.1f} {at_y(points[0][1]):.1f}"
            parts.append(f'<path class="line" stroke="{colour}" d="{start}{steps}"/>')
    return _svg(_HEIGHT, parts)


def bar_plot(rows: Sequence[tuple[str, Sequence[float]]], show: Callable[[float], str]) -> str:
    """Draw one labelled group of bars for each row."""
    if not rows:
        return '<p class="note">The run has no data for this.</p>'
    longest = max(1.0, *(value for _, values in rows for value in values))
    parts, y = [], 0
    for label, values in rows:
        parts.append(_text(0, y + 14, label if len(label) <= 110 else label[:107] + "...", "start"))
        y += 20
        for value, colour in zip(values, itertools.cycle(COLOURS)):
            width = max(value, 0) / longest * (_WIDTH - 90)
            parts.append(f'<rect y="{y}" width="{width:.1f}" height="12" fill="{colour}"/>')
            parts.append(_text(width + 6, y + 11, show(value), "start"))
            y += 15
        y += 6
    return _svg(y, parts)


def _round_step(rough: float) -> float:
    power = 10.0 ** math.floor(math.log10(rough))
    return next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)


def _text(x: float, y: float, text: str, anchor: str) -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escape(text)}</text>'


def _svg(height: int, parts: list[str]) -> str:
    return f'<svg viewBox="0 0 {_WIDTH} {height}" role="img">{"".join(parts)}</svg>'
