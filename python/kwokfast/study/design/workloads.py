"""Reads a workload in any of its four forms: shorthand, manifest, arrival rate and CSV."""

import functools
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

import msgspec

from kwokfast.cluster.populate.templates import pod_template
from kwokfast.config import values
from kwokfast.config.annotations import RUN_TIME
from kwokfast.config.files.manifests import checked_object, read_manifests
from kwokfast.errors import ConfigError
from kwokfast.kube.objects.types import Object
from kwokfast.study.design import cells, fields
from kwokfast.study.design.fields import beside, located, parsed
from kwokfast.study.design.jobs import FOR_EVER, check_template, makes_pods, placed
from kwokfast.study.design.jobs_csv import JobFile, read_jobs
from kwokfast.study.design.load import LoadSteps, read_load
from kwokfast.study.design.manifests import pod_specs
from kwokfast.study.design.plan import ArrivalStream, Job, Placing, Workload
from kwokfast.study.design.schema import MAX_PODS, WorkloadFields

_OF_MANIFESTS = (
    "name",
    "at",
    "manifest",
    "load",
    "namespace",
    "scheduler_name",
    "priority",
    "queue",
)
_PER = {"s": 1, "m": 60, "h": 3600}


def read_workload(
    given: WorkloadFields,
    folder: Path,
    groups: Mapping[str, int],
    place: str,
    *,
    has_components: bool = False,
) -> Workload:
    name = parsed(values.plain_name, given.name, f"{place}.name")
    placing, template = _placing(given, place), _job_template(given, folder, place)
    workload = functools.partial(
        Workload,
        name=name,
        at=fields.seconds(given.at, f"{place}.at") or 0.0,
        placing=placing,
        job_template=template,
        requeues=given.requeue,
        has_gangs=bool(given.gang),
    )
    if given.manifest:
        _refuse_others(given, "manifest", place, allowed=_OF_MANIFESTS)
        listed_objects = _objects(given.manifest, folder, f"{place}.manifest")
        load = read_load(given.load, folder, f"{place}.load") if given.load else LoadSteps([], [])
        applying = workload(
            summary=f"applies {given.manifest if isinstance(given.manifest, str) else 'objects'}",
            objects=[(where, placed(resource, placing)) for where, resource in listed_objects],
            load=load.steps,
            notes=load.notes,
        )
        if (pods := applying.pods_on(nodes=0)) > MAX_PODS:
            raise ConfigError(
                f"{place}.manifest: its {pods:,} pods are over the limit of {MAX_PODS:,}"
            )
        return applying
    if given.load:
        raise ConfigError(f"{place}.load: it goes only with manifest")

    listed = [given.image] if isinstance(given.image, str) else given.image
    images = parsed(cells.images, " ".join(listed), f"{place}.image")
    pod = _pod(given, images, folder, place, on_any_node=has_components)
    run_time = None
    if given.run_time is not None:
        run_time = parsed(values.delay, given.run_time, f"{place}.runTime")
    own_images = [each["image"] for each in pod["spec"]["containers"] if "image" in each]
    has_own_pods = any(any(pod_specs(resource)) for _, resource in template)
    defaults = own_images if images or given.template or has_own_pods else []
    if given.csv:
        _refuse_others(given, "csv", place, refused=("pods", "rate", "images", "run_time"))
        with located(f"{place}.csv"):
            read = read_jobs(
                beside(folder, given.csv),
                defaults,
                groups,
                given.columns,
                priority=placing.priority,
                is_batch=has_components or bool(template),
            )
        summary = f"{sum(job.pods for job in read.jobs):,} pods from {given.csv}"
        notes = list(_csv_notes(given.csv, read))
        # The pods of a template's own cannot be told when their gang is whole.
        has_gangs = not has_own_pods if given.gang is None else given.gang
        return workload(
            summary=summary,
            pod=pod,
            jobs=read.jobs,
            notes=notes,
            source=given.csv,
            has_gangs=has_gangs,
        )
    if given.columns:
        raise ConfigError(f"{place}.columns: it goes only with csv")
    if given.pods is None:
        raise ConfigError(f"{place}: give it pods, a manifest or a csv")
    if not defaults and not given.images:
        raise ConfigError(f"{place}.image: say which image its pods run")
    if given.rate is not None:
        stream = _stream(given, given.pods, defaults, run_time, place)
        summary = f"{given.pods:,} pods, {stream.rate:.3g} a second at random"
        return workload(summary=summary, pod=pod, stream=stream)
    if given.images or (run_time and run_time.low != run_time.high):
        field = "images" if given.images else "runTime"
        raise ConfigError(f"{place}.{field}: a choice is drawn only for pods that have a rate")
    lasts, what = (
        run_time.low if run_time else None,
        f"{given.pods:,} pods of {', '.join(defaults)}",
    )
    if template or given.requeue or given.gang:
        jobs = [Job(0.0, defaults, lasts, given.pods, priority=placing.priority)]
        return workload(summary=f"one job of {what}", pod=pod, jobs=jobs, is_one_job=True)
    job = placed(_job_object(name, given.pods, pod, lasts), placing)
    return workload(summary=f"a Job of {what}", objects=[(place, job)])


