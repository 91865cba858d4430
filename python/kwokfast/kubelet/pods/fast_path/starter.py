"""Starts new pods a batch at a time.

The watch event that such a write causes (its echo) would show nothing new, so the store drops it.
"""

import math

from kwokfast._core import reply_version
from kwokfast.kube.http import Response
from kwokfast.kubelet.pods import transitions
from kwokfast.kubelet.pods.fast_path.writer import (
    FastPathParts,
    FastWriter,
    FilledWrite,
    has_landed,
)
from kwokfast.kubelet.rules.node_view import RangeFull
from kwokfast.kubelet.state.pod_table import PodWork, TrackedPod


class FastStarter(FastWriter):
    def __init__(self, parts: FastPathParts) -> None:
        super().__init__(parts, spread=math.inf)

    def _prepare(
        self, key: int, record: TrackedPod, work: PodWork, now: float
    ) -> FilledWrite | None:
        if record.node.facts.ready_at > now or record.seen_at > now:
            return None
        pod_ips = self._parts.dependencies.pod_ips
        try:
            # The rules too give an address at once to any pod that has come this far.
            ips = pod_ips.assign(key, record) if work.workload.shape.needs_address else []
        except RangeFull:
            return None
        return self._fill(key, record, work, now, ips)

    async def _send(self, writes: list[FilledWrite], now: float) -> int:
        outcomes = await self._parts.client.send_batch([write.request for write in writes])
        started, is_followed = 0, self._parts.is_followed()
        for write, outcome in zip(writes, outcomes, strict=True):
            if has_landed(outcome):
                self._announce(write)
                self._settle(write, outcome, now, is_followed)
                started += 1
            else:
                self._doubt(write, outcome)
                self._give_up(write, outcome)
        return started

    def _settle(self, write: FilledWrite, reply: Response, now: float, is_followed: bool) -> None:
        key, record, written = write.key, write.record, reply_version(reply.body)
        is_out = self._pods.get(key) is record and record.work and record.work.state == "batch out"
        if not (written and is_out):
            self._hand_over(key, record)
        elif is_followed or record.node.facts.state:
            transitions.step(record, "landed")
            self._store.release_pod(key)
        else:
            transitions.step(record, "echo")
            self._store.release_pod(key, written)
            self._parts.table.note_running(record, now)
