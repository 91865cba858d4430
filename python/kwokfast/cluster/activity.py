"""Follows what a cluster's nodes and pods do, for `cluster status --watch`."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from typing import Any

from kwokfast.cluster.store.directory import ClusterDirectory
from kwokfast.kube.commands import connect
from kwokfast.kube.informer import ObjectSink
from kwokfast.kube.objects.accessors import conditions_by_type, is_ready
from kwokfast.kube.objects.types import Object
from kwokfast.kube.reflector import Reflector

_PERIOD_SECONDS, _MOST_REASONS = 2.0, 3


class Activity:
    def __init__(self) -> None:
        self._nodes: dict[str, str] = {}
        self._phases: dict[str, str] = {}
        self._reasons: dict[str, str] = {}  # of the pods that wait
        self.starts = 0

    def on_node(self, uid: str, node: Object | None) -> None:
        if node:
            self._nodes[uid] = "Ready" if is_ready(node) else "NotReady"
        else:
            del self._nodes[uid]

    def on_pod(self, uid: str, pod: Object | None) -> None:
        before = self._phases.pop(uid, "Pending")
        self._reasons.pop(uid, None)
        if pod:
            self._phases[uid] = phase = pod["status"].get("phase", "Pending")
            self.starts += before == "Pending" and phase in ("Running", "Succeeded")
            if phase == "Pending":
                self._reasons[uid] = _why_pending(pod)

    def counts(self) -> dict[str, Any]:
        return {
            "nodes": dict(Counter(self._nodes.values())),
            "pods": dict(Counter(self._phases.values())),
            "waiting": dict(Counter(self._reasons.values()).most_common(_MOST_REASONS)),
        }


async def follow(directory: ClusterDirectory) -> AsyncIterator[dict[str, Any]]:
    """Yield the counts and the pods' starts a second, every two seconds until the cluster stops."""
    activity, loop = Activity(), asyncio.get_running_loop()
    handlers = {"/api/v1/nodes": activity.on_node, "/api/v1/pods": activity.on_pod}
    async with connect(str(directory.kubeconfig)) as client:
        watches = [
            Reflector(client, path, ObjectSink(handler, lambda _: None, {}))
            for path, handler in handlers.items()
        ]
        tasks, since = [asyncio.create_task(watch.run()) for watch in watches], None
        try:
            while directory.running():
                if since is not None:
                    rate = activity.starts / (loop.time() - since)
                    yield activity.counts() | {"startsPerSecond": round(rate, 1)}
                if all(watch.synced.is_set() for watch in watches):
                    activity.starts, since = 0, loop.time()
                pause = _PERIOD_SECONDS if since else _PERIOD_SECONDS / 20
                ended, _ = await asyncio.wait(tasks, timeout=pause)
                for task in ended:
                    task.result()
        finally:
            for task in tasks:
                task.cancel()


def _why_pending(pod: Object) -> str:
    status = pod["status"]
    if not pod["spec"].get("nodeName"):
        message = conditions_by_type(status).get("PodScheduled", {}).get("message")
        return str(message or "not yet scheduled").partition(". ")[0].rstrip(".")
    containers = (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ()))
    reasons = (each["state"].get("waiting", {}).get("reason") for each in containers)
    return next(filter(None, reasons), "not yet taken up by a kubelet")
