"""A pod's claim on its node's CPU and memory."""

import functools
import math
from typing import NamedTuple

from kwokfast.config.units import parse_quantity
from kwokfast.kube.types import Object
from kwokfast.rules.objects import TERMINAL_PHASES


class Load(NamedTuple):
    cpu: int = 0  # millicores
    memory: int = 0  # bytes


NO_LOAD = Load()


def load_of(resources: Object | None) -> Load:
    if not resources:
        return NO_LOAD
    return _parse(resources.get("cpu", "0"), resources.get("memory", "0"))


def requested_load(pod: Object) -> Load:
    """Return what the pod's spec asks for."""
    return _pod_load(pod["spec"], {})


def allocated_load(pod: Object) -> Load:
    """Return what the pod has been granted, which lags its spec during a resize."""
    status = pod.get("status") or {}
    if status.get("phase") in TERMINAL_PHASES:
        return NO_LOAD
    granted = {
        container["name"]: container.get("allocatedResources")
        for field in ("initContainerStatuses", "containerStatuses")
        for container in status.get(field) or ()
        if "resources" in container
    }
    return _pod_load(pod["spec"], granted)


def _pod_load(spec: Object, granted: dict[str, Object | None]) -> Load:
    def requests(container: Object) -> Load:
        asked = (container.get("resources") or {}).get("requests")
        return load_of(granted.get(container["name"], asked))

    cpu = memory = peak_cpu = peak_memory = 0
    for container in spec.get("initContainers", ()):
        own = requests(container)
        if container.get("restartPolicy") == "Always":
            cpu, memory = cpu + own.cpu, memory + own.memory
        else:
            peak_cpu, peak_memory = (
                max(peak_cpu, cpu + own.cpu),
                max(peak_memory, memory + own.memory),
            )
    for container in spec["containers"]:
        own = requests(container)
        cpu, memory = cpu + own.cpu, memory + own.memory
    overhead = load_of(spec.get("overhead"))
    return _shared(max(cpu, peak_cpu) + overhead.cpu, max(memory, peak_memory) + overhead.memory)


# Pods come in few shapes, so a million of them share a handful of values.
_shared = functools.lru_cache(maxsize=4096)(Load)


@functools.lru_cache(maxsize=4096)
def _parse(cpu: str, memory: str) -> Load:
    return Load(amount_of("cpu", cpu), amount_of("memory", memory))


@functools.lru_cache(maxsize=4096)
def amount_of(resource: str, quantity: str) -> int:
    """Return millicores for CPU, and whole units for any other resource."""
    return math.ceil(parse_quantity(quantity) * (1000 if resource == "cpu" else 1))
