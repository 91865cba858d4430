"""Image catalogs: our ImageCatalog, nodes from `kubectl get`, or a bare `status.images` array."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import msgspec

from kwokfast._core import parse_reference
from kwokfast.config import values
from kwokfast.config.files.documents import kind_of, read_objects
from kwokfast.config.files.schema import Excerpt, Model, convert
from kwokfast.config.kinds.behaviour import ImageOverride, OverrideFields, read_override
from kwokfast.config.kinds.downloads import ObjectStore, StoreFields, download_name, read_store
from kwokfast.config.kinds.fields import Rate, Selector, Share, parsed, rate_of, selection_of
from kwokfast.config.kinds.node_groups import (
    CatalogGroupFields,
    NodeGroup,
    NodeLife,
    Stragglers,
    read_node_group,
)
from kwokfast.config.selectors import Selection
from kwokfast.config.units import parse_duration, parse_size
from kwokfast.errors import ConfigError

API_VERSION = "kwokfast.io/v1alpha1"


MAX_LAYERS = 256


@dataclass(frozen=True)
class PullFailure:
    seconds: float  # after the first attempt
    rate: float
    message: str


@dataclass(frozen=True)
class CatalogImage:
    """One image under all its names, or all images that match a glob."""

    size: int | None
    names: tuple[str, ...] = ()
    glob: str | None = None
    layers: tuple[tuple[str, int], ...] = ()
    pinned: bool = False
    failure: PullFailure | None = None
    lazy_fraction: float | None = None
    unpacked_size: int | None = None


@dataclass(frozen=True)
class Preload:
    images: tuple[str, ...]
    nodes: Selection
    fraction: float
    downloads: tuple[str, ...] = ()


@dataclass(frozen=True)
class Quota:
    burst: float  # pulls at once
    rate: float  # more each second


@dataclass(frozen=True)
class Registry:
    """What is None is as the flags have it."""

    host: str
    bandwidth: float | None = None
    connection_bandwidth: float | None = None
    latency: float | None = None
    quota: Quota | None = None
    layer_latency: float | None = None


CatalogItem = (
    CatalogImage
    | Preload
    | Registry
    | ObjectStore
    | NodeGroup
    | NodeLife
    | Stragglers
    | ImageOverride
)


class _Sized(Model, frozen=True):
    size: str | int | float | None = None
    size_bytes: int | None = None


class _Layer(_Sized, frozen=True, kw_only=True):
    digest: Annotated[str, msgspec.Meta(min_length=1)]


class _Failure(Model, frozen=True):
    lasting: str | None = msgspec.field(default=None, name="for")
    rate: Share = 1.0
    message: str = "not found"


class _CatalogEntry(_Sized, frozen=True):
    names: tuple[str, ...] = ()
    match: str | None = None
    layers: Annotated[list[_Layer], msgspec.Meta(max_length=MAX_LAYERS)] = []
    pinned: bool = False
    failure: _Failure | None = None
    lazy_fraction: Share | None = None
    unpacked_size: str | int | float | None = None
    behaviour: OverrideFields | None = None


class _Preload(Model, frozen=True):
    images: tuple[str, ...] | None = None
    downloads: tuple[str, ...] = ()
    node_selector: Selector = ""
    fraction: Share = 1.0


class _Quota(Model, frozen=True):
    pulls: Annotated[int, msgspec.Meta(ge=1, le=10**12)]
    per: str


class _Registry(Model, frozen=True):
    host: str
    bandwidth: Rate = None
    connection_bandwidth: Rate = None
    latency: str | None = None
    layer_latency: str | None = None
    quota: _Quota | None = None


class _Catalog(Model, frozen=True):
    api_version: str
    kind: str
    images: list[_CatalogEntry] = []
    preload: list[_Preload] = []
    registries: list[_Registry] = []
    stores: list[StoreFields] = []
    node_groups: list[CatalogGroupFields] = []
    metadata: dict[str, Any] = {}


class _ListedImage(Model, frozen=True):
    names: tuple[str, ...] = ()
    size_bytes: int = 0


class _ListingStatus(Excerpt, frozen=True):
    images: list[_ListedImage | None] = []


class _ListingNode(Excerpt, frozen=True):
    status: _ListingStatus = _ListingStatus()


def read_catalogs(paths: Iterable[Path]) -> tuple[CatalogItem, ...]:
    """Return the entries of all files in order. The index lets later ones win."""
    images: list[CatalogItem] = []
    for path in paths:
        shrinker = _NodeShrinker()
        objects = list(read_objects(path, strict=True, shrink=shrinker.shrink))
        if not objects:
            raise ConfigError(f"{path}: the file holds no ImageCatalog, node or images array")
        shrinker.keep_last_sightings()
        for place, document in objects:
            images += parse_catalog(document, place)
    return tuple(images)


class _NodeShrinker:
    """Cuts a long list of nodes down as it is read. Most of its entries are on many nodes."""

    def __init__(self) -> None:
        self._entries: dict[bytes, Any] = {}
        self._lists: list[list[Any]] = []

    def shrink(self, item: Any) -> Any:
        status = item.get("status") if isinstance(item, dict) else None
        if kind_of(item) not in (None, "Node") or not isinstance(status, dict):
            return item
        if isinstance(listed := status.get("images"), list):
            listed = [self._entries.setdefault(msgspec.json.encode(each), each) for each in listed]
            self._lists.append(listed)
        return {"status": {"images": listed}} | ({"kind": item["kind"]} if "kind" in item else {})

    def keep_last_sightings(self) -> None:
        """Later entries win, so an earlier copy says nothing. It becomes None, in its position."""
        later: set[int] = set()
        for listed in reversed(self._lists):
            own = set(map(id, listed))
            listed[:] = [None if id(each) in later else each for each in listed]
            later |= own


def parse_catalog(document: object, place: str) -> Iterator[CatalogItem]:
    kind = kind_of(document)
    if isinstance(document, list):
        yield from _from_status(convert(document, list[_ListedImage], place), f"{place}: ")
    elif kind == "Node":
        images = convert(document, _ListingNode, place).status.images
        yield from _from_status(images, f"{place}: status.images")
    elif isinstance(document, dict) and kind == "ImageCatalog":
        if document.get("apiVersion") != API_VERSION:
            raise ConfigError(f"{place}: apiVersion: this release reads {API_VERSION}")
        catalog = convert(document, _Catalog, place)
        for position, entry in enumerate(catalog.images):
            yield from _from_entry(entry, f"{place}: images[{position}]")
        for position, rule in enumerate(catalog.preload):
            yield _from_preload(rule, f"{place}: preload[{position}]")
        for position, registry in enumerate(catalog.registries):
            yield _from_registry(registry, f"{place}: registries[{position}]")
        for position, group in enumerate(catalog.node_groups):
            where = f"{place}: nodeGroups[{position}]"
            nodes = selection_of(group.node_selector, f"{where}.nodeSelector")
            yield from read_node_group(group, nodes, where)
        for position, store in enumerate(catalog.stores):
            yield read_store(store, f"{place}: stores[{position}]")
    else:
        found = f" but of kind {kind[:64]!r}" if kind else ""
        raise ConfigError(
            f"{place}: not a catalog{found}; expected `kind: ImageCatalog`, the output of "
            "`kubectl get nodes -o json` or `-o yaml`, or a status.images array"
        )


def _from_status(images: Iterable[_ListedImage | None], place: str) -> Iterator[CatalogImage]:
    # Real nodes list placeholder names such as <none>:<none>; the index passes over them.
    for position, image in enumerate(images):
        if image:
            yield CatalogImage(
                _size(image.size_bytes, f"{place}[{position}].sizeBytes"), image.names
            )


def _from_entry(entry: _CatalogEntry, place: str) -> Iterator[CatalogItem]:
    if bool(entry.names) == bool(entry.match):
        raise ConfigError(f"{place}: give either names or match")
    _check_names(entry.names, f"{place}.names")
    if entry.behaviour:
        override = read_override(entry.behaviour, f"{place}.behaviour")
        yield ImageOverride(entry.names, entry.match or None, override)
    # An entry with a behaviour alone leaves the image's size and layers to other entries.
    if not entry.behaviour or entry != _CatalogEntry(
        names=entry.names, match=entry.match, behaviour=entry.behaviour
    ):
        yield _image_of(entry, place)


def _image_of(entry: _CatalogEntry, place: str) -> CatalogImage:
    layers = {}
    for position, layer in enumerate(entry.layers):
        layers[layer.digest] = _size_of(layer, f"{place}.layers[{position}]", needed=True) or 0
    says_more = layers or entry.pinned or entry.failure or entry.lazy_fraction is not None
    size = _size_of(entry, place, needed=not says_more)
    unpacked = entry.unpacked_size
    if layers:
        total = _size(sum(layers.values()), f"{place}.layers")
        if size is not None and size < total:
            raise ConfigError(f"{place}: its layers add up to more than its size; leave size out")
        size = size or total
    failure = None
    if rule := entry.failure:
        lasting = rule.lasting
        seconds = (
            math.inf if lasting is None else parsed(parse_duration, lasting, f"{place}.failure.for")
        )
        failure = PullFailure(seconds, rule.rate, rule.message)
    return CatalogImage(
        size,
        entry.names,
        entry.match or None,
        tuple(layers.items()),
        entry.pinned,
        failure,
        entry.lazy_fraction,
        None if unpacked is None else _size(unpacked, f"{place}.unpackedSize"),
    )


def _from_preload(rule: _Preload, place: str) -> Preload:
    if rule.images is None and not rule.downloads:
        raise ConfigError(f"{place}: give it images or downloads")
    _check_names(rule.images or (), f"{place}.images")
    return Preload(
        rule.images or (),
        selection_of(rule.node_selector, f"{place}.nodeSelector"),
        rule.fraction,
        tuple(parsed(download_name, it, f"{place}.downloads") for it in rule.downloads),
    )


def _from_registry(given: _Registry, place: str) -> Registry:
    # This gives index.docker.io the name that its images have.
    try:
        host, _, rest = parse_reference(f"{given.host}/a/b")[0].partition("/")
    except ValueError:
        host = rest = ""
    if rest != "a/b":
        raise ConfigError(
            f"{place}.host: {given.host[:64]!r} is not a host like ghcr.io or docker.io"
        )
    quota, each_layer = None, given.layer_latency
    if given.quota:
        seconds = parsed(values.period, given.quota.per, f"{place}.quota.per")
        quota = Quota(given.quota.pulls, given.quota.pulls / seconds)
    return Registry(
        host,
        rate_of(given.bandwidth, f"{place}.bandwidth"),
        rate_of(given.connection_bandwidth, f"{place}.connectionBandwidth"),
        parsed(values.optional(parse_duration), given.latency or "", f"{place}.latency"),
        quota,
        None if each_layer is None else parsed(parse_duration, each_layer, f"{place}.layerLatency"),
    )


def _check_names(names: tuple[str, ...], place: str) -> None:
    for position, name in enumerate(names):
        try:
            parse_reference(name)
        except ValueError as error:
            remedy = "; put a glob under match" if "*" in name else ""
            raise ConfigError(f"{place}[{position}]: {name!r}: {error}{remedy}") from None


def _size_of(sized: _Sized, place: str, *, needed: bool) -> int | None:
    given = {
        name: value
        for name, value in (("size", sized.size), ("sizeBytes", sized.size_bytes))
        if value is not None
    }
    if len(given) > 1 or (needed and not given):
        raise ConfigError(f"{place}: give either size, such as 900Mi, or sizeBytes")
    return next((_size(value, f"{place}.{name}") for name, value in given.items()), None)


def _size(value: object, place: str) -> int:
    return parsed(parse_size, str(value), place)
