"""Tells the time. The controller is handed its clocks, so that a test can pause them."""

import asyncio
import math
import time
from collections.abc import Callable
from types import SimpleNamespace
from typing import NamedTuple, Protocol

# The loop's timers count whole milliseconds, and must not fire early.
_SLACK_SECONDS = 0.001


class Timer(Protocol):
    def cancel(self) -> None: ...


class Clock:
    """Seconds from `now`. A clock that runs at another pace than the loop overrides `call_at`."""

    def __init__(self, now: Callable[[], float]) -> None:
        self.now = now
        self.moved_to = -math.inf  # where it last jumped to. No timer before that was late

    def call_at(self, at: float, callback: Callable[[], object]) -> Timer:
        return asyncio.get_running_loop().call_later(at - self.now() + _SLACK_SECONDS, callback)

    async def sleep(self, seconds: float) -> None:
        over = asyncio.Event()
        timer = self.call_at(self.now() + seconds, over.set)
        try:
            await over.wait()
        finally:
            timer.cancel()


WALL, STEADY = Clock(time.time), Clock(time.monotonic)


class Clocks(NamedTuple):
    date: Clock = WALL  # for every timestamp, and for pods, pulls and garbage collection
    steady: Clock = STEADY  # never goes back: for leases, back-off and durations


class _Tally(Protocol):
    real_waits: int


class RealWaits:
    """Counts this process's waits that take real time, such as for an answer or before a retry.

    Each is a `with` block. A simulated clock is not moved on while there is any.
    """

    def __init__(self) -> None:
        self.tally: _Tally = SimpleNamespace(real_waits=0)

    @property
    def are_heeded(self) -> bool:
        """Whether this process follows a simulated clock."""
        return not isinstance(self.tally, SimpleNamespace)

    def __enter__(self) -> None:
        self.tally.real_waits += 1

    def __exit__(self, *_exception: object) -> None:
        self.tally.real_waits -= 1


REAL_WAITS = RealWaits()


async def pause(seconds: float) -> None:
    """Sleep in real time, and hold any simulated clock back meanwhile."""
    with REAL_WAITS:
        await asyncio.sleep(seconds)


class Alarm:
    """Rings once, at the earliest of the times that it has been set to."""

    def __init__(self, clock: Clock, ring: Callable[[], None]) -> None:
        self._clock, self._ring = clock, ring
        self._timer: Timer | None = None
        self._due = 0.0

    def set(self, at: float) -> None:
        if self._timer:
            if self._due <= at:
                return
            self._timer.cancel()
        self._due, self._timer = at, self._clock.call_at(at, self._fire)

    def cancel(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def _fire(self) -> None:
        self._timer = None
        self._ring()
