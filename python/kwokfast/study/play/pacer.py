"""Lets time run while anybody has work, and has it jump to the next event when nobody has."""

import asyncio
from collections.abc import Callable, Iterable
from typing import Protocol

from kwokfast.clock import Clock
from kwokfast.study.play.clock import SkippingClock
from kwokfast.study.play.owners import Work

# Work that nothing has come of for this long is taken never to be done.
PATIENCE_SECONDS = 16.0
_MOTION_POLL, _WORK_POLL, _REAL_TIME_POLL = 0.001, 0.01, 0.05
_TURNS = 4  # of the event loop, from a timer to the work that it queues


class IdleProbe(Protocol):
    changed_at: float

    def is_in_motion(self) -> bool: ...

    def work(self) -> Iterable[Work]: ...

    async def scheduler_work(self) -> list[Work]: ...


class Pacer:
    """Nothing is idle while `is_held` says so."""

    def __init__(
        self, clock: SkippingClock, steady: Clock, probe: IdleProbe, is_held: Callable[[], bool]
    ) -> None:
        self._clock, self._steady, self._probe, self._is_held = clock, steady, probe, is_held
        self.given_up: dict[str, None] = {}  # in order

    async def run_until(self, is_over: Callable[[], bool], deadline: float, skips: bool) -> None:
        """Return once `is_over` holds with everybody idle, or at the simulated `deadline`."""
        while self._clock.now() < deadline:
            if self._is_moving():
                await asyncio.sleep(_MOTION_POLL)
            elif not (skips or is_over()):
                await asyncio.sleep(_REAL_TIME_POLL)
            elif await self._has_work():
                await asyncio.sleep(_WORK_POLL)
            elif is_over():
                return
            elif skips:
                self._clock.jump(deadline)
                for _ in range(_TURNS):
                    await asyncio.sleep(0)

    def _is_moving(self) -> bool:
        is_due = self._clock.next_due() <= self._clock.now()
        return is_due or self._is_held() or self._probe.is_in_motion()

    async def _has_work(self) -> bool:
        changed_at = self._probe.changed_at
        if self._waits_for(self._probe.work()):
            return True
        if self._waits_for(await self._probe.scheduler_work()):
            return True
        # Asking the scheduler takes time, in which anything may have happened.
        return changed_at != self._probe.changed_at or self._is_moving()

    def _waits_for(self, work: Iterable[Work]) -> bool:
        is_patient = self._steady.now() - self._probe.changed_at < PATIENCE_SECONDS
        for what, is_sure in work:
            if is_sure or (is_patient and what not in self.given_up):
                return True
            self.given_up[what] = None
        return False
