"""What the Rust index is built from. It reads these dataclasses by their fields' names."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self, TypeVar

from kwokfast._core import describe_pulls
from kwokfast.config.kinds.behaviour import ImageOverride, ImageOverrides
from kwokfast.config.kinds.catalog import CatalogImage, CatalogItem, Preload, Registry
from kwokfast.config.kinds.downloads import ObjectStore
from kwokfast.config.kinds.node_groups import NodeGroup, NodeLife, Stragglers
from kwokfast.config.settings import Settings
from kwokfast.errors import ConfigError
from kwokfast.logs import log

T = TypeVar("T")


class PullModel(NamedTuple):
    """What the index makes of its options."""

    has_rates: bool  # bytes take time
    has_limits: bool  # any pull can take time or be refused, so no image comes with its binding
    has_deadlines: bool  # something takes time, if only one image's failure or its listing
    needs_layers: bool  # an image is pulled layer by layer, and not as one part


@dataclass(frozen=True)
class IndexOptions:
    settings: Settings = field(default_factory=Settings)
    catalog: tuple[CatalogImage, ...] = ()
    overrides: tuple[ImageOverride, ...] = ()
    preloads: tuple[Preload, ...] = ()
    registries: tuple[Registry, ...] = ()
    node_groups: tuple[NodeGroup, ...] = ()
    stores: tuple[ObjectStore, ...] = ()
    node_lives: tuple[NodeLife, ...] = ()
    stragglers: tuple[Stragglers, ...] = ()
    on_request: bool = False  # the built-in kubelet asks for each pull

    @classmethod
    def of(
        cls, settings: Settings, items: Sequence[CatalogItem], *, on_request: bool = False
    ) -> Self:
        return cls(
            settings,
            catalog=_of_type(items, CatalogImage),
            overrides=_of_type(items, ImageOverride),
            preloads=_of_type(items, Preload),
            registries=_of_type(items, Registry),
            node_groups=_of_type(items, NodeGroup),
            stores=_of_type(items, ObjectStore),
            node_lives=_of_type(items, NodeLife),
            stragglers=_of_type(items, Stragglers),
            on_request=on_request,
        )

    @functools.cached_property
    def pulls(self) -> PullModel:
        return PullModel(**describe_pulls(self))

    @property
    def has_boot(self) -> bool:
        return any(each.boot is not None for each in self.node_lives)

    @property
    def has_setup(self) -> bool:
        return any(each.setup for each in self.node_lives)

    @property
    def has_downloads(self) -> bool:
        return any(each.override.download for each in self.overrides)


def check_index_options(options: IndexOptions) -> None:
    """Check the settings together, as a kubelet does."""
    settings = options.settings
    if settings.serialize_image_pulls and settings.max_parallel_image_pulls > 1:
        raise ConfigError("--max-parallel-image-pulls above 1 needs --serialize-image-pulls=false")
    if settings.image_gc_low_threshold >= settings.image_gc_high_threshold:
        raise ConfigError(
            f"--image-gc-low-threshold ({settings.image_gc_low_threshold}) must be below "
            f"--image-gc-high-threshold ({settings.image_gc_high_threshold})"
        )
    if 0 < settings.image_maximum_gc_age <= settings.minimum_image_ttl_duration:
        raise ConfigError("--image-maximum-gc-age must be longer than --minimum-image-ttl-duration")
    if settings.image_peers != "layers" and settings.image_peer_latency is not None:
        log.warning("--image-peer-latency has no effect without --image-peers=layers")
    if settings.image_peers == "none" and settings.image_peer_connection_bandwidth < math.inf:
        log.warning("--image-peer-connection-bandwidth has no effect without --image-peers")
    if options.pulls.needs_layers and not (options.pulls.has_rates or settings.image_layer_latency):
        log.warning(
            "no rate is set, so layers, peers and lazy pulls change no time",
            remedy="set --image-pull-bandwidth",
        )
    if settings.shard_count > 1:
        _check_shared_limits(options)
    _check_downloads(options)


def _check_downloads(options: IndexOptions) -> None:
    """Several catalogs may each hold a part, so this is checked once all are read."""
    known = ImageOverrides((), options.stores)
    preloaded = {image for rule in options.preloads for image in rule.images}
    for names, glob, override in options.overrides:
        if problem := known.unknown_store(override):
            raise ConfigError(f"the catalog's entry for {glob or names[0]}: behaviour.{problem}")
        if (download := override.download) and download.name in preloaded:
            raise ConfigError(
                f"a catalog preloads the image {download.name!r}, which is a download's name; "
                "list it under `downloads`, or give the image its tag"
            )
        if (
            download
            and not download.is_cached
            and any(download.name in rule.downloads for rule in options.preloads)
        ):
            raise ConfigError(
                f"a catalog preloads the download {download.name!r}, which needs `cache: node`"
            )


def _check_shared_limits(options: IndexOptions) -> None:
    """A shard knows only its own pulls, and an even split of a limit is wrong when they differ."""
    shared = [] if options.settings.image_peers == "none" else ["--image-peers"]
    for registry in options.registries:
        if (registry.bandwidth or math.inf) < math.inf:
            shared.append(f"the bandwidth of {registry.host}")
        if registry.quota:
            shared.append(f"the quota of {registry.host}")
    shared += (f"the bandwidth of {it.name}" for it in options.stores if it.bandwidth < math.inf)
    if options.settings.image_registry_bandwidth < math.inf:
        shared.append("--image-registry-bandwidth")
    if shared:
        raise ConfigError(
            f"{shared[0]} is shared by all nodes, but a shard sees only its own nodes' pulls; "
            "run one process, without --shard-count"
        )


def _of_type(items: Sequence[CatalogItem], kind: type[T]) -> tuple[T, ...]:
    return tuple(item for item in items if isinstance(item, kind))
