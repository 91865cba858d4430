"""A study's charts. Their text is HTML, so that it keeps its size on a narrow screen."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import NamedTuple

from kwokfast.study.answer.words import PHASE_NAMES, span

_PHASE_COLOURS = ("#999999", "#cc79a7", "#e69f00", "#0072b2", "#56b4e9", "#009e73")
_TIME_STEPS = (0.1, 0.25, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 180, 300, 600, 900, 1800, 3600)
_DASHES = ("none", "7 4", "2 4")
_TIME = re.compile(r"\b[0-9.]+ (?:ms|s|min|h)(?: [0-9]+ (?:s|min))?\b")
_COLUMNS = 400  # that a curve is drawn in


class Bar(NamedTuple):
    label: str
    colour: str
    text: str
    value: float | None = None
    low: float | None = None
    high: float | None = None


class Curve(NamedTuple):
    label: str
    colour: str
    times: Sequence[float]  # at which pods became Ready, in order
    pods: int


def bars(rows: Sequence[Bar]) -> str:
    longest = max((row.value or 0 for row in rows), default=0) or 1
    # A wide interval runs off the edge, and does not flatten every bar.
    scale = min(max(longest, *(row.high or 0 for row in rows)), 1.5 * longest)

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
        parts.append(_row(row.label, row.text, marks))
    return "".join(parts)


def split(rows: Iterable[tuple[str, str, Mapping[str, float]]]) -> str:
    """Each row is a label, a text and the seconds of each phase. Every bar is the whole wait."""
    colours, parts = dict(zip(PHASE_NAMES, _PHASE_COLOURS, strict=True)), []
    for label, text, phases in rows:
        marks = "".join(
            f'<i style="flex:{1000 * seconds:.0f};background:{colours[phase]}" '
            f'title="{PHASE_NAMES[phase]}: {span(seconds)}"></i>'
            for phase, seconds in phases.items()
        )
        parts.append(_row(label, text, marks))
    return "".join(parts) + legend((PHASE_NAMES[phase], colours[phase]) for phase in colours)


def curves(lines: Sequence[Curve]) -> str:
    last = max((line.times[-1] for line in lines if line.times), default=0) or 1
    step = next((it for it in _TIME_STEPS if last <= 5 * it), 3600 * math.ceil(last / 18000))
    ticks = math.floor(last / step) + 1
    paths = []
    for number, line in enumerate(lines):
        heights = {
            round(_COLUMNS * at / (ticks * step)): 100 - 100 * count / line.pods
            for count, at in enumerate(line.times, 1)
        }
        steps = "".join(f"H{x}V{y:.1f}" for x, y in heights.items())
        paths.append(
            f'<path stroke="{line.colour}" stroke-dasharray="{_DASHES[number % len(_DASHES)]}" '
            f'd="M0 100{steps}H{_COLUMNS}"/>'
        )
    labels = "".join(
        f'<span style="left:{100 * tick / ticks:.1f}%">{span(tick * step)}</span>'
        for tick in range(ticks + 1)
    )
    grid = "".join(f'<path class="grid" d="M0 {y}H{_COLUMNS}"/>' for y in (0, 50, 100))
    return (
        '<div class="plot"><div class="y"><span>100%</span><span>50%</span><span>0%</span></div>'
        f'<svg viewBox="0 0 {_COLUMNS} 100" preserveAspectRatio="none" role="img" '
        f'aria-label="The share of pods that are Ready, over time">{grid}{"".join(paths)}</svg>'
        f'<div class="x">{labels}</div></div>'
    ) + legend((line.label, line.colour) for line in lines)


def legend(keys: Iterable[tuple[str, str]]) -> str:
    items = (f'<span><i style="background:{it}"></i>{escape(label)}</span>' for label, it in keys)
    return f'<p class="legend">{"".join(items)}</p>'


def prose(text: str) -> str:
    """Return the text as HTML in which no line breaks inside a time."""
    return _TIME.sub(r'<span class="time">\g<0></span>', escape(text))


def _row(label: str, text: str, marks: str) -> str:
    head = f"<p><b>{escape(label)}</b><span>{prose(text)}</span></p>"
    return f'<div class="row">{head}<div class="bar">{marks}</div></div>'
