"""Lets time run while anybody has work, and has it jump to the next event when nobody has."""

import asyncio
from collections.abc import Callable, Iterable, Sequence

from kwokfast.clock import Clock
from kwokfast.study.play.clock import SkippingClock
from kwokfast.study.play.participant import Participant, Work

# Work that nothing has come of for this long is taken never to be done.
PATIENCE_SECONDS = 16.0
_MOTION_POLL, _WORK_POLL, _REAL_TIME_POLL = 0.001, 0.01, 0.05
_TURNS = 4  # of the event loop, from a timer to the work that it queues


class Pacer:
    """`changed_at` tells when anything in the cluster last changed, by the `steady` clock."""

    def __init__(
        self,
        clock: SkippingClock,
        steady: Clock,
        participants: Sequence[Participant],
        changed_at: Callable[[], float],
    ) -> None:
        self._clock, self._steady = clock, steady
        self._participants, self._changed_at = participants, changed_at
        self.given_up: dict[str, str] = {}  # what each piece of work was, by its uid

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
        return is_due or any(each.is_in_motion() for each in self._participants)

    async def _has_work(self) -> bool:
        changed_at = self._changed_at()
        for participant in self._participants:
            if self._waits_for(await participant.work()):
                return True
        # Asking the scheduler takes time, in which anything may have happened.
        return changed_at != self._changed_at() or self._is_moving()

    def _waits_for(self, work: Iterable[Work]) -> bool:
        is_patient = self._steady.now() - self._changed_at() < PATIENCE_SECONDS
        for uid, what, is_sure in work:
            if is_sure or (is_patient and uid not in self.given_up):
                return True
            self.given_up.setdefault(uid, what)
        return False
