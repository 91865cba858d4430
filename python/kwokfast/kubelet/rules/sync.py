"""The pace of a kubelet's pod worker, for `--simulate-sync-loop`.

A worker writes the status that it finds, and only then acts. What it starts therefore shows at its
next sync, and while it pulls an image or runs a postStart hook it notices nothing, not even a
deletion. What it has begun is kept in the plan's notes until a status shows it.

The times are the means of those measured on a real node, in `tests/real`.
"""

import math

from kwokfast.kubelet.rules.node_view import NodeView, PodPlan

EXIT_NOTICED_SECONDS = 0.7
STOP_SECONDS = 0.4  # from the last exit of a deleted pod to its terminal status
CLEAN_UP_SECONDS = 1.2  # the same for any other pod
KILL_SECONDS = 1.5  # more, if the kubelet first has to kill a container of it
RETRY_SECONDS = 12.5  # after a sync that failed. A kubelet draws from 10 to 15 s
_START_SECONDS, _SYNC_SECONDS, _DELETE_SECONDS = 0.3, 1.0, 0.6
_NEXT_SYNC, PULLING, _STARTED, LAST_SYNC = "next sync", "pulling", "started", "last sync"


def is_worker_busy(view: NodeView, plan: PodPlan, now: float) -> bool:
    if view.is_pulling:
        plan.pulling = True
    elif now < (next_sync := plan.notes.get(_NEXT_SYNC, now)):
        plan.wake(next_sync)
    return plan.waits


def at_a_retry(seconds: float) -> float:
    """Return when such a back-off is found to be over. Short ones have their own timer."""
    return seconds if seconds < 10 else math.ceil(seconds / RETRY_SECONDS) * RETRY_SECONDS


class Sync:
    """One pass of the worker. A pass that `is_resumed` goes on after a pull, and writes nothing."""

    __slots__ = (
        "_free_at",
        "_has_acted",
        "_may_act",
        "_now",
        "_plan",
        "is_resumed",
        "is_under_way",
    )

    def __init__(self, plan: PodPlan, now: float, *, is_deleted: bool) -> None:
        self._plan, self._now, self._free_at, self._has_acted = plan, now, now, False
        plan.notes.pop(_NEXT_SYNC, None)
        self.is_resumed = plan.notes.pop(PULLING, None) is not None
        # What the worker has begun must show before it turns to a deletion.
        self.is_under_way = plan.notes.pop(_STARTED, None) is not None or self.is_resumed
        self._may_act = self.is_resumed or not is_deleted

    def start(self, label: str, takes: float = 0.0) -> float | None:
        """Return when an earlier pass started this. If none did, start it and return None."""
        if label not in self._plan.notes and self._may_act:
            self._plan.notes[label] = self._free_at + _START_SECONDS
            self._free_at, self._has_acted = self._free_at + takes, True
            return None
        return self._plan.notes.get(label)

    def finish(self) -> None:
        plan = self._plan
        if not self._may_act:
            plan.pulls, plan.pulling = [], False
        if self.is_resumed:
            plan.status, plan.events, plan.shows_addresses = {}, [], False
        if plan.pulls:
            plan.notes[PULLING] = self._now
        elif self._has_acted or self.is_resumed:
            plan.notes[_STARTED] = self._now
            self._rest(self._free_at + _SYNC_SECONDS)
        elif self.is_under_way and not self._may_act:
            plan.notes[LAST_SYNC] = self._now
            self._rest(self._now + _START_SECONDS)
        elif plan.delete and plan.status:
            plan.delete = False
            self._rest(self._now + _DELETE_SECONDS)

    def _rest(self, until: float) -> None:
        self._plan.notes[_NEXT_SYNC] = until
        self._plan.wake(until)
