"""Pods that wait for something, grouped by what they wait for."""

from collections.abc import Hashable
from typing import Generic, TypeVar

from kwokfast.work.memory import shrink_if_empty

G = TypeVar("G", bound=Hashable)


class WaitingRoom(Generic[G]):
    def __init__(self) -> None:
        self._groups: dict[G, dict[int, tuple[float, ...]]] = {}
        self._groups_of: dict[int, list[G]] = {}

    def enter(self, key: int, group: G, rank: tuple[float, ...] = ()) -> None:
        members = self._groups.setdefault(group, {})
        if key not in members:
            self._groups_of.setdefault(key, []).append(group)
        members[key] = rank

    def leave(self, key: int) -> None:
        for group in self._groups_of.pop(key, ()):
            del self._groups[group][key]
            if not self._groups[group]:
                del self._groups[group]
        shrink_if_empty(self._groups_of)

    def call_first(self, group: G) -> list[int]:
        """Remove and return the pod that has waited longest, if any."""
        return self._call([next(iter(self._groups[group]))] if group in self._groups else [])

    def call_all(self, group: G) -> list[int]:
        """Remove and return the whole group, the lowest rank first."""
        members = self._groups.get(group)
        return self._call(sorted(members, key=members.__getitem__)) if members else []

    def _call(self, keys: list[int]) -> list[int]:
        for key in keys:
            self.leave(key)
        return keys
