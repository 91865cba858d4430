"""Under load, has the process sleep through a short tick and then handle all that has come.

Waking for each reply and event costs more than handling it: two system calls, and cold caches.
Lease renewals are no load in this sense, as they share their wake-ups already.
"""

import asyncio
import math
import time
from collections.abc import Callable

from kwokfast.kube.client import Client

LONGEST_TICK, SHORTEST_TICK = 0.01, 0.0005
BACKLOG_TICK = 0.1  # work that waits for a worker anyway is no later for it
_LOOK_SECONDS = 0.25
_LOADED_REPLIES = 10  # between two looks
# A round of the event loop that is shorter than this had nothing to do. The bar is the higher,
# the slower the machine.
_LOWEST_BAR, _HIGHEST_BAR = 0.00004, 0.0004
_EMPTY_ROUNDS = 3


class Ticks:
    """`is_backlogged` says whether work waits for a worker. Ticks must then not set the pace."""

    def __init__(self, client: Client, is_backlogged: Callable[[], bool]) -> None:
        self._client, self._is_backlogged = client, is_backlogged
        self._tick, self._shortest_round = LONGEST_TICK, math.inf

    async def run(self) -> None:
        loaded = False
        while True:
            replies, look_at = self._client.replies, time.monotonic() + _LOOK_SECONDS
            if not loaded:
                await asyncio.sleep(_LOOK_SECONDS)
            while loaded and time.monotonic() < look_at:
                await self._sleep_and_work(look_at)
            loaded = self._client.replies - replies >= _LOADED_REPLIES

    async def _sleep_and_work(self, look_at: float) -> None:
        client, backlogged = self._client, self._is_backlogged()
        out, replies = client.in_flight, client.replies
        time.sleep(self._tick)  # noqa: ASYNC251
        await self._until_idle(look_at)
        if backlogged and client.replies - replies > out / 3:
            # The server was done with much of what it had, and waited for us.
            self._tick = max(self._tick * 0.7, SHORTEST_TICK)
        else:
            self._tick = min(self._tick * 1.1, BACKLOG_TICK if backlogged else LONGEST_TICK)

    async def _until_idle(self, at_most: float) -> None:
        empty = 0
        while empty < _EMPTY_ROUNDS and (began := time.monotonic()) < at_most:
            await asyncio.sleep(0)
            took = time.monotonic() - began
            # The shortest fades, or else a machine that has slowed down would spin here.
            self._shortest_round = min(self._shortest_round * 1.001, took)
            bar = min(max(2 * self._shortest_round, _LOWEST_BAR), _HIGHEST_BAR)
            empty = empty + 1 if took <= bar else 0
