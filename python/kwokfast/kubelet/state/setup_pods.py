"""Which of the pods that new nodes wait for are Ready on each node."""

from collections.abc import Callable, Iterable

from kwokfast._core import selects
from kwokfast.config.kinds.node_groups import NodeLife
from kwokfast.kube.objects.accessors import is_ready
from kwokfast.kube.objects.types import Object


class SetupPods:
    """A pod is here while it is Ready."""

    def __init__(self, lives: Iterable[NodeLife], wake_node: Callable[[str], None]) -> None:
        steps = (step for life in lives for step in life.setup or ())
        self._selectors = tuple({step.title: step.pods for step in steps}.items())
        self._wake_node = wake_node
        self._by_node: dict[str, dict[int, list[str]]] = {}

    def ready_on(self, node_name: str) -> set[str]:
        """Return the selectors that a Ready pod on the node matches."""
        return {title for titles in self._by_node.get(node_name, {}).values() for title in titles}

    def on_pod(self, key: int, node_name: str, pod: Object | None) -> None:
        titles = []
        if pod and is_ready(pod) and "deletionTimestamp" not in pod["metadata"]:
            labels = pod["metadata"].get("labels") or {}
            titles = [title for title, terms in self._selectors if selects(terms, labels)]
        if titles:
            own = self._by_node.setdefault(node_name, {})
            if own.get(key) != titles:
                own[key] = titles
                self._wake_node(node_name)
        elif self._by_node.get(node_name, {}).pop(key, None) and not self._by_node[node_name]:
            del self._by_node[node_name]
