"""What a reader must know of a variant's gangs, and of its components' own timers."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from kwokfast.cluster.components.spec import Component
from kwokfast.config.units import format_span
from kwokfast.study.design.jobs import makes_pods, placing_of
from kwokfast.study.design.manifests import pod_specs
from kwokfast.study.design.plan import DEFAULT_SCHEDULER, ControlPlane, Variant, Workload

# By a part of the program's or the component's name.
_TIMERS = {
    "cluster-autoscaler": "scale-down (--scale-down-unneeded-time and the delays after a change), "
    "back-off, and --max-node-provision-time. It also leaves a new pod alone for 2 s, or for "
    "30 s if that asks for a GPU, which its settle must cover",
    "karpenter": "consolidateAfter, expireAfter and disruption budgets",
    "kueue": "waitForPodsReady, the back-off of requeued workloads, and fair sharing's past usage",
    "vc-scheduler": "the sla and tdm plug-ins, and anything else that goes by a job's age",
    "kai": "the least run time before a job is preempted, and fair shares of past usage",
}
_USUAL_TIMERS = "any delay, back-off, timeout or ageing"


def variant_notes(variants: Sequence[Variant]) -> list[str]:
    """Give each note once. One that does not hold for all variants says for which."""
    everyone, notes = {each.name for each in variants}, []
    for note in dict.fromkeys(it for each in variants for it in each.notes):
        names = list(dict.fromkeys(each.name for each in variants if note in each.notes))
        notes.append(note if set(names) == everyone else f"In {', '.join(names)}: {note}")
    return notes


def timer_note(component: Component) -> str:
    program = f"{Path(component.command[0]).name} {component.name}"
    known = (timers for part, timers in _TIMERS.items() if part in program)
    return (
        f"Time jumped after {format_span(component.settle)} of quiet for {component.name}, whose "
        "own timers stay on the wall clock. Longer ones fire late or never, which distorts "
        f"{(component.timers or next(known, _USUAL_TIMERS)).rstrip('.')}."
    )


def gang_notes(workload: Workload, plane: ControlPlane) -> Iterator[str]:
    """kube-scheduler has no gangs, and no other scheduler knows of one unless it is told."""
    own, title = plane.scheduler_names, workload.source or workload.name
    objects = [resource for _, resource in (*workload.objects, *workload.job_template)]
    written = {str(it.get("schedulerName") or "") for it in pod_specs([workload.pod, objects])} - {
        ""
    }
    gangs = [job for job in workload.jobs if job.pods > 1]
    named = {placing_of(workload, job).scheduler_name for job in gangs}
    schedulers = (named - {""}) | (written or {DEFAULT_SCHEDULER} if "" in named else set())
    if any(each["kind"] == "PodGroup" for each in objects) and not workload.job_template:
        schedulers = written or {DEFAULT_SCHEDULER}
    if schedulers & own and makes_pods(workload.job_template):
        yield (
            f"The pods of a job of {title} are scheduled one by one, and not as a gang, even if a "
            "queue admits them together."
        )
    elif schedulers & own:
        yield f"The pods of a job of {title} are scheduled one by one, and not as a gang."
    elif gangs and not workload.job_template and "$(JOB)" not in str(workload.pod):
        yield (
            f"Nothing tells the scheduler of {title} which pods are a gang, so it takes them one "
            "by one. Give the workload a jobTemplate."
        )
