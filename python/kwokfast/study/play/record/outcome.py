"""Gives each pod to its workload, and judges whether lag has spoilt the run."""

import bisect
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kwokfast.config.kinds.node_groups import NodeLife, life_of
from kwokfast.study.design.plan import RunPlan
from kwokfast.study.play.record.lag import Lag, LagMeter
from kwokfast.study.play.record.ledger import Ledger
from kwokfast.study.play.record.pods import CREATING, DELETED, SeenPod
from kwokfast.study.play.record.pulls import PullLog
from kwokfast.study.play.record.submissions import Applied
from kwokfast.study.run_record import NodeRecord, PodRecord, Uncreated, WaitParts

_LAG_SHARE = 0.05  # of a workload's longest wait


class _OwnedPod(NamedTuple):
    key: int
    pod: SeenPod
    applied: Applied
    job: str  # the same for all pods of one job, or of one object


class RunOutcome:
    """The pods and nodes of a run that has ended at `end`. There are no `pulls` under Stages."""

    def __init__(self, ledger: Ledger, pulls: PullLog | None, end: float) -> None:
        self._ledger, self._sent, self._pulls, self._end = ledger, ledger.submissions, pulls, end
        self._pods = [
            _OwnedPod(key, pod, *found)
            for key, pod in ledger.pods.pods.items()
            if (found := self._application(pod.uid, pod.parent, pod.created))
        ]
        self.unowned = sum(not it.is_daemon for it in ledger.pods.pods.values()) - sum(
            not it.pod.is_daemon for it in self._pods
        )
        self._queued_jobs = {
            it.job for it in self._pods if it.applied.is_queued or self._resumed(it.pod)
        }
        # Of each such job: when pods that had run ended, and when its last pod was created.
        self._ends: defaultdict[str, list[float]] = defaultdict(list)
        self._last_created: dict[str, float] = {}
        for _, pod, _, job in self._pods:
            if job in self._queued_jobs:
                self._last_created[job] = pod.created
                if pod.ready is not None and pod.ended is not None:
                    bisect.insort(self._ends[job], pod.ended)

    def pods(self) -> Iterator[PodRecord]:
        since_start, pulls = self._since_start, self._pulls
        for owned in self._pods:
            key, pod, applied, job = owned
            asked, held = self._in_queue(owned)
            why = pod.why
            if why == CREATING and pulls and pulls.is_pulling(key):
                why = "It was still waiting for a pull"
            until = self._waited_until(pod)
            fetch, fetched_at, from_stores = pulls.downloads_of(key, until) if pulls else (0, 0, 0)
            alone = pod.ready_alone or until
            warm_up = max(alone - max(pod.running or alone, fetched_at), 0.0)
            yield PodRecord(
                workload=applied.workload,
                namespace=pod.namespace,
                name=pod.name,
                job=applied.job,
                node=pod.node,
                gpus=pod.gpus,
                asked=since_start(asked),
                created=since_start(pod.created),
                scheduled=None if pod.scheduled is None else since_start(pod.scheduled),
                ready=None if pod.ready is None else since_start(pod.ready),
                waited_until=since_start(until),
                why=why,
                pulled=pulls.cost(key, pod.images, pod.ready) if pulls else None,
                preempted=pod.is_preempted,
                was_held=applied.was_held or job in self._queued_jobs,
                parts=WaitParts(
                    *(round(it, 3) for it in (*self._for_its_node(pod), fetch, warm_up, held))
                ),
                from_stores=from_stores,
                ended=None if pod.ended is None else since_start(pod.ended),
                finished=pod.has_finished,
                serving=list(map(since_start, pod.serving)),
                is_daemon=pod.is_daemon,
                priority=pod.priority,
                queue=applied.queue,
                gang=applied.job_name if applied.pods > 1 and not applied.runs_together else "",
                was_replaced=why == DELETED and self._last_created.get(job, 0) > until,
            )

    def nodes(self, lives: Sequence[NodeLife]) -> Iterator[NodeRecord]:
        for namesakes in self._ledger.nodes.by_name.values():
            for node in namesakes:
                yield NodeRecord(
                    node.name,
                    max(self._since_start(node.created), 0.0),
                    None if node.deleted is None else self._since_start(node.deleted),
                    node.gpus,
                    life_of(lives, node.labels).price,
                )

    def _in_queue(self, owned: _OwnedPod) -> tuple[float, float]:
        """Return when a pod's wait began, and for how long a queue kept it from being created.

        A job that is queued again waits from when it lost its place.
        """
        pod, due = owned.pod, owned.applied.due
        if owned.job not in self._queued_jobs:
            return due, (pod.created - due) * owned.applied.was_held
        ends = self._ends.get(owned.job, [])
        since = max([due, *ends[: bisect.bisect_right(ends, pod.created)][-1:]])
        resumed = [at for at in self._resumed(pod) if since <= at <= pod.created]
        return since, max(resumed, default=pod.created) - since

    def _resumed(self, pod: SeenPod) -> list[float]:
        return self._ledger.owners.resumed_at.get(pod.owner, [])

    def _for_its_node(self, pod: SeenPod) -> tuple[float, float, float]:
        """Return how long it waited for room or its gang, for its node's boot, and for set-up."""
        until = self._waited_until(pod)
        bound = until if pod.scheduled is None else pod.scheduled
        if (node := self._ledger.nodes.named(pod.node, bound)) is None:
            return bound - pod.created, 0.0, 0.0
        booted, set_up = node.booted or math.inf, node.set_up or math.inf

        def overlap(began: float, ended: float) -> float:
            return max(ended - max(began, pod.created), 0.0)

        queue = bound - pod.created - overlap(node.created, min(set_up, bound))
        # A pod that is bound early waits on the node, but for the set-up only if it needs that.
        setup = overlap(booted, min(set_up, pod.taken_on or until))
        return (
            queue + until - (pod.ready_alone or until),
            overlap(node.created, min(booted, until)),
            setup,
        )

    def _since_start(self, at: float) -> float:
        return round(at - self._sent.start, 3)

    def uncreated(self, *, counts_unsent: bool) -> Iterator[Uncreated]:
        for uid, count, why in self._ledger.owners.uncreated():
            if found := self._application(uid, uid, self._end):
                yield Uncreated(found[0].workload, count, why, found[0].priority, found[0].queue)
        for uid, kind in self._sent.awaiting_pods.items():
            if uid not in self._ledger.lineage.with_children:
                it, why = (
                    self._sent.applied[uid][-1],
                    f"It was never created: its {kind} made no pod",
                )
                yield Uncreated(it.workload, it.pods, why, it.priority, it.queue)
        for queue in self._sent.held.values():
            yield from (
                Uncreated(it.workload, 1, f"It was never created: {it.why}") for it in queue
            )
        for workload, count in (+self._sent.unsent).items() if counts_unsent else ():
            yield Uncreated(workload, count, "It was due after the timeout")

    def lags(self, meter: LagMeter, plan: RunPlan) -> Iterator[tuple[Lag, str]]:
        """Yield each workload's worst lag, and the reason if that makes the run invalid."""
        for workload in plan.variant.workloads:
            own = [(pod, it.due) for _, pod, it, _ in self._pods if it.workload == workload.name]
            waits = [(pod.uid, due, self._waited_until(pod)) for pod, due in own]
            lag, longest = meter.worst(waits), max((end - due for _, due, end in waits), default=0)
            matters = lag.seconds > max(plan.allowed_lag, _LAG_SHARE * longest)
            reason = (
                f"{lag.cause} for {lag.seconds:.1f} s, "
                f"while the longest wait of a pod of {workload.name} was {longest:.1f} s"
            )
            yield lag, reason if matters else ""

    def _waited_until(self, pod: SeenPod) -> float:
        return max(self._end, pod.created) if pod.waited_until is None else pod.waited_until

    def _application(self, uid: str, owner: str, created: float) -> tuple[Applied, str] | None:
        """A pod belongs to the workload that last applied it, or one of its owners, before it."""
        for each in (uid, *self._ledger.lineage.of(owner)):
            if history := self._sent.applied.get(each):
                applied = next((it for it in reversed(history) if it.due <= created), history[0])
                return applied, applied.job_name or each
        return None
