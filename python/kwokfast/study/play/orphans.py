"""Deletes the pods of a node that has gone. Kubernetes would, but only after a real minute."""

import asyncio

from kwokfast.kube.client import Client
from kwokfast.kube.commands import for_each
from kwokfast.kube.writes import delete_now, pod_path
from kwokfast.study.play.nodes import SeenNode
from kwokfast.study.play.observer import Observer
from kwokfast.study.play.participant import Participant
from kwokfast.study.play.pods import SeenPod


class OrphanCollector(Participant):
    def __init__(self, client: Client, observer: Observer) -> None:
        self._client, self._pods = client, observer.pods
        self._orphans: list[SeenPod] = []
        self._has_orphans = asyncio.Event()

    def on_node(self, node: SeenNode) -> None:
        if node.deleted is not None:
            self._orphans += (self._pods.pods[key] for key in self._pods.by_node.get(node.name, ()))
            self._has_orphans.set()

    async def run(self) -> None:
        while True:
            await self._has_orphans.wait()
            self._has_orphans.clear()
            orphans, self._orphans = self._orphans, []
            await for_each([it for it in orphans if it.ended is None or it.is_daemon], self._delete)

    async def _delete(self, pod: SeenPod) -> None:
        await delete_now(self._client, pod_path(pod.namespace, pod.name), "pods", pod.uid)
