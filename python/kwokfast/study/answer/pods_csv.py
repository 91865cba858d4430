"""One row for each pod of each run. Times are seconds from its workload's `at`."""

import csv
import io
from collections.abc import Sequence

from kwokfast.study.answer.shareable import printable
from kwokfast.study.design.study import Study
from kwokfast.study.figures import named_phases_of, phases_of
from kwokfast.study.run_record import PodRecord, Run

_HEADER = (
    *("variant", "seed", "valid", "workload", "namespace", "pod", "job", "node", "gpus"),
    *("created", "scheduled", "ready", "never_ready_because"),
    *("creation", "scheduling", "pull_queue", "download", "unpack", "start"),
    *("images", "cache_hits", "bytes_from_registry", "bytes_from_peers", "preempted"),
    *("queue", "boot", "node_setup", "pull", "fetch", "warm_up", "other", "bytes_from_stores"),
    *("ended", "priority", "queue_name"),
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
            row = blank | {"workload": each.workload, "never_ready_because": each.why}
            writer.writerows([list(map(_cell, (*head, *row.values())))] * each.pods)
    return text.getvalue().encode(errors="replace")


def _row(pod: PodRecord, at: float) -> list[object]:
    times = (None if it is None else it - at for it in (pod.created, pod.scheduled, pod.ready))
    phases = [None] * 6 if pod.ready is None else phases_of(pod)
    it = pod.pulled
    costs = (it.images, it.hits, it.from_registry, it.from_peers) if it else [None] * 4
    names = pod.workload, pod.namespace, pod.name, pod.job, pod.node
    named = [None] * 7 if pod.ready is None else named_phases_of(pod)[1:]
    ended = None if pod.ended is None else pod.ended - at
    first = *names, pod.gpus, *times, pod.why, *phases, *costs, str(pod.preempted).lower()
    return [*first, *named, pod.from_stores, ended, pod.priority, pod.queue]


def _cell(value: object) -> object:
    """A spreadsheet would run text that looks like a formula, unless a quote comes first."""
    if isinstance(value, str):
        return "'" * value.lstrip(" ").startswith(_FORMULA_STARTS) + printable(value)
    return round(value, 3) if isinstance(value, float) else value
