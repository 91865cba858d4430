"""The programs that act in a study's cluster."""

import itertools
import math
import re
from collections.abc import Iterable

from kwokfast.clock import STEADY
from kwokfast.cluster.names import SCHEDULER
from kwokfast.kube.client import Client, Request
from kwokfast.kube.errors import ApiError
from kwokfast.kubelet import Kubelet
from kwokfast.resting import busy_tasks
from kwokfast.study.play.observer import Observer
from kwokfast.study.play.pacer import PATIENCE_SECONDS
from kwokfast.study.play.participant import Participant, Work

_PARKED = re.compile(rb'\nscheduler_pending_pods\{queue="(?:unschedulable|gated)"\} (\S+)')


class KubeletParticipant(Participant):
    def __init__(self, kubelet: Kubelet, observer: Observer) -> None:
        self._kubelet, self._observer = kubelet, observer

    async def run(self) -> None:
        await self._kubelet.run()

    async def wait_until_ready(self) -> None:
        await self._kubelet.wait_until_synced()

    def is_in_motion(self) -> bool:
        """It and the observer must each have seen all that the other knows of."""
        versions, observer = self._kubelet.versions(), self._observer
        return (
            self._kubelet.is_busy()
            or observer.version_of("Pod") < versions.newest_pod
            or observer.version_of("Node") < versions.newest_node
            or versions.pods_watched < observer.pods.bound_version
            or versions.nodes_watched < max(versions.newest_node, observer.awaited.get("Node", 0))
        )

    async def work(self) -> Iterable[Work]:
        work = []
        for key, is_deletion in self._kubelet.pods_being_written():
            seen = self._observer.pods.pods.get(key)
            if not is_deletion or (seen and seen.is_lingering):
                uid, name = (seen.uid, seen.name) if seen else (str(key), key)
                work.append(Work(uid, f"the pod {name} is being written"))
        return work


class Scheduler(Participant):
    """`client` reaches kube-scheduler's own port. Among `components` may be others."""

    def __init__(self, client: Client, observer: Observer, *, components: bool) -> None:
        self._client, self._observer, self._has_components = client, observer, components
        self._parked_after = -1  # the change after which it was last found at rest
        self._silent: set[str] = set()  # those that say nothing of a pod until they bind it

    async def work(self) -> Iterable[Work]:
        observer, pods = self._observer, self._observer.pods
        waiting = [pods.pods[key] for key in pods.not_yet_attempted]
        if self._has_components and STEADY.now() - observer.quiet.changed_at > PATIENCE_SECONDS / 2:
            self._silent.update({pod.scheduler for pod in waiting} - set(observer.own_schedulers))
        untried = [
            Work(pod.uid, f"no scheduler has taken the pod {pod.name}")
            for pod in waiting
            if pod.scheduler not in self._silent
        ]
        return untried + await self._retries()

    async def _retries(self) -> list[Work]:
        """Only the scheduler knows whether it will try an unschedulable pod again."""
        pods, changes = self._observer.pods, self._observer.scheduling_changes
        if self._parked_after == changes:
            return []
        tried = (pods.pods[key] for key in pods.unbound - pods.not_yet_attempted)
        attempted = sum(pod.scheduler in self._observer.own_schedulers for pod in tried)
        if not attempted:
            return []
        try:
            metrics = await self._client.send(Request("GET", "/metrics", "metrics", accept="*/*"))
        except ApiError:
            return [Work(SCHEDULER, "kube-scheduler does not answer", math.inf)]
        if sum(map(float, _PARKED.findall(metrics.body))) < attempted:
            return [Work(SCHEDULER, "kube-scheduler is trying pods again", state=attempted)]
        self._parked_after = changes
        return []


class Controllers(Participant):
    """kube-controller-manager, as its objects show it."""

    def __init__(self, observer: Observer) -> None:
        self._observer = observer

    async def work(self) -> Iterable[Work]:
        nodes = self._observer.nodes
        taints = (
            Work(uid, f"the node {nodes.present[uid].name} is Ready and still tainted")
            for uid in nodes.tainted
        )
        return itertools.chain(taints, self._observer.owners.work())


class Tasks(Participant):
    """Every task of this process, the kubelet's among them."""

    async def work(self) -> Iterable[Work]:
        return [Work(str(number), f"kwokfast was in {name}") for number, name in busy_tasks()]
