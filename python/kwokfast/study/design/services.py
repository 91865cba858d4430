"""Checks a variant's loads and HorizontalPodAutoscalers against the objects that they are for."""

import itertools
from collections.abc import Iterator

import msgspec

from kwokfast.errors import ConfigError
from kwokfast.kube.objects.types import Object
from kwokfast.study.design.plan import AUTOSCALER_KIND, SERVING_KINDS, Workload

_SERVED_TYPES, _SERVED_RESOURCES = ("Resource", "ContainerResource"), ("cpu", "memory")

_Name = tuple[str, str, str]  # an object's kind, namespace and name


def checked_services(
    workloads: list[Workload], place: str, *, has_components: bool
) -> list[Workload]:
    """Return them, with those marked that an autoscaler scales. A component may add any kind."""
    loaded = [workload for workload in workloads if workload.load]
    for one, other in itertools.combinations(loaded, 2):
        if _servers(one) & _servers(other):
            raise ConfigError(
                f"{place}: workloads: {one.name} and {other.name} are one service, "
                "so give only the first a load"
            )
    targets = {_target(hpa) for _, hpa in _autoscalers(workloads)}
    if not has_components:
        for workload in (it for it in loaded if not _servers(it)):
            raise ConfigError(
                f"{place}: workloads[{workload.name}].load: it needs a manifest with a Deployment, "
                "a StatefulSet or a ReplicaSet"
            )
        known = {name for workload in workloads for name in _servers(workload)}
        for where, hpa in _autoscalers(workloads):
            _check_autoscaler(hpa, known, where)
    return [
        msgspec.structs.replace(it, is_scaled=not _names(it).isdisjoint(targets))
        for it in workloads
    ]


def service_notes(workloads: list[Workload]) -> Iterator[str]:
    loaded = {name for workload in workloads if workload.load for name in _names(workload)}
    for workload in workloads:
        if workload.is_scaled and loaded.isdisjoint(_names(workload)):
            yield (
                f"{workload.name} has an autoscaler and no `load`, so each of its pods uses as "
                "much however many there are."
            )
        if workload.load and (count := len(_servers(workload))) > 1:
            yield f"The pods of all {count} controllers of {workload.name} share its load evenly."


def _check_autoscaler(hpa: Object, known: set[_Name], place: str) -> None:
    title = f"{place}: the {AUTOSCALER_KIND} {hpa['metadata'].get('name')}"
    if (target := _target(hpa)) not in known:
        raise ConfigError(f"{title} scales the {target[0]} {target[2]}, which no workload has")
    listed = (hpa.get("spec") or {}).get("metrics")
    for metric in (it for it in listed if isinstance(it, dict)) if isinstance(listed, list) else ():
        kind = metric.get("type")
        source = metric.get("resource") or metric.get("containerResource")
        resource = source.get("name") if isinstance(source, dict) else None
        if kind not in _SERVED_TYPES or resource not in _SERVED_RESOURCES:
            asked = f"the resource {resource}" if kind in _SERVED_TYPES else f"the type {kind}"
            raise ConfigError(
                f"{title} asks for a metric of {asked}, and a study serves only cpu and memory. "
                "Scale on those, or add a component that serves it"
            )


def _autoscalers(workloads: list[Workload]) -> Iterator[tuple[str, Object]]:
    objects = (entry for workload in workloads for entry in workload.objects)
    return (entry for entry in objects if entry[1]["kind"] == AUTOSCALER_KIND)


def _target(hpa: Object) -> _Name:
    target = (hpa.get("spec") or {}).get("scaleTargetRef")
    named = target if isinstance(target, dict) else {}
    return str(named.get("kind")), _name_of(hpa)[1], str(named.get("name"))


def _name_of(resource: Object) -> _Name:
    metadata = resource["metadata"]
    return resource["kind"], metadata.get("namespace") or "default", metadata.get("name", "")


def _names(workload: Workload) -> set[_Name]:
    return {_name_of(resource) for _, resource in workload.objects}


def _servers(workload: Workload) -> set[_Name]:
    return {name for name in _names(workload) if name[0] in SERVING_KINDS}
