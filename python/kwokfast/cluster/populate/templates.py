"""The nodes and pods that `kwokfast scale` and the demo create."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import orjson

from kwokfast.config.annotations import METRICS_PATH, NOMINAL_STORAGE
from kwokfast.config.files.documents import kind_of, read_objects
from kwokfast.config.files.schema import Excerpt, convert
from kwokfast.config.settings import FAKE_NODE_ANNOTATION
from kwokfast.errors import ConfigError
from kwokfast.kube.objects.accessors import NOT_YET_READY
from kwokfast.kube.objects.types import Object

GROUP_LABEL = "kwokfast.io/scale-group"
DEFAULT_IMAGE = "registry.k8s.io/pause:3.10"
GPU, ZONE_LABEL = "nvidia.com/gpu", "topology.kubernetes.io/zone"
_TAINT = {"key": FAKE_NODE_ANNOTATION, "value": "fake", "effect": "NoSchedule"}
FAKE_LABEL = {"type": "kwok"}  # the one that kwok's examples select on


class _TemplateMetadata(Excerpt, frozen=True):
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}


class _TemplateSpec(Excerpt, frozen=True):
    containers: list[dict[str, Any]] = []
    taints: list[dict[str, Any]] = []
    tolerations: list[dict[str, Any]] = []
    node_selector: dict[str, str] = {}
    volumes: list[dict[str, Any]] = []


class _TemplateStatus(Excerpt, frozen=True):
    capacity: dict[str, str | int | float] = {}
    allocatable: dict[str, str | int | float] = {}


class _Template(Excerpt, frozen=True):
    metadata: _TemplateMetadata = _TemplateMetadata()
    spec: _TemplateSpec = _TemplateSpec()
    status: _TemplateStatus = _TemplateStatus()


class _ClaimMetadata(Excerpt, frozen=True):
    name: str


class _Claim(Excerpt, frozen=True):
    metadata: _ClaimMetadata
    spec: dict[str, Any]


class _ClaimTemplates(Excerpt, frozen=True):
    volume_claim_templates: list[_Claim] = []


@dataclass(frozen=True)
class ObjectTemplate:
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
            metadata["labels"][ZONE_LABEL] = self.zones[index % len(self.zones)]
        return resource


def read_template(path: Path, kind: str, name: str = "") -> Object:
    """Read one Node or Pod, which may be among other objects. A workload gives its pod template."""
    found = [
        (place, document)
        for place, document in read_objects(path)
        if kind_of(document) == kind or (kind == "Pod" and _pod_template_of(document))
    ]
    if name:
        found = [
            each for each in found if name in (_title(each[1]), _title(each[1]).partition("/")[2])
        ]
    else:
        # A chart's tests and hooks are not what it is for.
        found = [
            each
            for each in found
            if "helm.sh/hook" not in _part(each[1], "metadata", "annotations")
        ] or found
    what = "Pod or workload" if kind == "Pod" else kind
    if not found:
        raise ConfigError(f"{path}: expected a {what}{f' named {name}' if name else ''}")
    if found[1:]:
        titles = ", ".join(_title(document) for _, document in found[:20])
        raise ConfigError(
            f"{path}: it has more than one {what}; choose with --template-object from {titles}"
        )
    place, resource = found[0]
    if kind_of(resource) != kind:
        resource, place = _with_claims(resource, place), f"{place}: its pod template"
    checked = convert(resource, _Template, place)
    if kind == "Pod" and not checked.spec.containers:
        raise ConfigError(f"{place}: spec.containers: a pod needs a container")
    return dict(resource)


def _part(value: Any, *path: str) -> Object:
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def _title(resource: Object) -> str:
    return f"{kind_of(resource)}/{_part(resource, 'metadata').get('name', '')}"


def _pod_template_of(workload: object) -> Object:
    return _part(workload, "spec", "template") or _part(
        workload, "spec", "jobTemplate", "spec", "template"
    )


def _with_claims(workload: Object, place: str) -> Object:
    """Return the pod template. A StatefulSet's claims come and go with each pod."""
    pod = _pod_template_of(workload)
    if not (
        claims := convert(
            workload["spec"], _ClaimTemplates, f"{place}: spec"
        ).volume_claim_templates
    ):
        return pod
    own = {each.metadata.name: {"volumeClaimTemplate": {"spec": each.spec}} for each in claims}
    others = convert(pod, _Template, place).spec.volumes
    volumes = [each for each in others if each.get("name") not in own]
    volumes += [{"name": name, "ephemeral": source} for name, source in own.items()]
    return pod | {"spec": _part(pod, "spec") | {"volumes": volumes}}


def node_template(
    base: Object,
    labels: Mapping[str, str],
    resources: Mapping[str, str],
    zones: Sequence[str] = (),
    *,
    taint: bool = False,
) -> ObjectTemplate:
    node = _skeleton("Node", base)
    metadata, spec, status = node["metadata"], node["spec"], base.get("status") or {}
    metadata["labels"] = (
        FAKE_LABEL | metadata["labels"] | {"kubernetes.io/hostname": "$(NAME)", **labels}
    )
    metadata["annotations"][FAKE_NODE_ANNOTATION] = "fake"
    # A template taken from a live node must not hand every copy that node's identity.
    for unique in ("podCIDR", "podCIDRs", "providerID", METRICS_PATH):
        part = metadata["annotations"] if unique == METRICS_PATH else spec
        if "$(" not in str(part.get(unique)):
            part.pop(unique, None)
    if taint and _TAINT not in (taints := spec.get("taints") or []):
        spec["taints"] = [*taints, _TAINT]
    given = {
        part: {name: str(amount) for name, amount in (status.get(part) or {}).items()}
        for part in ("capacity", "allocatable")
    }
    default = (
        {"cpu": "32", "memory": "256Gi", "pods": "110"} | given["allocatable"] | given["capacity"]
    )
    if "ephemeral-storage" not in default | dict(resources):
        default["ephemeral-storage"] = metadata["annotations"][NOMINAL_STORAGE] = "1Ti"
    node["status"] = status | {"conditions": [NOT_YET_READY]}
    node["status"] |= {part: default | given[part] | dict(resources) for part in given}
    return ObjectTemplate(node, zones)


def pod_template(
    base: Object,
    labels: Mapping[str, str],
    resources: Mapping[str, str],
    images: Sequence[str] = (),
) -> ObjectTemplate:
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
            name: value
            for name, value in resources.items()
            # The server refuses a request for any other that has no equal limit.
            if name in limits or name not in ("cpu", "memory", "ephemeral-storage")
        }
        spec["containers"][0]["resources"] = own | {
            "requests": (own.get("requests") or {}) | dict(resources),
            "limits": limits | limited,
        }
    # Made-up pods must never start on a real node.
    if not spec.get("nodeSelector") and not spec.get("nodeName"):
        spec["nodeSelector"] = FAKE_LABEL
    toleration = {"key": FAKE_NODE_ANNOTATION, "operator": "Exists", "effect": "NoSchedule"}
    if toleration not in (tolerations := spec.get("tolerations") or []):
        spec["tolerations"] = [*tolerations, toleration]
    return ObjectTemplate(pod)


def _skeleton(kind: str, base: Object) -> Object:
    """Copy what describes an object, and leave behind what identifies it."""
    metadata = base.get("metadata") or {}
    return {
        "apiVersion": "v1",
        "kind": kind,
        "metadata": {part: dict(metadata.get(part) or {}) for part in ("labels", "annotations")},
        "spec": orjson.loads(orjson.dumps(base.get("spec") or {})),
    }
