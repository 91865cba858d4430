"""What the Rust index is built from."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from kwokfast.config.catalog import CatalogImage, CatalogItem, Preload
from kwokfast.config.errors import ConfigError
from kwokfast.config.settings import Settings

_UNLIMITED = 2**31


class Pulls(NamedTuple):
    node_bandwidth: float = math.inf
    registry_bandwidth: float = math.inf
    latency: float = 0.0
    parallel: int = 1
    report_delay: tuple[float, float] = (0.0, 0.0)
    on_request: bool = False  # the built-in kubelet asks for each pull


class Collection(NamedTuple):
    high: int = 85
    low: int = 80
    minimum_age: float = 120.0
    maximum_age: float = math.inf
    capacity: int = 100 << 30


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
    def preloads(self) -> list[Preload]:
        return [item for item in self.items if isinstance(item, Preload)]

    @property
    def timed(self) -> bool:
        """Whether anything about an image's arrival can take time."""
        instant = Pulls(parallel=self.pulls.parallel, on_request=self.pulls.on_request)
        return self.pulls != instant or any(image.failure for image in self.catalog)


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
    )
    collection = Collection(
        settings.image_gc_high_threshold,
        settings.image_gc_low_threshold,
        settings.minimum_image_ttl_duration,
        settings.image_maximum_gc_age or math.inf,
        settings.image_disk_capacity,
    )
    if collection.low >= collection.high:
        raise ConfigError(
            f"--image-gc-low-threshold ({collection.low}) must be below "
            f"--image-gc-high-threshold ({collection.high})"
        )
    if collection.maximum_age <= collection.minimum_age:
        raise ConfigError("--image-maximum-gc-age must be longer than --minimum-image-ttl-duration")
    return IndexOptions(
        items,
        settings.image_names,
        settings.node_status_max_images,
        pulls,
        collection,
        settings.seed or 0,
    )
