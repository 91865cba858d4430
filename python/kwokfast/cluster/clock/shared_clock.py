"""One time for a cluster's Go programs and for kwokfast's own processes. It moves when told to."""

import asyncio
import contextlib
import math
import socket
import time
from collections.abc import Iterator

from kwokfast import _core
from kwokfast.cluster.clock.followers import ClockFollower
from kwokfast.cluster.names import API_SERVER, ETCD, KUBELET

# The API server's timers stay real, as they would cost much and decide nothing. It has waits of up
# to 100 ms inside a request, though, which must not outlast a step.
_NUDGE_NANOSECONDS = 120_000_000
_BLOCKING_SECONDS, _HELD_SECONDS = 0.02, 0.001


class SharedClock:
    """By itself it runs at 1 / 2 ** `shift` of the real pace, from `date` on."""

    def __init__(self, date: float, shift: int) -> None:
        self.processes = _core.ClockedProcesses(int(date * 1e9), shift)
        self.pace: float = 1 / 2**shift
        self.followers: list[ClockFollower] = []
        self._date_offset, self._steady_offset = (it / 1e9 for it in self.processes.offsets())

    def now(self) -> float:
        return time.time() * self.pace + self._date_offset

    @staticmethod
    def traces(program: str) -> bool:
        """etcd stays in real time, and the kubelet follows the clock by itself."""
        return program not in (ETCD, KUBELET)

    def take_on(self, program: str, pid: int) -> None:
        """Note a child that has just been started. One that it `traces` has called `trace_me`."""
        if self.traces(program):
            self.processes.expect(pid, with_timers=program != API_SERVER)
        else:
            self.processes.watch(pid)

    @contextlib.contextmanager
    def followed_over(self, connection: socket.socket) -> Iterator[None]:
        with contextlib.closing(ClockFollower(connection, self.pace)) as follower:
            self.processes.watch(follower.pid)
            self.followers.append(follower)
            self._show()
            follower.send_page()
            try:
                yield
            finally:
                self.followers.remove(follower)

    @property
    def next_event(self) -> float:
        """The date of the next timer of a follower that must fire at its exact time."""
        return min((follower.page.date.due for follower in self.followers), default=math.inf)

    def move_by(self, seconds: float, *, steady: bool = True) -> None:
        self.processes.move_by(math.ceil(seconds * 1e9))
        self._date_offset = self.processes.offsets()[0] / 1e9
        self._steady_offset += seconds if steady else 0.0
        self._show()

    def move_steady_clocks_by(self, seconds: float) -> None:
        """Move only the followers' clock for leases and back-offs."""
        self._steady_offset += seconds
        self._show()

    def wake_programs(self, *, nudges: bool = True) -> None:
        self.processes.wake(_NUDGE_NANOSECONDS if nudges else 0)

    def due_followers(self, steady_ahead: float = 0.0) -> list[ClockFollower]:
        """Return those with a timer to fire now, or within so many seconds on the steady clock."""
        now, steady = self.now(), time.monotonic() * self.pace + self._steady_offset + steady_ahead
        return [
            follower
            for follower in self.followers
            if follower.page.date.due <= now or follower.page.steady.due <= steady
        ]

    async def comes_to_rest(self) -> bool:
        """Wait a moment, and return whether all are asleep, with no follower in a real wait."""
        await asyncio.sleep(0)
        if not self.processes.wait_until_asleep(_BLOCKING_SECONDS):
            return False
        if is_held := any(follower.page.real_waits for follower in self.followers):
            await asyncio.sleep(_HELD_SECONDS)
        return not is_held

    def _show(self) -> None:
        for follower in self.followers:
            follower.page.date.offset = self._date_offset
            follower.page.steady.offset = self._steady_offset
