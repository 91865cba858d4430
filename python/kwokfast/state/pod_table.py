"""The small record that every bound pod has, and the work that a few of them have as well."""

from typing import Any, Literal

from kwokfast.histogram import Histogram
from kwokfast.kube.types import Object
from kwokfast.rules.resources import NO_REQUESTS
from kwokfast.state.node_table import Node, NodeTable

# `pods.transitions` says what they mean.
State = Literal[
    "settled", "new", "starting", "due", "waiting",
    "writing", "overtaken", "awaiting echo", "delete sent",
]  # fmt: skip


class PodWork:
    """Where a pod that is not settled stands in its write cycle."""

    __slots__ = ("body", "kind", "state", "version")

    def __init__(self, state: State) -> None:
        self.state = state
        self.body = b""
        self.kind: Any = None  # the starter's, while `body` has only the pod's own values
        # That of the body which overtook a write, or of a last write whose echo is to come.
        self.version = ""


class Pod:
    """`primary` and `secondary` belong to `pod_ips`, and `requests` to `capacity`.

    They are kept here because a table of their own would cost 100 bytes for each pod.
    """

    __slots__ = ("node", "primary", "requests", "secondary", "seen_at", "work")

    def __init__(self, node: Node, seen_at: float) -> None:
        self.node = node
        self.seen_at = seen_at  # zero once the pod is no longer Pending
        self.work: PodWork | None = None
        self.primary = self.secondary = 0  # two slots take less than a tuple
        self.requests = NO_REQUESTS


class PodTable:
    """Covers other nodes' pods too: a node that we released keeps the addresses we gave out."""

    def __init__(self, nodes: NodeTable, start_times: Histogram) -> None:
        self.pods: dict[int, Pod] = {}
        self._nodes, self._start_times = nodes, start_times

    def update(self, key: int, pod: Object, now: float) -> Pod:
        phase = (pod.get("status") or {}).get("phase", "Pending")
        if (record := self.pods.get(key)) is None:
            record = self.add(key, pod["spec"]["nodeName"], now if phase == "Pending" else 0.0)
        elif record.seen_at and phase != "Pending":
            if phase in ("Running", "Succeeded"):
                self.note_running(record, now)
            record.seen_at = 0.0
        return record

    def add(self, key: int, node_name: str, seen_at: float) -> Pod:
        record = self.pods[key] = Pod(self._nodes.add_pod(node_name), seen_at)
        return record

    def note_running(self, record: Pod, now: float) -> None:
        if record.node.uid:
            self._start_times.observe(now - record.seen_at)
        record.seen_at = 0.0

    def remove(self, key: int) -> None:
        self._nodes.remove_pod(self.pods.pop(key).node)
