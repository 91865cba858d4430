"""Workers that take keys from work queues, reconcile them and retry what fails.

Leases have a pool of their own, so that a renewal never waits behind a status write.
"""

import asyncio
import functools
import math
from collections.abc import Awaitable, Callable
from typing import Any

from kwokfast.clock import Clock
from kwokfast.errors import MalformedObject
from kwokfast.kube.errors import ApiError
from kwokfast.kube.fence import LeaderFence
from kwokfast.kube.pacing import TokenBucket
from kwokfast.kube.pipelining import BATCH_SECONDS, Pipelining
from kwokfast.kubelet.work.batches import BatchQueue, T
from kwokfast.kubelet.work.queue import WorkQueue, Write
from kwokfast.kubelet.work.stats import Stats
from kwokfast.kubelet.work.timers import K
from kwokfast.logs import warn_sparingly

# Keys that need no request never yield by themselves.
_TURN_SECONDS = 0.002
_MIN_CONCURRENCY = 2
# The 429s of one such spell are answers to the same burst, and count as one.
_THROTTLE_SECONDS = 1.0
_GROWTH_PER_SUCCESS = 0.25

_AnyQueue = WorkQueue[Any] | BatchQueue[Any]
_Turn = tuple[_AnyQueue, Any, float]  # a queue, its key or keys, and since when they were ready


