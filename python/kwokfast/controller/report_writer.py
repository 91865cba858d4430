"""Keeps the `--report` file current."""

from pathlib import Path

import msgspec

from kwokfast._core import VERSION, Store
from kwokfast.clock import Clocks
from kwokfast.config.errors import ConfigError
from kwokfast.config.files import replace_file
from kwokfast.histogram import FineHistogram
from kwokfast.logs import warn_sparingly
from kwokfast.report.format import FORMAT_VERSION, KIND, Point, Spread, Summary, TopImage
from kwokfast.rules.times import stamp
from kwokfast.work.stats import Stats

_TOP_IMAGES = 20
_MAX_POINTS = 600
_SAVE_SECONDS = 10.0


async def keep_report(path: Path, store: Store, stats: Stats, clocks: Clocks) -> None:
    """Save every ten seconds and at the end, so that even `kill -9` leaves a whole file."""
    started_at, began = clocks.wall.now(), clocks.steady.now()
    timeline: list[Point] = []
    gap, saved_at, nodes = 0.25, -_SAVE_SECONDS, 0

    def sample() -> float:
        nonlocal nodes
        tally, seconds = store.tally(), round(clocks.steady.now() - began, 3)
        timeline.append(
            Point(
                seconds=seconds,
                hits=tally["hits"],
                misses=tally["misses"],
                bytes_pulled=tally["bytes_pulled"],
            )
        )
        nodes = max(nodes, store.counts()["nodes"])
        return seconds

    def save() -> None:
        top = store.top_images(_TOP_IMAGES)
        summary = Summary(
            kind=KIND,
            version=FORMAT_VERSION,
            made_by=f"kwokfast {VERSION}",
            started_at=stamp(started_at),
            seconds=timeline[-1].seconds,
            nodes=nodes,
            pod_start=_spread(stats.pod_start),
            pull_wait=_spread(stats.pull_wait),
            timeline=timeline,
            top_images=[
                TopImage(name=name, pulls=pulls, bytes_pulled=size) for name, pulls, size in top
            ],
            **store.tally(),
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
            await clocks.steady.sleep(min(gap, _SAVE_SECONDS))
    finally:
        sample()
        save()


def _spread(histogram: FineHistogram) -> Spread:
    return Spread(total=histogram.total, buckets=histogram.fine_buckets())
