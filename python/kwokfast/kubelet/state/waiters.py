"""Pods that wait for something, grouped by what they wait for."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence

from kwokfast.kubelet.rules.node.addresses import Bounds
from kwokfast.kubelet.state.node_table import TrackedNode
from kwokfast.kubelet.work.memory import shrink_if_empty

FOR_THE_LIST = "the list"  # the group of pods that wait until all pods have been listed again


def for_node(node: TrackedNode) -> Hashable:
    """The group of pods that wait for their node to be up."""
    return node


def for_room(node: TrackedNode) -> Hashable:
    """The group of pods that wait for room on their node, to grow into."""
    return "room", node


def for_address(bounds: Bounds) -> Hashable:
    """The group of pods that wait for an address in a range."""
    return bounds


class WaitingPods:
    """A pod is here from the decision that it must wait until it is called, or decided on again."""

    def __init__(self, wake_pod: Callable[[int], None]) -> None:
        self._wake_pod = wake_pod
        self._groups: dict[Hashable, OrderedDict[int, tuple[float, ...]]] = {}
        self._groups_of: dict[int, Sequence[Hashable]] = {}
        self._turns: dict[int, tuple[Hashable, Callable[[], bool]]] = {}

    def wait(self, key: int, groups: Sequence[Hashable], rank: tuple[float, ...] = ()) -> None:
        """Have the pod wait in these groups and no other. It keeps its place where it has one."""
        for group in self._groups_of.pop(key, ()):
            if group not in groups:
                del self._groups[group][key]
                if not self._groups[group]:
                    del self._groups[group]
        if groups:
            self._groups_of[key] = tuple(dict.fromkeys(groups))
            for group in groups:
                self._groups.setdefault(group, OrderedDict())[key] = rank
        # A pod that had its turn and must wait again shows that the others must too.
        if self._turns and (turn := self._turns.pop(key, None)) and turn[0] not in groups:
            self.call_first(*turn)

    def leave(self, key: int) -> None:
        if self._groups_of or self._turns:
            self.wait(key, ())
            shrink_if_empty(self._groups_of)

    def call_all(self, group: Hashable) -> None:
        """Wake the whole group, the lowest rank first."""
        if members := self._groups.get(group):
            for key in sorted(members, key=members.__getitem__):
                self.leave(key)
                self._wake_pod(key)

    def call_first(self, group: Hashable, is_free: Callable[[], bool]) -> None:
        """Wake the pod that has waited longest for a thing that only one can have.

        When that pod has been decided on, or has gone, the turn passes on while `is_free`.
        """
        if (members := self._groups.get(group)) and is_free():
            self.leave(key := next(iter(members)))
            self._turns[key] = group, is_free
            self._wake_pod(key)
