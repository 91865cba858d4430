"""When work is due again: periodic work, spread evenly, and work that has failed."""

import math


def next_turn(last: float, period: float, phase: float) -> float:
    """Return when work last done at `last` is due again: within a period, and never under half.

    Turns settle on `phase`, a fraction of the period, in at most two steps. Work must never
    be done before its turn, or it would look unsettled each time.
    """
    turn = (math.floor(last / period - phase + 0.5) + 1 + phase) * period
    if turn - last > period:
        return (last + turn) / 2
    return turn


def back_off(failures: int) -> int:
    """Return a kubelet's wait after failed pulls or crashes: 10 s, doubling up to five minutes."""
    return min(10 << min(failures - 1, 8), 300)
