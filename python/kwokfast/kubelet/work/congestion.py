"""Tells how long the starts of pods queue in the API server."""

import math

from kwokfast.clock import Clock

_MEMORY_SECONDS = 1.0
_WEIGHT = 1 / 16  # of each new sample


class Congestion:
    """The quickest reply so far stands for the network and the work. The rest is the queue."""

    def __init__(self, steady: Clock) -> None:
        self._steady = steady
        self._quickest, self._queueing, self._noted_at = math.inf, 0.0, -math.inf

    @property
    def seconds(self) -> float:
        return self._queueing if self._steady.now() < self._noted_at + _MEMORY_SECONDS else 0.0

    def note_reply(self, seconds: float) -> None:
        self._quickest, before = min(self._quickest, seconds), self.seconds
        self._queueing = before + _WEIGHT * (seconds - self._quickest - before)
        self._noted_at = self._steady.now()
