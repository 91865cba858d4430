"""Makes the objects of each job: its pods, or whatever its workload's template says."""

import random
import re
from collections.abc import Iterator
from typing import Any

import orjson

from kwokfast.cluster.populate.templates import GPU, GROUP_LABEL, pod_template
from kwokfast.config.annotations import RUN_TIME
from kwokfast.config.files.schema import suggestion
from kwokfast.errors import ConfigError
from kwokfast.kube.objects.accessors import annotations
from kwokfast.kube.objects.types import Object
from kwokfast.study.design.manifests import pod_specs
from kwokfast.study.design.plan import Job, Placing, Workload

FOR_EVER = "876000h"
# A pod with this label runs for this long, until the study has seen its whole gang Ready.
GANG_LABEL, UNTIL_WHOLE = "kwokfast.io/gang", "876001h"
# A Job's pod runs for this long if nothing says when it ends.
UNKNOWN_LENGTH = "876002h"
_POD = "$(POD)"
_PLACEHOLDER = re.compile(r"\$\(([A-Z][A-Z_]*)\)")
_NAMES = (
    "JOB",
    "POD",
    "PODS",
    "NAMESPACE",
    "QUEUE",
    "PRIORITY",
    "PRIORITY_CLASS",
    "IMAGE",
    "GPUS",
    "DURATION",
)
_TEXT_FIELDS = ("labels", "annotations", "matchLabels", "nodeSelector", "command", "args", "env")


def jobs_of(workload: Workload, seed: int) -> list[Job]:
    """Each workload draws from a sequence of its own, so that variants get the same pods."""
    if (stream := workload.stream) is None:
        return workload.jobs
    draw, after, jobs = random.Random(f"{seed}/{workload.name}"), 0.0, []
    choices, weights = zip(*stream.images, strict=True)
    for images in draw.choices(choices, weights, k=stream.pods):
        share = draw.random()
        low, high = stream.run_time or (0, 0)
        run_time = low + share * (high - low) if stream.run_time else None
        jobs.append(Job(after, images, run_time, priority=workload.placing.priority))
        after += draw.expovariate(stream.rate)
    return jobs


def placing_of(workload: Workload, job: Job) -> Placing:
    usual = workload.placing
    return Placing(
        job.namespace or usual.namespace,
        job.scheduler_name or usual.scheduler_name,
        job.priority,
        "" if job.priority else usual.priority_class,
        job.queue or usual.queue,
    )


def placed(resource: Object, placing: Placing) -> Object:
    """Change the object. One that names its namespace keeps it."""
    if placing.namespace and not resource["metadata"].get("namespace"):
        resource["metadata"]["namespace"] = placing.namespace
    for spec in pod_specs(resource) if placing != Placing() else ():
        if placing.scheduler_name:
            spec["schedulerName"] = placing.scheduler_name
        if name := _class_name(placing):
            spec["priorityClassName"] = name
    return resource


def pod_of(workload: Workload, job: Job, job_name: str, index: int) -> Object:
    pod = _plain_pod(workload, job, job_name, index)
    if workload.job_template or b"$(JOB)" in orjson.dumps(pod):
        pod = _filled(pod, _values(workload, job, job_name), is_text=True)
    return placed(pod, placing_of(workload, job))


def awaits_its_gang(pod: Object) -> bool:
    return annotations(pod).get(RUN_TIME) == UNTIL_WHOLE


def makes_pods(template: list[tuple[str, Object]]) -> bool:
    """Whether a job's pods come of its objects. If not, they are created bare beside those."""
    return any(any(pod_specs(it)) or _POD.encode() in orjson.dumps(it) for _, it in template)


def job_objects(workload: Workload, job: Job, job_name: str) -> Iterator[tuple[str, Object]]:
    values = _values(workload, job, job_name)
    pod = _filled(_plain_pod(workload, job, job_name, 0), values, is_text=True)
    notes = {RUN_TIME: FOR_EVER} | pod["metadata"]["annotations"]
    values["POD"] = {
        "metadata": {"labels": pod["metadata"]["labels"], "annotations": notes},
        "spec": pod["spec"] | {"restartPolicy": "Never"},
    }
    for place, resource in workload.job_template:
        yield place, placed(_filled(resource, values), placing_of(workload, job))


