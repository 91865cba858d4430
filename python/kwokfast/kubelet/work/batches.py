"""A queue whose keys are reconciled many at a time, with no task or timer for each key."""

import math
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Any, Generic, TypeVar

from kwokfast.clock import Clock
from kwokfast.kube.pipelining import BATCH_SECONDS, Pipelining
from kwokfast.kubelet.work.queue import WorkQueue
from kwokfast.kubelet.work.timers import Timers

T = TypeVar("T")


class BatchQueue(Generic[T]):
    """Serves the usual case of a `WorkQueue` cheaply. A key that fails is retried in that queue.

    Removing one key from a deque is slow. So the owner only reports that some key is no longer
    needed, and once that is true of half of them, `is_wanted` sorts them all out in one pass.
    """

    def __init__(
        self,
        queue: WorkQueue[Any],
        reconcile: Callable[[list[T]], Awaitable[int]],
        is_wanted: Callable[[T], bool],
        wake: Callable[[], None],
        steady: Clock,
        *,
        spread: float,
        most_runs: float,
        longest: float,
    ) -> None:
        self.name, self.reconcile = queue.name, reconcile
        self._queue, self._is_wanted, self._wake, self._steady = queue, is_wanted, wake, steady
        self._spread, self._most_runs, self._longest = spread, most_runs, longest
        self.ready: deque[T] = deque()
        self._ready_since: deque[float] = deque()
        self._later: dict[float, list[T]] = {}
        self._deadlines = Timers(steady, self._on_deadline)
        self._unwanted = self._running = self._runs = 0

    def __len__(self) -> int:
        """Count the keys that are ready or running."""
        return len(self.ready) + self._running

    def oldest_wait(self) -> float:
        return self._steady.now() - self._ready_since[0] if self.ready else 0.0

    def add(self, key: T) -> None:
        now, times = self._steady.now(), self._ready_since
        self.ready.append(key)
        # Keys that come together share one number, as there may be a million.
        times.append(times[-1] if times and now - times[-1] < 0.001 else now)
        # A worker is already due for the keys before it, and `take` wakes the next.
        if len(self.ready) == 1:
            self._wake()

    def extend(self, keys: list[T], since: float | None = None) -> None:
        self.ready += keys
        self._ready_since += [since or self._steady.now()] * len(keys)
        if keys:
            self._wake()

    def add_at(self, key: T, at: float) -> None:
        """Keys that are given the same time, on the steady clock, share one deadline."""
        if at in self._later:
            self._later[at].append(key)
        else:
            self._later[at] = [key]
            self._deadlines.set(at, at)

    def note_unwanted(self) -> None:
        """Say that one key is wanted no longer."""
        self._unwanted += 1
        if 2 * self._unwanted >= len(self.ready):
            pairs = zip(self.ready, self._ready_since, strict=True)
            kept = {key: since for key, since in pairs if self._is_wanted(key)}
            self.ready, self._ready_since = deque(kept), deque(kept.values())
            self._unwanted = 0

    def take(self, workers: float, pipelining: Pipelining | None) -> tuple[list[T], float] | None:
        """Return as many keys as may be pipelined, and when the first became ready.

        Keys share a run only when `spread` runs, or the free workers, are too few for one each.
        A run may take as long as its first key has waited, up to `longest`.
        """
        if (workers := min(self._queue.free_workers(workers), self._most_runs) - self._runs) <= 0:
            return None
        seconds = min(max(BATCH_SECONDS, self.oldest_wait()), self._longest)
        depth = pipelining.depth_for(seconds) if pipelining else 1
        count = min(
            depth, math.ceil(len(self.ready) / max(min(workers, self._spread - self._runs), 1))
        )
        keys, since = [], self._ready_since[0]
        for _ in range(count):
            keys.append(self.ready.popleft())
            self._ready_since.popleft()
        self._running, self._runs = self._running + count, self._runs + 1
        if self.ready:
            self._wake()
        return keys, since

    def done(self, keys: list[T]) -> None:
        self._running, self._runs = self._running - len(keys), self._runs - 1

    def _on_deadline(self, at: float) -> None:
        self.extend(list(filter(self._is_wanted, self._later.pop(at))), at)
