"""Turns a cluster's nodes and pods into a study.

Only names, sizes, requests and times are taken, so no env value, argument or annotation can leak.
"""

import csv
import io
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

from kwokfast.catalog.census import ImageCensus, catalog_entries, image_key
from kwokfast.cluster.populate.templates import GPU, GROUP_LABEL
from kwokfast.config.files.documents import to_yaml
from kwokfast.config.files.schema import Excerpt
from kwokfast.config.kinds.catalog import API_VERSION
from kwokfast.errors import ConfigError, MalformedObject
from kwokfast.kube.objects.accessors import (
    MIRROR_ANNOTATION,
    annotations,
    by_container,
    is_terminal,
)
from kwokfast.kube.objects.fields import check
from kwokfast.kube.objects.resources import amount_of, wanted_requests
from kwokfast.kube.objects.schemas import NodeFields, UnboundPodFields
from kwokfast.kube.objects.types import Object
from kwokfast.study.design.jobs_csv import COLUMNS
from kwokfast.study.design.schema import KIND, MAX_PODS
from kwokfast.timestamps import parse_stamp

STUDY_FILE = "study.yaml"
_POOL_LABELS = (
    GROUP_LABEL,
    "karpenter.sh/nodepool",
    "eks.amazonaws.com/nodegroup",
    "cloud.google.com/gke-nodepool",
    "kubernetes.azure.com/agentpool",
    "node.kubernetes.io/instance-type",
)
_MAX_WORKLOADS = 12
_SETTLING_SECONDS = 1800  # for the pods that were already there to start
_TYPICAL_RATES = {
    "image-pull-bandwidth": "1G",
    "image-connection-bandwidth": "50M",
    "image-unpack-rate": "90M",
    "image-pull-latency": "1s",
}
_HEAD = (
    "# The rates under settings are typical ones, and were not measured on this cluster.\n"
    "# `kwokfast catalog calibrate -o rates.yaml` fits them; add that file to image-catalog.\n"
)


class _RecordedImage(Excerpt, frozen=True):
    names: list[str] | None = None
    size_bytes: int = 0


class _Images(Excerpt, frozen=True):
    images: list[_RecordedImage] | None = None


class _Shape(NamedTuple):
    pool: str
    cpu: int
    memory: int  # in GiB, as nodes of one type differ by a few pages
    gpus: int
    pods: int


class _RecordedPod(NamedTuple):
    namespace: str
    name: str
    node: str
    daemon_set: str
    created: float
    duration: float | None
    images: tuple[str, ...]
    requests: tuple[int, int, int]  # millicores, bytes and GPUs
    priority: int


