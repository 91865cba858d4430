"""Chooses when the programs next get to run their timers, and so how late those can be."""

import math

_FIRST_STEP, _USUAL_STEP = 0.1, 1.0  # after a change
_SHARE_OF_THE_QUIET = 0.02
_PAST_THE_MINUTE = 0.2  # the CronJob controller looks 0.1 s after a schedule's time


class Steps:
    """`refill` is the shortest time in which a client's bucket of requests fills up.

    A client that is woken later than that loses requests, and its waits no longer add up.
    """

    def __init__(self, now: float, refill: float) -> None:
        self._first, self._usual = min(_FIRST_STEP, refill), min(_USUAL_STEP, refill)
        self._changed_at = self.woken_at = now
        self._wake_at = now + self._first

    def note_change(self, now: float) -> None:
        self._changed_at, self._wake_at = now, min(self._wake_at, now + self._first)

    def note_wake(self, now: float) -> None:
        step = max(self._usual, _SHARE_OF_THE_QUIET * (now - self._changed_at))
        self.woken_at, self._wake_at = now, now + step

    def next_wake(self, *, has_cron_jobs: bool) -> float:
        minute = math.floor((self.woken_at - _PAST_THE_MINUTE) / 60 + 1) * 60 + _PAST_THE_MINUTE
        return min(self._wake_at, minute) if has_cron_jobs else self._wake_at

    def is_wake_due(self, now: float) -> bool:
        """Whether a stop for an event of our own is a step for the programs too.

        Their overdue timers would otherwise fire in the midst of that event, and race with it. A
        quota that is recounted while pods are being created lets too many by.
        """
        return now - self.woken_at >= self._first
