"""One deadline for each of many keys, on one timer of the event loop."""

import heapq
import itertools
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from kwokfast.clock import Alarm, Clock

K = TypeVar("K", bound=Hashable)


class Timers(Generic[K]):
    def __init__(self, clock: Clock, fire: Callable[[K], None]) -> None:
        # `due` is the truth; the heap may hold stale deadlines.
        self.due: dict[K, float] = {}
        self._heap: list[tuple[float, int, K]] = []
        self._sequence = itertools.count()
        self._clock, self._fire = clock, fire
        self._alarm = Alarm(clock, self._ring)

    def set(self, key: K, at: float) -> None:
        """The earlier deadline wins."""
        if key not in self.due or at < self.due[key]:
            self.due[key] = at
            heapq.heappush(self._heap, (at, next(self._sequence), key))
            self._alarm.set(at)

    def cancel(self, key: K) -> None:
        if self.due.pop(key, None) is None:
            return
        if not self.due:
            self.due, self._heap = {}, []
        elif len(self._heap) > 2 * len(self.due) + 1024:
            self._heap = [timer for timer in self._heap if self.due.get(timer[2]) == timer[0]]
            heapq.heapify(self._heap)

    def _ring(self) -> None:
        now = self._clock.now()
        try:
            while self._heap and self._heap[0][0] <= now:
                at, _, key = heapq.heappop(self._heap)
                if self.due.get(key) == at:
                    del self.due[key]
                    self._fire(key)
        finally:
            # The event loop reports a callback's exception. The other keys must still fire.
            if self._heap:
                self._alarm.set(self._heap[0][0])
