"""What a reader must know of a variant's gangs, and of its components' own timers."""

from collections.abc import Iterator, Sequence

from kwokfast.cluster.components.spec import NO_TIMERS, ComponentFields
from kwokfast.study.design.jobs import makes_pods, placing_of
from kwokfast.study.design.manifests import pod_specs
from kwokfast.study.design.plan import DEFAULT_SCHEDULER, ControlPlane, Variant, Workload


def variant_notes(variants: Sequence[Variant]) -> list[str]:
    """Give each note once. One that does not hold for all variants says for which."""
    everyone, notes = {each.name for each in variants}, []
    for note in dict.fromkeys(it for each in variants for it in each.notes):
        names = list(dict.fromkeys(each.name for each in variants if note in each.notes))
        notes.append(note if set(names) == everyone else f"In {', '.join(names)}: {note}")
    return notes


def component_notes(components: Sequence[ComponentFields]) -> Iterator[str]:
    for component in (it for it in components if it.command and not it.omit):
        if component.timers == NO_TIMERS:
            yield f"Time does not wait for {component.name}, which is said to have no timers."
        if component.settle is not None or component.timers not in ("", NO_TIMERS):
            yield (
                f"The `settle` of {component.name} and any words on its `timers` have no effect, "
                "and can be left out."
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
