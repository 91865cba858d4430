"""The pull model alone: against published measurements, and at scale.

The Spegel figures are means of the per-node times in spegel-org/benchmark-results (MIT), at commit
645a85c. docs/internals/accuracy.md names the other sources, and says which inputs were guessed.
"""

import statistics
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from benches.measure import Figures, check
from kwokfast.catalog.calibration.replay import PlannedPull, replay
from kwokfast.catalog.calibration.search import minimise
from kwokfast.config.index import IndexOptions
from kwokfast.config.kinds.catalog import CatalogImage
from kwokfast.config.settings import Settings

MB, GIB = 10**6, 1 << 30
IMAGE = "registry.example/image:1"

# Each condition has the seconds of these images. Its rate is fitted to the first.
_IMAGES = (
    (GIB, 1, "1 GB, 1 layer"),
    (GIB, 4, "1 GB, 4 layers"),
    (100 << 20, 1, "100 MB, 1 layer"),
    (100 << 20, 4, "100 MB, 4 layers"),
)
_DIRECT = {
    "row 1, storm": (25.78, 12.44, 3.43, 3.11),
    "row 2, first pair": (31.59, 12.09, 4.03, 4.31),
    "row 2, later pairs": (6.05, 4.56, 1.56, 1.55),
}
_SPEGEL = {
    "row 1, storm with Spegel": (24.07, 12.24, 3.46, 3.00),
    "row 2, first pair with Spegel": (23.76, 13.23, 4.12, 2.64),
}
_FROM_PEERS = (4.66, 3.29, 0.40, 0.33)
# The seconds of a 10 MiB image's later pulls.
_LATENCY, _PEER_LATENCY = 1.23, 0.08
_AZURE_LINK = 12.5e9 / 8

# An image's bytes, compressed and unpacked, and its median seconds in each of two clusters, from
# converged-computing/container-chonks at commit fa0674973. The first cluster's are fitted.
_GKE = (
    (3_369_495, 1_176_249_324, 7.07, 6.79),
    (4_919_156, 2_770_722_493, 15.30, 15.32),
    (8_870_981, 6_836_726_027, 38.27, 39.65),
    (12_822_891, 10_902_729_561, 66.69, 70.91),
    (16_774_759, 14_968_733_095, 94.59, 96.21),
    (20_726_499, 19_034_736_629, 121.36, 125.20),
)


class Cell(NamedTuple):
    name: str
    measured: float
    predicted: float


def _seconds(layers: Sequence[int], pulls: Settings, nodes: int = 1, seeds: int = 0) -> list[float]:
    """Return how long each node takes, when all pull at once."""
    named = tuple((f"layer-{number}", size) for number, size in enumerate(layers))
    options = IndexOptions(pulls, (CatalogImage(sum(layers), (IMAGE,), layers=named),))
    asks = [PlannedPull(0, f"node-{number}", IMAGE) for number in range(nodes + seeds)]
    ended = replay(options, asks[seeds:], asks[:seeds])
    check(all(each.outcome == "pulled" for each in ended), "a pull did not succeed")
    return [each.times[2] for each in ended]


def _solved(
    settings: Any, targets: Sequence[tuple[Any, float]], start: Sequence[float]
) -> Settings:
    """Return the settings whose rates, in steps of a tenth from `start`, give the targets."""

    def at(point: Sequence[float]) -> Settings:
        return settings(*(rate * 1.1**step for rate, step in zip(start, point, strict=True)))

    def error(point: Sequence[float]) -> float:
        return sum((run(at(point)) / seconds - 1) ** 2 for run, seconds in targets)

    check(error(best := minimise(error, [0] * len(start))) < 1e-5, "a fit has missed its cells")
    return at(best)


