"""Splits a pod's wait into phases that add up to it."""

import itertools
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from kwokfast.study.run_record import Phases


class Span(NamedTuple):
    phase: str  # a field of `Phases`
    begin: float
    end: float


def split(begin: float, end: float, spans: Iterable[Span]) -> Phases:
    """Give each moment to the first of the spans that holds it, or else to `other`."""
    within = [span for span in spans if span.begin < end and span.end > max(span.begin, begin)]
    edges = {begin, end} | {min(max(at, begin), end) for span in within for at in span[1:]}
    seconds = defaultdict[str, float](float)
    for first, last in itertools.pairwise(sorted(edges)):
        holding = (span.phase for span in within if span.begin <= first and last <= span.end)
        seconds[next(holding, "other")] += last - first
    return Phases(**{phase: round(amount, 4) for phase, amount in seconds.items()})
