"""Holds time back for the user's own programs, of which nothing is known but their `settle`."""

import math
from collections.abc import Callable, Iterable

from kwokfast.clock import Clock
from kwokfast.study.play.participant import Participant, Work
from kwokfast.study.play.quiet import Quiet

# The first jumps at which something waits are put off, to see whether a component is slower.
_AUDITS, _AUDIT_SECONDS = 2, 4.0
_LAST_AUDIT_SECONDS = 10.0
_MARGIN = 1.5


class Components(Participant):
    """`has_waiting_work` says whether a pod or a job is still to be placed."""

    def __init__(
        self,
        settle: float,
        steady: Clock,
        quiet: Quiet,
        has_waiting_work: Callable[[], bool],
    ) -> None:
        self.settle, self._steady, self._quiet = settle, steady, quiet
        self._has_waiting_work = has_waiting_work
        self._audited: set[int] = set()  # the changes after which that was done
        self.is_on = False  # nothing is asked of them while the first nodes start

    async def work(self) -> Iterable[Work]:
        if not (self.settle and self.is_on):
            return ()
        still, changes = self._steady.now() - self._quiet.changed_at, self._quiet.changes
        is_audit = len(self._audited) < _AUDITS and self._has_waiting_work()
        if still < self.settle + _AUDIT_SECONDS * is_audit:
            return [Work("components", "a component may be about to react", math.inf)]
        if is_audit:
            self._audited.add(changes)
        return ()

    def on_placement(self) -> None:
        """One that has taken longer than was said may do so again."""
        took = self._steady.now() - self._quiet.changed_at
        if self.is_on and took > self.settle > 0:
            self.settle = _MARGIN * took

    async def await_a_late_answer(self) -> None:
        """Before pods are given up on, give the check of jumps a chance to find one too soon."""
        if self.settle and self._has_waiting_work():
            await self._quiet.next_change(_LAST_AUDIT_SECONDS)