def check_template(template: list[tuple[str, Object]]) -> None:
    """A container's own `$(VARIABLE)` is for the kubelet, so only names outside one are checked."""
    for place, resource in template:
        if not any(pod_specs(resource)):
            for name in set(_PLACEHOLDER.findall(orjson.dumps(resource).decode())) - set(_NAMES):
                raise ConfigError(f"{place}: $({name}) is unknown; {suggestion(name, _NAMES)}")
        metadata = resource["metadata"]
        if "$(JOB)" not in (metadata.get("name") or "$(JOB)"):
            raise ConfigError(f"{place}: metadata.name: it needs $(JOB), to differ for each job")


def priority_class(value: int) -> Object:
    kind = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass"}
    return kind | {"metadata": {"name": _class_name(Placing(priority=value))}, "value": value}


def _class_name(placing: Placing) -> str:
    own = placing.priority and f"priority-{str(placing.priority).replace('-', 'minus-')}"
    return own or placing.priority_class


def _values(workload: Workload, job: Job, job_name: str) -> dict[str, Any]:
    placing, first = placing_of(workload, job), workload.pod["spec"]["containers"][0]
    requests = (first.get("resources") or {}).get("requests", {}) | job.requests
    return {
        "JOB": job_name,
        "PODS": job.pods,
        "NAMESPACE": placing.namespace or "default",
        "QUEUE": placing.queue or "default",
        "PRIORITY": placing.priority,
        "PRIORITY_CLASS": _class_name(placing),
        "IMAGE": job.images[0],
        "GPUS": int(requests.get(GPU, 0)),
        "DURATION": FOR_EVER if job.run_time is None else f"{job.run_time:.3f}s",
    }


def _filled(value: Any, values: dict[str, Any], *, is_text: bool = False) -> Any:
    """A placeholder that stands alone keeps its type, except where Kubernetes wants text."""
    if isinstance(value, dict):
        return {
            key: _filled(item, values, is_text=is_text or key in _TEXT_FIELDS)
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [_filled(item, values, is_text=is_text) for item in value]
    if not isinstance(value, str) or "$(" not in value:
        return value
    if not is_text and (whole := _PLACEHOLDER.fullmatch(value)) and whole[1] in values:
        return orjson.loads(orjson.dumps(values[whole[1]]))
    return _PLACEHOLDER.sub(lambda found: str(values.get(found[1], found[0])), value)


def _plain_pod(workload: Workload, job: Job, job_name: str, index: int) -> Object:
    pod = pod_template(workload.pod, {}, job.requests, job.images).render(workload.name, index)
    if "nodeSelector" not in workload.pod["spec"]:
        pod["spec"].pop("nodeSelector", None)
    if job.run_time is not None:
        pod["metadata"]["annotations"][RUN_TIME] = f"{job.run_time:.3f}s"
        pod["spec"]["restartPolicy"] = "Never"
    if workload.has_gangs and job.pods > 1:
        pod["metadata"]["labels"][GANG_LABEL] = job_name
        pod["metadata"]["annotations"][RUN_TIME] = UNTIL_WHOLE
    if job.node_group:
        pod["spec"].setdefault("nodeSelector", {})[GROUP_LABEL] = job.node_group
    if job.node:
        pod["spec"].setdefault("nodeSelector", {})["kubernetes.io/hostname"] = job.node
    for number, image in enumerate(job.image_volumes):
        name, container = f"image-{number}", pod["spec"]["containers"][0]
        pod["spec"].setdefault("volumes", []).append({"name": name, "image": {"reference": image}})
        container.setdefault("volumeMounts", []).append({"name": name, "mountPath": f"/{name}"})
    return pod
