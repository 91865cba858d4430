"""A queue of keys. A burst on one key is one run, and no key runs twice at once."""

import math
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Generic

from kwokfast.clock import Clock
from kwokfast.kube.pacing import MAX_BACKOFF, backoff
from kwokfast.kubelet.work.memory import shrink_if_empty
from kwokfast.kubelet.work.timers import K, Timers

# After a failure, its queue may use one worker fewer for this long. That bounds the rate of retries
# whatever the number of keys, and holds up no other queue.
_REST_SECONDS = 0.25

Write = Callable[[], Awaitable[bool | None]]  # sends, and returns True if that changed anything


class WorkQueue(Generic[K]):
    """Holds each key at most once, with at most one timer, so its objects bound its size.

    Deadlines are on `clock`, and back-off is on `steady`.
    """

    def __init__(
        self,
        name: str,
        decide: Callable[[K], Write | None],
        wake: Callable[[], None],
        clock: Clock,
        steady: Clock,
        group_size: Callable[[], int],
    ) -> None:
        self.name, self.decide, self._group_size = name, decide, group_size
        self._wake, self._steady = wake, steady
        # `ready` has the keys that must run, and since when. The two deques only give their
        # order, and may still hold keys that have been forgotten.
        self.ready: dict[K, float] = {}
        self._fresh: deque[K] = deque()
        self._retries: deque[K] = deque()
        self._running: set[K] = set()
        self._riders: set[K] = set()  # those running keys that have no worker of their own
        self._failures: dict[K, int] = {}
        self._deadlines = Timers(clock, self.add)
        self._backing_off = Timers(steady, self.add)
        self._workers_resting = self._workers_off_retries = 0

    def __len__(self) -> int:
        """Count the keys that are ready, running or waiting to be retried."""
        idle = sum(key not in self.ready for key in self._running)
        return len(self.ready) + idle + len(self._backing_off.due)

    def __contains__(self, key: K) -> bool:
        """Whether the key is ready or running."""
        return key in self.ready or key in self._running

    def oldest_wait(self) -> float:
        now = self._steady.now()
        return now - next(iter(self.ready.values()), now)

    def add(self, key: K) -> None:
        """Run `key` soon; if it is running, once more; if it has failed, after its back-off."""
        if key in self.ready or key in self._backing_off.due:
            return
        self.ready[key] = self._steady.now()
        if key not in self._running:
            (self._retries if key in self._failures else self._fresh).append(key)
            self._wake()

    def add_at(self, key: K, at: float) -> None:
        """Run `key` at that time, unless it has an earlier deadline."""
        self._deadlines.set(key, at)

    def forget(self, key: K) -> None:
        """Drop all that is held of a key. A run that has begun goes on."""
        self._deadlines.cancel(key)
        if self._failures.pop(key, None):
            self._backing_off.cancel(key)
        if self.ready.pop(key, None) is not None:
            self._tidy()

    def free_workers(self, workers: float) -> float:
        return workers - len(self._running) + len(self._riders) - self._workers_resting

    def take(self, workers: float) -> tuple[K, float] | None:
        """Return the next key and when it became ready. Fresh work goes before retries."""
        if (workers := self.free_workers(workers)) <= 0:
            return None
        while line := self._fresh or (workers > self._workers_off_retries and self._retries):
            if (key := line.popleft()) in self.ready and key not in self._running:
                self._running.add(key)
                ready_since = self.ready.pop(key)
                self._tidy()
                return key, ready_since
        return None

    def take_riders(self, workers: float) -> list[tuple[K, float]]:
        """Return more keys for a worker that has taken one, if there are enough for all workers."""
        if self._failures or len(self.ready) < workers:
            return []
        count = min(self._group_size() - 1, int(len(self.ready) / workers))
        riders = list(filter(None, (self.take(math.inf) for _ in range(count))))
        self._riders.update(key for key, _ in riders)
        return riders

    def done(self, key: K) -> None:
        self._running.discard(key)
        self._riders.discard(key)
        if self._failures:
            self._failures.pop(key, None)
        if key in self.ready:
            self._fresh.append(key)
            self._wake()

    def failed(self, key: K, retry_after: float = 0.0, *, any_key_would: bool = False) -> None:
        """Retry later. Fresh keys are slowed down too only if `any_key_would` have failed."""
        self._running.discard(key)
        self._riders.discard(key)
        self.ready.pop(key, None)
        self._deadlines.cancel(key)
        now = self._steady.now()
        failures = self._failures[key] = self._failures.get(key, 0) + 1
        self._backing_off.set(key, now + backoff(failures, retry_after))

        def rest_workers(count: int) -> None:
            if any_key_would:
                self._workers_resting += count
            else:
                self._workers_off_retries += count
            self._wake()

        rest_workers(1)
        rest = min(max(retry_after, _REST_SECONDS), MAX_BACKOFF)
        self._steady.call_at(now + rest, lambda: rest_workers(-1))

    def _tidy(self) -> None:
        """Drop forgotten keys from the deques once they are the greater part."""
        shrink_if_empty(self.ready)
        if len(self._fresh) + len(self._retries) > 2 * len(self.ready):
            self._fresh, self._retries = (
                deque(key for key in dict.fromkeys(line) if key in self.ready)
                for line in (self._fresh, self._retries)
            )
