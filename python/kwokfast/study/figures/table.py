"""The one table of figures: the key of each, its title, its format and how it is worked out."""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from kwokfast.config.units import format_size, format_span
from kwokfast.study.figures.cluster import ClusterRun
from kwokfast.study.figures.workload import WorkloadRun

R = TypeVar("R")


def number(value: float) -> str:
    """Keep three digits, and never show as whole what is not."""
    return f"{value:,.0f}" if value >= 99.95 or value == int(value) else f"{value:.3g}"


def money(value: float) -> str:
    """A price has no currency here."""
    return f"{value:,.0f}" if value >= 999.5 else f"{value:.2f}"


@dataclass(frozen=True)
class FigureKind(Generic[R]):
    title: str
    show: Callable[[float], str]
    of: Callable[[R], float | None]
    # Its row is left out of a table unless some variant has this much.
    telling_from: float = -math.inf
    highest: float = math.inf
    # For a time that a finding can be about: what is so after it, and what a limit on it keeps.
    after: str = ""
    within: str = ""


def _count(title: str, of: Callable[[WorkloadRun], int]) -> FigureKind[WorkloadRun]:
    return FigureKind(title, number, of, telling_from=1e-9)


def _time(
    title: str, of: Callable[[WorkloadRun], float | None], after: str, within: str
) -> FigureKind[WorkloadRun]:
    return FigureKind(title, format_span, of, telling_from=0, after=after, within=within)


def _rank(title: str, percent: int, share: str) -> FigureKind[WorkloadRun]:
    return _time(
        f"Creation to Ready, {title}",
        lambda run: run.waits.percentile(percent),
        f"{share} pods of {{}} are Ready within",
        f"{share} waits under",
    )


def _phase(title: str, field: str) -> FigureKind[WorkloadRun]:
    read = operator.attrgetter(field)
    return FigureKind(title, format_span, lambda run: run.phases and read(run.phases), math.inf)


FIGURES: dict[str, FigureKind[WorkloadRun]] = {
    "pods": FigureKind("Pods", number, lambda run: run.waits.pods),
    "neverReady": _count("Never Ready", lambda run: run.waits.never),
    "preempted": _count("Preempted", lambda run: sum(pod.preempted for pod in run.every_pod)),
    "finished": _count("Finished", lambda run: sum(pod.finished for pod in run.pods)),
    "failed": _count("Failed pods", lambda run: sum(pod.failed for pod in run.pods)),
    "failedJobs": _count("Failed Jobs", lambda run: run.failed_jobs),
    "underCapacity": _time(
        "Under capacity",
        lambda run: run.service.under_capacity,
        "{} is under capacity for",
        "the time under capacity below",
    ),
    "minReady": FigureKind("Fewest pods serving", number, lambda run: run.service.min_ready, 0),
    "timeToRecover": _time(
        "Time to recover",
        lambda run: run.service.time_to_recover,
        "{} is short of pods for",
        "the time to recover under",
    ),
    "lastReady": _time(
        "Last pod Ready",
        lambda run: run.last_ready,
        "the last pod of {} is Ready after",
        "the last pod's wait under",
    ),
    "meanWait": _time(
        "Creation to Ready, mean",
        lambda run: run.waits.mean,
        "the average pod of {} is Ready after",
        "the mean wait under",
    ),
    "p50": _rank("median", 50, "half the"),
    "p90": _rank("p90", 90, "nine in ten"),
    "p99": _rank("p99", 99, "99 in 100"),
    "makespan": _time(
        "Last pod ended",
        lambda run: run.makespan,
        "the last pod of {} ends after",
        "the whole of the work under",
    ),
    "bindRate": FigureKind("Pods bound a second", number, lambda run: run.bind_rate, 0),
    "idleGpuHours": FigureKind("Idle GPU-hours", number, lambda run: run.idle_gpu_hours, 0.005),
    "bytesFromRegistry": FigureKind(
        "Pulled from registries",
        format_size,
        lambda run: run.pulled.from_registry if run.pulled else None,
        1,
    ),
    "bytesFromPeers": FigureKind(
        "Pulled from peers",
        format_size,
        lambda run: run.pulled.from_peers if run.pulled else None,
        1,
    ),
    "bytesFromStores": FigureKind(
        "Downloaded from stores",
        format_size,
        lambda run: sum(pod.from_stores for pod in run.every_pod),
        1,
    ),
    "cacheHitRate": FigureKind(
        "Cache hits", "{:.0%}".format, lambda run: run.cache_hit_rate, 0, highest=1
    ),
    "phases.creation": _phase("creation", "creation"),
    "phases.queue": _phase("queue", "queue"),
    "phases.boot": _phase("boot", "boot"),
    "phases.nodeSetup": _phase("node set-up", "node_setup"),
    "phases.pull": _phase("pull", "pull"),
    "phases.pull.queue": _phase("pull queue", "pull_queue"),
    "phases.pull.download": _phase("download", "download"),
    "phases.pull.unpack": _phase("unpack", "unpack"),
    "phases.fetch": _phase("fetch", "fetch"),
    "phases.warmUp": _phase("warm-up", "warm_up"),
    "phases.other": _phase("other", "other"),
}
CLUSTER_FIGURES: dict[str, FigureKind[ClusterRun]] = {
    "cost": FigureKind("Cost", money, lambda run: run.cost, 0),
    "nodeHours": FigureKind("Node-hours", number, lambda run: run.node_hours, 0),
    "nodes": FigureKind("Most nodes", number, lambda run: run.most_nodes, 0),
    "drainTime": FigureKind("Time to drain", format_span, lambda run: run.drain_time, 0),
    "gpuUtilisation": FigureKind(
        "GPU utilisation", "{:.1%}".format, lambda run: run.gpu_utilisation, 0, highest=1
    ),
}
LEADING_TIMES = [key for key, kind in FIGURES.items() if kind.after]
SERVICE_FIGURES = ("underCapacity", "minReady", "timeToRecover")
PULL_FIGURES = ("bytesFromRegistry", "bytesFromPeers", "cacheHitRate")


def parts_of(key: str) -> list[str]:
    """Return the figures that add up to this one. Those of `phases` add up to the wait."""
    return [part for part in FIGURES if part.rpartition(".")[0] == key]


def title_of(key: str) -> str:
    return (FIGURES.get(key) or CLUSTER_FIGURES[key]).title


def shown(key: str, value: float | None) -> str:
    return "-" if value is None else (FIGURES.get(key) or CLUSTER_FIGURES[key]).show(value)
