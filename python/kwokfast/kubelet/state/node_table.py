"""The nodes that we know by name, and whether we may write for each."""

from kwokfast.config.annotations import PRESSURE, STATE, misspelt
from kwokfast.config.files.schema import suggestion
from kwokfast.config.settings import FAKE_NODE_ANNOTATION
from kwokfast.kube.objects.accessors import annotations
from kwokfast.kube.objects.types import Object
from kwokfast.kubelet.rules.node.pressure import KINDS, read_pressures
from kwokfast.kubelet.rules.node.status import NodeFacts, NodeRules
from kwokfast.logs import warn_sparingly


class TrackedNode:
    """A node name. It lives while the node is ours or any pod is bound to the name.

    `cpu` and `memory` belong to `capacity`. They are kept here to spare a table.
    """

    __slots__ = (
        "cpu",
        "deleted",
        "facts",
        "held",
        "memory",
        "name",
        "pods",
        "resource",
        "seen_at",
        "uid",
    )

    def __init__(self, name: str) -> None:
        self.name = name
        self.uid = ""  # empty unless the node is ours
        self.deleted = False  # we held it until it was deleted
        self.held = False  # it is ours, and no other kubelet has its lease
        self.facts = NodeFacts()
        self.resource: Object | None = None  # kept only if a usage rule reads it
        self.seen_at = 0.0
        self.pods = self.cpu = self.memory = 0

    @property
    def up(self) -> bool:
        """Whether the node's simulated kubelet is running."""
        return self.held and not self.facts.state


class NodeTable:
    """With `needs_lease`, a node is held only once its lease has been looked at."""

    def __init__(self, rules: NodeRules, *, needs_lease: bool, keeps_resources: bool) -> None:
        self.nodes: dict[str, TrackedNode] = {}
        self._rules, self._needs_lease = rules, needs_lease
        self._keeps_resources = keeps_resources

    def update(self, resource: Object, now: float) -> TrackedNode:
        """Take a new version of one of our nodes. Any namesake has been released."""
        name = resource["metadata"]["name"]
        known = self.nodes.get(name)
        seen_at = known.seen_at if known and known.uid else now
        facts = self._rules.facts(resource, seen_at)
        node = self._place(name)
        if not node.uid:
            node.uid, node.deleted = resource["metadata"]["uid"], False
            node.held = not self._needs_lease
        node.facts, node.seen_at = facts, seen_at
        if self._keeps_resources:
            node.resource = resource
        _warn_of_annotations(node, annotations(resource))
        return node

    def release(self, node: TrackedNode, *, deleted: bool) -> None:
        """The node is ours no longer. `tidy` forgets it, once every part has heard."""
        node.uid, node.held, node.deleted = "", False, deleted and (node.held or node.deleted)

    def set_held(self, node: TrackedNode, held: bool) -> bool:
        """Return whether that is a change."""
        changed, node.held = node.held != held, held
        return changed

    def add_pod(self, name: str) -> TrackedNode:
        node = self._place(name)
        node.pods += 1
        return node

    def remove_pod(self, node: TrackedNode) -> None:
        node.pods -= 1
        self.tidy(node)

    def tidy(self, node: TrackedNode) -> None:
        if not node.uid and not node.pods:
            del self.nodes[node.name]

    def _place(self, name: str) -> TrackedNode:
        if (node := self.nodes.get(name)) is None:
            node = self.nodes[name] = TrackedNode(name)
        return node


def warn_of_real_node(name: str) -> None:
    remedy = f"if it is not, annotate it with {FAKE_NODE_ANNOTATION}=fake"
    warn_sparingly("real", "leaving a node alone: it is a real kubelet's", node=name, remedy=remedy)


def _warn_of_annotations(node: TrackedNode, given: dict[str, str]) -> None:
    if not node.facts.state and (state := given.get(STATE)):
        message = f"ignoring {STATE}: it must be down or shutdown"
        warn_sparingly(STATE, message, node=node.name, value=state[:64])
    problems = list(misspelt("node", given))
    for word in read_pressures(given[PRESSURE][:200])[1] if PRESSURE in given else ():
        problems.append(f"{PRESSURE}: {word!r} is no pressure; {suggestion(word, KINDS)}")
    for problem in problems:
        warn_sparingly(problem, "ignoring a bad annotation", node=node.name, problem=problem)
