"""Lets time run while anybody has work, and has it jump to the next event when nobody has."""

import asyncio
from collections.abc import Callable, Sequence

from kwokfast.clock import Clock
from kwokfast.study.play.clock import SkippingClock
from kwokfast.study.play.participant import Participant, Work
from kwokfast.study.play.quiet import Quiet

# Work that nothing has come of for this long is taken never to be done.
PATIENCE_SECONDS = 16.0
_MOTION_POLL, _WORK_POLL, _REAL_TIME_POLL = 0.001, 0.01, 0.05
_TURNS = 4  # of the event loop, from a timer to the work that it queues


class Pacer:
    def __init__(
        self,
        clock: SkippingClock,
        steady: Clock,
        participants: Sequence[Participant],
        quiet: Quiet,
    ) -> None:
        self._clock, self._steady = clock, steady
        self._participants, self._quiet = participants, quiet
        self.given_up: dict[str, str] = {}  # what each piece of work was, by its uid
        self._abandoned: set[Work] = set()

    async def run_until(self, is_over: Callable[[], bool], deadline: float, skips: bool) -> None:
        """Return once `is_over` holds with everybody idle, or at the simulated `deadline`."""
        while self._clock.now() < deadline:
            if self._is_moving():
                await asyncio.sleep(_MOTION_POLL)
            elif not (skips or is_over()):
                await asyncio.sleep(_REAL_TIME_POLL)
            elif await self._has_work():
                await self._quiet.next_change(_WORK_POLL)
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
        before, left = self._happenings(), set[Work]()
        for participant in self._participants:
            for work in await participant.work():
                if self._waits_for(work):
                    return True
                left.add(work)
        self._abandoned = left
        # Asking the scheduler takes time, in which anything may have happened.
        return before != self._happenings() or self._is_moving()

    def _happenings(self) -> tuple[int, int]:
        """A timer can begin work, such as creating a node, that the cluster has yet to show."""
        return self._quiet.changes, self._clock.timers_fired

    def _waits_for(self, work: Work) -> bool:
        if work in self._abandoned:
            return False
        if self._steady.now() - self._quiet.changed_at < PATIENCE_SECONDS + work.patience:
            return True
        self._abandoned.add(work)
        self.given_up.setdefault(work.uid, work.what)
        return False
