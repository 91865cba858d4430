"""When to send: back-off after failures, and a client-side rate limit."""

import asyncio
import random
import time

FIRST_BACKOFF = 0.1
MAX_BACKOFF = 5.0


def backoff(failures: int, retry_after: float = 0.0) -> float:
    """Return the seconds to wait after this many failures in a row."""
    ceiling = min(FIRST_BACKOFF * 2.0 ** min(failures - 1, 16), MAX_BACKOFF)
    return max(random.uniform(ceiling / 2, ceiling), retry_after * random.uniform(1, 1.1))


class TokenBucket:
    def __init__(self, rate: float, burst: int = 0) -> None:
        self._rate = rate
        self._burst = self._tokens = float(burst or max(rate, 1))
        self._filled_at = time.monotonic()

    async def wait(self) -> None:
        """Return once a token is free, without taking it."""
        while (delay := self.delay()) > 0:
            await asyncio.sleep(max(delay, 0.001))

    async def take(self) -> None:
        await self.wait()
        self._tokens -= 1

    def try_take(self) -> bool:
        free = self.delay() <= 0
        self._tokens -= free
        return free

    def delay(self) -> float:
        now = time.monotonic()
        self._tokens = min(self._burst, self._tokens + (now - self._filled_at) * self._rate)
        self._filled_at = now
        return (1 - self._tokens) / self._rate
