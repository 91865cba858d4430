"""Lets several processes ask for time to pass, so that none is surprised by another's jump.

A process can hold the clock, as a test does while it runs. Time then jumps only while each holder
is itself waiting for it to. Otherwise it passes at its real pace, which also ends a wait.
"""

import asyncio
import contextlib
import math
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass

from kwokfast.errors import ClockUnavailable


@dataclass(eq=False)
class _Advance:
    pid: int
    until: float
    done: asyncio.Future[None]


class Advances:
    """`move_to` steps the clock to a date that may change on the way."""

    def __init__(
        self, now: Callable[[], float], move_to: Callable[[Callable[[], float]], Awaitable[None]]
    ) -> None:
        self._now, self._move_to = now, move_to
        self._holders, self._asked = Counter[int](), list[_Advance]()
        self._has_news, self._is_free = asyncio.Event(), asyncio.Event()

    @contextlib.asynccontextmanager
    async def held_by(self, pid: int) -> AsyncIterator[None]:
        """A new holder lets those go first who are waiting already."""
        while self._asked and not self._holders[pid]:
            self._is_free.clear()
            await self._is_free.wait()
        self._holders[pid] += 1
        try:
            yield
        finally:
            self._holders -= Counter([pid])
            self._has_news.set()

    async def advance(self, seconds: float, pid: int) -> None:
        done = asyncio.get_running_loop().create_future()
        self._asked.append(advance := _Advance(pid, self._now() + seconds, done))
        self._has_news.set()
        try:
            await done
        finally:
            self._asked.remove(advance)
            self._is_free.set()
            self._has_news.set()

    async def run(self) -> None:
        while True:
            self._has_news.clear()
            first = min((advance.until for advance in self._waiting()), default=math.inf)
            if self._may_jump_to() > -math.inf:
                await self._jump()
            else:
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(first - self._now() if first < math.inf else None):
                        await self._has_news.wait()
            for advance in self._waiting():
                if advance.until <= self._now():
                    advance.done.set_result(None)

    async def _jump(self) -> None:
        try:
            await self._move_to(self._may_jump_to)
        except ClockUnavailable as error:
            for advance in self._waiting():
                advance.done.set_exception(error)

    def _waiting(self) -> list[_Advance]:
        return [advance for advance in self._asked if not advance.done.done()]

    def _may_jump_to(self) -> float:
        waiting = self._waiting()
        if self._holders.keys() - {advance.pid for advance in waiting}:
            return -math.inf
        return min((advance.until for advance in waiting), default=-math.inf)
