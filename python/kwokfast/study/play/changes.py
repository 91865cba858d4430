"""One stream of what a run's cluster does. It knows nothing of those who listen to it."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from kwokfast.clock import Clock
from kwokfast.kube.client import Client
from kwokfast.kube.informer import ObjectSink
from kwokfast.kube.objects.types import Object
from kwokfast.kube.reflector import Reflector

OWNER_PATHS = {
    "Deployment": "/apis/apps/v1/deployments",
    "ReplicaSet": "/apis/apps/v1/replicasets",
    "StatefulSet": "/apis/apps/v1/statefulsets",
    "DaemonSet": "/apis/apps/v1/daemonsets",
    "Job": "/apis/batch/v1/jobs",
    "ReplicationController": "/api/v1/replicationcontrollers",
}

_AUTOSCALERS_PATH = "/apis/autoscaling/v2/horizontalpodautoscalers"
_STORAGE_PATHS = {
    "PersistentVolumeClaim": "/api/v1/persistentvolumeclaims",
    "PersistentVolume": "/api/v1/persistentvolumes",
    "StorageClass": "/apis/storage.k8s.io/v1/storageclasses",
}


@dataclass(frozen=True)
class ObjectChange:
    at: float
    uid: str
    resource: Object | None  # None once it has gone


class PodChange(ObjectChange):
    pass


class NodeChange(ObjectChange):
    pass


class OwnerChange(ObjectChange):
    """Of one of Kubernetes' own kinds that make pods."""


class QuotaChange(ObjectChange):
    pass


class AutoscalerChange(ObjectChange):
    """Of a HorizontalPodAutoscaler."""


class StorageChange(ObjectChange):
    """Of a claim, a volume or a storage class."""


C = TypeVar("C", bound=ObjectChange)


class Changes:
    def __init__(self, client: Client, clock: Clock) -> None:
        self._client, self._clock = client, clock
        self._listeners: list[tuple[type[ObjectChange], Callable[[Any], object]]] = []
        self._has_news = asyncio.Event()
        self.unreadable: list[str] = []
        self._reflectors = [
            self._watch("Pod", "/api/v1/pods", PodChange),
            self._watch("Node", "/api/v1/nodes", NodeChange),
            self._watch("ResourceQuota", "/api/v1/resourcequotas", QuotaChange),
            self._watch("HorizontalPodAutoscaler", _AUTOSCALERS_PATH, AutoscalerChange),
            *(self._watch(kind, path, OwnerChange) for kind, path in OWNER_PATHS.items()),
            *(self._watch(kind, path, StorageChange) for kind, path in _STORAGE_PATHS.items()),
        ]

    def listen(self, to: type[C], listener: Callable[[C], object]) -> None:
        """Listeners are told in the order in which they have come."""
        self._listeners.append((to, listener))

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            for reflector in self._reflectors:
                group.create_task(reflector.run())

    async def wait_until_synced(self) -> None:
        for reflector in self._reflectors:
            await reflector.synced.wait()

    async def wait_until(self, holds: Callable[[], bool], deadline: float) -> bool:
        """Return whether it has come to hold by then. It is asked after each change."""
        timer = self._clock.call_at(deadline, self.announce)
        try:
            while not holds():
                if self._clock.now() >= deadline:
                    return False
                self._has_news.clear()
                await self._has_news.wait()
            return True
        finally:
            timer.cancel()

    def announce(self) -> None:
        """Have `wait_until` ask again, for something that is no change in the cluster."""
        self._has_news.set()

    def _watch(self, kind: str, path: str, change_type: type[ObjectChange]) -> Reflector:
        def tell(uid: str, resource: Object | None) -> None:
            change = change_type(self._clock.now(), uid, resource)
            for wanted, listener in self._listeners:
                if isinstance(change, wanted):
                    listener(change)
            self.announce()

        return Reflector(
            self._client, path, ObjectSink(tell, self.unreadable.append, {"kind": kind})
        )
