"""Static pod manifests, and the mirror pods that stand for them."""

import hashlib
import re
from pathlib import Path
from typing import Any, NamedTuple

import orjson

from kwokfast.config.files.schema import Excerpt, convert
from kwokfast.errors import ConfigError
from kwokfast.kube.objects.accessors import MIRROR_ANNOTATION, annotations
from kwokfast.kube.objects.types import Object
from kwokfast.timestamps import micro_stamp

# Only mirrors that carry these are ours to replace or delete.
_FILE_ANNOTATION = "kwokfast.io/static-pod-file"
_NAME_ANNOTATION = "kwokfast.io/static-pod-name"

_DNS_NAME = re.compile(r"[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?")
_API_REFERENCES = {
    *("serviceAccountName", "imagePullSecrets", "resourceClaims", "secret", "configMap"),
    *("secretRef", "secretKeyRef", "configMapRef", "configMapKeyRef", "persistentVolumeClaim"),
    "serviceAccountToken",
}
_FREE_FORM = ("nodeSelector", "matchLabels", "volumeAttributes")


class _StaticContainer(Excerpt, frozen=True):
    name: str
    image: str


class _StaticSpec(Excerpt, frozen=True):
    containers: list[_StaticContainer]
    tolerations: list[dict[str, Any]] = []


class _StaticMetadata(Excerpt, frozen=True):
    name: str
    namespace: str = ""
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}


class _StaticPod(Excerpt, frozen=True):
    api_version: str
    kind: str
    metadata: _StaticMetadata
    spec: _StaticSpec


class Manifest(NamedTuple):
    namespace: str
    name: str
    file: str
    digest: str
    labels: dict[str, str]
    annotations: dict[str, str]
    spec: Object

    def hash_on(self, node_uid: str) -> str:
        return hashlib.md5(f"{self.digest}{node_uid}".encode(), usedforsecurity=False).hexdigest()


class MirrorPod(NamedTuple):
    """One of our mirrors, as the cluster has it."""

    node: str
    namespace: str
    manifest_name: str
    file: str
    uid: str
    hash: str
    deleting: bool


def parse_manifest(document: Any, file: Path, place: str) -> Manifest:
    pod = convert(document, _StaticPod, place)
    metadata, spec = pod.metadata, document["spec"]
    namespace = metadata.namespace or "default"
    if (pod.api_version, pod.kind) != ("v1", "Pod"):
        raise ConfigError(f"{place}: a static pod must have apiVersion v1 and kind Pod")
    if not pod.spec.containers:
        raise ConfigError(f"{place}: spec.containers: a pod needs a container")
    if not _DNS_NAME.fullmatch(metadata.name) or not _DNS_NAME.fullmatch(namespace):
        raise ConfigError(f"{place}: metadata: names must be lower-case letters, digits and '-'")
    if reference := _api_reference(spec):
        raise ConfigError(f"{place}: static pods may not refer to API objects, as {reference} does")
    toleration = {"operator": "Exists", "effect": "NoExecute"}
    if toleration not in pod.spec.tolerations:
        spec = spec | {"tolerations": [*pod.spec.tolerations, toleration]}
    try:
        content = orjson.dumps([file.name, document], option=orjson.OPT_SORT_KEYS)
    except orjson.JSONEncodeError as error:
        raise ConfigError(f"{place}: {error}") from None
    digest = hashlib.sha256(content).hexdigest()
    return Manifest(
        namespace, metadata.name, file.name, digest, metadata.labels, metadata.annotations, spec
    )


def mirror_name(manifest_name: str, node_name: str) -> str:
    return f"{manifest_name}-{node_name.lower()}"


def mirror_pod(manifest: Manifest, node_name: str, node_uid: str, now: float) -> Object:
    mark = manifest.hash_on(node_uid)
    owner = {
        "apiVersion": "v1",
        "kind": "Node",
        "name": node_name,
        "uid": node_uid,
        "controller": True,
    }
    own_annotations = {
        "kubernetes.io/config.source": "file",
        "kubernetes.io/config.seen": micro_stamp(now),
        "kubernetes.io/config.hash": mark,
        MIRROR_ANNOTATION: mark,
        _FILE_ANNOTATION: manifest.file,
        _NAME_ANNOTATION: manifest.name,
    }
    metadata = {
        "name": mirror_name(manifest.name, node_name),
        "labels": manifest.labels,
        "annotations": manifest.annotations | own_annotations,
        "ownerReferences": [owner],
    }
    spec = manifest.spec | {"nodeName": node_name}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def read_mirror(pod: Object) -> MirrorPod | None:
    """Return None unless the pod is a mirror that we made."""
    given, metadata = annotations(pod), pod["metadata"]
    if _NAME_ANNOTATION not in given or MIRROR_ANNOTATION not in given:
        return None
    node, name = pod["spec"]["nodeName"], given[_NAME_ANNOTATION]
    if metadata["name"] != mirror_name(name, node):
        return None
    return MirrorPod(
        node,
        metadata["namespace"],
        name,
        given.get(_FILE_ANNOTATION, ""),
        metadata["uid"],
        given[MIRROR_ANNOTATION],
        "deletionTimestamp" in metadata,
    )


def _api_reference(value: object) -> str | None:
    if isinstance(value, dict):
        if named := [key for key, item in value.items() if item and key in _API_REFERENCES]:
            return str(named[0])
        value = [item for key, item in value.items() if key not in _FREE_FORM]
    if isinstance(value, list):
        return next(filter(None, map(_api_reference, value)), None)
    return None
