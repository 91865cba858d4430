"""Reads objects that are to be applied to a cluster, from a file or a whole directory."""

from pathlib import Path
from typing import Annotated, Any

import msgspec

from kwokfast.config import values
from kwokfast.config.files.documents import read_objects
from kwokfast.config.files.schema import Excerpt, convert
from kwokfast.config.kinds.fields import parsed
from kwokfast.errors import ConfigError

_Word = Annotated[str, msgspec.Meta(min_length=1)]
# What the server has set on an object that was exported from a cluster.
_SERVERS = ("uid", "resourceVersion", "creationTimestamp", "generation", "managedFields")


class _AppliedMetadata(Excerpt, frozen=True):
    name: str = ""
    generate_name: str = ""
    namespace: str = ""


class _AppliedObject(Excerpt, frozen=True):
    api_version: _Word
    kind: _Word
    metadata: _AppliedMetadata
    spec: dict[str, Any] = {}


def read_manifests(path: Path) -> list[tuple[str, dict[str, Any]]]:
    """Each comes with the words that locate it in errors."""
    inside = (it for it in sorted(path.rglob("*")) if it.suffix in (".yaml", ".yml", ".json"))
    objects = []
    for file in inside if path.is_dir() else [path]:
        found = read_objects(file, whole_objects=True)
        objects += [(place, checked_object(document, place)) for place, document in found]
    if not objects:
        raise ConfigError(f"{path}: it holds no object")
    return objects


def checked_object(document: Any, place: str) -> dict[str, Any]:
    """Return it without what a server has set."""
    metadata = convert(document, _AppliedObject, place).metadata
    if not metadata.name and not metadata.generate_name:
        raise ConfigError(f"{place}: metadata.name: an object needs a name")
    if metadata.namespace and "$(" not in metadata.namespace:
        parsed(values.namespace, metadata.namespace, f"{place}: metadata.namespace")
    own = {key: it for key, it in document["metadata"].items() if key not in _SERVERS}
    return dict(document) | {"metadata": own}
