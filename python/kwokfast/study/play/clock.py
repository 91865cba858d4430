"""A clock that runs at the real pace, and can be made to jump to its next timer."""

import heapq
import itertools
import math
from collections.abc import Callable

from kwokfast.clock import Alarm, Clock, Timer
from kwokfast.timestamps import Calendar


class _Timer:
    __slots__ = ("callback",)

    def __init__(self, callback: Callable[[], object]) -> None:
        self.callback: Callable[[], object] | None = callback

    def cancel(self) -> None:
        self.callback = None


class SkippingClock(Clock):
    def __init__(self, wall: Clock) -> None:
        calendar = Calendar()
        super().__init__(lambda: wall.now() + calendar.ahead, calendar)
        self._wall, self._alarm = wall, Alarm(wall, self._ring)
        self._timers: list[tuple[float, int, _Timer]] = []
        self._sequence = itertools.count()
        self.timers_fired = 0

    def call_at(self, at: float, callback: Callable[[], object]) -> Timer:
        timer = _Timer(callback)
        heapq.heappush(self._timers, (at, next(self._sequence), timer))
        self._alarm.set(at - self.calendar.ahead)
        return timer

    def next_due(self) -> float:
        while self._timers and self._timers[0][2].callback is None:
            heapq.heappop(self._timers)
        return self._timers[0][0] if self._timers else math.inf

    def jump(self, at_most_to: float) -> None:
        """Go to the next timer, and fire it."""
        wall = self._wall.now()
        if (gap := min(self.next_due(), at_most_to) - wall - self.calendar.ahead) > 0:
            self.calendar.note_jump(wall, (math.floor(gap * 1000) + 1) / 1000)
        self._ring()

    def _ring(self) -> None:
        now = self.now()
        try:
            while self.next_due() <= now:
                if callback := heapq.heappop(self._timers)[2].callback:
                    self.timers_fired += 1
                    callback()
        finally:
            if self._timers:
                self._alarm.set(self._timers[0][0] - self.calendar.ahead)