def _placing(given: WorkloadFields, place: str) -> Placing:
    priority = given.priority
    if isinstance(priority, str) and priority.lstrip("+-").isdecimal():
        raise ConfigError(f"{place}.priority: write a number without quotes, or a class's name")
    return Placing(
        given.namespace and parsed(values.namespace, given.namespace, f"{place}.namespace"),
        given.scheduler_name,
        priority if isinstance(priority, int) else 0,
        priority if isinstance(priority, str) else "",
        given.queue,
    )


def _objects(given: str | list[Object], folder: Path, place: str) -> list[tuple[str, Object]]:
    """They are in the study itself, or in the file or folder that it names."""
    if isinstance(given, list):
        return [(place, checked_object(resource, place)) for resource in given]
    with located(place):
        return read_manifests(beside(folder, given)) if given else []


def _job_template(given: WorkloadFields, folder: Path, place: str) -> list[tuple[str, Object]]:
    template = _objects(given.job_template, folder, f"{place}.jobTemplate")
    check_template(template)
    if given.requeue and makes_pods(template):
        raise ConfigError(f"{place}.requeue: leave it out, as a job's own controller does that")
    if given.gang and any(any(pod_specs(resource)) for _, resource in template):
        raise ConfigError(f"{place}.gang: it needs $(POD) in place of the template's own pod")
    return template


def _csv_notes(file: str, read: JobFile) -> Iterator[str]:
    if read.steps:
        yield f"Rows of {file} that are steps of its jobs, and are left out: {read.steps:,}."
    if read.ignored:
        names = ", ".join(repr(name[:64]) for name in read.ignored)
        yield f"These columns of {file} were not read: {names}. To read one, map it in `columns`."
    if (endless := sum(job.run_time is None for job in read.jobs)) == len(read.jobs):
        yield f"No job of {file} has a duration, so none ever ends."
    elif endless:
        yield f"Jobs of {file} that have no duration, and so never end: {endless:,}."


def _pod(
    given: WorkloadFields, images: list[str], folder: Path, place: str, *, on_any_node: bool
) -> Object:
    """Nodes that a component makes may lack the label that made-up pods otherwise select."""
    base = fields.template_of(given, "Pod", folder, place)
    labels, requests = fields.labels_of(given, place), fields.requests_of(given, place)
    pod = pod_template(base, labels, requests, images).resource
    pod["metadata"]["annotations"] |= given.annotations
    if given.node_selector:
        selector = fields.checked_labels(given.node_selector, f"{place}.nodeSelector")
        pod["spec"]["nodeSelector"] = selector
    elif on_any_node and not base.get("spec", {}).get("nodeSelector"):
        pod["spec"].pop("nodeSelector", None)
    return pod


def _stream(
    given: WorkloadFields, pods: int, images: list[str], run_time: values.Delay | None, place: str
) -> ArrivalStream:
    weights = given.images if isinstance(given.images, dict) else dict.fromkeys(given.images, 1.0)
    choices = [(parsed(cells.images, it, f"{place}.images"), weights[it]) for it in weights]
    return ArrivalStream(
        pods=pods,
        rate=parsed(_rate, given.rate, f"{place}.rate"),
        images=choices or [(images, 1.0)],
        run_time=(run_time.low, run_time.high) if run_time else None,
    )


def _rate(text: str) -> float:
    match = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]*)?|\.[0-9]+)(?:/([smh]))?", text)
    if not match or not float(match[1]):
        raise ValueError(f"{text[:64]!r} is not a rate above 0; write one like 2/s, 30/m or 100/h")
    return float(match[1]) / _PER[match[2] or "s"]


def _job_object(name: str, pods: int, pod: Object, run_time: float | None) -> Object:
    """A real controller creates the pods, so that its pace is part of the answer."""
    lasts = {RUN_TIME: FOR_EVER if run_time is None else f"{run_time:.3f}s"}
    given = pod["metadata"]["annotations"]
    annotations = lasts | given if run_time is None else given | lasts
    template = {
        "metadata": pod["metadata"] | {"annotations": annotations},
        "spec": pod["spec"] | {"restartPolicy": "Never"},
    }
    spec = {"parallelism": pods, "completions": pods, "template": template}
    # A pod that is preempted or evicted is not to blame, and must not use up the Job's retries.
    disrupted = {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}
    spec["podFailurePolicy"] = {"rules": [disrupted]}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": spec}


def _refuse_others(
    given: WorkloadFields,
    form: str,
    place: str,
    allowed: Collection[str] = (),
    refused: Collection[str] = (),
) -> None:
    blank = WorkloadFields(name=given.name)
    for field in msgspec.structs.fields(given):
        unwanted = field.name in refused or (allowed and field.name not in allowed)
        if unwanted and getattr(given, field.name) != getattr(blank, field.name):
            raise ConfigError(f"{place}.{field.encode_name}: it does not go with {form}")
