"""What a pod asks of its node. This is the one place that adds its requests up."""

import functools
import math
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from kwokfast.config.units import parse_quantity
from kwokfast.errors import MalformedObject
from kwokfast.kube.objects.accessors import TERMINAL_PHASES
from kwokfast.kube.objects.types import Object

_Quantities = tuple[tuple[str, str], ...]


class Load(NamedTuple):
    cpu: int = 0  # millicores
    memory: int = 0  # bytes


class Requests(NamedTuple):
    """Pods of one shape share one of these, so it is never changed."""

    amounts: Mapping[str, int]  # by resource, without zeros
    load: Load


NO_LOAD = Load()
NO_REQUESTS = Requests({}, NO_LOAD)


def load_of(resources: Object | None) -> Load:
    if not resources:
        return NO_LOAD
    return _parse(resources.get("cpu", "0"), resources.get("memory", "0"))


def wanted_requests(pod: Object) -> Requests:
    """Return what the pod's spec asks for."""
    return _requests(pod["spec"], {})


def granted_requests(pod: Object) -> Requests:
    """Return what the pod has been granted, which lags its spec during a resize."""
    status = pod.get("status") or {}
    if status.get("phase") in TERMINAL_PHASES:
        return NO_REQUESTS
    granted = {
        container["name"]: container.get("allocatedResources")
        for field in ("initContainerStatuses", "containerStatuses")
        for container in status.get(field) or ()
        if "resources" in container
    }
    return _requests(pod["spec"], granted)


def limits_of(spec: Object) -> Mapping[str, int]:
    """Return a pod's limits. Its overhead adds only to those that it has."""
    containers = tuple(
        (lasts, tuple(((each.get("resources") or {}).get("limits") or {}).items()))
        for lasts, each in _lasting_or_not(spec)
    )
    whole = tuple(((spec.get("resources") or {}).get("limits") or {}).items())
    overhead = amounts_of((spec.get("overhead") or {}).items())
    return {
        name: amount + overhead[name]
        for name, amount in _sum(containers, whole, ()).amounts.items()
    }


def quantities_of(amounts: Mapping[str, int]) -> dict[str, str]:
    """The API server puts each into its shortest form."""
    return {name: _quantity_of(name, amount) for name, amount in amounts.items()}


def _quantity_of(resource: str, amount: int) -> str:
    if resource == "cpu":
        return f"{amount}m"
    return str(amount) if amount % 1024 or "/" in resource else f"{amount // 1024}Ki"


def amounts_of(quantities: Iterable[tuple[str, str]]) -> Counter[str]:
    return Counter({name: amount_of(name, text) for name, text in quantities})


@functools.lru_cache(maxsize=4096)
def amount_of(resource: str, quantity: str) -> int:
    """Return millicores for CPU, and whole units for any other resource."""
    try:
        return math.ceil(parse_quantity(quantity) * (1000 if resource == "cpu" else 1))
    except ValueError as error:
        raise MalformedObject(f"{resource}: {error}") from None


def _requests(spec: Object, granted: dict[str, Object | None]) -> Requests:
    containers = []
    for lasts, each in _lasting_or_not(spec):
        asked = granted.get(each["name"], (each.get("resources") or {}).get("requests"))
        containers.append((lasts, tuple(asked.items()) if asked else ()))
    whole, overhead = (spec.get("resources") or {}).get("requests"), spec.get("overhead")
    return _sum(
        tuple(containers),
        tuple(whole.items()) if whole else (),
        tuple(overhead.items()) if overhead else (),
    )


def _lasting_or_not(spec: Object) -> list[tuple[bool, Object]]:
    """Return each container, and whether it runs for as long as the pod does."""
    first = [(it.get("restartPolicy") == "Always", it) for it in spec.get("initContainers", ())]
    return first + [(True, it) for it in spec.get("containers", ())]


@functools.lru_cache(maxsize=4096)
def _sum(
    containers: tuple[tuple[bool, _Quantities], ...], whole: _Quantities, overhead: _Quantities
) -> Requests:
    """An init container runs beside the sidecars before it. The pod's own request beats all."""
    lasting, peak = Counter[str](), Counter[str]()
    for lasts, quantities in containers:
        if lasts:
            lasting += amounts_of(quantities)
        else:
            peak |= lasting + amounts_of(quantities)
    total = Counter({**(lasting | peak), **amounts_of(whole)}) + amounts_of(overhead)
    return Requests(dict(total), Load(total["cpu"], total["memory"]))


@functools.lru_cache(maxsize=4096)
def _parse(cpu: str, memory: str) -> Load:
    return Load(amount_of("cpu", cpu), amount_of("memory", memory))
