"""Starts and stops containers' downloads in the index, and remembers when each ended."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol

from kwokfast._core import Store
from kwokfast.clock import Alarm, Clock
from kwokfast.kubelet.rules.node_view import DownloadKey, PodPlan


class DownloadListener(Protocol):
    def on_download(self, pod_key: int, began: float, ended: float, fetched: int) -> None: ...


@dataclass(slots=True)
class _TrackedDownload:
    pod_key: int
    key: DownloadKey
    node_name: str
    number: int
    began: float
    ended_at: float = math.inf


class DownloadTracker:
    """A pod's downloads go when it settles or is deleted.

    `notify` has the dispatcher move the index's clock on, and then call `take_ended`.
    """

    def __init__(
        self,
        store: Store,
        clock: Clock,
        wake_pod: Callable[[int], None],
        wake_node: Callable[[str], None],
        notify: Callable[[], None],
        listener: DownloadListener | None = None,
    ) -> None:
        self._store, self._clock, self._listener = store, clock, listener
        self._wake_pod, self._wake_node, self._notify = wake_pod, wake_node, notify
        self._by_pod: dict[int, dict[DownloadKey, _TrackedDownload]] = {}
        self._under_way: dict[int, _TrackedDownload] = {}
        self._alarm = Alarm(clock, notify)

    def end_of(self, pod_key: int, key: DownloadKey) -> float | None:
        tracked = self._by_pod.get(pod_key, {}).get(key)
        return tracked.ended_at if tracked else None

    def follow(self, pod_key: int, node_name: str, plan: PodPlan) -> None:
        own, now = self._by_pod.setdefault(pod_key, {}), self._clock.now()
        self._store.advance(now)
        for key in own.keys() & plan.stopped_downloads:
            self._withdraw(own[key])
        for key, download in plan.downloads.items():
            if key not in own:
                # The run before stays, as the pod's status can show it for a moment more.
                own.pop(DownloadKey(key.container, key.run - 2), None)
                number = self._store.start_download(node_name, download)
                tracked = _TrackedDownload(pod_key, key, node_name, number, now)
                own[key] = self._under_way[number] = tracked
        self._notify()

    def forget(self, pod_key: int) -> None:
        for tracked in self._by_pod.pop(pod_key, {}).values():
            self._withdraw(tracked)

    def take_ended(self) -> None:
        if self._under_way:
            self.note_ended()
            if (due := self._store.next_deadline()) is not None:
                self._alarm.set(due)

    def note_ended(self) -> None:
        for number, ended_at, fetched in self._store.take_ended_downloads():
            if (tracked := self._under_way.pop(number, None)) is None:
                continue
            self._wake_pod(tracked.pod_key)
            if ended_at is None:
                self._by_pod[tracked.pod_key].pop(tracked.key, None)
                continue
            tracked.ended_at = ended_at
            self._wake_node(tracked.node_name)
            if self._listener:
                self._listener.on_download(tracked.pod_key, tracked.began, ended_at, fetched)

    def scratch_copy(
        self, pod_key: int, store: Store, clock: Clock, wake_pod: Callable[[int], None]
    ) -> "DownloadTracker":
        """Return one that follows only this pod, in a copy of the store."""
        copy = DownloadTracker(store, clock, wake_pod, lambda _name: None, lambda: None)
        own = {key: replace(it) for key, it in self._by_pod.get(pod_key, {}).items()}
        copy._by_pod[pod_key] = own
        copy._under_way = {it.number: it for it in own.values() if it.number in self._under_way}
        return copy

    def _withdraw(self, tracked: _TrackedDownload) -> None:
        if self._under_way.pop(tracked.number, None):
            self._store.advance(self._clock.now())
            self._store.withdraw_download(tracked.node_name, tracked.number)
            # Other transfers now go faster, and its own end may be waiting to be taken.
            self.note_ended()
            self._notify()
