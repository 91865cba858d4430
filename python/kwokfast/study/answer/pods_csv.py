"""One row for each pod of each run. Times are seconds from its workload's `at`."""

import csv
import io
from collections.abc import Sequence

from msgspec.structs import astuple

from kwokfast.study.answer.reason_words import in_full
from kwokfast.study.answer.shareable import printable
from kwokfast.study.design.study import Study
from kwokfast.study.run_record import PodRecord, Run

_PHASES = (
    "creation",
    "queue",
    "boot",
    "node_setup",
    "pull",
    "pull_queue",
    "download",
    "unpack",
    "fetch",
    "warm_up",
    "other",
)
_HEADER = (
    *("variant", "seed", "valid", "workload", "namespace", "pod", "job", "node", "gpus"),
    *("created", "scheduled", "ready", "ended", "never_ready_because", *_PHASES),
    *("images", "cache_hits", "bytes_from_registry", "bytes_from_peers", "bytes_from_stores"),
    *("preempted", "failed", "priority", "queue_name"),
)
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


def render_pods(study: Study, runs: Sequence[Run]) -> bytes:
    starts = {(it.name, each.name): each.at for it in study.variants for each in it.workloads}
    writer = csv.writer(text := io.StringIO())
    writer.writerow(_HEADER)
    for run in runs:
        head = run.variant, run.seed, "false" if run.invalid else "true"
        for pod in run.pods:
            writer.writerow(map(_cell, (*head, *_row(pod, starts[run.variant, pod.workload]))))
        for each in run.uncreated:
            blank = dict.fromkeys(_HEADER[len(head) :])
            row = blank | {"workload": each.workload, "never_ready_because": in_full(each.why)}
            writer.writerows([list(map(_cell, (*head, *row.values())))] * each.pods)
    return text.getvalue().encode(errors="replace")


def _row(pod: PodRecord, at: float) -> list[object]:
    times = (pod.created, pod.scheduled, pod.ready, pod.ended)
    return [
        *(pod.workload, pod.namespace, pod.name, pod.job, pod.node, pod.gpus),
        *(None if time is None else time - at for time in times),
        in_full(pod.why) if pod.why else "",
        *(None if pod.ready is None else getattr(pod.phases, phase) for phase in _PHASES),
        *(astuple(pod.pulled) if pod.pulled else [None] * 4),
        pod.from_stores,
        *(str(flag).lower() for flag in (pod.preempted, pod.failed)),
        *(pod.priority, pod.queue),
    ]


def _cell(value: object) -> object:
    """A spreadsheet would run text that looks like a formula, unless a quote comes first."""
    if isinstance(value, str):
        quote = "'" if value.lstrip(" ").startswith(_FORMULA_STARTS) else ""
        return quote + printable(value)
    return round(value, 3) if isinstance(value, float) else value
