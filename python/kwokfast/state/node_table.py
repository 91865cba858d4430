"""The nodes that we know by name, and whether we may write for each."""

import time
from collections.abc import Callable

import orjson

from kwokfast.kube.types import Object
from kwokfast.logs import warn_sparingly
from kwokfast.rules.node import STATE_ANNOTATION, NodeFacts, NodeRules
from kwokfast.rules.objects import annotations


class Node:
    """A node name. It lives while the node is ours or any pod is bound to the name."""

    __slots__ = ("claimed", "cpu", "deleted", "facts", "memory", "name", "pods", "seen_at", "uid")

    def __init__(self, name: str) -> None:
        self.name = name
        self.uid = ""  # empty unless the node is ours
        self.deleted = False  # it was ours until it was deleted
        self.claimed = False  # no other kubelet holds its lease
        self.facts = NodeFacts()
        self.seen_at = 0.0
        self.pods = self.cpu = self.memory = 0

    @property
    def up(self) -> bool:
        """Whether the node's simulated kubelet is running."""
        return self.claimed and not self.facts.state


# Called on every change to a node, with its new object if that is what changed.
Observer = Callable[[Node, Object | None, bytes], None]


class Roster:
    def __init__(self, rules: NodeRules, *, needs_claim: bool) -> None:
        self.nodes: dict[str, Node] = {}
        self.observers: list[Observer] = []
        self._rules, self._needs_claim = rules, needs_claim

    def update(self, name: str, body: bytes) -> None:
        resource = orjson.loads(body)
        uid = resource["metadata"]["uid"]
        if (known := self.nodes.get(name)) and known.uid not in ("", uid):
            self.drop(name, deleted=True)
        seen_at = known.seen_at if known and known.uid else time.time()
        facts = self._rules.facts(resource, seen_at)
        node = self.place(name)
        if not node.uid:
            node.uid, node.deleted, node.claimed = uid, False, not self._needs_claim
        node.facts, node.seen_at = facts, seen_at
        if not facts.state and (state := annotations(resource).get(STATE_ANNOTATION)):
            warn_sparingly(
                STATE_ANNOTATION,
                f"ignoring {STATE_ANNOTATION}: it must be down or shutdown",
                node=name,
                value=state[:64],
            )
        self._notify(node, resource, body)

    def drop(self, name: str, *, deleted: bool) -> None:
        if node := self.nodes.get(name):
            node.uid, node.claimed, node.deleted = "", False, deleted and node.claimed
            self._notify(node)
            self.tidy(node)

    def set_claimed(self, node: Node, claimed: bool) -> None:
        if node.claimed != claimed:
            node.claimed = claimed
            self._notify(node)

    def place(self, name: str) -> Node:
        if (node := self.nodes.get(name)) is None:
            node = self.nodes[name] = Node(name)
        return node

    def tidy(self, node: Node) -> None:
        if not node.uid and not node.pods:
            del self.nodes[node.name]

    def _notify(self, node: Node, resource: Object | None = None, body: bytes = b"") -> None:
        for observe in self.observers:
            observe(node, resource, body)
