"""Applies a user's object, as `kubectl apply --server-side` does."""

import orjson

from kwokfast.kube.client import JSON, Request
from kwokfast.kube.discovery import Resource
from kwokfast.kube.objects.types import Object

_APPLY = "application/apply-patch+yaml"


def apply_request(kind: Resource, resource: Object, manager: str) -> Request:
    """An object with only a `generateName` is created."""
    metadata = resource["metadata"]
    name = metadata.get("name") or ""
    path = kind.path(metadata.get("namespace") or "default", name)
    path += f"?fieldValidation=Strict&fieldManager={manager}{'&force=true' if name else ''}"
    method, content_type = ("PATCH", _APPLY) if name else ("POST", JSON)
    return Request(method, path, kind.plural, orjson.dumps(resource), content_type)
