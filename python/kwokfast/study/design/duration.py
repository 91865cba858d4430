"""Roughly how long a run will take. The constants are fitted to the benchmarks, on two cores."""

import math
import re

from kwokfast.study.design.plan import RunPlan, Workload

_START_SECONDS, _POD_SECONDS, _NODE_SECONDS = 4.0, 0.015, 0.01
_STEP_SECONDS, _COMPONENT_STEP_SECONDS, _CRON_MINUTE_SECONDS = 0.0006, 0.002, 0.004
_LOAD_SECONDS, _LEASE_SECONDS = 0.1, 0.0005
_SHORT_STEPS = 50  # of a second after each change, before they begin to grow by a fiftieth
_CRON_WORDS = {"@hourly": "0 * * * *", "@daily": "0 0 * * *", "@midnight": "0 0 * * *"}


def real_seconds(plan: RunPlan) -> float:
    variant = plan.variant
    span = plan.horizon or variant.timeout or max(map(_last_end, variant.workloads))
    if plan.real_time:
        return _START_SECONDS + span
    schedules = [
        str((resource.get("spec") or {}).get("schedule"))
        for workload in variant.workloads
        for _, resource in workload.objects
        if resource["kind"] == "CronJob"
    ]
    cron_jobs = sum(map(_starts_a_day, schedules)) * span / 86400
    arrivals = sum(it.stream.pods if it.stream else len(it.jobs) or 1 for it in variant.workloads)
    loads = sum(at < span for workload in variant.workloads for at, _ in workload.load)
    changes = 2 * (arrivals + cron_jobs + len(variant.events)) + loads
    quiet = span / changes
    steps = changes * (
        min(quiet, _SHORT_STEPS) + _SHORT_STEPS * math.log(max(quiet / _SHORT_STEPS, 1))
    )
    for_leases = _LEASE_SECONDS * variant.most_nodes if variant.changes_nodes else 0
    return (
        _START_SECONDS
        + _POD_SECONDS * (variant.pods + cron_jobs)
        + _NODE_SECONDS * variant.most_nodes
        + steps * (_STEP_SECONDS + _COMPONENT_STEP_SECONDS * len(variant.programs) + for_leases)
        + _LOAD_SECONDS * loads
        + (_CRON_MINUTE_SECONDS * span / 60 if schedules else 0)
    )


def _last_end(workload: Workload) -> float:
    ends = (workload.at + job.after + (job.run_time or 0) for job in workload.jobs)
    return max(ends, default=workload.last_arrival)


def _starts_a_day(schedule: str) -> float:
    """Only its minutes and hours are read, so that of a weekly one is too high."""
    fields = _CRON_WORDS.get(schedule, schedule).split()
    return _values_in(fields[0], 60) * _values_in(fields[1], 24) if len(fields) == 5 else 1


def _values_in(field: str, size: int) -> float:
    count = 0.0
    for first, last, step in re.findall(r"(\*|\d{1,2})(?:-(\d{1,2}))?(?:/([1-9]\d?))?", field):
        width = (
            size if first == "*" else int(last) - int(first) + 1 if last else size if step else 1
        )
        count += math.ceil(max(width, 1) / int(step or 1))
    return count