def _spegel() -> Iterator[Cell]:
    def run(layers: int, nodes: int, seeds: int = 0, size: int = GIB) -> Any:
        return lambda it: statistics.fmean(_seconds([size // layers] * layers, it, nodes, seeds))

    def with_peers(connection: float, unpack: float) -> Settings:
        return Settings(
            image_pull_bandwidth=_AZURE_LINK,
            image_pull_latency=_LATENCY,
            image_unpack_rate=unpack,
            image_peers="layers",
            image_peer_connection_bandwidth=connection,
            image_peer_latency=_PEER_LATENCY,
        )

    warm = [
        (run(layers, 2, 2), seconds)
        for layers, seconds in zip((1, 4), _FROM_PEERS[:2], strict=True)
    ]
    spegel = _solved(with_peers, warm, [500 * MB, 400 * MB])
    for (size, layers, image), seconds in zip(_IMAGES[2:], _FROM_PEERS[2:], strict=True):
        yield Cell(
            f"row 2, later pairs with Spegel, {image}", seconds, run(layers, 2, 2, size)(spegel)
        )
    direct = replace(spegel, image_peers="none")
    for given, cells in ((direct, _DIRECT), (spegel, _SPEGEL)):
        for name, (one, *others) in cells.items():
            nodes = 10 if "storm" in name else 2
            pulls = _solved(
                lambda rate, given=given: replace(given, image_connection_bandwidth=rate),
                [(run(1, nodes), one)],
                [GIB / one],
            )
            for (size, layers, image), seconds in zip(_IMAGES[1:], others, strict=True):
                yield Cell(f"{name}, {image}", seconds, run(layers, nodes, 0, size)(pulls))


def _swarms() -> Iterator[Cell]:
    def swarm(link: float, registry: float) -> Settings:
        return Settings(
            image_pull_bandwidth=link, image_registry_bandwidth=registry, image_peers="swarm"
        )

    times = _seconds([1500 * MB] * 2, swarm(300 * MB, 5 * 1250 * MB), 2600)
    shares = statistics.quantiles(times, n=1000)
    for name, measured, rank in (("p50", 10, 499), ("p99", 18, 989), ("p99.9", 22, 998)):
        yield Cell(f"row 4, Kraken, {name}", measured, shares[rank])
    for clients in (100, 1200):
        times = _seconds([200 * MB], swarm(25 * MB, 500 * MB), clients)
        yield Cell(f"row 5, Dragonfly, mean of {clients:,} clients", 12, statistics.fmean(times))


def _lazy() -> Iterator[Cell]:
    """Totals also hold the time to create and run the container, which the plain run measured."""
    start, link = 0.30 + 1.36, 81_920e3 / 8

    def seconds(mebibytes: float, share: float, latency: float) -> float:
        pulls = Settings(
            image_pull_bandwidth=link,
            image_pull_latency=latency,
            image_unpack_rate=90 * MB,
            image_lazy_fraction=share,
        )
        options = IndexOptions(pulls, (CatalogImage(int(mebibytes * 2**20), (IMAGE,)),))
        return replay(options, [PlannedPull(0, "node", IMAGE)])[0].times[2]

    yield Cell("row 6, plain pull", 28.68, seconds(207.08, 1, 0))
    yield Cell("row 6, Nydus, until it runs", 11.47, start + seconds(211.01, 73.55 / 211.01, 0.89))
    yield Cell("row 6, Nydus prefetching all", 24.49, start + seconds(211.01, 0.9999, 0.69))


def _disk() -> Iterator[Cell]:
    """These images shrink a thousandfold, so only the disk sets their pace."""

    def run(size: int, unpacked: int) -> Any:
        layers = tuple((f"layer-{number}", size // 9) for number in range(9))
        image = CatalogImage(size, (IMAGE,), layers=layers, unpacked_size=unpacked)
        asks = [PlannedPull(0, "node", IMAGE)]
        return lambda pulls: replay(IndexOptions(pulls, (image,)), asks)[0].times[2]

    # The geometric mean has the least squared error in ratios.
    rate = statistics.geometric_mean(unpacked / seconds for _, unpacked, seconds, _ in _GKE)
    for size, unpacked, _, seconds in _GKE:
        predicted = run(size, unpacked)(Settings(image_disk_write_rate=rate))
        yield Cell(
            f"GKE, {unpacked / 1e9:.1f} GB unpacked at {rate / MB:.0f} MB/s", seconds, predicted
        )


def accuracy() -> list[Cell]:
    """No cell here was fitted."""
    return [*_spegel(), *_swarms(), *_lazy(), *_disk()]


MODES: dict[str, dict[str, Any]] = {
    "direct": {},
    "chunked": {
        "image_concurrent_downloads": 8,
        "image_chunk_size": 16 * MB,
        "image_concurrent_unpacks": 4,
    },
    "layers": {"image_peers": "layers"},
    "swarm": {"image_peers": "swarm"},
    "lazy": {"image_lazy_fraction": 0.1},
}


def storm(mode: str, nodes: int) -> Figures:
    """All nodes pull a 15 GB image of 38 layers within a minute. One in a hundred has it."""
    sizes = [int(5.6e9 * 0.63 ** (number * 11 % 38)) + 200 for number in range(38)]
    layers = tuple((f"layer-{number}", size) for number, size in enumerate(sizes))
    pulls = Settings(
        image_pull_bandwidth=1250 * MB,
        image_registry_bandwidth=5000 * MB,
        image_pull_latency=1,
        image_connection_bandwidth=60 * MB,
        image_unpack_rate=90 * MB,
        **MODES[mode],
    )
    options = IndexOptions(pulls, (CatalogImage(sum(sizes), (IMAGE,), layers=layers),))
    asks = [PlannedPull(60 * number / nodes, f"node-{number}", IMAGE) for number in range(nodes)]
    seeds = [PlannedPull(0, f"seed-{number}", IMAGE) for number in range(nodes // 100)]
    started = time.process_time()
    ended = replay(options, asks, seeds)
    seconds = time.process_time() - started
    check(all(each.outcome == "pulled" for each in ended), "a pull did not succeed")
    return {"CPU, s": seconds, "simulated s": max(each.times[2] for each in ended)}
