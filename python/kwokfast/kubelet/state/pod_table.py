"""The small record that every bound pod has, and the work that a few of them have as well."""

from typing import Any, Literal

import msgspec

from kwokfast.histogram import FineHistogram, Histogram
from kwokfast.kube.objects.resources import NO_REQUESTS, Requests
from kwokfast.kube.objects.types import Object
from kwokfast.kubelet.state.node_table import NodeTable, TrackedNode

# `pods.transitions` says what they mean.
State = Literal[
    "settled", "batched", "batch out", "due", "waiting",
    "writing", "overtaken", "awaiting echo", "delete sent",
]  # fmt: skip


# No record is part of a cycle, and without the collector's header each is a fifth smaller.
class PodWork(msgspec.Struct, gc=False, eq=False):
    """Where a pod that is not settled stands in its write cycle."""

    state: State
    body: bytes = b""
    workload: Any = None  # the fast path's, while `body` has only the pod's own values
    # That of the body which overtook a write, or of a last write whose echo is to come.
    version: str = ""
    notes: dict[str, float] | None = None  # the rules'
    has_last_status: bool = False  # it has landed, even if `body` is from before it


class TrackedPod(msgspec.Struct, gc=False, eq=False):
    """`primary` and `secondary` belong to `pod_ips`, and `requests` to `capacity`.

    They are kept here because a table of their own would cost 100 bytes for each pod.
    """

    node: TrackedNode
    seen_at: float  # zero once the pod is no longer Pending
    work: PodWork | None = None
    primary: int = 0  # two fields take less than a tuple
    secondary: int = 0
    requests: Requests = NO_REQUESTS


class PodTable:
    """Covers other nodes' pods too: a node that we released keeps the addresses we gave out."""

    def __init__(self, nodes: NodeTable, start_times: Histogram) -> None:
        self.pods: dict[int, TrackedPod] = {}
        self._nodes, self._start_times = nodes, start_times

    def update(self, key: int, pod: Object, now: float) -> TrackedPod:
        phase = (pod.get("status") or {}).get("phase", "Pending")
        if (record := self.pods.get(key)) is None:
            record = self.add(key, pod["spec"]["nodeName"], now if phase == "Pending" else 0.0)
        elif record.seen_at and phase != "Pending":
            if phase in ("Running", "Succeeded"):
                self.note_running(record, now)
            record.seen_at = 0.0
        return record

    def add(self, key: int, node_name: str, seen_at: float) -> TrackedPod:
        record = self.pods[key] = TrackedPod(self._nodes.add_pod(node_name), seen_at)
        return record

    def note_running(self, record: TrackedPod, now: float) -> None:
        if record.node.uid:
            self._start_times.observe(now - record.seen_at)
        record.seen_at = 0.0

    def waits(self, now: float) -> FineHistogram:
        """Return how long each pod of our nodes that is still Pending has been so."""
        waits = FineHistogram()
        for record in self.pods.values():
            if record.seen_at and record.node.uid:
                waits.observe(now - record.seen_at)
        return waits

    def remove(self, key: int) -> None:
        self._nodes.remove_pod(self.pods.pop(key).node)
