"""Means and ratios over a few runs, with Student's 95 % intervals."""

import math
import statistics
from collections.abc import Mapping, Sequence

from msgspec import Struct

# The 97.5th percentile of Student's t, from one degree of freedom up.
_T = (12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262, 2.228)
_Z = statistics.NormalDist().inv_cdf(0.975)


class Ratio(Struct, frozen=True):
    """With one pair of runs there is no interval, and no telling whether it is noise."""

    mean: float
    low: float | None
    high: float | None
    noise: bool | None


class Figure(Struct, frozen=True, omit_defaults=True):
    mean: float | None
    low: float | None
    high: float | None
    runs: list[float | None]
    ratio: Ratio | None = None


def estimate(
    runs: Mapping[int, float | None],
    baseline: Mapping[int, float | None],
    highest: float = math.inf,
) -> Figure:
    """Both are by seed. If any run has no value, the mean of the others would flatter."""
    listed = [None if value is None else _rounded(value) for value in runs.values()]
    values = [value for value in listed if value is not None]
    if not values or len(values) < len(listed):
        return Figure(None, None, None, listed)
    mean = statistics.fmean(values)
    low, high = _bounds(mean, values, highest)
    return Figure(_rounded(mean), low, high, listed, _ratio(runs, baseline))


def _ratio(runs: Mapping[int, float | None], baseline: Mapping[int, float | None]) -> Ratio | None:
    """Runs of one seed are paired, which takes out the variance that they share."""
    pairs = [
        (own, base)
        for seed, own in runs.items()
        if own is not None and (base := baseline.get(seed)) is not None
    ]
    if None in baseline.values() or not (total := sum(base for _, base in pairs)):
        return None
    mean, scale = sum(own for own, _ in pairs) / total, total / len(pairs)
    low, high = _bounds(mean, [(own - mean * base) / scale for own, base in pairs], math.inf)
    noise = None if low is None or high is None else low <= 1 <= high
    return Ratio(_rounded(mean), low, high, noise)


def _bounds(
    mean: float, values: Sequence[float], highest: float
) -> tuple[float, float] | tuple[None, None]:
    if len(values) < 2:
        return None, None
    half = student_t(len(values) - 1) * statistics.stdev(values) / math.sqrt(len(values))
    return _rounded(max(mean - half, 0)), _rounded(min(mean + half, highest))


def student_t(freedom: int) -> float:
    if freedom <= len(_T):
        return _T[freedom - 1]
    # Fisher's expansion is within 0.003 from here on.
    first, second = (_Z**3 + _Z) / 4, (5 * _Z**5 + 16 * _Z**3 + 3 * _Z) / 96
    return _Z + first / freedom + second / freedom**2


def _rounded(value: float) -> float:
    return int(value) if value == int(value) else round(value, 5)
