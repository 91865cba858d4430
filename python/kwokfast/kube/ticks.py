"""Has the process sleep through a short tick, and then handle all that has come.

Waking for each reply and event costs more than handling it: two system calls, and cold caches.
A tick delays every pod, so by default there is one only while work waits for a worker anyway.
"""

import asyncio
import math
import time
from collections.abc import Callable

from kwokfast.kube.client import Client

FIRST_TICK, SHORTEST_TICK, BACKLOG_TICK = 0.01, 0.0005, 0.1
_LOOK_SECONDS = 0.25
_LOADED_REPLIES = 10  # between two looks. Leases do not count, as they share wake-ups already
# A round of the event loop that is shorter than this had nothing to do. The bar is the higher,
# the slower the machine.
_LOWEST_BAR, _HIGHEST_BAR = 0.00004, 0.0004
_EMPTY_ROUNDS = 3


class Ticks:
    """`is_backlogged` says whether work waits for a worker. Ticks must then not set the pace.

    `under_load` is the tick while there is a steady load and no backlog, and may be 0.
    """

    def __init__(
        self, client: Client, is_backlogged: Callable[[], bool], under_load: float
    ) -> None:
        self._client, self._is_backlogged, self._under_load = client, is_backlogged, under_load
        self._tick, self._shortest_round = FIRST_TICK, math.inf

    async def run(self) -> None:
        loaded = False
        while True:
            replies, look_at = self._client.replies, time.monotonic() + _LOOK_SECONDS
            while (left := look_at - time.monotonic()) > 0:
                if loaded and self._is_backlogged():
                    await self._work_off_a_backlog(look_at)
                elif loaded and self._under_load:
                    await self._sleep_and_work(self._under_load, look_at)
                else:
                    await asyncio.sleep(left)
                    break
            loaded = self._client.replies - replies >= _LOADED_REPLIES

    async def _work_off_a_backlog(self, look_at: float) -> None:
        client = self._client
        out, replies = client.in_flight, client.replies
        await self._sleep_and_work(self._tick, look_at)
        if client.replies - replies > out / 3:
            # The server was done with much of what it had, and waited for us.
            self._tick = max(self._tick * 0.7, SHORTEST_TICK)
        else:
            self._tick = min(self._tick * 1.1, BACKLOG_TICK)

    async def _sleep_and_work(self, seconds: float, at_most: float) -> None:
        time.sleep(seconds)  # noqa: ASYNC251
        empty, at_most = 0, max(at_most, time.monotonic() + FIRST_TICK)
        while empty < _EMPTY_ROUNDS and (began := time.monotonic()) < at_most:
            await asyncio.sleep(0)
            took = time.monotonic() - began
            # The shortest fades, or else a machine that has slowed down would spin here.
            self._shortest_round = min(self._shortest_round * 1.001, took)
            bar = min(max(2 * self._shortest_round, _LOWEST_BAR), _HIGHEST_BAR)
            empty = empty + 1 if took <= bar else 0
