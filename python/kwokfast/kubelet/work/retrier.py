"""Calls the handlers of watch events. A malformed object is skipped, and our own bug retried."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVarTuple

from kwokfast.clock import Clock
from kwokfast.errors import MalformedObject
from kwokfast.kube.pacing import backoff
from kwokfast.kubelet.work.stats import Stats
from kwokfast.kubelet.work.timers import Timers

Ts = TypeVarTuple("Ts")


class HandlerRetrier:
    """A change that we fail on is applied again and again, until it works or a newer one comes."""

    def __init__(self, stats: Stats, steady: Clock) -> None:
        self.skip = stats.skip
        self._stats, self._steady = stats, steady
        self._failed: dict[Hashable, tuple[str, Callable[..., None], tuple[Any, ...], int]] = {}
        self._timers: Timers[Hashable] = Timers(steady, self._retry)

    def apply(self, what: str, key: Hashable, change: Callable[[*Ts], None], *given: *Ts) -> None:
        """`change` may have been half done when it is called again."""
        earlier = self._failed.pop(key, None) if self._failed else None
        if earlier:
            self._timers.cancel(key)
        try:
            change(*given)
        except MalformedObject as error:
            self.skip(f"{what}: {error}")
        except Exception as error:
            self._stats.fault(f"apply a change to {what}", error)
            failures = earlier[-1] + 1 if earlier else 1
            self._failed[key] = what, change, given, failures
            self._timers.set(key, self._steady.now() + backoff(failures))

    def guard(self, what: str, handle: Callable[[*Ts], None]) -> Callable[[*Ts], None]:
        """Wrap a watch's handler, whose last argument is the object and whose others name it."""

        def guarded(*given: *Ts) -> None:
            names: tuple[Any, ...] = given
            self.apply(what, (handle, *names[:-1]), handle, *given)

        return guarded

    def _retry(self, key: Hashable) -> None:
        what, change, given, _ = self._failed[key]
        self.apply(what, key, change, *given)
