"""The demo's experiment: waves of pods through the real scheduler, on nodes that start empty."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeVar

from kwokfast.cluster.populate.scale import scale
from kwokfast.cluster.populate.templates import node_template, pod_template
from kwokfast.errors import StartupError
from kwokfast.kube.client import Client
from kwokfast.kube.commands import for_each
from kwokfast.kube.objects.accessors import conditions_by_type
from kwokfast.kube.objects.types import Object
from kwokfast.kube.reflector import list_objects
from kwokfast.kube.writes import delete_now, pod_path

T = TypeVar("T")

NODES, WAVES, PODS_PER_WAVE = 60, 6, 30
_PODS = "/api/v1/namespaces/default/pods"
_PATIENCE_SECONDS = 60.0


@dataclass(frozen=True)
class Result:
    """Counted from the scheduler's placements. The first wave can only miss, so it is no trial."""

    hits: int
    trials: int
    bytes_pulled: int


class Scenario:
    """One arm. `sizes` has the images from most to least popular; `arm` labels its nodes."""

    def __init__(
        self, client: Client, arm: str, sizes: dict[str, int], *, listed: bool, scheduler: str
    ) -> None:
        self._scheduler = {"spec": {"schedulerName": scheduler}}
        self._client, self._arm, self._sizes, self._listed = client, arm, sizes, listed
        self._random = random.Random(1)  # every arm gets the same load and the same pods
        self._held: dict[str, set[str]] = {}

    async def run(self) -> Result:
        hits = trials = pulled = 0
        previous: list[Object] = []
        for wave in range(WAVES):
            pods = await self._run_wave(wave)
            placements = [
                (pod["spec"]["nodeName"], pod["spec"]["containers"][0]["image"]) for pod in pods
            ]
            cold = [
                (node, image) for node, image in placements if image not in self._held.get(node, ())
            ]
            if wave:
                hits, trials = hits + len(placements) - len(cold), trials + len(placements)
            pulled += sum(self._sizes[image] for _, image in set(cold))
            for node, image in cold:
                self._held.setdefault(node, set()).add(image)
            await for_each(previous, self._delete)
            previous = pods
            if self._listed:
                await _until("the image lists to settle", self._lists_settled)
        return Result(hits, trials, pulled)

    async def nodes(self) -> list[Object]:
        query = {"labelSelector": f"arm={self._arm}"}
        return [node async for node in list_objects(self._client, "/api/v1/nodes", query)]

    async def remove(self) -> None:
        """Make room for the next arm: a score depends on the share of all nodes with the image."""
        for path in (_PODS, "/api/v1/nodes"):
            query = f"labelSelector=arm%3D{self._arm}&gracePeriodSeconds=0"
            await self._client.call("DELETE", f"{path}?{query}", path.rpartition("/")[2])

    async def prepare(self) -> None:
        template = node_template({}, {"arm": self._arm}, {}, ["zone-a", "zone-b", "zone-c"])
        await scale(self._client, "/api/v1/nodes", self._arm, NODES, template)
        loads = [self._random.randint(0, 16) for _ in range(NODES)]
        background = [
            pod_template(
                {"spec": {"nodeName": f"{self._arm}-{index}"}},
                {"arm": self._arm},
                {"cpu": str(cpu)},
            ).render(f"{self._arm}-load", index)
            for index, cpu in enumerate(loads)
        ]
        await for_each(background, self._create)

        async def schedulable() -> bool:
            return all(
                conditions_by_type(node["status"]).get("Ready", {}).get("status") == "True"
                and not node["spec"].get("taints")
                for node in await self.nodes()
            )

        await _until("the nodes to be Ready", schedulable)
        await self._await_running(f"arm={self._arm}")

    async def _run_wave(self, wave: int) -> list[Object]:
        group = f"{self._arm}-wave-{wave}"
        weights = [1 / rank for rank in range(1, len(self._sizes) + 1)]
        images = self._random.choices(list(self._sizes), weights, k=PODS_PER_WAVE)
        labels, requests = {"arm": self._arm, "wave": group}, {"cpu": "4", "memory": "16Gi"}
        pods = [
            pod_template(self._scheduler, labels, requests, [image]).render(group, index)
            for index, image in enumerate(images)
        ]
        await for_each(pods, self._create)

        return await self._await_running(f"wave={group}")

    async def _await_running(self, selector: str) -> list[Object]:
        async def running() -> list[Object] | None:
            found = [
                pod async for pod in list_objects(self._client, _PODS, {"labelSelector": selector})
            ]
            return found if all(pod["status"]["phase"] == "Running" for pod in found) else None

        return await _until("pods to run", running)

    async def _lists_settled(self) -> bool:
        return all(
            self._held.get(node["metadata"]["name"], set())
            <= {name for image in node["status"].get("images", ()) for name in image["names"]}
            for node in await self.nodes()
        )

    async def _create(self, pod: Object) -> None:
        await self._client.call("POST", _PODS, "pods", pod)

    async def _delete(self, pod: Object) -> None:
        metadata = pod["metadata"]
        await delete_now(
            self._client, pod_path("default", metadata["name"]), "pods", metadata["uid"]
        )


async def _until(what: str, probe: Callable[[], Awaitable[T | None]]) -> T:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not (result := await probe()):
        if time.monotonic() > deadline:
            raise StartupError(f"gave up waiting for {what}")
        await asyncio.sleep(0.05)
    return result
