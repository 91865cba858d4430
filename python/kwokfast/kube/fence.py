"""Until when this process may write."""

import asyncio
import math

from kwokfast.clock import Clock


class LeaderFence:
    """The deadline is checked at each write, so even a process that was frozen cannot miss it."""

    def __init__(self, steady: Clock) -> None:
        self._steady, self._until = steady, math.inf
        self.number = 0  # rises each time that this process becomes the leader
        self._extended = asyncio.Event()
        self.replaced = asyncio.Event()  # set when another process is found to lead in its place

    @property
    def open(self) -> bool:
        return self._steady.now() < self._until

    @property
    def is_standby(self) -> bool:
        """Whether leading is another's job. A leader whose term has only run out may yet go on."""
        return self._until == -math.inf

    def extend(self, until: float) -> None:
        self.number += not self.open
        self._until = until
        self._extended.set()

    def close(self) -> None:
        self._until = -math.inf

    async def wait(self) -> None:
        while not self.open:
            self._extended.clear()
            await self._extended.wait()
