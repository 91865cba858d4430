"""The one writer: bounded workers that take keys from queues and retry what fails.

A lane has its own workers, so nothing in one lane ever waits behind another.
"""

import asyncio
import math
from collections.abc import Awaitable, Callable
from typing import Any

from kwokfast.clock import Clock
from kwokfast.errors import OddObject
from kwokfast.kube.errors import ApiError, Unavailable
from kwokfast.kube.pacing import TokenBucket
from kwokfast.kube.pipelining import Pipelining
from kwokfast.kube.term import Term
from kwokfast.kubelet.work.batches import Batches, T
from kwokfast.kubelet.work.queue import WorkQueue
from kwokfast.kubelet.work.stats import Stats
from kwokfast.kubelet.work.timers import K
from kwokfast.logs import warn_sparingly

# Keys that need no request never yield by themselves.
_TURN_SECONDS = 0.002
_MIN_CONCURRENCY = 2
# The 429s of one such spell are answers to the same burst, and count as one.
_THROTTLE_SECONDS = 1.0
_GROWTH_PER_SUCCESS = 0.25

_Line = WorkQueue[Any] | Batches[Any]


class Lane:
    """Concurrency halves for each second that has a 429, and grows back in the others."""

    def __init__(
        self,
        workers: int,
        stats: Stats,
        steady: Clock,
        term: Term,
        limiter: TokenBucket | None = None,
        pipelining: Pipelining | None = None,
    ) -> None:
        self._steady, self._term, self._pipelining = steady, term, pipelining
        self.queues: list[_Line] = []
        self.concurrency = float(workers)
        self._workers, self._stats, self._limiter = workers, stats, limiter
        self._regular: list[_Line] = []
        self._spare: list[WorkQueue[Any]] = []
        self._idle: list[asyncio.Future[None]] = []
        self._busy = self._turn = 0
        self._throttled_until = -math.inf

    def queue(
        self,
        name: str,
        sync: Callable[[K], Awaitable[bool | None]],
        clock: Clock | None = None,
        *,
        spare: bool = False,
    ) -> WorkQueue[K]:
        """Add a queue. Regular ones take turns; a spare one runs only when they are empty.

        `sync` decides from the latest state and sends. It returns True if it wrote, and raises
        Unavailable to be retried. The queue's deadlines are on `clock`, or else the steady one.
        """
        queue = WorkQueue(name, sync, self._wake, clock or self._steady, self._steady)
        self.queues.append(queue)
        (self._spare if spare else self._regular).append(queue)
        return queue

    def batches(
        self,
        queue: WorkQueue[Any],
        sync: Callable[[list[T]], Awaitable[int]],
        is_wanted: Callable[[T], bool],
        *,
        spread: float = 1,
        most_runs: float = math.inf,
    ) -> Batches[T]:
        """Add a line beside a queue. `sync` returns how many writes landed, and retries nothing."""
        line = Batches(
            queue, sync, is_wanted, self._wake, self._steady, spread=spread, most_runs=most_runs
        )
        self.queues.append(line)
        self._regular.append(line)
        return line

    def back_off(self, queue: WorkQueue[K], key: K, error: Unavailable) -> None:
        error.report(f"write {queue.name}")
        # A 403 may be about this one object, as when a policy forbids it.
        queue.failed(key, error.retry_after, any_key_would=error.status != 403)
        if error.status == 429 and (now := self._steady.now()) >= self._throttled_until:
            self._throttled_until = now + _THROTTLE_SECONDS
            self.concurrency = max(self.concurrency / 2, _MIN_CONCURRENCY)

    @property
    def is_full(self) -> bool:
        return self._busy >= self.concurrency

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            for _ in range(self._workers):
                group.create_task(self._work())

    def _wake(self) -> None:
        if self._idle and not self.is_full and not (idle := self._idle.pop()).done():
            idle.set_result(None)

    def _take(self) -> tuple[_Line, Any, float] | None:
        if self.is_full:
            return None
        for _ in self._regular:
            self._turn = (self._turn + 1) % len(self._regular)
            line = self._regular[self._turn]
            if isinstance(line, WorkQueue):
                taken = line.take(self.concurrency)
            else:
                taken = line.take(self.concurrency, self._pipelining)
            if taken:
                return line, *taken
        for queue in self._spare:
            if taken := queue.take(self.concurrency):
                return queue, *taken
        return None

    async def _work(self) -> None:
        loop, spent = asyncio.get_running_loop(), 0.0
        while True:
            if not self._term.open:
                await self._term.wait()
            if self._limiter:
                # Wait before deciding, so that what is sent is not already stale.
                await self._limiter.wait()
            taken = self._take()
            if taken is None:
                self._idle.append(idle := loop.create_future())
                await idle
                continue
            self._busy += 1
            started = self._steady.now()
            line, keys, ready_since = taken
            if isinstance(line, WorkQueue):
                wrote = await self._sync(line, keys, ready_since)
            else:
                wrote = await self._sync_batch(line, keys, ready_since)
            self._busy -= 1
            spent = 0.0 if wrote else spent + self._steady.now() - started
            if spent > _TURN_SECONDS:
                spent = 0.0
                await asyncio.sleep(0)

    async def _sync(self, queue: WorkQueue[Any], key: Any, ready_since: float) -> bool:
        wrote = False
        try:
            if wrote := bool(await queue.sync(key)):
                self._stats.write_latency[queue.name].observe(self._steady.now() - ready_since)
        except Unavailable as error:
            self.back_off(queue, key, error)
            return False
        except ApiError as error:
            # An admission policy can change its mind without any event on the object.
            warn_sparingly(
                (queue.name, error.status), "a write was refused", kind=queue.name, cause=error
            )
            queue.failed(key)
            return False
        except OddObject as error:
            self._stats.skip(f"one of the {queue.name}: {error}")
        except Exception as error:
            self._stats.fault(f"write {queue.name}", error)
            queue.failed(key)
            return False
        queue.done(key)
        self._widen(1)
        return wrote

    async def _sync_batch(self, line: Batches[T], keys: list[T], ready_since: float) -> bool:
        writes = 0
        try:
            writes = await line.sync(keys)
        except Exception as error:
            self._stats.fault(f"write {line.name}", error)
        line.done(keys)
        if writes:
            self._stats.write_latency[line.name].observe(self._steady.now() - ready_since, writes)
            self._widen(writes)
        return writes > 0

    def _widen(self, successes: int) -> None:
        if self.concurrency < self._workers and self._steady.now() >= self._throttled_until:
            grown = self.concurrency + successes * _GROWTH_PER_SUCCESS
            self.concurrency = min(grown, self._workers)
            self._wake()
