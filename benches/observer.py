"""Watches a run from outside, to see when it is done and whether it is right."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator
from typing import Any

from benches import objects
from benches.contenders import Contender
from benches.control_plane import PODS, ControlPlane
from kwokfast.kube.client import Client
from kwokfast.kube.informer import ObjectSink
from kwokfast.kube.reflector import Reflector


class Observer:
    def __init__(self, plane: ControlPlane, contender: Contender) -> None:
        self._plane, self._contender = plane, contender
        self.good_nodes: set[str] = set()
        self.running: dict[str, str] = {}  # each ready pod's address
        self.went_unready: set[str] = set()
        self.start_latencies: list[float] = []
        self.deleted = 0
        self._names: dict[str, str] = {}
        self._bound_at: dict[str, float] = {}

    @property
    def converged(self) -> bool:
        pods = self._plane.pods if self._contender.runs_pods else 0
        return self.progress[:2] == (self._plane.nodes, pods)

    @property
    def progress(self) -> tuple[int, int, int]:
        return len(self.good_nodes), len(self.running), self.deleted

    @contextlib.asynccontextmanager
    async def watching(self, client: Client) -> AsyncIterator[None]:
        watchers = [
            Reflector(client, "/api/v1/nodes", ObjectSink(self._node, print, {})),
            Reflector(client, PODS, ObjectSink(self._pod, print, {})),
        ]
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(watcher.run()) for watcher in watchers]
            for watcher in watchers:
                await watcher.synced.wait()
            yield
            for task in tasks:
                task.cancel()

    def _node(self, _uid: str, node: dict[str, Any] | None) -> None:
        assert node
        name, status, plane = node["metadata"]["name"], node["status"], self._plane
        if _ready(status) not in (None, "True"):
            self.went_unready.add(name)
        good = _ready(status) == "True" or not self._contender.runs_pods
        if self._contender.lists_images:
            images = status.get("images", [])
            sizes = [image["sizeBytes"] for image in images]
            expected = objects.images_on(int(name.removeprefix("node-")), plane.nodes, plane.pods)
            good &= sorted(image["names"][-1] for image in images) == sorted(expected)
            good &= sizes == sorted(sizes, reverse=True)
        (self.good_nodes.add if good else self.good_nodes.discard)(name)

    def _pod(self, uid: str, pod: dict[str, Any] | None) -> None:
        if pod is None:
            self.deleted += 1
            self.running.pop(self._names.pop(uid), None)
            return
        name, status, now = pod["metadata"]["name"], pod["status"], time.monotonic()
        self._names[uid] = name
        if status["phase"] == "Pending":
            self._bound_at.setdefault(name, now)
        elif status["phase"] == "Running" and _ready(status) == "True":
            self.running[name] = status["podIP"]
            if name in self._bound_at:
                self.start_latencies.append(now - self._bound_at.pop(name))


def _ready(status: dict[str, Any]) -> str | None:
    return next(
        (each["status"] for each in status.get("conditions", ()) if each["type"] == "Ready"), None
    )
