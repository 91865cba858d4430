"""Gives each pod of a run to its workload, and makes its record."""

import bisect
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec

from kwokfast._core import lacking_sizes
from kwokfast.config.index import IndexOptions
from kwokfast.config.kinds.node_groups import life_of
from kwokfast.study.design.plan import RunPlan
from kwokfast.study.figures.stretches import stretches, without
from kwokfast.study.play.record.causes import why_no_node
from kwokfast.study.play.record.lag import Lag, LagMeter
from kwokfast.study.play.record.ledger import Ledger
from kwokfast.study.play.record.phases import Span, split
from kwokfast.study.play.record.pods import SeenPod
from kwokfast.study.play.record.pulls import PullLog
from kwokfast.study.play.record.submissions import Applied
from kwokfast.study.reasons import Reason, WaitCause
from kwokfast.study.run_record import NodeRecord, PodRecord, Uncreated

_LAG_SHARE = 0.05  # of a workload's longest wait


class _OwnedPod(NamedTuple):
    key: int
    pod: SeenPod
    applied: Applied
    job: tuple[str, str]  # the same for all pods of one job, or of one object in one workload


class RunOutcome:
    """The pods and nodes of a run that has ended at `end`. There are no `pulls` under Stages."""

    def __init__(
        self, plan: RunPlan, index: IndexOptions, ledger: Ledger, pulls: PullLog | None, end: float
    ) -> None:
        self._plan, self._index, self._pulls, self._end = plan, index, pulls, end
        self._ledger, self._sent = ledger, ledger.submissions
        self._pods = [
            _OwnedPod(key, pod, *found)
            for key, pod in ledger.pods.pods.items()
            if (found := self._application(pod.uid, pod.parent, pod.created))
        ]
        owned = {owned.key for owned in self._pods}
        self.unowned = sum(
            not (it.is_daemon or key in owned) for key, it in ledger.pods.pods.items()
        )
        self._scheduled = {it.name for it in plan.variant.workloads if it.has_own_schedule}
        self._queued_jobs = {
            it.job for it in self._pods if it.applied.is_queued or self._resumed(it.pod)
        }
        # Of each job: when pods that had run left it, and when its last pod was created.
        self._departures: defaultdict[tuple[str, str], list[float]] = defaultdict(list)
        self._last_created = {job: pod.created for _, pod, _, job in self._pods}
        for _, pod, _, job in self._pods:
            if pod.ready is not None and pod.leaving_since is not None:
                bisect.insort(self._departures[job], pod.leaving_since)

    def pods(self) -> Iterator[PodRecord]:
        since_start, pulls = self._since_start, self._pulls
        own_causes = why_no_node(self._ledger.layout, self._plan.variant.nodes, self._end)
        images = {image for owned in self._pods for image in owned.pod.images}
        made_up = set(lacking_sizes(self._index, list(images)))
        for owned in self._pods:
            key, pod, applied, job = owned
            (asked, let_in), until = self._in_queue(owned), self._waited_until(pod)
            why = self._why(owned, own_causes.get(pod.uid))
            is_replaced = job in self._queued_jobs and self._last_created[job] > until
            is_counted = pulls and made_up.isdisjoint(pod.images)
            is_pushed_out = pod.is_preempted or pod.uid in self._sent.requeued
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
                phases=split(asked, until, self._spans(owned, asked, let_in)),
                pulled=pulls.cost(key, pod.images, pod.ready) if pulls and is_counted else None,
                from_stores=pulls.downloaded_bytes(key) if pulls else 0,
                ended=None if pod.ended is None else since_start(pod.ended),
                serving=list(map(since_start, pod.serving)),
                preempted=pod.is_preempted,
                finished=pod.has_finished,
                failed=pod.has_died or (pod.has_failed and not is_pushed_out),
                is_lost=self._is_lost(pod),
                is_of_unknown_length=pod.is_of_unknown_length and pod.ended is None,
                was_held=applied.was_held or job in self._queued_jobs,
                was_replaced=is_replaced and why == Reason(WaitCause.DELETED),
                is_daemon=pod.is_daemon,
                priority=pod.priority,
                queue=applied.queue,
                gang=applied.job_name if applied.pods > 1 and not applied.runs_together else "",
            )

    def nodes(self) -> Iterator[NodeRecord]:
        for namesakes in self._ledger.nodes.by_name.values():
            for node in namesakes:
                life = [(max(node.set_up, self._sent.start), self._end)] if node.set_up else []
                closed = [*node.down_stretches(), *stretches(node.cordons)]
                yield NodeRecord(
                    node.name,
                    max(self._since_start(node.created), 0.0),
                    None if node.deleted is None else self._since_start(node.deleted),
                    node.gpus,
                    life_of(self._index.node_lives, node.labels).price,
                    [
                        (self._since_start(begin), self._since_start(end))
                        for begin, end in without(life, closed)
                    ],
                )

    def failed_jobs(self) -> Iterator[str]:
        """Yield the workload of each."""
        for uid, failure in self._ledger.owners.failures.items():
            if found := self._application(uid, uid, failure.at):
                yield found[0].workload

    def uncreated(self) -> Iterator[Uncreated]:
        for uid, count, why in self._ledger.owners.uncreated():
            if found := self._application(uid, uid, self._end):
                yield Uncreated(found[0].workload, count, why, found[0].priority, found[0].queue)
        for uid, kind in self._sent.awaiting_pods.items():
            if uid not in self._ledger.lineage.with_children:
                last, why = self._sent.applied[uid][-1], Reason(WaitCause.OWNER_MADE_NONE, kind)
                yield Uncreated(last.workload, last.pods, why, last.priority, last.queue)
        for queue in self._sent.held.values():
            yield from (
                Uncreated(it.workload, 1, Reason(WaitCause.OVER_QUOTA, it.why)) for it in queue
            )
        for workload, count in () if self._plan.horizon else (+self._sent.unsent).items():
            yield Uncreated(workload, count, Reason(WaitCause.AFTER_THE_TIMEOUT))

    def lags(self, meter: LagMeter) -> Iterator[tuple[Lag, str]]:
        """Yield each workload's worst lag, and the reason if that makes the run invalid."""
        for workload in self._plan.variant.workloads:
            own = [(pod, it.due) for _, pod, it, _ in self._pods if it.workload == workload.name]
            waits = [(pod.uid, due, self._waited_until(pod)) for pod, due in own]
            lag, longest = meter.worst(waits), max((end - due for _, due, end in waits), default=0)
            matters = lag.seconds > max(self._plan.allowed_lag, _LAG_SHARE * longest)
            reason = (
                f"{lag.cause} for {lag.seconds:.1f} s, "
                f"while the longest wait of a pod of {workload.name} was {longest:.1f} s"
            )
            yield lag, reason if matters else ""

    def _why(self, owned: _OwnedPod, own_cause: Reason | None) -> Reason | None:
        why = owned.pod.why
        if why and own_cause:
            is_telling = own_cause.cause is WaitCause.NO_GROUP_FITS
            return (
                msgspec.structs.replace(own_cause, detail=why.detail) if is_telling else own_cause
            )
        is_pulling = (
            why == Reason(WaitCause.CREATING) and self._pulls and self._pulls.is_pulling(owned.key)
        )
        return Reason(WaitCause.PULLING) if is_pulling else why

    def _is_lost(self, pod: SeenPod) -> bool:
        """An owner makes a pod up, unless it is a Job that has failed."""
        if pod.parent:
            return pod.parent in self._ledger.owners.failures
        return pod.ended is not None and not (pod.has_finished or pod.uid in self._sent.requeued)

    def _in_queue(self, owned: _OwnedPod) -> tuple[float, float]:
        """Return when a pod was due, and until when a queue kept it from being created.

        One that takes another's place is due from when that one left, and a DaemonSet's no sooner
        than its node was created.
        """
        pod, applied = owned.pod, owned.applied
        if applied.workload in self._scheduled:
            return pod.created, pod.created
        departures = self._departures.get(owned.job, [])
        due = max([applied.due, *departures[: bisect.bisect_right(departures, pod.created)][-1:]])
        if pod.is_daemon and (node := self._ledger.nodes.named(pod.node, pod.created)):
            due = max(due, min(node.created, pod.created))
        if owned.job not in self._queued_jobs:
            return due, pod.created if applied.was_held else due
        return due, max(
            (at for at in self._resumed(pod) if due <= at <= pod.created), default=pod.created
        )

    def _spans(self, owned: _OwnedPod, asked: float, let_in: float) -> Iterator[Span]:
        """Yield what it waited for, in the order in which they explain a moment."""
        pod, until = owned.pod, self._waited_until(owned.pod)
        bound = until if pod.scheduled is None else pod.scheduled
        yield Span("queue", asked, let_in)
        node = self._ledger.nodes.named(pod.node, bound)
        if node and pod.is_daemon:  # its controller waits until the node lets pods in
            yield Span("boot", node.created, node.booted or math.inf)
        yield Span("creation", asked, pod.created)
        if node:
            booted = node.booted or math.inf
            yield Span("boot", node.created, booted)
            # A pod that is bound early waits on the node, but for the set-up only if it needs that.
            yield Span("node_setup", booted, min(node.set_up or math.inf, pod.taken_on or until))
        yield Span("queue", pod.created, bound)
        yield Span("queue", pod.ready_alone or until, until)  # for the rest of its gang
        yield from self._pulls.spans_of(owned.key) if self._pulls else ()
        yield Span("warm_up", pod.running or until, until)

    def _resumed(self, pod: SeenPod) -> Sequence[float]:
        return self._ledger.owners.resumed_at.get(pod.owner, ())

    def _since_start(self, at: float) -> float:
        return round(at - self._sent.start, 3)

    def _waited_until(self, pod: SeenPod) -> float:
        return max(self._end, pod.created) if pod.waited_until is None else pod.waited_until

    def _application(
        self, uid: str, owner: str, created: float
    ) -> tuple[Applied, tuple[str, str]] | None:
        """A pod belongs to the workload that last applied it, or one of its owners, before it."""
        for each in (uid, *self._ledger.lineage.of(owner)):
            if history := self._sent.applied.get(each):
                applied = next((it for it in reversed(history) if it.due <= created), history[0])
                return applied, (applied.workload, applied.job_name or each)
        return None
