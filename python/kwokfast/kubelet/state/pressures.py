"""The pressures that have been found on nodes, and the pods that are to be evicted for them."""

from kwokfast.kubelet.rules.node import pressure
from kwokfast.kubelet.state.node_table import TrackedNode


class Pressures:
    """`nodes.evictions` writes this, and the parts that write statuses read it."""

    def __init__(self) -> None:
        self._found: dict[str, pressure.Pressures] = {}
        self.evictions: dict[int, str] = {}  # each pod's message

    def of(self, node: TrackedNode) -> pressure.Pressures:
        asked, found = node.facts.pressures_asked, self._found.get(node.name)
        return asked | found if found else asked

    def observe(self, name: str, found: pressure.Pressures) -> bool:
        """Return whether that is a change."""
        before = self._found.pop(name, pressure.NO_PRESSURE)
        if found:
            self._found[name] = found
        return before != found