class WorkerPool:
    """Concurrency halves for each second that has a 429, and grows back in the others."""

    def __init__(
        self,
        workers: int,
        stats: Stats,
        steady: Clock,
        fence: LeaderFence,
        limiter: TokenBucket | None = None,
        pipelining: Pipelining | None = None,
    ) -> None:
        self._steady, self._fence, self._pipelining = steady, fence, pipelining
        self.queues: list[_AnyQueue] = []
        self.concurrency = float(workers)
        self._workers, self._stats, self._limiter = workers, stats, limiter
        self._idle: list[asyncio.Future[None]] = []
        self._busy = self._turn = 0
        self._throttled_until = -math.inf
        self._drained: asyncio.Event | None = None

    def queue(
        self,
        name: str,
        reconcile: Callable[[K], Awaitable[bool | None]],
        clock: Clock | None = None,
        group_size: Callable[[], int] = lambda: 1,
    ) -> WorkQueue[K]:
        """Add a queue. All take turns.

        `reconcile` decides from the latest state and sends. It returns True if it wrote, and raises
        ApiError to be retried. The queue's deadlines are on `clock`, or else the steady one.
        `group_size` says how many keys one worker may take at once, as their writes go together.
        """
        return self.deciding_queue(
            name, lambda key: functools.partial(reconcile, key), clock, group_size
        )

    def deciding_queue(
        self,
        name: str,
        decide: Callable[[K], Write | None],
        clock: Clock | None,
        group_size: Callable[[], int],
    ) -> WorkQueue[K]:
        """As `queue`, where many keys need no request. Those then need no task either."""
        steady = self._steady
        queue = WorkQueue(name, decide, self._wake, clock or steady, steady, group_size)
        self.queues.append(queue)
        return queue

    def batches(
        self,
        queue: WorkQueue[Any],
        reconcile: Callable[[list[T]], Awaitable[int]],
        is_wanted: Callable[[T], bool],
        *,
        spread: float = 1,
        most_runs: float = math.inf,
        longest: float = BATCH_SECONDS,
    ) -> BatchQueue[T]:
        """Add a batch queue. `reconcile` returns how many writes landed, and retries nothing."""
        source = BatchQueue(
            queue,
            reconcile,
            is_wanted,
            self._wake,
            self._steady,
            spread=spread,
            most_runs=most_runs,
            longest=longest,
        )
        self.queues.append(source)
        return source

    def back_off(self, queue: WorkQueue[K], key: K, error: ApiError) -> None:
        """Have the key tried again, whatever the error: an admission policy may change."""
        if not error.is_retryable:
            subject = (queue.name, error.status)
            warn_sparingly(subject, "a write was refused", kind=queue.name, cause=error)
            queue.failed(key)
            return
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

    async def drain(self) -> None:
        """Take no more keys, and return once those that were taken are done."""
        self._drained = asyncio.Event()
        if self._busy:
            await self._drained.wait()

    def _wake(self) -> None:
        if self._idle and not self.is_full and not (idle := self._idle.pop()).done():
            idle.set_result(None)

    def _take(self) -> _Turn | None:
        if self.is_full or self._drained:
            return None
        for source in self.queues[self._turn :] + self.queues[: self._turn]:
            if source.ready and (turn := self._take_from(source)):
                self._turn = self.queues.index(source) + 1
                return turn
        return None

    def _take_from(self, source: _AnyQueue) -> _Turn | None:
        if isinstance(source, WorkQueue):
            taken = source.take(self.concurrency)
        else:
            taken = source.take(self.concurrency, self._pipelining)
        return (source, *taken) if taken else None

    async def _rest(self) -> None:
        self._idle.append(idle := asyncio.get_running_loop().create_future())
        await idle

    async def _work(self) -> None:
        spent = 0.0
        while True:
            if not self._fence.open:
                await self._fence.wait()
            if self._limiter:
                # Wait before deciding, so that what is sent is not already stale.
                await self._limiter.wait()
            taken = self._take()
            if taken is None:
                await self._rest()
                continue
            self._busy += 1
            started = self._steady.now()
            source, keys, ready_since = taken
            if isinstance(source, WorkQueue):
                wrote = await self._reconcile_group(source, keys, ready_since)
            else:
                wrote = await self._reconcile_batch(source, keys, ready_since)
            self._busy -= 1
            if self._drained and not self._busy:
                self._drained.set()
            spent = 0.0 if wrote else spent + self._steady.now() - started
            if spent > _TURN_SECONDS:
                spent = 0.0
                await asyncio.sleep(0)

    async def _reconcile_group(self, queue: WorkQueue[Any], first: Any, since: float) -> bool:
        writes = []
        for key, ready_since in ((first, since), *queue.take_riders(self.concurrency)):
            try:
                if write := queue.decide(key):
                    writes.append((queue, key, ready_since, write))
                else:
                    queue.done(key)
                    self._widen(1)
            except Exception as error:
                self._on_error(queue, key, error)
        if len(writes) > 1:
            return any(await asyncio.gather(*(self._write(*each) for each in writes)))
        return bool(writes) and await self._write(*writes[0])

    async def _write(self, queue: WorkQueue[Any], key: Any, since: float, write: Write) -> bool:
        try:
            if wrote := bool(await write()):
                self._stats.write_latency[queue.name].observe(self._steady.now() - since)
        except Exception as error:
            self._on_error(queue, key, error)
            return False
        queue.done(key)
        self._widen(1)
        return wrote

    def _on_error(self, queue: WorkQueue[Any], key: Any, error: Exception) -> None:
        if isinstance(error, ApiError):
            self.back_off(queue, key, error)
        elif isinstance(error, MalformedObject):
            self._stats.skip(f"one of the {queue.name}: {error}")
            queue.done(key)
        else:
            self._stats.fault(f"write {queue.name}", error)
            queue.failed(key)

    async def _reconcile_batch(
        self, source: BatchQueue[T], keys: list[T], ready_since: float
    ) -> bool:
        writes = 0
        try:
            writes = await source.reconcile(keys)
        except Exception as error:
            self._stats.fault(f"write {source.name}", error)
        source.done(keys)
        if writes:
            self._stats.write_latency[source.name].observe(self._steady.now() - ready_since, writes)
            self._widen(writes)
        return writes > 0

    def _widen(self, successes: int) -> None:
        if self.concurrency < self._workers and self._steady.now() >= self._throttled_until:
            grown = self.concurrency + successes * _GROWTH_PER_SUCCESS
            self.concurrency = min(grown, self._workers)
            self._wake()
