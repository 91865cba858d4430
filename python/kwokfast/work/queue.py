"""A queue of keys. A burst on one key is one run, and no key runs twice at once."""

import asyncio
import heapq
import itertools
import time
from collections import deque
from collections.abc import Awaitable, Callable, Hashable
from typing import Generic, TypeVar

from kwokfast.kube.pacing import backoff
from kwokfast.work.memory import shrink_if_empty

K = TypeVar("K", bound=Hashable)


class WorkQueue(Generic[K]):
    """Holds each key at most once, with at most one timer, so its objects bound its size."""

    def __init__(
        self, name: str, sync: Callable[[K], Awaitable[bool | None]], wake: Callable[[], None]
    ) -> None:
        self.name, self.sync = name, sync
        self._wake = wake
        self._loop = asyncio.get_running_loop()
        # A key in `_wanted` is in one of the two deques, unless it is running.
        self._wanted: dict[K, float] = {}
        self._fresh: deque[K] = deque()
        self._retries: deque[K] = deque()
        self._running: set[K] = set()
        self._failures: dict[K, int] = {}
        self._backing_off: set[K] = set()
        # `_due` is the truth; the heap may hold stale deadlines.
        self._due: dict[K, float] = {}
        self._heap: list[tuple[float, int, K]] = []
        self._sequence = itertools.count()
        self._timer: asyncio.TimerHandle | None = None
        self._timer_due = 0.0

    def __len__(self) -> int:
        """Count the keys that are ready, running or waiting to be retried."""
        return len(self._fresh) + len(self._retries) + len(self._running) + len(self._backing_off)

    def oldest_wait(self) -> float:
        waiting = [self._wanted[keys[0]] for keys in (self._fresh, self._retries) if keys]
        return time.monotonic() - min(waiting) if waiting else 0.0

    def add(self, key: K) -> None:
        """Run `key` soon; if it is running, once more; if it has failed, after its back-off."""
        if key in self._wanted or key in self._backing_off:
            return
        self._wanted[key] = time.monotonic()
        if key not in self._running:
            (self._retries if key in self._failures else self._fresh).append(key)
            self._wake()

    def add_after(self, key: K, delay: float) -> None:
        """Run `key` in `delay` seconds, unless it has an earlier deadline."""
        due = time.monotonic() + delay
        if key in self._backing_off or self._due.get(key, due) < due:
            return
        self._due[key] = due
        heapq.heappush(self._heap, (due, next(self._sequence), key))
        if self._timer is None or due < self._timer_due:
            self._arm()

    def forget(self, key: K) -> None:
        """Drop the timer and back-off of a key whose object is gone."""
        self._due.pop(key, None)
        self._failures.pop(key, None)
        self._backing_off.discard(key)
        if len(self._heap) > 2 * len(self._due) + 1024:
            self._heap = [timer for timer in self._heap if self._due.get(timer[2]) == timer[0]]
            heapq.heapify(self._heap)

    def take(self) -> tuple[K, float] | None:
        """Return the next key and when it became ready. Fresh work goes before retries."""
        keys = self._fresh or self._retries
        if not keys:
            return None
        key = keys.popleft()
        self._running.add(key)
        ready_since = self._wanted.pop(key)
        shrink_if_empty(self._wanted)
        return key, ready_since

    def done(self, key: K) -> None:
        self._running.discard(key)
        if self._failures:
            self._failures.pop(key, None)
        if key in self._wanted:
            self._fresh.append(key)
            self._wake()

    def failed(self, key: K, retry_after: float) -> None:
        self._running.discard(key)
        self._wanted.pop(key, None)
        self._due.pop(key, None)
        failures = self._failures[key] = self._failures.get(key, 0) + 1
        self.add_after(key, backoff(failures, retry_after))
        self._backing_off.add(key)

    def _arm(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer_due = self._heap[0][0]
        # The loop's timers count whole milliseconds, and must not fire early.
        self._timer = self._loop.call_later(self._timer_due - time.monotonic() + 0.001, self._fire)

    def _fire(self) -> None:
        self._timer = None
        now, heap = time.monotonic(), self._heap
        while heap and heap[0][0] <= now:
            due, _, key = heapq.heappop(heap)
            if self._due.get(key) == due:
                del self._due[key]
                self._backing_off.discard(key)
                self.add(key)
        if heap:
            self._arm()
