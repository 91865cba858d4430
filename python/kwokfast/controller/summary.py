"""A run's summary, as `--report` stores it."""

import asyncio
import time
from pathlib import Path

import msgspec

from kwokfast._core import VERSION
from kwokfast.config.errors import ConfigError
from kwokfast.config.files import replace_file
from kwokfast.config.schema import Excerpt
from kwokfast.controller.services import Services
from kwokfast.histogram import FineHistogram
from kwokfast.kubelet.times import stamp
from kwokfast.logs import warn_sparingly

FORMAT_VERSION = 1
KIND = "KwokfastReport"
_TOP_IMAGES = 20
_MAX_POINTS = 600
_SAVE_SECONDS = 10.0


class Spread(Excerpt, frozen=True):
    """Seconds. Each bucket is an upper bound and the count since the bucket before."""

    total: float
    buckets: list[tuple[float, int]]

    @property
    def count(self) -> int:
        return sum(count for _, count in self.buckets)

    def percentile(self, percent: float) -> float | None:
        left = self.count * percent / 100
        for bound, count in self.buckets:
            if (left := left - count) <= 0:
                return bound
        return None


class Point(Excerpt, frozen=True):
    """Running totals at a time since the start."""

    seconds: float
    hits: int
    misses: int
    bytes_pulled: int


class TopImage(Excerpt, frozen=True):
    name: str
    pulls: int
    bytes_pulled: int


class Summary(Excerpt, frozen=True):
    kind: str
    version: int
    made_by: str
    started_at: str
    seconds: float
    nodes: int
    hits: int
    misses: int
    pulls: int
    failed_pulls: int
    bytes_pulled: int
    evictions: int
    bytes_evicted: int
    pod_start: Spread
    pull_wait: Spread
    timeline: list[Point]
    top_images: list[TopImage]


async def keep_report(services: Services, path: Path) -> None:
    """Save every ten seconds and at the end, so that even `kill -9` leaves a whole file."""
    started_at, began = time.time(), time.monotonic()
    timeline: list[Point] = []
    gap, saved_at, nodes = 0.25, -_SAVE_SECONDS, 0

    def sample() -> float:
        nonlocal nodes
        tally, seconds = services.store.tally(), round(time.monotonic() - began, 3)
        timeline.append(
            Point(
                seconds=seconds,
                hits=tally["hits"],
                misses=tally["misses"],
                bytes_pulled=tally["bytes_pulled"],
            )
        )
        nodes = max(nodes, services.store.counts()["nodes"])
        return seconds

    def save() -> None:
        top = services.store.top_images(_TOP_IMAGES)
        summary = Summary(
            kind=KIND,
            version=FORMAT_VERSION,
            made_by=f"kwokfast {VERSION}",
            started_at=stamp(started_at),
            seconds=timeline[-1].seconds,
            nodes=nodes,
            pod_start=_spread(services.stats.pod_start),
            pull_wait=_spread(services.stats.pull_wait),
            timeline=timeline,
            top_images=[
                TopImage(name=name, pulls=pulls, bytes_pulled=size) for name, pulls, size in top
            ],
            **services.store.tally(),
        )
        try:
            replace_file(path, msgspec.json.format(msgspec.json.encode(summary), indent=1) + b"\n")
        except ConfigError as error:
            warn_sparingly("report", "cannot write the report", cause=error)

    try:
        while True:
            if (seconds := sample()) - saved_at >= _SAVE_SECONDS:
                saved_at = seconds
                save()
            if len(timeline) > _MAX_POINTS:
                timeline[:], gap = timeline[::2], 2 * gap
            await asyncio.sleep(min(gap, _SAVE_SECONDS))
    finally:
        sample()
        save()


def _spread(histogram: FineHistogram) -> Spread:
    return Spread(total=histogram.total, buckets=histogram.fine_buckets())
