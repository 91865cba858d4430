"""Counts what admitted pods take from each node, for `--admit-pods`."""

from collections import Counter
from typing import TypeVar

from kwokfast.kube.objects.accessors import is_terminal
from kwokfast.kube.objects.resources import Requests
from kwokfast.kube.objects.types import Object
from kwokfast.kubelet.rules.pod.status import is_admitted
from kwokfast.kubelet.rules.spec.admission import (
    Demand,
    Offer,
    Rejection,
    demand_of,
    offer_of,
    rejection,
)
from kwokfast.kubelet.state.node_table import TrackedNode
from kwokfast.kubelet.state.pod_table import TrackedPod

T = TypeVar("T")

_NOTHING = Demand(Counter(), Counter())


class Admissions:
    def __init__(self) -> None:
        self._offers: dict[str, Offer] = {}
        self._taken: dict[str, Demand] = {}
        self._admitted: dict[int, tuple[str, Demand, Requests]] = {}
        self._rejected: dict[int, Rejection] = {}  # so that a retried write says the same

    def on_node(self, node: TrackedNode, resource: Object | None) -> None:
        if not node.uid:
            self._offers.pop(node.name, None)
        elif resource:
            self._offers[node.name] = offer_of(resource)

    def update(self, key: int, record: TrackedPod, pod: Object) -> None:
        if is_terminal(pod):
            self.remove(key)
        elif known := self._admitted.get(key):
            # A pod's ports never change, so only a resize changes what it takes.
            if known[2] is not record.requests:
                self.remove(key)
                self._take(key, record, pod)
        elif is_admitted(pod):
            self.remove(key)
            self._take(key, record, pod)

    def rejection(self, key: int, record: TrackedPod, pod: Object) -> Rejection | None:
        if key in self._admitted or key in self._rejected:
            return self._rejected.get(key)
        node, wanted = record.node.name, demand_of(pod["spec"], record.requests)
        return rejection(pod["spec"], wanted, self._taken.get(node, _NOTHING), self._offers[node])

    def admit(self, key: int, record: TrackedPod, pod: Object) -> None:
        if key not in self._admitted:
            self._take(key, record, pod)

    def reject(self, key: int, why: Rejection) -> None:
        self._rejected[key] = why

    def remove(self, key: int) -> None:
        self._rejected.pop(key, None)
        if key in self._admitted:
            node, demand, _ = self._admitted.pop(key)
            taken = self._taken[node]
            _add(taken.resources, demand.resources, -1)
            _add(taken.ports, demand.ports, -1)
            if not taken.resources:
                del self._taken[node]

    def _take(self, key: int, record: TrackedPod, pod: Object) -> None:
        node, demand = record.node.name, demand_of(pod["spec"], record.requests)
        self._admitted[key] = node, demand, record.requests
        if (taken := self._taken.get(node)) is None:
            taken = self._taken[node] = Demand(Counter(), Counter())
        _add(taken.resources, demand.resources, 1)
        _add(taken.ports, demand.ports, 1)


def _add(counts: Counter[T], more: Counter[T], sign: int) -> None:
    """Counter's own `+=` and `-=` would look at every key that it has."""
    for key, count in more.items():
        counts[key] += sign * count
        if not counts[key]:
            del counts[key]
