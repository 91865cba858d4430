"""A run's summary, as `--report` stores it."""

from kwokfast.config.files.schema import Excerpt

FORMAT_VERSION = 1
KIND = "KwokfastReport"
PULL_PHASES = ("queue", "download", "unpack")


class Spread(Excerpt, frozen=True):
    """Seconds. Each bucket is an upper bound and the count since the bucket before."""

    total: float
    buckets: list[tuple[float, int]]

    @property
    def count(self) -> int:
        return sum(count for _, count in self.buckets)

    @property
    def mean(self) -> float | None:
        return self.total / self.count if self.count else None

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
    # The first release wrote none of these. It had no peers.
    pods_waiting: Spread | None = None  # for how long each pod that has yet to start has waited
    pull_phases: dict[str, Spread] = {}
    bytes_from_peers: int = 0
