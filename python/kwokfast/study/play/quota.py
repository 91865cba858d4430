"""Holds the pods that a ResourceQuota has no room for, and creates them in order once it has."""

import asyncio
import contextlib
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from kwokfast.clock import Clock
from kwokfast.kube.client import Client
from kwokfast.kube.informer import ObjectSink
from kwokfast.kube.objects.types import Object
from kwokfast.kube.pacing import patiently
from kwokfast.kube.reflector import Reflector
from kwokfast.study.play.jumps import JumpCheck
from kwokfast.study.play.pacer import PATIENCE_SECONDS
from kwokfast.study.play.participant import Participant

# For the quota's controller to count a pod out. If it takes longer, the check of jumps finds that.
_RECOUNT_SECONDS = 2.0
_LOOK_SECONDS = 0.01


class OverQuota(Exception):
    """It has the server's words."""


class HeldPod(NamedTuple):
    create: Callable[[], Awaitable[None]]
    workload: str
    why: str


async def await_enforcement(client: Client, quota: Object) -> None:
    """Until its controller has counted it, a quota lets any pod by, and may never count that."""
    metadata, wanted = quota["metadata"], (quota.get("spec") or {}).get("hard") or {}
    # From the server's cache, which is what admission reads.
    path = f"/api/v1/namespaces/{metadata['namespace']}/resourcequotas/{metadata['name']}"
    path += f"?resourceVersion={metadata['resourceVersion']}"
    with contextlib.suppress(TimeoutError):  # the study may have turned that controller off
        async with asyncio.timeout(PATIENCE_SECONDS):
            while ((quota.get("status") or {}).get("hard") or {}) != wanted:
                await asyncio.sleep(_LOOK_SECONDS)
                quota = await patiently(lambda: client.call("GET", path, "resourcequotas"))


class QuotaQueue(Participant):
    def __init__(self, client: Client, steady: Clock, jumps: JumpCheck) -> None:
        self._steady, self._jumps = steady, jumps
        self.held: defaultdict[str, deque[HeldPod]] = defaultdict(deque)  # by namespace
        self._may_fit, self._recounted_at = asyncio.Event(), 0.0
        sink = ObjectSink(lambda _uid, _quota: self._may_fit.set(), lambda _why: None, {})
        self._quotas = Reflector(client, "/api/v1/resourcequotas", sink)

    def hold(self, namespace: str, pod: HeldPod) -> None:
        self.held[namespace].append(pod)
        # A new quota refuses all pods until its first count.
        if len(self.held[namespace]) == 1:
            self.on_pod_ended(namespace)
        self._may_fit.set()

    def on_pod_ended(self, namespace: str) -> None:
        if self.held.get(namespace):
            self._recounted_at = self._steady.now() + _RECOUNT_SECONDS

    def is_in_motion(self) -> bool:
        return self._steady.now() < self._recounted_at

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(self._quotas.run())
            while True:
                await self._may_fit.wait()
                self._may_fit.clear()
                for queue in list(self.held.values()):
                    await self._create_what_fits(queue)

    async def _create_what_fits(self, queue: deque[HeldPod]) -> None:
        while queue:
            skipped = self._jumps.skipped()
            try:
                await queue[0].create()
            except OverQuota:
                return
            queue.popleft()
            self._jumps.on_late(skipped, "a quota had room again")
