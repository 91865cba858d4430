"""Holds the pods that a ResourceQuota has no room for, and creates them in order once it has."""

import asyncio
from collections import deque

from kwokfast.clock import Clock
from kwokfast.kube.client import Client
from kwokfast.kube.objects.types import Object
from kwokfast.kube.pacing import patiently
from kwokfast.study.play.changes import QuotaChange
from kwokfast.study.play.record.submissions import HeldPod, Submissions

_LOOK_SECONDS, _COUNT_SECONDS = 0.05, 15.0


class OverQuota(Exception):
    """It has the server's words."""


async def await_enforcement(client: Client, clock: Clock, quota: Object) -> None:
    """Until its controller has counted it, a quota lets any pod by, and may never count that."""
    metadata, wanted = quota["metadata"], (quota.get("spec") or {}).get("hard") or {}
    # From the server's cache, which is what admission reads.
    path = f"/api/v1/namespaces/{metadata['namespace']}/resourcequotas/{metadata['name']}"
    path += f"?resourceVersion={metadata['resourceVersion']}"
    deadline = clock.now() + _COUNT_SECONDS  # the study may have turned that controller off
    while ((quota.get("status") or {}).get("hard") or {}) != wanted and clock.now() < deadline:
        await clock.sleep(_LOOK_SECONDS)
        quota = await patiently(lambda: client.call("GET", path, "resourcequotas"))


class QuotaQueue:
    def __init__(self, clock: Clock, sent: Submissions) -> None:
        self._clock, self._held, self._may_fit = clock, sent.held, asyncio.Event()

    def hold(self, namespace: str, pod: HeldPod) -> None:
        self._held[namespace].append(pod)
        self._may_fit.set()

    def on_quota(self, _change: QuotaChange) -> None:
        if any(self._held.values()):
            self._may_fit.set()
            # We may have heard of it before the server's own admission has.
            self._clock.call_at(self._clock.now() + _LOOK_SECONDS, self._may_fit.set)

    async def run(self) -> None:
        while True:
            await self._may_fit.wait()
            self._may_fit.clear()
            for queue in list(self._held.values()):
                await _create_what_fits(queue)


async def _create_what_fits(queue: deque[HeldPod]) -> None:
    while queue:
        try:
            await queue[0].create()
        except OverQuota:
            return
        queue.popleft()
