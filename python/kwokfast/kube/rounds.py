"""Gathers what is not urgent into rounds, so that a busy process seldom wakes.

Waking costs several times as much as the work that follows, as the processor's caches are cold.
So under load a connection is muffled: the kernel keeps what it receives, and wakes nobody. Each
round then reads all that has come. A new pod is still heard of at once, unless there is a backlog.
"""

import asyncio
import fcntl
import math
import socket
import sys
import termios
from collections import deque
from collections.abc import Callable

from kwokfast.clock import Alarm, Clock, Timer

LONGEST_ROUND, SHORTEST_ROUND = 0.1, 0.001
_LOOK_SECONDS, _LOADED_WRITES = 0.5, 20
_WAKING_BYTES = 128 << 10  # so much is read at once even from a muffled connection
_NEWS_KEPT, _RHYTHM_SECONDS = 16, 1.0
_SHORTEST_REST, _LONGEST_REST, _HEAD_START = 0.003, 0.02, 0.002
# A round is to find no more requests answered than this, or it would set the server's pace.
_LEAST_ROOM, _ANSWERED_SHARE = 12, 1 / 3


class Muffler:
    """Keeps one socket from waking the process."""

    def __init__(self, transport: asyncio.BaseTransport) -> None:
        # The transport's own stand-in would make a new object for each call.
        self._socket: socket.socket = transport.get_extra_info("socket").dup()
        self.is_urgent = False
        self.enough = 1  # the bytes that are worth a read while more are coming

    def set(self, *, is_on: bool) -> None:
        self._socket.setsockopt(
            socket.SOL_SOCKET, socket.SO_RCVLOWAT, _WAKING_BYTES if is_on else 1
        )

    @property
    def unread(self) -> int:
        return int.from_bytes(fcntl.ioctl(self._socket, termios.FIONREAD, bytes(4)), sys.byteorder)

    def close(self) -> None:
        self._socket.close()


class Rounds:
    """`is_backlogged` says whether work waits for a worker anyway.

    With `is_patient`, pods take seconds to start, so that not even their starts are urgent.
    """

    def __init__(
        self, steady: Clock, is_backlogged: Callable[[], bool], *, is_patient: bool = False
    ) -> None:
        self._steady, self._is_backlogged, self.is_patient = steady, is_backlogged, is_patient
        self._alarm, self.seconds = Alarm(steady, self._round), LONGEST_ROUND
        self._muffled: dict[Muffler, int] = {}  # with the bytes that the last round left unread
        self._put_off: dict[Callable[[], None], None] = {}
        self.is_loaded = self._is_due = self.has_backlog = False
        self._writes, self._look_at = 0, 0.0
        self._news_at = deque([-math.inf], _NEWS_KEPT)
        self._out = self._answered = 0  # of requests that go together, each batch counts once

    @property
    def has_time(self) -> bool:
        """Whether there is a load, and the server keeps up with it."""
        return self.is_loaded and not self.has_backlog

    def note_sent(self, writes: int) -> None:
        self._look_at_the_load()
        self._writes, self._out = self._writes + writes, self._out + 1
        self.is_loaded = self.is_loaded or self._writes >= _LOADED_WRITES

    def note_answered(self) -> None:
        self._out, self._answered = self._out - 1, self._answered + 1

    def muffle(self, muffler: Muffler, *, is_routine: bool) -> None:
        """Have the next round read it, if that is worth the delay. `is_routine` says that it is."""
        may_wait = self.has_backlog if muffler.is_urgent else is_routine or self.is_loaded
        if may_wait and muffler not in self._muffled:
            muffler.set(is_on=True)
            self._muffled[muffler] = 0
            self._expect_a_round()

    def rest_after(self, muffler: Muffler, news: int) -> None:
        """Muffle a watch that has just had urgent news, until shortly before more can be due.

        That goes by the news that came earliest for the rhythm, since late news, or news that a
        rest held up, would hold up the next too.
        """
        now, times = self._steady.now(), self._news_at
        times += [now] * min(news, _NEWS_KEPT)
        if now - times[0] > _RHYTHM_SECONDS:
            return
        gap = (now - times[0]) / (_NEWS_KEPT - 1)
        due = min([times[-back] + back * gap for back in range(1, _NEWS_KEPT // 2)])
        rest = due - now - _HEAD_START
        if rest > _SHORTEST_REST and muffler not in self._muffled:
            muffler.set(is_on=True)
            self._muffled[muffler] = 0
            self._steady.call_at(now + min(rest, _LONGEST_REST), lambda: self.release(muffler))

    def release(self, muffler: Muffler) -> None:
        if muffler in self._muffled:
            del self._muffled[muffler]
            muffler.set(is_on=False)

    def put_off(self, work: Callable[[], None]) -> None:
        """Have the next round do this, once."""
        self._put_off[work] = None
        self._expect_a_round()

    def wait_for_a_beat(self, seconds: float) -> float:
        """Return by how much a timer that is due in so many seconds may wait for a round."""
        due = self._steady.now() + seconds
        return _next_beat(due) - due if self.is_patient and self.is_loaded else 0.0

    def _expect_a_round(self) -> None:
        if not self._is_due:
            self._is_due = True
            now = self._steady.now()
            self._alarm.set(min(now + self.seconds, _next_beat(now + SHORTEST_ROUND)))

    def _look_at_the_load(self) -> None:
        if (now := self._steady.now()) >= self._look_at:
            is_recent = now < self._look_at + _LOOK_SECONDS
            self.is_loaded = is_recent and self._writes >= _LOADED_WRITES
            self._writes, self._look_at = 0, now + _LOOK_SECONDS

    def _round(self) -> None:
        self._look_at_the_load()
        self._is_due, self.has_backlog = False, self.is_loaded and self._is_backlogged()
        is_crowded = self._answered > max(_LEAST_ROOM, _ANSWERED_SHARE * self._out)
        if is_crowded and (self.has_backlog or not self.is_patient):
            self.seconds = max(self.seconds * 0.7, SHORTEST_ROUND)
        else:
            self.seconds = min(self.seconds * 1.1, LONGEST_ROUND)
        self._answered = 0
        for muffler, before in list(self._muffled.items()):
            may_wait = self.has_backlog if muffler.is_urgent else self.is_loaded
            if not may_wait or (unread := muffler.unread) >= muffler.enough or 0 < unread == before:
                self.release(muffler)
            else:
                self._muffled[muffler] = unread
        if self._muffled:
            self._expect_a_round()
        while self._put_off:
            self._put_off.popitem()[0]()


class RoundedClock(Clock):
    """A real clock whose timers wait for a round, where `rounds` gives any and they allow it."""

    def __init__(self, clock: Clock, rounds: Callable[[], Rounds | None]) -> None:
        super().__init__(clock.now)
        self._rounds = rounds

    def call_at(self, at: float, callback: Callable[[], object]) -> Timer:
        rounds = self._rounds()
        wait = rounds.wait_for_a_beat(at - self.now()) if rounds else 0.0
        return super().call_at(at + wait, callback)


def _next_beat(after: float) -> float:
    return math.ceil(after / LONGEST_ROUND) * LONGEST_ROUND
