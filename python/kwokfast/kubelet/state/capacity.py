"""Counts the CPU and memory that each node's pods have been granted, until they end."""

from kwokfast.kube.objects.resources import NO_REQUESTS, Load, Requests, granted_requests
from kwokfast.kube.objects.types import Object
from kwokfast.kubelet.state.pod_table import TrackedPod
from kwokfast.kubelet.state.waiters import WaitingPods, for_room


class Capacity:
    def __init__(self, waiters: WaitingPods) -> None:
        self._waiters = waiters

    def update(self, record: TrackedPod, pod: Object) -> None:
        self.grant(record, granted_requests(pod))

    def remove(self, record: TrackedPod) -> None:
        self.grant(record, NO_REQUESTS)

    def grant(self, record: TrackedPod, requests: Requests) -> None:
        if requests is not record.requests:
            node, old, new = record.node, record.requests.load, requests.load
            record.requests = requests
            node.cpu += new.cpu - old.cpu
            node.memory += new.memory - old.memory
            if new.cpu < old.cpu or new.memory < old.memory:
                self._waiters.call_all(for_room(node))

    @staticmethod
    def load_of_others(record: TrackedPod) -> Load:
        node, own = record.node, record.requests.load
        return Load(node.cpu - own.cpu, node.memory - own.memory)
