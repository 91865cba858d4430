"""One workload in one run."""

import bisect
import functools
import math
import operator
import statistics
from collections import Counter
from collections.abc import Iterable

from msgspec.structs import astuple

from kwokfast.study.figures.service import ServiceRun
from kwokfast.study.reasons import Reason
from kwokfast.study.run_record import Phases, PodRecord, PullCost, Run

_SLOWEST_SHARE = 0.1
# A controller that creates nothing for this long is waiting, and it reacts within this long.
_PAUSE_SECONDS = 1.0


class Waits:
    """Of some pods, of which `never` were not Ready. Those rank last, and have no time."""

    def __init__(self, ready: Iterable[PodRecord], never: int) -> None:
        self._seconds = sorted(pod.waited_until - pod.submitted for pod in ready)
        self.never, self.pods = never, len(self._seconds) + never

    @property
    def mean(self) -> float | None:
        return statistics.fmean(self._seconds) if self._seconds and not self.never else None

    def percentile(self, percent: int) -> float | None:
        rank = math.ceil(self.pods * percent / 100)
        return self._seconds[rank - 1] if 0 < rank <= len(self._seconds) else None


class WorkloadRun:
    """`at` is when the workload came."""

    def __init__(self, run: Run, name: str, at: float) -> None:
        self._at, self.failed_jobs = at, run.failed_jobs.count(name)
        self._is_real_time, self.service = run.real_time, ServiceRun(run, name)
        self.every_pod = [pod for pod in run.pods if pod.workload == name]
        # A pod that was replaced has handed its wait on to its successor.
        self.pods = [pod for pod in self.every_pod if not pod.was_replaced]
        self.ready = [pod for pod in self.pods if pod.ready is not None]
        self.reasons = Counter[Reason](
            pod.why for pod in self.pods if pod.why and pod.ready is None
        )
        for uncreated in run.uncreated:
            if uncreated.workload == name:
                self.reasons[uncreated.why] += uncreated.pods
        self.waits = Waits(self.ready, self.reasons.total())

    @property
    def last_ready(self) -> float | None:
        is_whole = self.ready and not self.waits.never
        return max(pod.waited_until for pod in self.ready) - self._at if is_whole else None

    @property
    def makespan(self) -> float | None:
        """It has none unless all its work was done, as work that is lost would shorten it."""
        ends = [pod.ended for pod in self.pods if pod.ended is not None and not pod.is_lost]
        is_done = ends and len(ends) == self.waits.pods and not self.failed_jobs
        return max(ends) - self._at if is_done else None

    @property
    def bind_rate(self) -> float | None:
        """From its first binding to its last. On a simulated clock, scheduling takes no time."""
        times = sorted(pod.scheduled for pod in self.every_pod if pod.scheduled is not None)
        is_known = self._is_real_time and times and times[-1] > times[0]
        return (len(times) - 1) / (times[-1] - times[0]) if is_known else None

    @property
    def idle_gpu_hours(self) -> float:
        held = ((pod.gpus, pod.scheduled, pod.waited_until) for pod in self.every_pod)
        return sum(gpus * (end - begin) for gpus, begin, end in held if begin is not None) / 3600

    @functools.cached_property
    def pulled(self) -> PullCost | None:
        """The sum over its pods, if that is known of all."""
        costs = [astuple(pod.pulled) for pod in self.every_pod if pod.pulled]
        is_known = len(costs) == len(self.every_pod)
        return PullCost(*map(sum, zip(*costs, strict=True))) if is_known else None

    @property
    def cache_hit_rate(self) -> float | None:
        return self.pulled.hits / self.pulled.images if self.pulled and self.pulled.images else None

    @functools.cached_property
    def phases(self) -> Phases | None:
        """The means of the slowest tenth of its pods, if all were Ready."""
        if self.last_ready is None:
            return None
        waits = sorted(_whole_waits(self.ready), key=sum)
        slowest = waits[-math.ceil(len(waits) * _SLOWEST_SHARE) :]
        return Phases(*map(statistics.fmean, zip(*slowest, strict=True)))


def _whole_waits(pods: list[PodRecord]) -> list[tuple[float, ...]]:
    """Return each pod's phases, following a rollout back through the pods that it had to wait for.

    Pods that are created after a pause, just as an earlier one is Ready, were held up by whatever
    held that one up. To call it all creation would hide the cause.
    """
    by_creation = sorted(pods, key=lambda pod: pod.created)
    ready_times = sorted((pod.waited_until, number) for number, pod in enumerate(by_creation))
    waits: list[tuple[float, ...]] = []
    leader = None
    for number, pod in enumerate(by_creation):
        if number and pod.created - by_creation[number - 1].created > _PAUSE_SECONDS:
            before = bisect.bisect_right(ready_times, (pod.created, number - 1)) - 1
            at, leader = ready_times[before] if before >= 0 else (-math.inf, None)
            leader = leader if pod.created - at <= _PAUSE_SECONDS else None
        own = astuple(pod.phases)
        if leader is not None and by_creation[leader].asked == pod.asked and not pod.was_held:
            since = pod.created - by_creation[leader].waited_until
            own = tuple(map(operator.add, (since, *own[1:]), waits[leader]))
        waits.append(own)
    return waits
