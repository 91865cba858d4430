"""When to send: back-off after failures, and a client-side rate limit."""

import itertools
import random
from collections.abc import Awaitable, Callable
from typing import TypeVar

from kwokfast.clock import Clock, pause
from kwokfast.kube.errors import ApiError

R = TypeVar("R")

FIRST_BACKOFF = 0.1
MAX_BACKOFF = 5.0
_ATTEMPTS = 7


def backoff(failures: int, retry_after: float = 0.0) -> float:
    """Return the seconds to wait after this many failures in a row."""
    ceiling = min(FIRST_BACKOFF * 2.0 ** min(failures - 1, 16), MAX_BACKOFF)
    return max(random.uniform(ceiling / 2, ceiling), retry_after * random.uniform(1, 1.1))


async def patiently(attempt: Callable[[], Awaitable[R]], doing: str = "") -> R:
    """Retry for a few seconds, or for as long as the server throttles. `doing` has that logged."""
    faults = 0
    for failures in itertools.count(1):
        try:
            return await attempt()
        except ApiError as error:
            if error.status != 429:
                faults += 1
            if not error.is_retryable or faults >= _ATTEMPTS:
                raise
            if doing:
                error.report(doing)
            await pause(backoff(failures, error.retry_after))
    raise AssertionError("unreachable")


class TokenBucket:
    def __init__(self, clock: Clock, rate: float, burst: int = 0) -> None:
        self._clock, self._rate = clock, rate
        self._burst = self._tokens = float(burst or max(rate, 1))
        self._filled_at = self._clock.now()

    async def wait(self) -> None:
        """Return once a token is free, without taking it."""
        while (delay := self.delay()) > 0:
            await self._clock.sleep(delay)

    async def take(self) -> None:
        await self.wait()
        self._tokens -= 1

    def try_take(self) -> bool:
        free = self.delay() <= 0
        self._tokens -= free
        return free

    def delay(self) -> float:
        now = self._clock.now()
        self._tokens = min(self._burst, self._tokens + (now - self._filled_at) * self._rate)
        self._filled_at = now
        return (1 - self._tokens) / self._rate
