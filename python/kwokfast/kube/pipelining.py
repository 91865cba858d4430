"""How many requests may follow each other on one connection without waiting for their replies."""

from kwokfast.clock import Clock

# The server answers them one by one. After this long without a reply, the rest are sent singly.
PATIENCE_SECONDS = 1.0
_DEEP, _DEEPEST = 8, 32
BATCH_SECONDS = 0.5
_FIRST_PAUSE, _LONGEST_PAUSE = 5.0, 600.0


class Pipelining:
    """Keeps a batch to half a second, and has none for a while after one that went wrong.

    A proxy that refuses them therefore costs a retry now and then, and ever more rarely.
    """

    def __init__(self, steady: Clock, *, allowed: bool) -> None:
        self._steady, self._allowed = steady, allowed
        self._seconds_each = BATCH_SECONDS / _DEEP
        self._pause, self._paused_until = _FIRST_PAUSE, 0.0

    @property
    def depth(self) -> int:
        return self.depth_for(BATCH_SECONDS)

    def depth_for(self, seconds: float) -> int:
        """Less than the usual time shortens only a deep batch, as a far server's must grow."""
        if not self._allowed or self._steady.now() < self._paused_until:
            return 1
        least = min(BATCH_SECONDS / self._seconds_each, _DEEP)
        return int(min(max(seconds / self._seconds_each, least, 1), _DEEPEST))

    def went_well(self, requests: int, seconds: float) -> None:
        self._seconds_each += (max(seconds / requests, 1e-6) - self._seconds_each) / 8
        if requests > 1:
            self._pause = _FIRST_PAUSE

    def went_wrong(self) -> None:
        if (now := self._steady.now()) >= self._paused_until:
            self._paused_until = now + self._pause
            self._pause = min(2 * self._pause, _LONGEST_PAUSE)
