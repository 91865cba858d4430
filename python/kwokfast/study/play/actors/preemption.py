"""Notices pods that were pushed out or died with their node, and queues their jobs again."""

import asyncio
from collections.abc import Iterable

from kwokfast._core import pod_key
from kwokfast.kube.client import Client
from kwokfast.kube.commands import for_each
from kwokfast.kube.objects.accessors import conditions_by_type, is_terminal
from kwokfast.kube.objects.types import Object
from kwokfast.kube.writes import delete_now, pod_path
from kwokfast.study.play.actors.driver import Driver, SubmittedJob
from kwokfast.study.play.changes import PodChange
from kwokfast.study.play.record.ledger import Ledger
from kwokfast.study.play.record.owners import has_ended
from kwokfast.study.play.record.pods import SeenPod


class Preemptions:
    """kube-scheduler says when it preempts. A component or an autoscaler does not."""

    def __init__(
        self, client: Client, ledger: Ledger, driver: Driver, *, has_silent_ones: bool
    ) -> None:
        self._client, self._ledger, self._driver = client, ledger, driver
        self._has_silent_ones = has_silent_ones
        self._over: set[str] = set()  # the uids of pods that were seen to end by themselves
        self._to_requeue: list[SubmittedJob] = []
        self._is_due = asyncio.Event()

    def on_pod(self, change: PodChange) -> None:
        uid, pod = change.uid, change.resource
        if (seen := self._ledger.pods.pods.get(pod_key(uid))) is None or uid in self._over:
            return
        is_leaving = pod is None or "deletionTimestamp" in pod["metadata"]
        if seen.leaving_since == change.at and not (seen.has_finished or seen.is_preempted):
            node = self._ledger.nodes.named(seen.node, seen.scheduled or change.at)
            seen.has_died = bool(node and node.is_down and not seen.is_daemon)
        if seen.has_died:
            self._note_loss(uid)
        elif pod and is_terminal(pod) and not is_leaving and not seen.is_preempted:
            self._over.add(uid)
        elif is_leaving and self._has_silent_ones and seen.node:
            seen.is_preempted |= self._was_pushed_out(seen, pod)
        if seen.is_preempted and seen.ended is not None:
            self._note_loss(uid)

    def _note_loss(self, uid: str) -> None:
        self._over.add(uid)
        job = self._driver.jobs_by_pod.get(uid)
        if job and uid in job.pod_uids and not any(it is job for it in self._to_requeue):
            self._to_requeue.append(job)
            self._is_due.set()

    async def run(self) -> None:
        while True:
            await self._is_due.wait()
            self._is_due.clear()
            while self._to_requeue:
                job = self._to_requeue[0]
                uids, job.pod_uids = job.pod_uids, []
                self._ledger.submissions.requeued.update(uids)
                await for_each(self._still_there(uids), self._delete)
                self._to_requeue.pop(0)
                await self._driver.requeue(job)

    def _was_pushed_out(self, seen: SeenPod, pod: Object | None) -> bool:
        """A controller also deletes pods that it no longer wants, but not those with work to do."""
        conditions = conditions_by_type(pod.get("status") or {}) if pod else {}
        is_evicted = conditions.get("DisruptionTarget", {}).get("status") == "True"
        if is_evicted or conditions.get("Ready", {}).get("reason") == "Evict":  # Volcano's word
            return not seen.is_daemon
        if owner := self._ledger.owners.objects.get(seen.owner):
            return owner["kind"] == "Job" and not has_ended(owner)
        return not seen.parent or seen.has_run_time

    def _still_there(self, uids: Iterable[str]) -> list[SeenPod]:
        """The rest of a gang loses its place too."""
        seen = (self._ledger.pods.pods.get(pod_key(uid)) for uid in uids)
        living = [pod for pod in seen if pod and pod.ended is None]
        for pod in living:
            pod.is_preempted |= bool(pod.node) and not pod.has_died
        return living

    async def _delete(self, pod: SeenPod) -> None:
        await delete_now(self._client, pod_path(pod.namespace, pod.name), "pods", pod.uid)
