"""Spreads periodic work evenly, however many nodes arrive at one instant."""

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
