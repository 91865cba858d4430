"""Image catalogs: our ImageCatalog, nodes from `kubectl get`, or a bare `status.images` array."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kwokfast._core import parse_reference
from kwokfast.config.errors import ConfigError
from kwokfast.config.files import read_objects
from kwokfast.config.schema import Excerpt, Model, convert
from kwokfast.config.units import parse_size

API_VERSION = "kwokfast.io/v1alpha1"


@dataclass(frozen=True)
class CatalogImage:
    """One image under all its names, or all images that match a glob."""

    size: int
    names: tuple[str, ...] = ()
    glob: str | None = None


@dataclass(frozen=True)
class IndexOptions:
    """What the Rust index is built from."""

    catalog: tuple[CatalogImage, ...] = ()
    image_names: str = "containerd"
    max_images: int = 50


class _Entry(Model, frozen=True):
    names: tuple[str, ...] = ()
    match: str | None = None
    size: str | int | float | None = None
    size_bytes: int | None = None


class _Catalog(Model, frozen=True):
    api_version: str
    kind: str
    images: list[_Entry] = []
    metadata: dict[str, Any] = {}


class _Listed(Model, frozen=True):
    names: tuple[str, ...] = ()
    size_bytes: int = 0


class _NodeStatus(Excerpt, frozen=True):
    images: list[_Listed] = []


class _Node(Excerpt, frozen=True):
    status: _NodeStatus = _NodeStatus()


def read_catalogs(paths: Iterable[Path]) -> tuple[CatalogImage, ...]:
    """Return the entries of all files in order. The index lets later ones win."""
    images: list[CatalogImage] = []
    for path in paths:
        objects = list(read_objects(path))
        if not objects:
            raise ConfigError(f"{path}: the file holds no ImageCatalog, node or images array")
        for place, document in objects:
            images += parse_catalog(document, place)
    return tuple(images)


def parse_catalog(document: object, place: str) -> Iterator[CatalogImage]:
    kind = document.get("kind") if isinstance(document, dict) else None
    if isinstance(document, list):
        yield from _from_status(convert(document, list[_Listed], place), f"{place}: ")
    elif kind == "Node":
        images = convert(document, _Node, place).status.images
        yield from _from_status(images, f"{place}: status.images")
    elif isinstance(document, dict) and kind == "ImageCatalog":
        if document.get("apiVersion") != API_VERSION:
            raise ConfigError(f"{place}: apiVersion: this release reads {API_VERSION}")
        for position, entry in enumerate(convert(document, _Catalog, place).images):
            yield _from_entry(entry, f"{place}: images[{position}]")
    else:
        raise ConfigError(
            f"{place}: not a catalog; expected `kind: ImageCatalog`, the output of "
            "`kubectl get nodes -o json` or `-o yaml`, or a status.images array"
        )


def _from_status(images: list[_Listed], place: str) -> Iterator[CatalogImage]:
    # Real nodes list placeholder names such as <none>:<none>; the index passes over them.
    for position, image in enumerate(images):
        yield CatalogImage(_size(image.size_bytes, f"{place}[{position}].sizeBytes"), image.names)


def _from_entry(entry: _Entry, place: str) -> CatalogImage:
    if bool(entry.names) == bool(entry.match):
        raise ConfigError(f"{place}: give either names or match")
    if (entry.size is None) == (entry.size_bytes is None):
        raise ConfigError(f"{place}: give either size, such as 900Mi, or sizeBytes")
    for position, name in enumerate(entry.names):
        try:
            parse_reference(name)
        except ValueError as error:
            remedy = "; put a glob under match" if "*" in name else ""
            raise ConfigError(f"{place}.names[{position}]: {name!r}: {error}{remedy}") from None
    if entry.size is None:
        size = _size(entry.size_bytes, f"{place}.sizeBytes")
    else:
        size = _size(entry.size, f"{place}.size")
    return CatalogImage(size, entry.names, entry.match or None)


def _size(value: object, place: str) -> int:
    try:
        return parse_size(str(value))
    except ValueError as error:
        raise ConfigError(f"{place}: {error}") from None
