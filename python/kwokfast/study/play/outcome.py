"""Gives each pod to its workload, and judges whether lag has spoilt the run."""

from collections.abc import Iterator

from kwokfast.study.design.plan import RunPlan
from kwokfast.study.play.driver import Applied, Driver
from kwokfast.study.play.lag import Lag, LagMeter
from kwokfast.study.play.observer import Observer
from kwokfast.study.play.pods import CREATING, SeenPod
from kwokfast.study.play.pulls import PullLog
from kwokfast.study.run_record import PodRecord, Uncreated

_LAG_SHARE = 0.05  # of a workload's longest wait


class RunOutcome:
    """`end` is the simulated time at which the run stopped. There are no `pulls` under Stages."""

    def __init__(
        self, observer: Observer, driver: Driver, pulls: PullLog | None, end: float
    ) -> None:
        self._observer, self._driver, self._pulls, self._end = observer, driver, pulls, end
        self._pods = [
            (key, pod, applied)
            for key, pod in observer.pods.pods.items()
            if (applied := self._application(pod.uid, pod.owner, pod.created))
        ]

    def pods(self) -> Iterator[PodRecord]:
        def since_start(at: float) -> float:
            return round(at - self._driver.start, 3)

        for key, pod, applied in self._pods:
            pulls, why = self._pulls, pod.why
            if why == CREATING and pulls and pulls.is_pulling(key):
                why = "It was still waiting for a pull"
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
                waited_until=since_start(self._waited_until(pod)),
                why=why,
                pulled=pulls.cost(key, pod.images, pod.ready) if pulls else None,
                preempted=pod.is_preempted,
                was_held=applied.was_held,
            )

    def uncreated(self) -> Iterator[Uncreated]:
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
