"""Turns a Stage's step into what is sent."""

from collections.abc import Callable
from typing import Any, NamedTuple

import orjson

from kwokfast._core import Store, Subject
from kwokfast.config.kinds.stages import Finalizers, Stage, Write
from kwokfast.kube.objects.types import Object

CONTENT_TYPES = {
    "json": "application/json-patch+json",
    "merge": "application/merge-patch+json",
    "strategic": "application/strategic-merge-patch+json",
    "apply": "application/apply-patch+yaml",
}
_MAX_NODE_LOOKUPS = 16


class StageError(Exception):
    """A step cannot be played on this object. The text names the Stage, field and line."""


class Facts(NamedTuple):
    """What kwok's template functions answer from."""

    now: float
    start_time: float
    seed: int
    node_ip: str
    node_name: str
    node_port: int
    node_ips: dict[str, list[str]]
    pod_ips: list[str]


def render(
    stage: Stage,
    write: Write,
    subject: Subject,
    facts: Facts,
    store: Store,
    ips_of: Callable[[str], list[str]],
) -> Any:
    """Return the patch or object, under its root. None if the template rendered nothing."""
    try:
        return _shaped(write, _rendered(write, subject, facts, store, ips_of))
    except ValueError as error:
        raise StageError(f"{stage.place}: {write.field}: {error}") from None


def _rendered(
    write: Write, subject: Subject, facts: Facts, store: Store, ips_of: Callable[[str], list[str]]
) -> Any:
    # The core never calls back: it names a node that it lacks, and is run again.
    for _ in range(_MAX_NODE_LOOKUPS):
        try:
            return orjson.loads(write.template.render(subject, facts, store))
        except KeyError as missing:
            facts.node_ips[missing.args[0]] = ips_of(missing.args[0])
    raise ValueError(f"over the budget of {_MAX_NODE_LOOKUPS} nodes' addresses")


def _shaped(write: Write, data: Any) -> Any:
    if data is None:
        return None
    if write.patch_type == "json":
        if not isinstance(data, list) or not all(
            isinstance(each, dict) and isinstance(each.get("path"), str) for each in data
        ):
            raise ValueError("a json patch must be a list of operations, each with a path")
        return (
            [each | {"path": f"/{write.root}{each['path']}"} for each in data]
            if write.root
            else data
        )
    data = {write.root: data} if write.root else data
    if not isinstance(data, dict) or not isinstance(data.get("metadata") or {}, dict):
        raise ValueError("the output must be a YAML map, as must its metadata")
    if write.is_apply and not all(isinstance(data.get(key), str) for key in ("apiVersion", "kind")):
        raise ValueError("an applied object needs an apiVersion and a kind")
    return data


def finalizer_patch(old: list[str], change: Finalizers) -> list[Object]:
    """Return the JSON patch that makes the change; empty if there is none to make."""
    path, unwanted = "/metadata/finalizers", {each.value for each in change.remove}
    kept = [] if change.empty else [name for name in old if name not in unwanted]
    added = [name for name in dict.fromkeys(each.value for each in change.add) if name not in kept]
    if kept + added == old:
        return []
    if not kept:
        cleared: list[Object] = [{"op": "remove", "path": path}] if old else []
        return cleared + ([{"op": "add", "path": path, "value": added}] if added else [])
    removals: list[Object] = [
        {"op": "remove", "path": f"{path}/{n}"}
        for n in reversed(range(len(old)))
        if old[n] in unwanted
    ]
    return removals + [{"op": "add", "path": f"{path}/-", "value": name} for name in added]


def guarded(patch: Any, guards: dict[str, str]) -> bytes:
    """Return a patch that the server refuses unless the object's metadata has these values."""
    if isinstance(patch, list):
        checks = [
            {"op": "replace", "path": f"/metadata/{key}", "value": value}
            for key, value in guards.items()
        ]
        return orjson.dumps(checks + patch)
    return orjson.dumps(patch | {"metadata": (patch.get("metadata") or {}) | guards})
