"""The controller's counters in Prometheus form. No metric has a label per node or pod."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

from kwokfast.histogram import BOUNDS, Histogram
from kwokfast.kubelet.controller.wiring import Parts

_Rows = Iterable[tuple[Sequence[object], float]]


_IMAGE_COUNTERS = {
    "hits": ("image_cache_hits", "Images that a new pod found on its node."),
    "misses": ("image_cache_misses", "Images that a new pod did not find on its node."),
    "pulls": ("image_pulls", "Pulls that succeeded."),
    "failed_pulls": ("image_pull_failures", "Pulls that failed."),
    "bytes_pulled": ("image_pulled_bytes", "Bytes fetched."),
    "evictions": ("image_evictions", "Images collected."),
    "bytes_evicted": ("image_evicted_bytes", "Bytes that collection gave back."),
}


class Metrics(Collector):
    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)

    def render(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        parts, stats = self._parts, self._parts.shared.stats
        counts = parts.shared.store.counts()
        queues: defaultdict[str, list[tuple[int, float]]] = defaultdict(list)
        for line in parts.shared.status_pool.queues + parts.shared.lease_pool.queues:
            queues[line.name].append((len(line), line.oldest_wait()))
        objects = (([kind], counts[kind]) for kind in ("nodes", "pods", "images"))
        yield _gauge("objects", "Our nodes, bound pods and distinct images.", ["kind"], objects)
        yield _gauge(
            "leader", "Whether this process may write.", [], [([], parts.shared.client.fence.open)]
        )
        depths = (([name], sum(keys for keys, _ in lines)) for name, lines in queues.items())
        yield _gauge(
            "queue_depth", "Keys that are ready, running or backing off.", ["queue"], depths
        )
        ages = (([name], max(age for _, age in lines)) for name, lines in queues.items())
        yield _gauge(
            "queue_age_seconds", "How long the oldest ready key has waited.", ["queue"], ages
        )
        requests = parts.shared.client.requests.items()
        yield _counter(
            "requests", "API requests; code 0 is no answer.", ["verb", "resource", "code"], requests
        )
        reflectors = (parts.node_reflector, parts.pod_reflector)
        relists = (([reflector.resource], reflector.relists) for reflector in reflectors)
        yield _counter("relists", "Lists after an expired watch.", ["resource"], relists)
        yield _counter(
            "skipped_objects", "Objects that could not be read.", [], [([], stats.skipped)]
        )
        yield _counter("internal_errors", "Faults of kwokfast's own.", [], [([], stats.faults)])
        yield _counter("dropped_events", "Events that were lost.", [], [([], stats.dropped_events)])
        pulls = [((), parts.shared.store.pulls_under_way())]
        yield _gauge("image_pulls_under_way", "Pulls that are queued or active.", [], pulls)
        tally = parts.shared.store.tally()
        for name, (metric, text) in _IMAGE_COUNTERS.items():
            yield _counter(metric, text, [], [([], tally[name])])
        from_peers = tally["bytes_from_peers"]
        sources = [(["registry"], tally["bytes_pulled"] - from_peers), (["peers"], from_peers)]
        yield _counter("image_source_bytes", "Bytes fetched, by source.", ["source"], sources)
        phases = {(name,): histogram for name, histogram in stats.pull_phases.items()}
        yield _histogram(
            "image_pull_phase_seconds", "The parts of a pull's wait.", ["phase"], phases
        )
        yield _histogram(
            "pod_start_seconds", "From a pod's binding to Running.", [], {(): stats.pod_start}
        )
        yield _histogram(
            "image_pull_wait_seconds",
            "From asking for a pull to its end.",
            [],
            {(): stats.pull_wait},
        )
        latency = parts.shared.client.latency
        yield _histogram(
            "request_duration_seconds", "API round trips.", ["verb", "resource"], latency
        )
        writes = {(name,): histogram for name, histogram in stats.write_latency.items()}
        yield _histogram(
            "event_to_write_seconds", "From a change to its finished write.", ["queue"], writes
        )
        lateness = {(): stats.lease_lateness}
        yield _histogram(
            "lease_lateness_seconds", "From a renewal's due time to its end.", [], lateness
        )


def _gauge(name: str, text: str, labels: list[str], rows: _Rows) -> Metric:
    return _filled(GaugeMetricFamily(f"kwokfast_{name}", text, labels=labels), rows)


def _counter(name: str, text: str, labels: list[str], rows: _Rows) -> Metric:
    return _filled(CounterMetricFamily(f"kwokfast_{name}", text, labels=labels), rows)


def _filled(family: GaugeMetricFamily | CounterMetricFamily, rows: _Rows) -> Metric:
    for values, number in rows:
        family.add_metric([str(value) for value in values], number)
    return family


def _histogram(name: str, text: str, labels: list[str], rows: Mapping[Any, Histogram]) -> Metric:
    family = HistogramMetricFamily(f"kwokfast_{name}", text, labels=labels)
    for values, histogram in rows.items():
        bounds = [*(str(float(bound)) for bound in BOUNDS), "+Inf"]
        buckets = zip(bounds, itertools.accumulate(histogram.counts), strict=True)
        family.add_metric(values, list(buckets), histogram.total)
    return family
