"""Moves a shared clock on in steps, each time that every program has come to rest."""

import asyncio
import contextlib
import time
from collections.abc import Callable

from kwokfast.cluster.clock.shared_clock import SharedClock
from kwokfast.cluster.clock.steps import Steps
from kwokfast.cluster.clock.store_changes import StoreChanges
from kwokfast.cluster.processes import name_of
from kwokfast.errors import ClockUnavailable

_RESTLESS_SECONDS = 120.0
_PAST_IT = 1e-6  # a date as a float is no finer than that
_LONG_STEP = 1.0
_START_TICK, _LONGEST_START_TICK = 0.01, 0.1


class Stepper:
    def __init__(self, clock: SharedClock, changes: StoreChanges, refill: float) -> None:
        self._clock, self._changes, self._refill = clock, changes, refill

    async def keep_the_real_pace(self) -> None:
        """Make up for a slowed clock while programs start, as they wait for each other then."""
        while True:
            before = time.monotonic()
            await asyncio.sleep(_START_TICK)
            self._clock.move_by(min(time.monotonic() - before, _LONGEST_START_TICK))
            self._clock.wake_programs(nudges=False)

    async def move_to(self, end: Callable[[], float]) -> None:
        """Return once that date has passed for every program. It may change on the way."""
        clock, steps = self._clock, Steps(self._clock.now(), self._refill)
        with contextlib.closing(self._changes):
            while True:
                await self._settle(steps)
                if (until := end()) <= steps.woken_at:
                    break
                wake_at = min(steps.next_wake(has_cron_jobs=self._changes.has_cron_jobs), until)
                if await self._step_to(min(wake_at, clock.next_event), steps):
                    now = clock.now()
                    if now >= wake_at or steps.is_wake_due(now):
                        clock.wake_programs()
                        steps.note_wake(now)
        # Their other timers are now nearer than they think.
        for follower in clock.followers:
            follower.ring()

    async def come_to_rest(self, has_changed: Callable[[], bool] = lambda: False) -> None:
        """Raise ClockUnavailable if some program neither sleeps nor gets anything done."""
        deadline = time.monotonic() + _RESTLESS_SECONDS
        while not await self._clock.comes_to_rest():
            if has_changed():
                deadline = time.monotonic() + _RESTLESS_SECONDS
            elif time.monotonic() > deadline:
                busy = " and ".join(map(name_of, self._clock.processes.awake()))
                cause = f"{busy} has not slept" if busy else "the API server has not answered"
                raise ClockUnavailable(
                    f"time cannot move on, as {cause} for {_RESTLESS_SECONDS:g} s"
                )

    async def _step_to(self, date: float, steps: Steps) -> bool:
        """Return False if something has come between, and the step must be chosen anew."""
        clock = self._clock
        seconds = max(date - clock.now(), 0.0) + _PAST_IT
        if seconds <= _LONG_STEP or not clock.due_followers(steady_ahead=seconds):
            clock.move_by(seconds)
            return True
        # Leases are renewed first, or their nodes would seem to have been silent for the step.
        clock.move_steady_clocks_by(seconds)
        if await self._settle(steps) or clock.next_event < date:
            return False
        clock.move_by(max(date - clock.now(), 0.0) + _PAST_IT, steady=False)
        return True

    async def _settle(self, steps: Steps) -> bool:
        """Have all do what is due, the programs before the followers. Return whether it changed
        the cluster."""
        clock, has_changed = self._clock, False

        def note_changes() -> bool:
            nonlocal has_changed
            if is_news := self._changes.take():
                has_changed = True
                steps.note_change(clock.now())
            return is_news

        while True:
            await self.come_to_rest(note_changes)
            if not (due := clock.due_followers()):
                note_changes()
                return has_changed
            for follower in due:
                follower.ring()
