"""Finds the question in a pod's annotation, and writes the answer in its place.

The API server carries both, so this needs no port, and reaches whichever shard has the pod.
"""

import asyncio

import orjson

from kwokfast.clock import Clock
from kwokfast.config.annotations import EXPLAIN
from kwokfast.config.settings import Settings
from kwokfast.kube.client import Client
from kwokfast.kube.objects.accessors import annotations
from kwokfast.kube.objects.notes import QUESTION, Explanation, note_text
from kwokfast.kube.objects.types import Object
from kwokfast.kube.writes import patch_object, pod_path
from kwokfast.kubelet.pods.explain.causes import cause_of
from kwokfast.kubelet.pods.explain.forecast import Forecast
from kwokfast.kubelet.pods.node_view import PodDependencies, TableView
from kwokfast.kubelet.rules.pod.status import awaits_setup, plan_pod
from kwokfast.kubelet.state.node_table import TrackedNode
from kwokfast.kubelet.state.pod_table import TrackedPod
from kwokfast.kubelet.work.pool import WorkerPool


class Explainer:
    """A question is held until it is answered or taken back, or its pod has gone."""

    def __init__(
        self,
        settings: Settings,
        client: Client,
        pool: WorkerPool,
        clock: Clock,
        dependencies: PodDependencies,
    ) -> None:
        self._settings, self._client, self._clock = settings, client, clock
        self._dependencies = dependencies
        self._queue = pool.queue("explanations", self._answer)
        self._asked: dict[int, tuple[TrackedPod, Object]] = {}
        self._turn = asyncio.Lock()  # each forecast has a copy of all transfers

    def on_pod(self, key: int, record: TrackedPod, pod: Object | None) -> None:
        if pod and annotations(pod).get(EXPLAIN) == QUESTION:
            self._asked[key] = record, pod
            self._queue.add(key)
        elif self._asked.pop(key, None):
            self._queue.forget(key)

    def on_node(self, node: TrackedNode) -> None:
        for key, (record, _) in self._asked.items():
            if record.node is node:
                self._queue.add(key)

    async def _answer(self, key: int) -> bool:
        async with self._turn:
            if key not in self._asked or not self._asked[key][0].node.up:
                return False
            record, pod = self._asked[key]
            text = note_text(await self._explain(key, record, pod))
        metadata = pod["metadata"]
        guard = {field: metadata[field] for field in ("uid", "resourceVersion")}
        patch = orjson.dumps({"metadata": guard | {"annotations": {EXPLAIN: text}}})
        path = pod_path(metadata["namespace"], metadata["name"])
        return await patch_object(self._client, f"{path}/status", "pods/status", patch) is not None

    async def _explain(self, key: int, record: TrackedPod, pod: Object) -> Explanation:
        node, now, dependencies = record.node, self._clock.now(), self._dependencies
        if self._settings.disregards(pod["metadata"]):
            return Explanation("kwokfast was told to leave its status to another program.")
        if awaits_setup(pod, node.facts.held_back):
            return Explanation(f"Its node holds back {', '.join(node.facts.held_back)}.")
        dependencies.images.advance(now)
        dependencies.notify()
        plan = plan_pod(pod, TableView(dependencies, key, record, now), self._settings, now)
        why = "Its node is still booting."
        if now >= node.facts.ready_at:
            why = cause_of(pod, key, node, plan, dependencies)
        forecast = Forecast(dependencies, self._settings, key, record, now)
        ready_in = await forecast.seconds_until_ready(pod)
        return Explanation(why, forecast.steps, ready_in)
