"""The figures of one workload in one run. A figure that the run cannot support is None."""

import bisect
import math
import operator
import statistics
from collections import Counter
from collections.abc import Callable, Sequence

from kwokfast.study.run_record import NodeRecord, PodRecord, PullCost, Run, WaitParts

READY_TIMES = ("lastReady", "meanWait", "p50", "p90", "p99")
LEADING_TIMES = (*READY_TIMES, "makespan")  # a finding can be about any of them
# Two ways to split a wait: by who is at work, and by what the pod waits for.
PHASES = ("creation", "scheduling", "pullQueue", "download", "unpack", "start")
NAMED_PHASES = tuple(
    f"phases.{name}"
    for name in ("creation", "queue", "boot", "nodeSetup", "pull", "fetch", "warmUp", "other")
)
_COSTS = ("idleGpuHours", "bytesFromRegistry", "bytesFromPeers", "bytesFromStores", "cacheHitRate")
_COUNTS = ("pods", "neverReady", "preempted", "finished")
FIGURES = (*_COUNTS, *READY_TIMES, "makespan", *_COSTS, *PHASES, *NAMED_PHASES)
CLUSTER_FIGURES = ("nodeHours", "cost", "gpuUtilisation")

_SLOWEST_SHARE = 0.1
# A controller that creates nothing for this long is waiting, and it reacts within this long.
_PAUSE_SECONDS = 1.0


def pods_of(run: Run, workload: str) -> list[PodRecord]:
    """A pod that was replaced has handed its wait on to its successor."""
    return [pod for pod in run.pods if pod.workload == workload and not pod.was_replaced]


def never_ready(run: Run, workload: str) -> Counter[str]:
    """Count them by their reason."""
    reasons = Counter(pod.why for pod in pods_of(run, workload) if pod.ready is None)
    for each in run.uncreated:
        if each.workload == workload:
            reasons[each.why] += each.pods
    return reasons


def figures_of(run: Run, workload: str, at: float) -> dict[str, float | None]:
    pods, never = pods_of(run, workload), never_ready(run, workload).total()
    ready = [pod for pod in pods if pod.ready is not None]
    every = [pod for pod in run.pods if pod.workload == workload]
    figures: dict[str, float | None] = dict.fromkeys(FIGURES)
    figures |= wait_figures(ready, never) | {"neverReady": never}
    figures["preempted"] = sum(pod.preempted for pod in every)
    if run.nodes is not None:
        figures["finished"] = sum(pod.finished for pod in pods)
        figures["bytesFromStores"] = sum(pod.from_stores for pod in every)
    ends = [pod.ended for pod in pods if pod.ended is not None]
    if ends and len(ends) == len(ready) + never:
        figures["makespan"] = max(ends) - at
    held = (it.gpus * (it.waited_until - it.scheduled) for it in every if it.scheduled is not None)
    figures["idleGpuHours"] = sum(held) / 3600
    pulls = [pod.pulled for pod in every if pod.pulled is not None]
    if len(pulls) == len(every):
        images = sum(each.images for each in pulls)
        figures["bytesFromRegistry"] = sum(each.from_registry for each in pulls)
        figures["bytesFromPeers"] = sum(each.from_peers for each in pulls)
        figures["cacheHitRate"] = sum(each.hits for each in pulls) / images if images else None
    if ready and not never:
        figures["lastReady"] = max(pod.waited_until for pod in ready) - at
        for names, split in ((PHASES, phases_of), (NAMED_PHASES, named_phases_of)):
            waits = sorted(_whole_waits(ready, split), key=sum)
            slowest = waits[-math.ceil(len(ready) * _SLOWEST_SHARE) :]
            figures |= zip(names, map(statistics.fmean, zip(*slowest, strict=True)), strict=True)
    return figures


