"""Keeps the `--report` file current."""

import asyncio
from pathlib import Path

import msgspec

from kwokfast._core import VERSION, Store
from kwokfast.clock import Clocks
from kwokfast.config.files.text import replace_file
from kwokfast.errors import ConfigError
from kwokfast.histogram import FineHistogram
from kwokfast.kubelet.state.pod_table import PodTable
from kwokfast.kubelet.work.stats import Stats
from kwokfast.logs import warn_sparingly
from kwokfast.report.format import FORMAT_VERSION, KIND, Point, Spread, Summary, TopImage
from kwokfast.timestamps import stamp_of

_TOP_IMAGES = 20
_MAX_POINTS = 600
_SAVE_SECONDS = 10.0


class ReportWriter:
    def __init__(
        self, path: Path, store: Store, pods: PodTable, stats: Stats, clocks: Clocks
    ) -> None:
        self._path, self._store, self._stats, self._clocks = path, store, stats, clocks
        self._started_at, self._began = clocks.date.now(), clocks.steady.now()
        self._pods = pods
        self._timeline: list[Point] = []
        self._nodes = 0

    async def run(self, synced: asyncio.Event) -> None:
        """Save every ten seconds, so that even `kill -9` leaves a whole file."""
        await synced.wait()
        self._started_at, self._began = self._clocks.date.now(), self._clocks.steady.now()
        gap, saved_at = 0.25, -_SAVE_SECONDS
        while True:
            if (seconds := self._sample()) - saved_at >= _SAVE_SECONDS:
                saved_at = seconds
                try:
                    self._save()
                except ConfigError as error:
                    warn_sparingly("report", "cannot write the report", cause=error)
            if len(self._timeline) > _MAX_POINTS:
                self._timeline, gap = self._timeline[::2], 2 * gap
            await self._clocks.steady.sleep(min(gap, _SAVE_SECONDS))

    def finish(self) -> None:
        """Save the final figures, or raise ConfigError."""
        self._sample()
        self._save()

    def _sample(self) -> float:
        tally, seconds = self._store.tally(), round(self._clocks.steady.now() - self._began, 3)
        totals = {name: tally[name] for name in ("hits", "misses", "bytes_pulled")}
        self._timeline.append(Point(seconds=seconds, **totals))
        self._nodes = max(self._nodes, self._store.counts()["nodes"])
        return seconds

    def _save(self) -> None:
        top = self._store.top_images(_TOP_IMAGES)
        summary = Summary(
            kind=KIND,
            version=FORMAT_VERSION,
            made_by=f"kwokfast {VERSION}",
            started_at=stamp_of(self._started_at),
            seconds=self._timeline[-1].seconds,
            nodes=self._nodes,
            pod_start=_spread(self._stats.pod_start),
            pods_waiting=_spread(self._pods.waits(self._clocks.date.now())),
            pull_wait=_spread(self._stats.pull_wait),
            pull_phases={name: _spread(each) for name, each in self._stats.pull_phases.items()},
            timeline=self._timeline,
            top_images=[
                TopImage(name=name, pulls=pulls, bytes_pulled=size) for name, pulls, size in top
            ],
            **self._store.tally(),
        )
        text = msgspec.json.format(msgspec.json.encode(summary), indent=1)
        replace_file(self._path, text + b"\n")


def _spread(histogram: FineHistogram) -> Spread:
    return Spread(total=histogram.total, buckets=histogram.fine_buckets())
