"""Ends deleted pods a batch at a time: first their last statuses, and then their deletions.

The store drops each pod's events from then on, until the one that says that it has gone.
"""

from kwokfast.kube.writes import deletion, pod_path
from kwokfast.kubelet.pods import transitions
from kwokfast.kubelet.pods.fast_path.writer import (
    FastPathParts,
    FastWriter,
    FilledWrite,
    has_landed,
)
from kwokfast.kubelet.state.pod_table import PodWork, TrackedPod


class FastEnder(FastWriter):
    def __init__(self, parts: FastPathParts) -> None:
        super().__init__(parts, spread=1)

    def _prepare(
        self, key: int, record: TrackedPod, work: PodWork, now: float
    ) -> FilledWrite | None:
        if self._parts.is_followed() or self._store.is_in_doubt(key):
            return None
        return self._fill(key, record, work, now, [])

    async def _send(self, writes: list[FilledWrite], now: float) -> int:
        client, deletions = self._parts.client, []
        outcomes = await client.send_batch([write.request for write in writes])
        for write, outcome in zip(writes, outcomes, strict=True):
            if has_landed(outcome):
                self._announce(write)
                if write.record.work:
                    write.record.work.has_last_status = True
                pod = write.template.identity_of(write.own)
                request = deletion(pod_path(pod["namespace"], pod["name"]), "pods", pod["uid"])
                deletions.append(write._replace(request=request))
            else:
                self._doubt(write, outcome)
                self._give_up(write, outcome)
        if not deletions:
            return 0
        outcomes = await client.send_batch([write.request for write in deletions])
        for write, outcome in zip(deletions, outcomes, strict=True):
            if not has_landed(outcome):
                self._give_up(write, outcome)
            elif self._pods.get(write.key) is write.record:
                transitions.step(write.record, "deleted")
        return len(deletions)
