"""Keys that need another look. One part marks them, and the dispatcher passes them on."""

from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")


class DirtySet(Generic[T]):
    """Holds keys until the dispatcher, which `notify` wakes, takes them."""

    def __init__(self, notify: Callable[[], None]) -> None:
        self.waiting: dict[T, None] = {}
        self._notify = notify

    def add(self, key: T) -> None:
        self.waiting[key] = None
        self._notify()

    def take(self) -> dict[T, None]:
        taken, self.waiting = self.waiting, {}
        return taken
