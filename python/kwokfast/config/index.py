"""What the Rust index is built from."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from kwokfast.config.kinds.behaviour import ImageOverride
from kwokfast.config.kinds.catalog import CatalogImage, CatalogItem, NodeGroup, Preload, Registry
from kwokfast.config.settings import Settings
from kwokfast.errors import ConfigError
from kwokfast.logs import log

_UNLIMITED = 2**31


class Layering(NamedTuple):
    """How an image is pulled layer by layer. The defaults are containerd's."""

    connections: int = 3
    chunk_bytes: float = math.inf
    unpacks: int = 1
    lazy_fraction: float = 1.0
    peers: str = "none"
    peer_connection_bandwidth: float = math.inf
    peer_latency: float | None = None


class Pulls(NamedTuple):
    node_bandwidth: float = math.inf
    registry_bandwidth: float = math.inf
    latency: float = 0.0
    parallel: int = 1
    report_delay: tuple[float, float] = (0.0, 0.0)
    on_request: bool = False  # the built-in kubelet asks for each pull
    connection_bandwidth: float = math.inf
    unpack_rate: float = math.inf
    kubelet_quota: tuple[float, float] | None = None  # pulls at once, and more each second
    layering: Layering | None = None  # without it, a pull is one flow of bytes


class Collection(NamedTuple):
    high: int = 85
    low: int = 80
    minimum_age: float = 120.0
    maximum_age: float = math.inf
    capacity: int = 100 << 30
    unpacked_ratio: float = 0.0


@dataclass(frozen=True)
class IndexOptions:
    items: tuple[CatalogItem, ...] = ()
    image_names: str = "containerd"
    max_images: int = 50
    pulls: Pulls = Pulls()
    collection: Collection = Collection()
    seed: int = 0

    @property
    def catalog(self) -> list[CatalogImage]:
        return [item for item in self.items if isinstance(item, CatalogImage)]

    @property
    def overrides(self) -> list[ImageOverride]:
        return [item for item in self.items if isinstance(item, ImageOverride)]

    @property
    def preloads(self) -> list[Preload]:
        return [item for item in self.items if isinstance(item, Preload)]

    @property
    def registries(self) -> list[Registry]:
        return [item for item in self.items if isinstance(item, Registry)]

    @property
    def node_groups(self) -> list[NodeGroup]:
        return [item for item in self.items if isinstance(item, NodeGroup)]

    @property
    def has_rates(self) -> bool:
        """Whether bytes take time."""
        pulls = self.pulls
        rates = [
            *(pulls.node_bandwidth, pulls.registry_bandwidth),
            *(pulls.connection_bandwidth, pulls.unpack_rate),
            *(rate for it in self.registries for rate in (it.bandwidth, it.connection_bandwidth)),
            *(rate for it in self.node_groups for rate in (it.bandwidth, it.unpack_rate)),
        ]
        return any(rate and rate < math.inf for rate in rates)

    @property
    def timed(self) -> bool:
        """Whether anything about an image's arrival can take time."""
        pulls = self.pulls
        waits = (pulls.latency, pulls.report_delay[1], pulls.kubelet_quota)
        of_registries = (each.latency or each.quota for each in self.registries)
        failures = (image.failure for image in self.catalog)
        return self.has_rates or any(waits) or any(of_registries) or any(failures)


def index_options(
    settings: Settings, items: tuple[CatalogItem, ...], *, on_request: bool
) -> IndexOptions:
    """Check the settings together, as a kubelet does."""
    most, serial = settings.max_parallel_image_pulls, settings.serialize_image_pulls
    if serial and most > 1:
        raise ConfigError("--max-parallel-image-pulls above 1 needs --serialize-image-pulls=false")
    pulls = Pulls(
        settings.image_pull_bandwidth,
        settings.image_registry_bandwidth,
        settings.image_pull_latency,
        most or (_UNLIMITED if serial is False else 1),
        settings.image_report_delay,
        on_request,
        settings.image_connection_bandwidth,
        settings.image_unpack_rate,
        (settings.registry_burst, settings.registry_qps) if settings.registry_qps else None,
        _layering(settings, items),
    )
    collection = Collection(
        settings.image_gc_high_threshold,
        settings.image_gc_low_threshold,
        settings.minimum_image_ttl_duration,
        settings.image_maximum_gc_age or math.inf,
        settings.image_disk_capacity,
        settings.image_unpacked_ratio,
    )
    if collection.low >= collection.high:
        raise ConfigError(
            f"--image-gc-low-threshold ({collection.low}) must be below "
            f"--image-gc-high-threshold ({collection.high})"
        )
    if collection.maximum_age <= collection.minimum_age:
        raise ConfigError("--image-maximum-gc-age must be longer than --minimum-image-ttl-duration")
    options = IndexOptions(
        items,
        settings.image_names,
        settings.node_status_max_images,
        pulls,
        collection,
        settings.seed or 0,
    )
    if pulls.layering and not options.has_rates:
        log.warning(
            "no rate is set, so layers, peers and lazy pulls change no time",
            remedy="set --image-pull-bandwidth",
        )
    if settings.shard_count > 1:
        _check_shared_limits(options)
    return options


def _layering(settings: Settings, items: tuple[CatalogItem, ...]) -> Layering | None:
    """Any setting that needs layers turns them on. Without one, results stay as they were."""
    layering = Layering(
        settings.image_concurrent_downloads or Layering().connections,
        settings.image_chunk_size or math.inf,
        settings.image_concurrent_unpacks,
        settings.image_lazy_fraction,
        settings.image_peers,
        settings.image_peer_connection_bandwidth,
        settings.image_peer_latency,
    )
    if settings.image_peers != "layers" and settings.image_peer_latency is not None:
        log.warning("--image-peer-latency has no effect without --image-peers=layers")
    asked = (
        layering != Layering()
        or settings.image_concurrent_downloads
        or min(settings.image_connection_bandwidth, settings.image_unpack_rate) < math.inf
        or any(map(_needs_layers, items))
    )
    return layering if asked else None


def _needs_layers(item: CatalogItem) -> bool:
    fields = ("connection_bandwidth", "unpack_rate", "lazy_fraction")
    return any(getattr(item, field, None) is not None for field in fields)


def _check_shared_limits(options: IndexOptions) -> None:
    """A shard knows only its own pulls, and an even split of a limit is wrong when they differ."""
    pulls, layering = options.pulls, options.pulls.layering
    shared = ["--image-peers"] if layering and layering.peers != "none" else []
    for registry in options.registries:
        shared += [f"the bandwidth of {registry.host}"] * (
            (registry.bandwidth or math.inf) < math.inf
        )
        shared += [f"the quota of {registry.host}"] * bool(registry.quota)
    if pulls.registry_bandwidth < math.inf:
        if layering:
            shared.append("--image-registry-bandwidth")
        else:
            log.warning(
                "each shard has all of --image-registry-bandwidth, as none sees another's pulls",
                remedy="divide it by --shard-count, or run one process",
            )
    if shared:
        raise ConfigError(
            f"{shared[0]} is shared by all nodes, but a shard sees only its own nodes' pulls; "
            "run one process, without --shard-count"
        )
