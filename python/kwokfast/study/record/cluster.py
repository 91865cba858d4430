"""What is kept of a cluster's nodes and pods.

Only names, sizes, requests and times are taken, so no env value, argument or annotation can leak.
"""

import functools
import sys
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from kwokfast.catalog.census import ImageCensus
from kwokfast.cluster.populate.templates import GROUP_LABEL
from kwokfast.config.files.schema import Excerpt
from kwokfast.errors import ConfigError, MalformedObject
from kwokfast.kube.objects.accessors import (
    MIRROR_ANNOTATION,
    annotations,
    by_container,
    is_terminal,
)
from kwokfast.kube.objects.fields import check
from kwokfast.kube.objects.images import image_key
from kwokfast.kube.objects.resources import amount_of, wanted_requests
from kwokfast.kube.objects.schemas import NodeFields, UnboundPodFields
from kwokfast.kube.objects.types import Object
from kwokfast.timestamps import parse_stamp

MAX_OBJECTS = 1_000_000
_POOL_LABELS = (
    GROUP_LABEL,
    "karpenter.sh/nodepool",
    "eks.amazonaws.com/nodegroup",
    "cloud.google.com/gke-nodepool",
    "kubernetes.azure.com/agentpool",
    "node.kubernetes.io/instance-type",
)

Amounts = Mapping[str, int]  # millicores, bytes and devices, by resource


class _RecordedImage(Excerpt, frozen=True):
    names: list[str] | None = None
    size_bytes: int = 0


class _Images(Excerpt, frozen=True):
    images: list[_RecordedImage] | None = None


class RecordedNode(NamedTuple):
    pool: str
    room: Amounts
    disk: int


class RecordedPod(NamedTuple):
    namespace: str
    name: str
    node: str
    daemon_set: str
    created: float
    duration: float | None  # None if it still ran
    images: tuple[str, ...]
    image_volumes: tuple[str, ...]
    requests: Amounts
    priority: int


class RecordedCluster:
    """`left_out` counts objects by the reason, which goes on from "N pods" or "N objects"."""

    def __init__(self) -> None:
        self.census, self.nodes = ImageCensus(), dict[str, RecordedNode]()
        self._pods: dict[str, tuple[int, RecordedPod | str]] = {}  # by uid, with its version
        self._others = Counter[str]()

    def add(self, place: str, resource: object) -> None:
        if not isinstance(resource, dict):
            raise ConfigError(f"{place}: expected a Kubernetes object")
        if len(self._pods) + len(self.nodes) >= MAX_OBJECTS:
            raise ConfigError(f"{place}: there are more than {MAX_OBJECTS:,} nodes and pods")
        try:
            if (kind := _kind_of(resource)) == "Node":
                self._add_node(check(_identified(resource), NodeFields))
            elif kind == "Pod":
                self._add_pod(check(_identified(resource), UnboundPodFields))
            elif kind != "List":
                self._others["objects are neither nodes nor pods"] += 1
        except MalformedObject as error:
            raise ConfigError(f"{place}: {error}") from None

    @property
    def pods(self) -> list[RecordedPod]:
        return [pod for _, pod in self._pods.values() if isinstance(pod, RecordedPod)]

    @property
    def left_out(self) -> Counter[str]:
        return Counter(it for _, it in self._pods.values() if isinstance(it, str)) + self._others

    def _add_node(self, node: Object) -> None:
        status, labels = node.get("status") or {}, node["metadata"].get("labels") or {}
        given = {"pods": "110"} | status.get("capacity", {}) | status.get("allocatable", {})
        room = {name: amount for name in given if (amount := amount_of(name, given[name]))}
        disk = amount_of("disk", (given | status.get("capacity", {})).get("ephemeral-storage", "0"))
        if (name := node["metadata"]["name"]) not in self.nodes:
            self.census.add(check(status, _Images).get("images") or ())
        pool = next((labels[each] for each in _POOL_LABELS if each in labels), "")
        self.nodes[name] = RecordedNode(pool, room, disk)

    def _add_pod(self, pod: Object) -> None:
        """Of two sightings of one pod, the later counts."""
        uid, text = pod["metadata"]["uid"], pod["metadata"]["resourceVersion"]
        version = int(text[:20]) if text.isdecimal() else 0
        if uid in self._pods:
            self._others["pods are there more than once"] += 1
        if uid not in self._pods or self._pods[uid][0] <= version:
            self._pods[uid] = version, _why_left_out(pod) or _recorded(pod)


def _kind_of(resource: Object) -> object:
    """The items of a typed list have no kind of their own."""
    spec, status = resource.get("spec"), resource.get("status")
    if "kind" in resource:
        return resource["kind"]
    if isinstance(spec, dict) and "containers" in spec:
        return "Pod"
    if isinstance(status, dict) and status.keys() & {"allocatable", "nodeInfo"}:
        return "Node"
    # What stands round the items of a large list.
    return "List" if "items" in resource else None


def _identified(resource: Object) -> Object:
    """An export leaves out what the server sets."""
    if not isinstance(metadata := resource.get("metadata"), dict):
        return resource
    uid = f"{metadata.get('namespace')}/{metadata.get('name')}"
    defaults = {"uid": uid, "resourceVersion": "0", "namespace": "default"}
    return resource | {"metadata": defaults | metadata}


def _why_left_out(pod: Object) -> str:
    status = pod.get("status") or {}
    if MIRROR_ANNOTATION in annotations(pod):
        return "pods are static ones"
    if not pod["spec"].get("nodeName"):
        return "pods had not been scheduled, and may fit no node"
    if status.get("reason") == "Evicted":
        return "pods were evicted, and others stand for them"
    if status.get("phase") == "Failed" and not by_container(status, "Statuses"):
        return "pods were turned away by their nodes"
    if not all(image_key(each["image"]) for each in by_container(pod["spec"]).values()):
        return "pods name an invalid image"
    return ""


def _recorded(pod: Object) -> RecordedPod:
    metadata, spec = pod["metadata"], pod["spec"]
    images = (it["image"] for it in (*spec.get("initContainers", ()), *spec["containers"]))
    volumes = (it["image"]["reference"] for it in spec.get("volumes", ()) if "image" in it)
    owners = metadata.get("ownerReferences") or ()
    return RecordedPod(
        sys.intern(metadata["namespace"]),
        metadata["name"],
        sys.intern(spec["nodeName"]),
        next((str(it.get("name")) for it in owners if it["kind"] == "DaemonSet"), ""),
        parse_stamp(metadata.get("creationTimestamp")),
        _run_time(pod["status"]) if is_terminal(pod) else None,
        tuple(dict.fromkeys(map(sys.intern, images))),
        tuple(filter(image_key, volumes)),
        _shared(tuple(wanted_requests(pod).amounts.items())),
        min(spec.get("priority", 0), 10**9),
    )


@functools.lru_cache(maxsize=4096)
def _shared(amounts: tuple[tuple[str, int], ...]) -> Amounts:
    return {name: amount for name, amount in amounts if amount}


def _run_time(status: Object) -> float:
    """A container that could not start has the epoch as its start."""
    states = (it.get("state") or {} for it in by_container(status, "Statuses").values())
    ends = (it["terminated"] for it in states if "terminated" in it)
    runs = [(parse_stamp(it.get("startedAt")), parse_stamp(it.get("finishedAt"))) for it in ends]
    if not (runs := [run for run in runs if run[0] > 0]):
        return 0.0
    return max(max(end for _, end in runs) - min(start for start, _ in runs), 0.0)
