"""Says when the cluster has been still for long enough to have taken in its last change."""

import asyncio
import contextlib

from kwokfast.clock import Clock
from kwokfast.study.play.stillness import Stillness

# Each of a controller's writes that we see can stand for one more that we do not.
_REQUESTS_A_WRITE = 2


class Quiet:
    """A wait ends at its time, or as soon as the control plane is seen to be asleep.

    Sleep proves nothing while a controller may be waiting for its client's rate, which
    `controller_rate` gives as requests a second and a burst.
    """

    def __init__(
        self, steady: Clock, stillness: Stillness, controller_rate: tuple[float, float]
    ) -> None:
        self._steady, self._stillness = steady, stillness
        self._qps, self._burst = controller_rate
        self.changes, self.changed_at = 0, steady.now()
        self._still_at, self._slept_after = 0.0, -1
        self._paid_until: dict[str, float] = {}  # when each controller's bucket is full again
        self._has_changed = asyncio.Event()

    def on_change(self, seconds: float) -> None:
        self.changes, self.changed_at = self.changes + 1, self._steady.now()
        self._still_at = max(self._still_at, self.changed_at + seconds)
        self._has_changed.set()

    def on_write_by(self, controller: str) -> None:
        now = self._steady.now()
        paid_until = max(self._paid_until.get(controller, 0.0), now) + _REQUESTS_A_WRITE / self._qps
        self._paid_until[controller] = min(paid_until, now + self._burst / self._qps)

    def is_over(self) -> bool:
        now = self._steady.now()
        # What the programs had sent before they slept is read between two calls.
        if now >= self._still_at or self._slept_after == self.changes:
            self._still_at = 0.0
            return True
        if not self._may_be_throttled(now) and self._stillness.holds():
            self._slept_after = self.changes
        return False

    async def next_change(self, at_most: float) -> None:
        self._has_changed.clear()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(at_most):
                await self._has_changed.wait()

    def _may_be_throttled(self, now: float) -> bool:
        spent = (max(self._paid_until.values(), default=0.0) - now) * self._qps
        return spent > self._burst - _REQUESTS_A_WRITE
