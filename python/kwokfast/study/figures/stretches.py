"""Arithmetic on stretches of time, each a pair of its beginning and its end."""

import math
from collections.abc import Iterable, Sequence

Stretch = tuple[float, float]


def stretches(changes: Sequence[float]) -> list[Stretch]:
    """Pair up the times at which something began and ended. The last may have no end."""
    return list(zip(changes[::2], [*changes[1::2], math.inf], strict=False))


def without(kept: Iterable[Stretch], holes: Iterable[Stretch]) -> list[Stretch]:
    left = list(kept)
    for opens, closes in holes:
        parts = (((begin, min(end, opens)), (max(begin, closes), end)) for begin, end in left)
        left = [(begin, end) for pair in parts for begin, end in pair if begin < end]
    return left
