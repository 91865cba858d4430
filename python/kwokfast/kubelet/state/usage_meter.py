"""Adds usage up over time, into counters that never run backwards. It has no clock."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import orjson

from kwokfast.kube.objects.accessors import is_terminal
from kwokfast.kube.objects.types import Object
from kwokfast.kubelet.rules.container_id import read_id
from kwokfast.kubelet.rules.spec.usage import (
    RunningContainer,
    Usage,
    UsageSource,
    running_containers,
)
from kwokfast.logs import warn_sparingly

# Gets a pod's uid, and returns the cores that it uses in all, or None to leave that to the rules.
CoresOf = Callable[[str], float | None]


class Reading(NamedTuple):
    cpu: float = 0.0  # cores
    memory: float = 0.0  # bytes
    cpu_seconds: float = 0.0


class ContainerReading(NamedTuple):
    name: str
    started_at: float
    reading: Reading


class PodReading(NamedTuple):
    namespace: str
    name: str
    total: Reading
    containers: list[ContainerReading]
    uid: str = ""


@dataclass(slots=True)
class _MeteredContainer:
    run: tuple[int, float]  # its restart count and start
    counted_to: float
    usage: Usage = field(default_factory=Usage)
    cpu_seconds: float = 0.0


@dataclass(slots=True)
class _MeteredNode:
    name: str
    pods: dict[int, None] = field(default_factory=dict)
    cpu_seconds: float = 0.0
    started: int = 0


@dataclass(slots=True)
class _MeteredPod:
    namespace: str
    name: str
    uid: str
    node: _MeteredNode
    containers: dict[str, _MeteredContainer] = field(default_factory=dict)
    cpu_seconds: float = 0.0
    body: bytes = b""
    priced_by: UsageSource | None = None  # while its usage needs no second look


class UsageMeter:
    """With `lazy`, a pod's usage is found as it is read, which takes keeping the pod."""

    def __init__(self, source: UsageSource, *, lazy: bool, cores_of: CoresOf | None = None) -> None:
        self.source, self._lazy, self._cores_of = source, lazy, cores_of
        self._pods: dict[int, _MeteredPod] = {}
        self._nodes: dict[str, _MeteredNode] = {}

    def update(self, key: int, pod: Object | None, now: float) -> None:
        if record := self._pods.get(key):
            _count(record, now)
        if pod is None or is_terminal(pod):
            if record:
                del self._pods[key], record.node.pods[key]
            return
        metadata, name = pod["metadata"], pod["spec"]["nodeName"]
        if record is None:
            node = self._nodes.get(name) or self._nodes.setdefault(name, _MeteredNode(name))
            record = self._pods[key] = _MeteredPod(
                metadata["namespace"], metadata["name"], metadata["uid"], node
            )
            node.pods[key] = None
        before, record.containers = record.containers, {}
        for _, status in running_containers(pod):
            stamp = (status["state"]["running"] or {}).get("startedAt")
            started_at = read_id(status.get("containerID", ""), stamp)[0]
            run, known = (status.get("restartCount", 0), started_at), before.get(status["name"])
            if known is None or known.run != run:
                known = _MeteredContainer(run, started_at or now)
                record.node.started += 1
            record.containers[status["name"]] = known
        if self._lazy:
            slim = pod | {"metadata": metadata | {"managedFields": None}}
            record.body, record.priced_by = orjson.dumps(slim), None
        else:
            self._price(record, pod, {}, now)

    def node_of(self, key: int) -> str | None:
        return self._pods[key].node.name if key in self._pods else None

    def forget_node(self, name: str) -> None:
        """Drop the counter of a node that has no pods."""
        if name in self._nodes and not self._nodes[name].pods:
            del self._nodes[name]

    def pods_on(self, name: str) -> list[int]:
        return list(self._nodes[name].pods) if name in self._nodes else []

    def cpu_seconds(self, name: str) -> float:
        """Return a node's counter, as of the last reading of each of its pods."""
        return self._nodes[name].cpu_seconds if name in self._nodes else 0.0

    def started(self, name: str) -> int:
        return self._nodes[name].started if name in self._nodes else 0

    def read(self, key: int, node: Object, now: float) -> PodReading | None:
        """Return None for a pod in which nothing runs."""
        record = self._pods.get(key)
        if record is None or not record.containers:
            return None
        if self._lazy and record.priced_by is not self.source:
            self._price(record, orjson.loads(record.body), node, now)
        _count(record, now)
        cores = [container.usage.cpu for container in record.containers.values()]
        if self._cores_of and (whole := self._cores_of(record.uid)) is not None:
            cores = [whole * (it / sum(cores) if any(cores) else 1 / len(cores)) for it in cores]
        containers = [
            ContainerReading(name, each.run[1], Reading(cpu, each.usage.memory, each.cpu_seconds))
            for cpu, (name, each) in zip(cores, record.containers.items(), strict=True)
        ]
        total = Reading(
            sum(each.reading.cpu for each in containers),
            sum(each.reading.memory for each in containers),
            record.cpu_seconds,
        )
        return PodReading(record.namespace, record.name, total, containers, record.uid)

    def _price(self, record: _MeteredPod, pod: Object, node: Object, now: float) -> None:
        record.priced_by = self.source
        for spec, status in running_containers(pod):
            usage = usage_with_warnings(self.source, RunningContainer(pod, spec, status, node), now)
            record.containers[spec["name"]].usage = usage
            if usage.varies:
                record.priced_by = None


def _count(pod: _MeteredPod, now: float) -> None:
    for container in pod.containers.values():
        if now > container.counted_to:
            used = container.usage.cpu * (now - container.counted_to)
            container.counted_to = now
            container.cpu_seconds += used
            pod.cpu_seconds += used
            pod.node.cpu_seconds += used


def usage_with_warnings(source: UsageSource, container: RunningContainer, now: float) -> Usage:
    usage, metadata = source.usage(container, now), container.pod["metadata"]
    for problem in usage.problems:
        warn_sparingly(
            ("usage", problem.partition(":")[0]),
            "ignoring a bad usage; the default stands in",
            pod=f"{metadata['namespace']}/{metadata['name']}",
            problem=problem,
        )
    return usage
