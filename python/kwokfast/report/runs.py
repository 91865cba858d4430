"""Reads stored summaries, and says what is shown of them."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path

from kwokfast.config.files.documents import read_documents
from kwokfast.config.files.schema import convert
from kwokfast.config.units import format_size
from kwokfast.errors import ConfigError
from kwokfast.histogram import FineHistogram
from kwokfast.report.format import FORMAT_VERSION, KIND, PULL_PHASES, Spread, Summary

LabelledReport = tuple[str, Summary]  # with its label


def read_summary(path: Path) -> Summary:
    documents = read_documents(path)
    document = documents[0] if len(documents) == 1 else None
    if not isinstance(document, dict) or document.get("kind") != KIND:
        raise ConfigError(f"{path}: not a report; make one with `kwokfast --report FILE`")
    if document.get("version") != FORMAT_VERSION:
        raise ConfigError(
            f"{path}: version: this release reads version {FORMAT_VERSION}; upgrade kwokfast"
        )
    return convert(document, Summary, str(path))


def format_seconds(seconds: float) -> str:
    return (
        f"{seconds * 1000:.0f} ms"
        if seconds < 1
        else f"{seconds:.1f} s"
        if seconds < 100
        else f"{seconds:,.0f} s"
    )


def _hit_rate(run: Summary) -> float | None:
    return run.hits / (run.hits + run.misses) if run.hits + run.misses else None


def _mean_of(phase: str, run: Summary) -> float | None:
    return run.pull_phases[phase].mean if phase in run.pull_phases else None


class _AtLeast(float):
    """A lower bound, where pods that still wait would have a part in the figure."""


def _start_mean(run: Summary) -> float | None:
    if not run.pods_waiting or not run.pods_waiting.count:
        return run.pod_start.mean
    return _AtLeast(_with_waiting(run.pod_start, run.pods_waiting).mean or 0)


def _start_percentile(percent: float, run: Summary) -> float | None:
    if not run.pods_waiting or not run.pods_waiting.count:
        return run.pod_start.percentile(percent)
    bound = _with_waiting(run.pod_start, run.pods_waiting).percentile(percent) or 0
    if bound < run.pods_waiting.buckets[0][0]:
        return bound
    return _AtLeast(bound / FineHistogram.STEP)


def _with_waiting(started: Spread, waiting: Spread) -> Spread:
    buckets = sorted(started.buckets + waiting.buckets)
    return Spread(total=started.total + waiting.total, buckets=buckets)


_COUNT = "{:,.0f}".format
_FIGURES: list[tuple[str, Callable[[Summary], float | None], Callable[[float], str]]] = [
    ("Nodes", lambda run: run.nodes, _COUNT),
    ("Length of run", lambda run: run.seconds, format_seconds),
    ("Pods started", lambda run: run.pod_start.count, _COUNT),
    (
        "Pods still waiting",
        lambda run: run.pods_waiting.count if run.pods_waiting else None,
        _COUNT,
    ),
    ("Cache hit rate", _hit_rate, "{:.1%}".format),
    ("Bytes pulled", lambda run: run.bytes_pulled, format_size),
    ("  from registries", lambda run: run.bytes_pulled - run.bytes_from_peers, format_size),
    ("  from peers", lambda run: run.bytes_from_peers, format_size),
    ("Pulls", lambda run: run.pulls, _COUNT),
    ("Failed pulls", lambda run: run.failed_pulls, _COUNT),
    ("Pull wait, mean", lambda run: run.pull_wait.mean, format_seconds),
    *((f"  {phase}", functools.partial(_mean_of, phase), format_seconds) for phase in PULL_PHASES),
    ("Pull wait, median", lambda run: run.pull_wait.percentile(50), format_seconds),
    ("Pull wait, p99", lambda run: run.pull_wait.percentile(99), format_seconds),
    ("Pod start, mean", _start_mean, format_seconds),
    ("Pod start, median", functools.partial(_start_percentile, 50), format_seconds),
    ("Pod start, p90", functools.partial(_start_percentile, 90), format_seconds),
    ("Pod start, p99", functools.partial(_start_percentile, 99), format_seconds),
    ("Images evicted", lambda run: run.evictions, _COUNT),
]


def figures(runs: Sequence[LabelledReport]) -> list[list[str]]:
    """Return a header and rows. Each run after the first also gets its ratio to the first."""
    rows = [["", runs[0][0], *(cell for label, _ in runs[1:] for cell in (label, "ratio"))]]
    for name, read, show in _FIGURES:
        first, *others = (read(summary) for _, summary in runs)
        rows.append([name, _cell(first, show)])
        for value in others:
            exact = not isinstance(first, _AtLeast) and not isinstance(value, _AtLeast)
            ratio = f"{value / first:.2f}" if exact and first and value is not None else "-"
            rows[-1] += _cell(value, show), ratio
    return rows


def _cell(value: float | None, show: Callable[[float], str]) -> str:
    if value is None:
        return "-"
    return f"over {show(value)}" if isinstance(value, _AtLeast) else show(value)
