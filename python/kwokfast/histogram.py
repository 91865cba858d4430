"""A histogram cheap enough for the hot path: prometheus-client's takes a lock per sample."""

import math
from bisect import bisect_left
from collections import defaultdict

BOUNDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300)


class Histogram:
    """Seconds. `counts` has one bucket per bound, and a last one for all above."""

    __slots__ = ("counts", "total")

    def __init__(self) -> None:
        self.counts = [0] * (len(BOUNDS) + 1)
        self.total = 0.0

    def observe(self, seconds: float, times: int = 1) -> None:
        self.counts[bisect_left(BOUNDS, seconds)] += times
        self.total += seconds * times


class FineHistogram(Histogram):
    """Also counts in steps of 3 % from a millisecond up, for percentiles and plots."""

    __slots__ = ("_fine",)
    STEP = 1.03

    def __init__(self) -> None:
        super().__init__()
        self._fine: defaultdict[int, int] = defaultdict(int)

    def observe(self, seconds: float, times: int = 1) -> None:
        super().observe(seconds, times)
        self._fine[math.ceil(math.log(max(seconds * 1000, 1), self.STEP))] += times

    def fine_buckets(self) -> list[tuple[float, int]]:
        return [
            (round(self.STEP**power / 1000, 6), count)
            for power, count in sorted(self._fine.items())
        ]
