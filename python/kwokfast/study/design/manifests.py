"""Reads a workload's manifests, and finds what in them runs on the controllers' own timers."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import msgspec

from kwokfast.config import values
from kwokfast.config.files.documents import read_objects
from kwokfast.config.files.schema import Excerpt, convert
from kwokfast.errors import ConfigError
from kwokfast.kube.objects.types import Object
from kwokfast.study.design.fields import parsed

_Word = Annotated[str, msgspec.Meta(min_length=1)]
# What the server has set on an object that was exported from a cluster.
_SERVERS = ("uid", "resourceVersion", "creationTimestamp", "generation", "managedFields")
ON_TIMERS = ("CronJob", "HorizontalPodAutoscaler", "Node")


class _AppliedMetadata(Excerpt, frozen=True):
    name: str = ""
    generate_name: str = ""
    namespace: str = ""


class _AppliedObject(Excerpt, frozen=True):
    api_version: _Word
    kind: _Word
    metadata: _AppliedMetadata
    spec: dict[str, Any] = {}


def read_manifests(path: Path) -> list[tuple[str, Object]]:
    inside = (it for it in sorted(path.rglob("*")) if it.suffix in (".yaml", ".yml", ".json"))
    objects = []
    for file in inside if path.is_dir() else [path]:
        for place, document in read_objects(file, whole_objects=True):
            metadata = convert(document, _AppliedObject, place).metadata
            if not metadata.name and not metadata.generate_name:
                raise ConfigError(f"{place}: metadata.name: an object needs a name")
            if metadata.namespace:
                parsed(values.namespace, metadata.namespace, f"{place}: metadata.namespace")
            own = {key: it for key, it in document["metadata"].items() if key not in _SERVERS}
            objects.append((place, document | {"metadata": own}))
    if not objects:
        raise ConfigError(f"{path}: it holds no object")
    return objects


def wall_timers(resource: Object) -> Iterator[str]:
    """Other timers, such as `minReadySeconds`, show in a status, and are waited out as they run."""
    kind, metadata = resource["kind"], resource.get("metadata") or {}
    title = f"the {kind} {metadata.get('name') or metadata.get('generateName') or ''}".strip()
    if kind in ON_TIMERS:
        yield title
    elif _has_deadline(resource.get("spec")):
        yield f"the activeDeadlineSeconds of {title}"


def _has_deadline(spec: object) -> bool:
    if not isinstance(spec, dict):
        return False
    inner = (spec.get("template"), spec.get("spec"))
    return bool(spec.get("activeDeadlineSeconds")) or any(map(_has_deadline, inner))


def has_claims(resource: Object) -> bool:
    return resource.get("kind") == "PersistentVolumeClaim" or any(
        "volumeClaimTemplates" in each or "volumeClaimTemplate" in each for each in _maps(resource)
    )


def allow_pulls(resource: Object) -> None:
    """Turn each pull policy of Never into IfNotPresent."""
    for each in _maps(resource):
        for field in ("imagePullPolicy", "pullPolicy"):
            if each.get(field) == "Never":
                each[field] = "IfNotPresent"


def _maps(value: object) -> Iterator[Object]:
    if isinstance(value, dict):
        yield value
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _maps(each)