class Recorder:
    def __init__(self) -> None:
        self._census, self._pods = ImageCensus(), list[_RecordedPod]()
        self._shapes: dict[str, _Shape] = {}
        self._memory: dict[_Shape, int] = {}

    def add(self, place: str, resource: Object) -> None:
        try:
            if resource.get("kind") == "Node":
                self._add_node(check(resource, NodeFields))
            elif resource.get("kind") == "Pod":
                self._add_pod(check(resource, UnboundPodFields))
        except MalformedObject as error:
            raise ConfigError(f"{place}: {error}") from None

    def files(self, window: float) -> tuple[dict[str, str], str]:
        """Return each file's text by its name, and a sentence on what they hold."""
        if not self._shapes or not self._pods:
            raise ConfigError("it needs both nodes and pods, as `kubectl get nodes,pods -A` gives")
        counts = Counter(self._shapes.values())
        names = _unique_names({shape: shape.pool or "node" for shape in counts})
        groups = {node: names[shape] for node, shape in self._shapes.items()}
        since = max(pod.created for pod in self._pods) - window
        daemons = [pod for pod in self._pods if pod.daemon_set]
        others = sorted((it for it in self._pods if not it.daemon_set), key=lambda it: it.created)
        old = [
            it._replace(created=0) for it in others if it.created < since and it.duration is None
        ]
        recent = [pod for pod in others if pod.created >= since]
        if len(old) + len(recent) > MAX_PODS:
            raise ConfigError(f"it has more than {MAX_PODS:,} pods; shorten --window")
        images = catalog_entries(self._census.images)
        files = {"catalog.yaml": to_yaml(_document("ImageCatalog", images=images))}
        workloads: list[Object] = []
        if daemons:
            files["daemon-sets.yaml"] = to_yaml(*_daemon_sets(daemons, groups))
            workloads.append({"name": "daemon-sets", "manifest": "daemon-sets.yaml"})
        if old:
            files["already-running.csv"] = _csv(old, groups)
            workloads.append({"name": "already-running", "csv": "already-running.csv"})
        start = (_SETTLING_SECONDS if workloads else 0) - (recent[0].created if recent else 0)
        for name, pods in (parts := _by_namespace(recent)).items():
            files[f"{name}.csv"] = _csv(pods, groups)
            at = f"{start + pods[0].created:.0f}s"
            workloads.append({"name": name, "at": at, "csv": f"{name}.csv"})
        study = _document(
            KIND,
            nodes=[self._group(names[shape], shape, count) for shape, count in counts.items()],
            settings={"image-catalog": ["catalog.yaml"], **_TYPICAL_RATES},
            workloads=workloads,
            variants={"baseline": {}, "swarm": {"settings": {"image-peers": "swarm"}}},
            **({"focus": next(iter(parts))} if parts else {}),
        )
        listed = {image_key(name) for image in images for name in image["names"]}
        unknown = {it for pod in self._pods for it in pod.images if image_key(it) not in listed}
        summary = (
            f"{len(groups):,} nodes in {len(names)} groups, {len(recent):,} arrivals, "
            f"{len(old) + len(daemons):,} other pods and {len(images):,} images."
        )
        if unknown:
            summary += (
                f" No node lists {len(unknown):,} of the pods' images, such as {min(unknown)}, "
                "so their sizes are made up until `kwokfast catalog resolve` finds them."
            )
        return files | {STUDY_FILE: _HEAD + to_yaml(study)}, summary

    def _add_node(self, node: Object) -> None:
        status, labels = node.get("status") or {}, node["metadata"].get("labels") or {}
        room = status.get("capacity", {}) | status.get("allocatable", {})
        cpu, memory, gpus, pods = (
            amount_of(name, room.get(name, "0")) for name in ("cpu", "memory", GPU, "pods")
        )
        pool = next((labels[each] for each in _POOL_LABELS if each in labels), "")
        shape = _Shape(pool, cpu, round(memory / 2**30), gpus, pods or 110)
        self._shapes[node["metadata"]["name"]] = shape
        self._memory[shape] = max(memory, self._memory.get(shape, 0))
        self._census.add(check(status, _Images).get("images") or ())

    def _add_pod(self, pod: Object) -> None:
        metadata, spec = pod["metadata"], pod["spec"]
        listed = (it["image"] for it in (*spec.get("initContainers", ()), *spec["containers"]))
        images = tuple(dict.fromkeys(filter(image_key, listed)))
        if not images or MIRROR_ANNOTATION in annotations(pod):
            return
        owners = metadata.get("ownerReferences") or ()
        amounts = wanted_requests(pod).amounts
        self._pods.append(
            _RecordedPod(
                metadata["namespace"],
                metadata["name"],
                spec.get("nodeName", ""),
                next((str(it.get("name")) for it in owners if it["kind"] == "DaemonSet"), ""),
                parse_stamp(metadata.get("creationTimestamp")),
                _run_time(pod["status"]) if is_terminal(pod) else None,
                images,
                (amounts.get("cpu", 0), amounts.get("memory", 0), amounts.get(GPU, 0)),
                min(spec.get("priority", 0), 10**9),
            )
        )

    def _group(self, name: str, shape: _Shape, count: int) -> Object:
        room = {"cpu": f"{shape.cpu}m", "memory": f"{math.ceil(self._memory[shape] / 1024)}Ki"}
        gpus = {"gpus": shape.gpus} if shape.gpus else {}
        return {"name": name, "count": count, **room, **gpus, "maxPods": shape.pods}


