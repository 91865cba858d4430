"""Until when this process may write."""

import asyncio
import math
import time


class Term:
    """The deadline is checked at each write, so even a process that was frozen cannot miss it."""

    def __init__(self) -> None:
        self.until = math.inf
        self.number = 0  # rises each time the term opens again
        self._extended = asyncio.Event()

    @property
    def open(self) -> bool:
        return time.monotonic() < self.until

    def extend(self, until: float) -> None:
        self.number += not self.open
        self.until = until
        self._extended.set()

    async def wait(self) -> None:
        while not self.open:
            self._extended.clear()
            await self._extended.wait()
