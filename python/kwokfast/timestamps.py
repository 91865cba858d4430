"""The API's timestamps, to and from seconds since the epoch.

Timestamps are always on the wall clock. Simulated time is the same, unless a study skips some.
"""

import functools
from bisect import bisect_right
from datetime import UTC, datetime

from kwokfast.errors import MalformedObject

# A container's ID holds whole milliseconds.
_ROUNDING = 0.002


class Calendar:
    """Relates simulated time to the wall clock, which stands still during each jump."""

    def __init__(self) -> None:
        self.ahead = 0.0
        self._simulated: list[float] = []  # when each jump began, on either clock
        self._wall: list[float] = []
        self._aheads = [0.0]  # by the number of jumps so far

    def note_jump(self, wall: float, seconds: float) -> None:
        self._simulated.append(wall + self.ahead)
        self._wall.append(wall)
        self.ahead += seconds
        self._aheads.append(self.ahead)

    def to_wall(self, simulated: float) -> float:
        jumps = bisect_right(self._simulated, simulated)
        return max(simulated - self._aheads[jumps], self._wall[jumps - 1]) if jumps else simulated

    def to_simulated(self, wall: float) -> float:
        return wall + self._aheads[bisect_right(self._wall, wall)]

    def stamp(self, simulated: float) -> str:
        return _whole_stamp(int(self.to_wall(simulated) if self.ahead else simulated))

    def moment(self, text: str | None) -> float:
        """Return the earliest simulated time that has this timestamp, or 0 for a missing one."""
        return self.to_simulated(parse_stamp(text))

    def is_stamp_of(self, text: str | None, exact: float) -> bool:
        slack = _ROUNDING if self.ahead else 0.0
        return -slack <= self.to_wall(exact) - parse_stamp(text) < 1

    def refine(self, text: str | None, exact: float) -> float:
        """Return `exact` if the timestamp is missing or is its whole seconds, else its moment."""
        return exact if not text or self.is_stamp_of(text, exact) else self.moment(text)


def wall_stamp(wall: float) -> str:
    return _whole_stamp(int(wall))


def micro_stamp(wall: float) -> str:
    """Return a lease's time, which must have exactly six fractional digits."""
    return f"{wall_stamp(wall)[:-1]}.{int(wall % 1 * 1e6):06d}Z"


@functools.lru_cache(maxsize=1024)
def parse_stamp(text: str | None) -> float:
    """Return the wall time, or 0 for a missing one."""
    try:
        return datetime.fromisoformat(text).timestamp() if text else 0.0
    except ValueError:
        raise MalformedObject(
            f"{str(text)[:64]!r} is not a time like 2026-01-02T03:04:05Z"
        ) from None


@functools.lru_cache(maxsize=64)
def _whole_stamp(seconds: int) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat().replace("+00:00", "Z")