def _document(kind: str, **fields: object) -> Object:
    return {"apiVersion": API_VERSION, "kind": kind, **fields}


def _run_time(status: Object) -> float:
    states = (it.get("state") or {} for it in by_container(status, "Statuses").values())
    runs = [it["terminated"] for it in states if it.get("terminated", {}).get("startedAt")]
    began = min((parse_stamp(each["startedAt"]) for each in runs), default=0)
    return max([began, *(parse_stamp(each.get("finishedAt")) for each in runs)]) - began


def _unique_names(wishes: dict[Any, str], taken: Iterable[str] = ()) -> dict[Any, str]:
    names, used = {}, set(taken)
    for key, wish in wishes.items():
        stem = re.sub(r"[^a-z0-9]+", "-", wish.lower())[:40].strip("-") or "unnamed"
        numbered = (f"{stem}-v{number}" for number in range(2, len(used) + 3))
        names[key] = next(it for it in (stem, *numbered) if it not in used)
        used.add(names[key])
    return names


def _by_namespace(pods: list[_RecordedPod]) -> dict[str, list[_RecordedPod]]:
    """The largest namespaces are a workload each, the largest first, and the rest share one."""
    largest = [name for name, _ in Counter(it.namespace for it in pods).most_common(_MAX_WORKLOADS)]
    names = _unique_names({it: it for it in largest}, ("others", "daemon-sets", "already-running"))
    parts: dict[str, list[_RecordedPod]] = {name: [] for name in names.values()}
    for pod in pods:
        parts.setdefault(names.get(pod.namespace, "others"), []).append(pod)
    return parts


def _csv(pods: list[_RecordedPod], groups: dict[str, str]) -> str:
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerow(COLUMNS)
    for pod in pods:
        duration = "" if pod.duration is None else f"{pod.duration:.0f}"
        times = f"{pod.created - pods[0].created:.0f}", duration
        cpu, memory, gpus = pod.requests
        asks = f"{cpu}m" if cpu else "", memory or "", gpus or ""
        title = re.sub(r"^[^a-z0-9]+", "", f"{pod.namespace}/{pod.name}")
        place = pod.priority, groups.get(pod.node, "")
        writer.writerow([title, *times, " ".join(pod.images), 1, *asks, *place])
    return text.getvalue()


def _daemon_sets(pods: list[_RecordedPod], groups: dict[str, str]) -> list[Object]:
    """Each runs, as its newest pod has it, on the groups of nodes where it was found."""
    members: defaultdict[tuple[str, str], list[_RecordedPod]] = defaultdict(list)
    for pod in pods:
        members[pod.namespace, pod.daemon_set].append(pod)
    made = []
    for key, name in _unique_names({key: key[1] for key in members}).items():
        newest = max(members[key], key=lambda pod: pod.created)
        where = sorted({groups[pod.node] for pod in members[key] if pod.node in groups})
        test = {"key": GROUP_LABEL, "operator": "In", "values": where or ["none"]}
        terms = {"nodeSelectorTerms": [{"matchExpressions": [test]}]}
        containers: list[Object] = [
            {"name": f"app-{number}", "image": it} for number, it in enumerate(newest.images)
        ]
        requests = {"cpu": f"{newest.requests[0]}m", "memory": str(newest.requests[1])}
        containers[0]["resources"] = {"requests": requests}
        affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}
        template = {
            "metadata": {"labels": {"daemon-set": name}},
            "spec": {"affinity": affinity, "containers": containers},
        }
        spec = {"selector": {"matchLabels": {"daemon-set": name}}, "template": template}
        made.append(
            {"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": name}, "spec": spec}
        )
    return made