def wait_figures(ready: Sequence[PodRecord], never: int) -> dict[str, float | None]:
    waits = sorted(pod.waited_until - pod.submitted for pod in ready)
    mean = statistics.fmean(waits) if waits and not never else None
    figures: dict[str, float | None] = {"pods": len(waits) + never, "meanWait": mean}
    for percent in (50, 90, 99):
        # Pods that never got there rank last, and a rank among them has no time.
        rank = math.ceil((len(waits) + never) * percent / 100)
        figures[f"p{percent}"] = waits[rank - 1] if 0 < rank <= len(waits) else None
    return figures


def cluster_figures(run: Run, horizon: float, price: float | None) -> dict[str, float | None]:
    """`price` is that of an hour besides the nodes, or None if the study prices nothing."""
    if run.nodes is None:
        return dict.fromkeys(CLUSTER_FIGURES)
    hours = [(node, hours_paid(node, horizon)) for node in run.nodes]
    paid = sum(node.gpus * each for node, each in hours)
    used = sum(pod.gpus * (end - begin) for pod in run.pods for begin, end in served(pod, horizon))
    of_nodes = sum((node.price or 0) * each for node, each in hours)
    return {
        "nodeHours": sum(each for _, each in hours),
        "cost": None if price is None else of_nodes + price * horizon / 3600,
        "gpuUtilisation": min(used / 3600 / paid, 1) if paid else None,
    }


def hours_paid(node: NodeRecord, horizon: float) -> float:
    until = horizon if node.deleted is None else min(node.deleted, horizon)
    return max(until - node.created, 0) / 3600


def served(pod: PodRecord, horizon: float) -> list[tuple[float, float]]:
    """Return the stretches before the horizon in which it was Ready."""
    spans = zip(pod.serving[::2], [*pod.serving[1::2], horizon], strict=False)
    return [(begin, min(end, horizon)) for begin, end in spans if begin < horizon]


def phases_of(pod: PodRecord) -> Sequence[float]:
    """Split the wait of a pod that became Ready. The parts add up to the whole."""
    pulled, scheduled = pod.pulled or PullCost(), pod.scheduled or pod.created
    pulling = pulled.queue, pulled.download, pulled.unpack
    rest = max(pod.waited_until - scheduled - sum(pulling), 0.0)
    return pod.created - pod.asked, scheduled - pod.created, *pulling, rest


def named_phases_of(pod: PodRecord) -> Sequence[float]:
    creation, scheduling, *pulling, _ = phases_of(pod)
    own = pod.parts or WaitParts(queue=scheduling)
    known = own.queue + own.held, own.boot, own.node_setup, sum(pulling), own.fetch, own.warm_up
    other = pod.waited_until - pod.created + own.held - sum(known)
    return max(creation - own.held, 0.0), *known, max(other, 0.0)


def _whole_waits(
    pods: list[PodRecord], split: Callable[[PodRecord], Sequence[float]]
) -> list[Sequence[float]]:
    """Split each pod's wait, following a rollout back through the pods that it had to wait for.

    Pods that are created after a pause, just as an earlier one is Ready, were held up by whatever
    held that one up. To call it all creation would hide the cause.
    """
    by_creation = sorted(pods, key=lambda pod: pod.created)
    ready_times = sorted((pod.waited_until, number) for number, pod in enumerate(by_creation))
    waits: list[Sequence[float]] = []
    leader = None
    for number, pod in enumerate(by_creation):
        if number and pod.created - by_creation[number - 1].created > _PAUSE_SECONDS:
            before = bisect.bisect_right(ready_times, (pod.created, number - 1)) - 1
            at, leader = ready_times[before] if before >= 0 else (-math.inf, None)
            leader = leader if pod.created - at <= _PAUSE_SECONDS else None
        own = split(pod)
        if (
            leader is not None
            and by_creation[leader].asked == pod.asked
            and not (pod.parts and pod.parts.held)
        ):
            since = pod.created - by_creation[leader].waited_until
            own = list(map(operator.add, (since, *own[1:]), waits[leader]))
        waits.append(own)
    return waits
