"""The nodes and pods that `kwokfast scale` and the demo create."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import orjson

from kwokfast.config.errors import ConfigError
from kwokfast.config.files import read_objects
from kwokfast.config.schema import Excerpt, convert
from kwokfast.config.settings import FAKE_NODE_ANNOTATION
from kwokfast.kube.types import Object
from kwokfast.rules.registration import METRICS_PATH

GROUP_LABEL = "kwokfast.io/scale-group"
DEFAULT_IMAGE = "registry.k8s.io/pause:3.10"
GPU = "nvidia.com/gpu"
_TAINT = {"key": FAKE_NODE_ANNOTATION, "value": "fake", "effect": "NoSchedule"}
_FAKE_LABEL = {"type": "kwok"}  # the one that kwok's examples select on


class _Metadata(Excerpt, frozen=True):
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}


class _Spec(Excerpt, frozen=True):
    containers: list[dict[str, Any]] = []
    taints: list[dict[str, Any]] = []
    tolerations: list[dict[str, Any]] = []
    node_selector: dict[str, str] = {}


class _Status(Excerpt, frozen=True):
    capacity: dict[str, str | int | float] = {}
    allocatable: dict[str, str | int | float] = {}


class _Template(Excerpt, frozen=True):
    metadata: _Metadata = _Metadata()
    spec: _Spec = _Spec()
    status: _Status = _Status()


@dataclass(frozen=True)
class Template:
    """An object in whose strings `$(NAME)` and `$(INDEX)` are filled in."""

    resource: Object
    zones: Sequence[str] = field(default=())

    def render(self, group: str, index: int) -> Object:
        name = f"{group}-{index}"
        text = orjson.dumps(self.resource).replace(b"$(NAME)", name.encode())
        resource: Object = orjson.loads(text.replace(b"$(INDEX)", b"%d" % index))
        metadata = resource["metadata"]
        metadata["name"], metadata["labels"][GROUP_LABEL] = name, group
        if self.zones:
            metadata["labels"]["topology.kubernetes.io/zone"] = self.zones[index % len(self.zones)]
        return resource


def read_template(path: Path, kind: str) -> Object:
    """Read one Node or Pod. A workload, such as a Deployment, gives its pod template."""
    found = list(read_objects(path))
    if len(found) != 1 or not isinstance(found[0][1], dict):
        raise ConfigError(f"{path}: a template is exactly one {kind}")
    place, resource = found[0]
    spec = resource.get("spec")
    if kind == "Pod" and isinstance(spec, dict) and isinstance(spec.get("template"), dict):
        resource, place = spec["template"], f"{place}: spec.template"
    elif resource.get("kind") != kind:
        raise ConfigError(f"{place}: kind: expected {kind}")
    checked = convert(resource, _Template, place)
    if kind == "Pod" and not checked.spec.containers:
        raise ConfigError(f"{place}: spec.containers: a pod needs a container")
    return dict(resource)


def node_template(
    base: Object,
    labels: Mapping[str, str],
    resources: Mapping[str, str],
    zones: Sequence[str] = (),
    *,
    taint: bool = False,
) -> Template:
    node = _skeleton("Node", base)
    metadata, spec, status = node["metadata"], node["spec"], base.get("status") or {}
    metadata["labels"] = (
        _FAKE_LABEL | metadata["labels"] | {"kubernetes.io/hostname": "$(NAME)", **labels}
    )
    metadata["annotations"][FAKE_NODE_ANNOTATION] = "fake"
    # A template taken from a live node must not hand every copy that node's identity.
    for unique in ("podCIDR", "podCIDRs", "providerID", METRICS_PATH):
        part = metadata["annotations"] if unique == METRICS_PATH else spec
        if "$(" not in str(part.get(unique)):
            part.pop(unique, None)
    if taint and _TAINT not in (taints := spec.get("taints") or []):
        spec["taints"] = [*taints, _TAINT]
    given = {part: status.get(part) or {} for part in ("capacity", "allocatable")}
    default = (
        {"cpu": "32", "memory": "256Gi", "pods": "110"} | given["allocatable"] | given["capacity"]
    )
    node["status"] = {name: value for name, value in status.items() if name != "conditions"}
    node["status"] |= {part: default | given[part] | dict(resources) for part in given}
    return Template(node, zones)


def pod_template(
    base: Object,
    labels: Mapping[str, str],
    resources: Mapping[str, str],
    images: Sequence[str] = (),
) -> Template:
    pod = _skeleton("Pod", base)
    pod["metadata"]["labels"] |= labels
    spec = pod["spec"]
    if images or not spec.get("containers"):
        models = spec.get("containers") or []
        spec["containers"] = [
            (models[number] if number < len(models) else {"name": f"app-{number}"})
            | {"image": image}
            for number, image in enumerate(images or [DEFAULT_IMAGE])
        ] + models[len(images) :]
    if resources:
        own = spec["containers"][0].get("resources") or {}
        limits = own.get("limits") or {}
        limited = {
            name: value for name, value in resources.items() if name == GPU or name in limits
        }
        spec["containers"][0]["resources"] = own | {
            "requests": (own.get("requests") or {}) | dict(resources),
            "limits": limits | limited,
        }
    # Made-up pods must never start on a real node.
    if not spec.get("nodeSelector") and not spec.get("nodeName"):
        spec["nodeSelector"] = _FAKE_LABEL
    toleration = {"key": FAKE_NODE_ANNOTATION, "operator": "Exists", "effect": "NoSchedule"}
    if toleration not in (tolerations := spec.get("tolerations") or []):
        spec["tolerations"] = [*tolerations, toleration]
    return Template(pod)


def _skeleton(kind: str, base: Object) -> Object:
    """Copy what describes an object, and leave behind what identifies it."""
    metadata = base.get("metadata") or {}
    return {
        "apiVersion": "v1",
        "kind": kind,
        "metadata": {part: dict(metadata.get(part) or {}) for part in ("labels", "annotations")},
        "spec": orjson.loads(orjson.dumps(base.get("spec") or {})),
    }
