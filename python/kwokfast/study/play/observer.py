"""Watches the whole cluster, and tells what its control plane and its kubelet have yet to do."""

import re
from collections.abc import Callable, Iterator

from kwokfast.clock import Clocks
from kwokfast.kube.client import Client, Request
from kwokfast.kube.errors import ApiError
from kwokfast.kube.informer import Handler, ObjectSink
from kwokfast.kube.reflector import Reflector
from kwokfast.kubelet.controller.wiring import Parts
from kwokfast.study.play.nodes import NodeLog
from kwokfast.study.play.owners import PATHS, Owners, Work
from kwokfast.study.play.pods import PodLog, SeenPod

# How long all must be still after a change, for the watches of every program to have brought it.
_AFTER_THE_KUBELET, _AFTER_THE_CONTROL_PLANE = 0.002, 0.025
# Where only the first step of the reaction will show that there is one.
_WITH_UNSCHEDULED_PODS, _AFTER_A_NODE = 0.05, 0.25
_PARKED = re.compile(rb'\nscheduler_pending_pods\{queue="(?:unschedulable|gated)"\} (\S+)')


class Observer:
    def __init__(
        self,
        client: Client,
        scheduler: Client,
        clocks: Clocks,
        kubelet: Parts,
        on_verdict: Callable[[SeenPod, bool], None],
    ) -> None:
        self._scheduler, self._steady, self._kubelet = scheduler, clocks.steady, kubelet
        self.changes, self.changed_at, self._still_at = 0, clocks.steady.now(), 0.0
        self.pods = PodLog(clocks.simulated.now, self._on_change, on_verdict)
        self.owners = Owners(self.pods.by_owner, self._on_change)
        self.nodes = NodeLog(lambda: self._wait(_AFTER_A_NODE))
        self._awaited: dict[str, int] = {}
        self._parked_after = -1  # the change after which the scheduler was last found at rest

        def watch(kind: str, path: str, handle: Handler) -> Reflector:
            return Reflector(client, path, ObjectSink(handle, kubelet.stats.skip, {"kind": kind}))

        self.reflectors = {
            "Pod": watch("Pod", "/api/v1/pods", self.pods.on_pod),
            "Node": watch("Node", "/api/v1/nodes", self.nodes.on_node),
        } | {kind: watch(kind, path, self.owners.on_object) for kind, path in PATHS.items()}

    def await_version(self, kind: str, version: int) -> None:
        if kind in self.reflectors:
            self._awaited[kind] = max(version, self._awaited.get(kind, 0))
        self._wait(_AFTER_THE_CONTROL_PLANE if kind in self.reflectors else _AFTER_A_NODE)

    def is_in_motion(self) -> bool:
        """Whether something is on its way that is sure to arrive soon."""
        kubelet, dispatcher = self._kubelet, self._kubelet.dispatcher
        if self._steady.now() < self._still_at or dispatcher.notified.is_set():
            return True
        if kubelet.client.in_flight or any(map(len, kubelet.status_pool.queues)):
            return True
        node_version = int(dispatcher.node_status.last_version or 0)
        gaps = (
            (self.reflectors["Pod"], kubelet.store.newest_pod_version() or 0),
            (kubelet.pod_reflector, self.pods.bound_version),
            (self.reflectors["Node"], node_version),
            (kubelet.node_reflector, max(node_version, self._awaited.get("Node", 0))),
            *((self.reflectors[kind], version) for kind, version in self._awaited.items()),
        )
        return any(int(reflector.version or 0) < version for reflector, version in gaps)

    def work(self) -> Iterator[Work]:
        for key, record in self._kubelet.dispatcher.pods.pods.items():
            if record.work and (state := record.work.state) != "waiting":
                seen = self.pods.pods.get(key)
                if state != "delete sent" or (seen and seen.is_lingering):
                    yield Work(f"the pod {seen.name if seen else key} is being written")
        if self.nodes.tainted:
            yield Work("Ready nodes still have their not-ready taint")
        for key in self.pods.not_yet_attempted:
            yield Work(f"no scheduler has taken the pod {self.pods.pods[key].name}")
        yield from self.owners.work()

    async def scheduler_work(self) -> list[Work]:
        """Only the scheduler knows whether it will try an unschedulable pod again."""
        judged, changes = len(self.pods.unbound) - len(self.pods.not_yet_attempted), self.changes
        if not judged or self._parked_after == changes:
            return []
        try:
            metrics = await self._scheduler.send(
                Request("GET", "/metrics", "metrics", accept="*/*")
            )
        except ApiError:
            return [Work("kube-scheduler does not answer", is_sure=True)]
        if sum(map(float, _PARKED.findall(metrics.body))) < judged:
            return [Work("kube-scheduler is trying pods again")]
        self._parked_after = changes
        return []

    def _on_change(self, by_control_plane: bool) -> None:
        if by_control_plane and self.pods.unbound:
            self._wait(_WITH_UNSCHEDULED_PODS)
        else:
            self._wait(_AFTER_THE_CONTROL_PLANE if by_control_plane else _AFTER_THE_KUBELET)

    def _wait(self, seconds: float) -> None:
        self.changes, self.changed_at = self.changes + 1, self._steady.now()
        self._still_at = max(self._still_at, self.changed_at + seconds)
