"""Tells whether some local programs are all asleep, and so have nothing on its way between them.

A write to a loopback socket wakes its reader at once, and a thread that waits for the CPU or the
disk does not count as asleep. So this holds on a starved machine too. Only a program's own timer
can end such a sleep.
"""

import os
import sys
import time
from collections.abc import Iterable

_SCHEDULED_TIME = 2  # Linux's CPUCLOCK_SCHED


class Stillness:
    def __init__(self, pids: Iterable[int]) -> None:
        self._pids = list(pids) if _can_tell() else []

    def holds(self) -> bool:
        """It never does where the system cannot tell."""
        try:
            # One thread can wake another that has been looked at, but not without using the CPU.
            before = self._cpu_times()
            states = (state for pid in self._pids for state in _thread_states(pid))
            return bool(before) and all(it == b"S" for it in states) and self._cpu_times() == before
        except OSError:
            return False

    def _cpu_times(self) -> list[int]:
        return [time.clock_gettime_ns(~pid << 3 | _SCHEDULED_TIME) for pid in self._pids]


def _can_tell() -> bool:
    """A sandbox may make these figures up, so try them on this process, which is running."""
    if sys.platform != "linux":
        return False
    try:
        clock = ~os.getpid() << 3 | _SCHEDULED_TIME
        before, states = time.clock_gettime_ns(clock), list(_thread_states(os.getpid()))
        return b"R" in states and 0 < time.clock_gettime_ns(clock) - before < 5_000_000
    except OSError:
        return False


def _thread_states(pid: int) -> Iterable[bytes]:
    folder = f"/proc/{pid}/task"
    for thread in os.listdir(folder):  # noqa: PTH208 (pathlib would double the time of a look)
        file = os.open(f"{folder}/{thread}/stat", os.O_RDONLY)
        try:
            yield os.read(file, 128).rpartition(b") ")[2][:1]
        finally:
            os.close(file)
