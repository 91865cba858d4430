"""Notices when leases need more renewals a second than the API server takes."""

import math
from collections.abc import Callable

from kwokfast.logs import warn_sparingly

# A backlog after an outage is gone well within this many intervals, if the server can keep up.
_INTERVALS = 2
_SHORTFALL = 0.9
_SHARE_FOR_LEASES = 0.25  # of what the server gives, in the setting that is proposed


class LeaseLoad:
    """While every renewal is late, they go as fast as they can, and so show the server's rate."""

    def __init__(self, duration: int, count_leases: Callable[[], int]) -> None:
        self._interval, self._count_leases = duration / 4, count_leases
        self._late_since, self._late = 0.0, 0

    def note_renewal(self, now: float, lateness: float) -> None:
        if lateness < self._interval / 4:
            self._late = 0
            return
        if not self._late:
            self._late_since = now
        self._late += 1
        if (seconds := now - self._late_since) >= _INTERVALS * self._interval:
            self._judge(self._late / seconds)
            self._late = 0

    def _judge(self, given: float) -> None:
        leases = self._count_leases()
        if given < _SHORTFALL * (needed := leases / self._interval):
            duration = 40 * math.ceil(4 * leases / (_SHARE_FOR_LEASES * given) / 40)
            warn_sparingly(
                "lease load",
                "leases need more renewals a second than the API server takes, so nodes may be "
                "marked NotReady",
                needed=round(needed, 1),
                taken=round(given, 1),
                remedy=f"set --node-lease-duration-seconds={duration}, and give "
                f"kube-controller-manager --node-monitor-grace-period={duration * 5 // 4}s",
            )
