"""Connects the node and pod watches to the Rust store."""

import time
from collections.abc import Callable

from kwokfast._core import Store


class StoreSink:
    """Passes one resource's bytes to the store, then has the changes collected."""

    def __init__(self, store: Store, resource: str, collect: Callable[[], None]) -> None:
        self._store, self._resource, self._collect = store, resource, collect

    def begin_list(self) -> None:
        self._store.begin_list(self._resource)

    def list_page(self, body: bytes) -> tuple[str, str]:
        self._store.advance(time.time())
        position = self._store.list_page(self._resource, body)
        self._collect()
        return position

    def end_list(self) -> None:
        self._store.end_list(self._resource)
        self._collect()

    def begin_watch(self) -> None:
        self._store.begin_watch(self._resource)

    def feed(self, chunk: bytes) -> tuple[str, str | None]:
        self._store.advance(time.time())
        progress = self._store.feed(self._resource, chunk)
        self._collect()
        return progress
