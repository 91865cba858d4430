"""Keeps the `--report` file current."""

import asyncio
import time
from pathlib import Path

import msgspec

from kwokfast._core import VERSION
from kwokfast.config.errors import ConfigError
from kwokfast.config.files import replace_file
from kwokfast.histogram import FineHistogram
from kwokfast.logs import warn_sparingly
from kwokfast.report.format import FORMAT_VERSION, KIND, Point, Spread, Summary, TopImage
from kwokfast.rules.times import stamp
from kwokfast.state.services import Services

_TOP_IMAGES = 20
_MAX_POINTS = 600
_SAVE_SECONDS = 10.0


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
