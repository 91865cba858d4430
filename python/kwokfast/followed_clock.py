"""The simulated clock of a local cluster, as one of kwokfast's own processes follows it.

The cluster's supervisor moves the clock. It shares a page of memory with each follower, which has
the time and the follower's next timers, and sends a byte over a socket when one of them is due.
"""

import asyncio
import contextlib
import ctypes
import heapq
import itertools
import math
import mmap
import os
import socket
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from kwokfast.clock import REAL_WAITS, Alarm, Clock, Clocks, Timer
from kwokfast.unix_sockets import connect_to

SOCKET = Path("run/clock")  # in the cluster's directory, beside its kubeconfig
_PATIENCE_SECONDS = 60.0


class Dial(ctypes.Structure):
    """It shows a real clock times the page's `pace`, plus `offset`. The follower writes `due`."""

    _fields_ = (("offset", ctypes.c_double), ("due", ctypes.c_double))
    offset: float
    due: float


class ClockPage(ctypes.Structure):
    """Time stops exactly at the `due` of `date`. Timers on `steady` only fire once it is past."""

    _fields_ = (
        ("pace", ctypes.c_double),
        ("date", Dial),
        ("steady", Dial),
        ("real_waits", ctypes.c_int64),
    )
    pace: float
    date: Dial
    steady: Dial
    real_waits: int

    @classmethod
    def in_file(cls, descriptor: int) -> "ClockPage":
        return cls.from_buffer(mmap.mmap(descriptor, ctypes.sizeof(cls)))


class _Timer:
    __slots__ = ("callback",)

    def __init__(self, callback: Callable[[], object]) -> None:
        self.callback: Callable[[], object] | None = callback

    def cancel(self) -> None:
        self.callback = None


class FollowedClock(Clock):
    """One dial of a page, with the timers that are set by it."""

    def __init__(self, real: Clock, pace: float, dial: Dial) -> None:
        read = real.now
        super().__init__(lambda: read() * pace + dial.offset)
        self._real, self._pace, self._dial = real, pace, dial
        self._alarm, self._sequence = Alarm(real, self._ring), itertools.count()
        self._timers: list[tuple[float, int, _Timer]] = []
        self._tidy_at = 0

    def call_at(self, at: float, callback: Callable[[], object]) -> Timer:
        if len(self._timers) > self._tidy_at:
            self._timers = sorted(entry for entry in self._timers if entry[2].callback)
            self._tidy_at = 2 * len(self._timers) + 64
        timer = _Timer(callback)
        heapq.heappush(self._timers, (at, next(self._sequence), timer))
        if at < self._dial.due:
            self._expect(at)
        return timer

    def on_move(self) -> None:
        self.moved_to = self.now()
        self._ring()

    def _ring(self) -> None:
        now, due = self.now(), list[_Timer]()
        while self._timers and (self._timers[0][0] <= now or not self._timers[0][2].callback):
            due.append(heapq.heappop(self._timers)[2])
        self._expect(self._timers[0][0] if self._timers else math.inf)
        for timer in due:
            asyncio.get_running_loop().call_soon(_fire, timer)

    def _expect(self, at: float) -> None:
        """The clock also runs by itself, and may get there without a move."""
        self._dial.due = at
        if at < math.inf:
            self._alarm.set(self._real.now() + (at - self.now()) / self._pace)


def _fire(timer: _Timer) -> None:
    if timer.callback:
        timer.callback()


@contextlib.contextmanager
def clocks_beside(kubeconfig: str, environ: Mapping[str, str]) -> Iterator[Clocks]:
    """Yield the simulated clocks of the local cluster with that kubeconfig, or else real ones."""
    supervisor, kubeconfig = None, kubeconfig or environ.get("KUBECONFIG", "")
    with contextlib.suppress(OSError):
        supervisor = connect_to(Path(kubeconfig).parent / SOCKET) if kubeconfig else None
    if supervisor is None:
        yield Clocks()
        return
    with supervisor:
        page = _receive_page(supervisor)
        date = FollowedClock(Clock(time.time), page.pace, page.date)
        steady = FollowedClock(Clock(time.monotonic), page.pace, page.steady)
        loop = asyncio.get_running_loop()

        def on_move() -> None:
            with contextlib.suppress(OSError):
                if supervisor.recv(4096):
                    date.on_move()
                    steady.on_move()
                    return
            loop.remove_reader(supervisor)

        page.real_waits, REAL_WAITS.tally = REAL_WAITS.tally.real_waits, page
        loop.add_reader(supervisor, on_move)
        try:
            yield Clocks(date, steady)
        finally:
            loop.remove_reader(supervisor)


def _receive_page(supervisor: socket.socket) -> ClockPage:
    supervisor.settimeout(_PATIENCE_SECONDS)
    _, (descriptor,), _, _ = socket.recv_fds(supervisor, 1, 1)
    try:
        return ClockPage.in_file(descriptor)
    finally:
        os.close(descriptor)
