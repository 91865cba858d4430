"""Counters that the progress line and /metrics share. Plain numbers, as they are hot."""

from collections import defaultdict
from dataclasses import dataclass, field

from kwokfast.histogram import FineHistogram, Histogram
from kwokfast.logs import log_fault, warn_sparingly
from kwokfast.report.format import PULL_PHASES


@dataclass(slots=True)
class Stats:
    skipped: int = 0
    faults: int = 0
    dropped_events: int = 0
    lease_lateness: Histogram = field(default_factory=Histogram)
    pod_start: FineHistogram = field(default_factory=FineHistogram)
    pull_wait: FineHistogram = field(default_factory=FineHistogram)
    pull_phases: dict[str, FineHistogram] = field(
        default_factory=lambda: {phase: FineHistogram() for phase in PULL_PHASES}
    )
    write_latency: defaultdict[str, Histogram] = field(
        default_factory=lambda: defaultdict(Histogram)
    )

    def skip(self, what: str) -> None:
        self.skipped += 1
        warn_sparingly("skipped", "skipped an object that cannot be read", object=what)

    def fault(self, doing: str, error: BaseException) -> None:
        self.faults += 1
        log_fault(doing, error)
