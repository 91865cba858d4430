"""Follows which nodes are Ready, and which of those the node controller has yet to open."""

from collections.abc import Callable

from kwokfast.kube.objects.accessors import conditions_by_type
from kwokfast.kube.objects.types import Object

NOT_READY_TAINTS = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")


class NodeLog:
    """`on_change` is told of each change that can move pods, which one to the image list is not."""

    def __init__(self, on_change: Callable[[], None]) -> None:
        self._on_change = on_change
        self._states: dict[str, tuple[bool, list[Object]]] = {}
        self.names: dict[str, str] = {}
        self.ready: set[str] = set()
        self.tainted: set[str] = set()  # Ready, but not yet open to pods
        self.fallen: set[str] = set()  # the names of those that were Ready and then were not

    def on_node(self, uid: str, node: Object | None) -> None:
        is_ready, taints = False, list[Object]()
        if node:
            self.names[uid] = node["metadata"]["name"]
            is_ready = conditions_by_type(node["status"]).get("Ready", {}).get("status") == "True"
            taints = node["spec"].get("taints") or []
        if self._states.get(uid) == (is_ready, taints):
            return
        self._states[uid] = is_ready, taints
        if node and uid in self.ready and not is_ready:
            self.fallen.add(self.names[uid])
        closed = is_ready and any(each["key"] in NOT_READY_TAINTS for each in taints)
        (self.ready.add if is_ready else self.ready.discard)(uid)
        (self.tainted.add if closed else self.tainted.discard)(uid)
        self._on_change()

    def other_taints(self, uid: str) -> list[Object]:
        return [each for each in self._states[uid][1] if each["key"] not in NOT_READY_TAINTS]
