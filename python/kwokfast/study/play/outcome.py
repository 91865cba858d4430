"""Gives each pod to its workload, and judges whether lag has spoilt the run."""

import copy
import math
from collections.abc import Iterator, Sequence

from kwokfast.config.kinds.node_groups import NodeLife, life_of
from kwokfast.study.design.plan import RunPlan
from kwokfast.study.play.driver import Applied, Driver
from kwokfast.study.play.lag import Lag, LagMeter
from kwokfast.study.play.observer import Observer
from kwokfast.study.play.pods import CREATING, SeenPod
from kwokfast.study.play.pulls import PullLog
from kwokfast.study.run_record import NodeRecord, PodRecord, Uncreated, WaitParts

_LAG_SHARE = 0.05  # of a workload's longest wait


class RunOutcome:
    """The waits as they stand at `end`, a simulated time. There are no `pulls` under Stages.

    What later becomes of its pods, and of all nodes, still shows in their records.
    """

    def __init__(
        self, observer: Observer, driver: Driver, pulls: PullLog | None, end: float
    ) -> None:
        self._observer, self._driver, self._pulls, self._end = observer, driver, pulls, end
        self._pods = [
            (key, copy.copy(pod), applied)
            for key, pod in observer.pods.pods.items()
            if (applied := self._application(pod.uid, pod.owner, pod.created))
        ]
        self.uncreated = list(self._uncreated())
        self._pulling = {key for key, _, _ in self._pods if pulls and pulls.is_pulling(key)}

    @property
    def pod_keys(self) -> set[int]:
        return {key for key, _, _ in self._pods}

    def pods(self) -> Iterator[PodRecord]:
        since_start, pulls = self._since_start, self._pulls
        for key, pod, applied in self._pods:
            why, latest = pod.why, self._observer.pods.pods[key]
            if why == CREATING and key in self._pulling:
                why = "It was still waiting for a pull"
            until = self._waited_until(pod)
            fetch, fetched_at, from_stores = pulls.downloads_of(key, until) if pulls else (0, 0, 0)
            warm_up = until - max(pod.running or until, fetched_at)
            yield PodRecord(
                workload=applied.workload,
                namespace=pod.namespace,
                name=pod.name,
                job=applied.job,
                node=pod.node,
                gpus=pod.gpus,
                asked=since_start(applied.due),
                created=since_start(pod.created),
                scheduled=None if pod.scheduled is None else since_start(pod.scheduled),
                ready=None if pod.ready is None else since_start(pod.ready),
                waited_until=since_start(until),
                why=why,
                pulled=pulls.cost(key, pod.images, pod.ready) if pulls else None,
                preempted=latest.is_preempted,
                was_held=applied.was_held,
                parts=WaitParts(
                    *(round(it, 3) for it in (*self._for_its_node(pod), fetch, warm_up))
                ),
                from_stores=from_stores,
                ended=None if latest.ended is None else since_start(latest.ended),
                finished=latest.has_finished,
                serving=list(map(since_start, latest.serving)),
                is_daemon=pod.is_daemon,
            )

    def nodes(self, lives: Sequence[NodeLife]) -> Iterator[NodeRecord]:
        for namesakes in self._observer.nodes.by_name.values():
            for node in namesakes:
                yield NodeRecord(
                    node.name,
                    max(self._since_start(node.created), 0.0),
                    None if node.deleted is None else self._since_start(node.deleted),
                    node.gpus,
                    life_of(lives, node.labels).price,
                )

    def _for_its_node(self, pod: SeenPod) -> tuple[float, float, float]:
        """Return how long it queued, and how long it waited for its node's boot and set-up."""
        until = self._waited_until(pod)
        bound = until if pod.scheduled is None else pod.scheduled
        if (node := self._observer.nodes.named(pod.node, bound)) is None:
            return bound - pod.created, 0.0, 0.0
        booted, set_up = node.booted or math.inf, node.set_up or math.inf

        def overlap(began: float, ended: float) -> float:
            return max(ended - max(began, pod.created), 0.0)

        queue = bound - pod.created - overlap(node.created, min(set_up, bound))
        # A pod that is bound early waits on the node, but for the set-up only if it needs that.
        setup = overlap(booted, min(set_up, pod.taken_on or until))
        return queue, overlap(node.created, min(booted, until)), setup

    def _since_start(self, at: float) -> float:
        return round(at - self._driver.start, 3)

    def _uncreated(self) -> Iterator[Uncreated]:
        for uid, count, why in self._observer.owners.uncreated():
            if applied := self._application(uid, uid, self._end):
                yield Uncreated(applied.workload, count, why)
        for queue in self._driver.quota.held.values():
            yield from (
                Uncreated(it.workload, 1, f"It was never created: {it.why}") for it in queue
            )
        for workload, count in (+self._driver.unsent).items():
            yield Uncreated(workload, count, "It was due after the timeout")

    def lags(self, meter: LagMeter, plan: RunPlan) -> Iterator[tuple[Lag, str]]:
        """Yield each workload's worst lag, and the reason if that makes the run invalid."""
        for workload in plan.variant.workloads:
            own = [(pod, it.due) for _, pod, it in self._pods if it.workload == workload.name]
            waits = [(pod.uid, due, self._waited_until(pod)) for pod, due in own]
            lag, longest = meter.worst(waits), max((end - due for _, due, end in waits), default=0)
            matters = lag.seconds > max(plan.allowed_lag, _LAG_SHARE * longest)
            reason = (
                f"{lag.cause} for {lag.seconds:.1f} s, "
                f"while the longest wait of a pod of {workload.name} was {longest:.1f} s"
            )
            yield lag, reason if matters else ""

    def _waited_until(self, pod: SeenPod) -> float:
        return self._end if pod.waited_until is None else pod.waited_until

    def _application(self, uid: str, owner: str, created: float) -> Applied | None:
        """A pod belongs to the workload that last applied it, or one of its owners, before it."""
        for each in (uid, *self._observer.owners.lineage(owner)):
            if history := self._driver.applied.get(each):
                return next((it for it in reversed(history) if it.due <= created), history[0])
        return None
