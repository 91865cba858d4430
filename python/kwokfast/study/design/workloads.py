"""Reads a workload in any of its four forms: shorthand, manifest, arrival rate and CSV."""

import random
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

import msgspec

from kwokfast.cluster.populate.templates import GROUP_LABEL, pod_template
from kwokfast.config import values
from kwokfast.config.annotations import RUN_TIME
from kwokfast.config.files.manifests import read_manifests
from kwokfast.errors import ConfigError
from kwokfast.kube.objects.types import Object
from kwokfast.study.design import cells, fields
from kwokfast.study.design.fields import beside, located, parsed
from kwokfast.study.design.jobs_csv import read_jobs
from kwokfast.study.design.plan import ArrivalStream, Job, Workload
from kwokfast.study.design.schema import WorkloadFields

FOR_EVER = "876000h"
_PER = {"s": 1, "m": 60, "h": 3600}


def read_workload(
    given: WorkloadFields, folder: Path, groups: Mapping[str, int], place: str
) -> Workload:
    name = parsed(values.plain_name, given.name, f"{place}.name")
    at = fields.seconds(given.at, f"{place}.at") or 0.0
    if given.manifest:
        _refuse_others(given, "manifest", place, allowed=("name", "at", "manifest"))
        with located(f"{place}.manifest"):
            objects = read_manifests(beside(folder, given.manifest))
        return Workload(name=name, at=at, summary=f"applies {given.manifest}", objects=objects)

    listed = [given.image] if isinstance(given.image, str) else given.image
    images = parsed(cells.images, " ".join(listed), f"{place}.image")
    pod = _pod(given, images, folder, place)
    run_time = None
    if given.run_time is not None:
        run_time = parsed(values.delay, given.run_time, f"{place}.runTime")
    own_images = [each["image"] for each in pod["spec"]["containers"] if "image" in each]
    defaults = own_images if images or given.template else []
    if given.csv:
        _refuse_others(given, "csv", place, refused=("pods", "rate", "images", "run_time"))
        with located(f"{place}.csv"):
            jobs, ignored = read_jobs(beside(folder, given.csv), defaults, groups, given.columns)
        summary = f"{sum(job.pods for job in jobs):,} pods from {given.csv}"
        notes = list(_csv_notes(given.csv, jobs, ignored))
        return Workload(name=name, at=at, summary=summary, pod=pod, jobs=jobs, notes=notes)
    if given.columns:
        raise ConfigError(f"{place}.columns: it goes only with csv")
    if given.pods is None:
        raise ConfigError(f"{place}: give it pods, a manifest or a csv")
    if not defaults and not given.images:
        raise ConfigError(f"{place}.image: say which image its pods run")
    if given.rate is not None:
        stream = _stream(given, given.pods, defaults, run_time, place)
        summary = f"{given.pods:,} pods, {stream.rate:.3g} a second at random"
        return Workload(name=name, at=at, summary=summary, pod=pod, stream=stream)
    if given.images or (run_time and run_time.low != run_time.high):
        field = "images" if given.images else "runTime"
        raise ConfigError(f"{place}.{field}: a choice is drawn only for pods that have a rate")
    job = _job_object(name, given.pods, pod, run_time.low if run_time else None)
    summary = f"a Job of {given.pods:,} pods of {', '.join(defaults)}"
    return Workload(name=name, at=at, summary=summary, objects=[(place, job)])


def _csv_notes(file: str, jobs: list[Job], ignored: list[str]) -> Iterator[str]:
    if ignored:
        names = ", ".join(repr(name[:64]) for name in ignored)
        yield f"These columns of {file} were not read: {names}. To read one, map it in `columns`."
    if all(job.run_time is None for job in jobs):
        yield f"No job of {file} has a duration, so none ever ends."
    if any(job.pods > 1 for job in jobs):
        yield f"The pods of a job of {file} are scheduled one by one, and not as a gang."


def jobs_of(workload: Workload, seed: int) -> list[Job]:
    """Each workload draws from a sequence of its own, so that variants get the same pods."""
    if (stream := workload.stream) is None:
        return workload.jobs
    draw, after, jobs = random.Random(f"{seed}/{workload.name}"), 0.0, []
    choices, weights = zip(*stream.images, strict=True)
    for images in draw.choices(choices, weights, k=stream.pods):
        share = draw.random()
        low, high = stream.run_time or (0, 0)
        jobs.append(Job(after, images, low + share * (high - low) if stream.run_time else None))
        after += draw.expovariate(stream.rate)
    return jobs


def pod_of(workload: Workload, job: Job, index: int) -> Object:
    pod = pod_template(workload.pod, {}, job.requests, job.images).render(workload.name, index)
    if job.run_time is not None:
        pod["metadata"]["annotations"][RUN_TIME] = f"{job.run_time:.3f}s"
        pod["spec"]["restartPolicy"] = "Never"
    if job.priority:
        pod["spec"]["priorityClassName"] = priority_class(job.priority)["metadata"]["name"]
    if job.node_group:
        pod["spec"].setdefault("nodeSelector", {})[GROUP_LABEL] = job.node_group
    if job.node:
        pod["spec"].setdefault("nodeSelector", {})["kubernetes.io/hostname"] = job.node
    for number, image in enumerate(job.image_volumes):
        name, container = f"image-{number}", pod["spec"]["containers"][0]
        pod["spec"].setdefault("volumes", []).append({"name": name, "image": {"reference": image}})
        container.setdefault("volumeMounts", []).append({"name": name, "mountPath": f"/{name}"})
    return pod


def priority_class(value: int) -> Object:
    metadata = {"name": f"priority-{str(value).replace('-', 'minus-')}"}
    kind = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass"}
    return kind | {"metadata": metadata, "value": value}


def _pod(given: WorkloadFields, images: list[str], folder: Path, place: str) -> Object:
    base = fields.template_of(given, "Pod", folder, place)
    labels, requests = fields.labels_of(given, place), fields.requests_of(given, place)
    pod = pod_template(base, labels, requests, images).resource
    pod["metadata"]["annotations"] |= given.annotations
    if given.node_selector:
        selector = fields.checked_labels(given.node_selector, f"{place}.nodeSelector")
        pod["spec"]["nodeSelector"] = selector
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
