"""Stragglers, scored on the tail of real clusters' pulls."""

import json
import statistics

import pytest

from kwokfast._core import Store
from kwokfast.config.index import IndexOptions
from kwokfast.config.kinds.catalog import parse_catalog
from kwokfast.config.selectors import Selection
from kwokfast.config.settings import Settings
from tests.support.studies import HEAD


def pull_times(nodes, seed, **stragglers):
    catalog = HEAD | {"kind": "ImageCatalog", "nodeGroups": [{"stragglers": stragglers}]}
    catalog["images"] = [{"names": ["r.io/a:1"], "size": "3G"}]
    rates = {"image_connection_bandwidth": 50e6, "image_unpack_rate": 90e6, "image_pull_latency": 1}
    settings = Settings(seed=seed, image_pull_bandwidth=1e9, **rates)
    options = IndexOptions.of(settings, list(parse_catalog(catalog, "it")), on_request=True)
    store = Store(options, Selection())
    for name in (f"gpu-{number}" for number in range(nodes)):
        event = {"type": "ADDED", "object": {"metadata": {"name": name, "uid": name}}}
        store.feed("nodes", json.dumps(event).encode() + b"\n")
        store.start_pull(name, "r.io/a:1", store.set_pod(name, name, []))
    store.advance(1e6)
    return [times[2] for _, times, *_ in sorted(store.take_ended())]


def test_a_straggler_takes_its_factor_times_as_long():
    (usual,), (slow,) = (pull_times(1, 1, share=share, slowdown=2.5) for share in (0, 1))
    assert slow == pytest.approx(2.5 * usual)


def test_the_seed_alone_decides_who_straggles():
    one, again, other = (pull_times(200, it, share=0.1, slowdown="2-3") for it in (1, 1, 2))
    assert one == again != other


def test_the_documented_values_give_the_tail_of_real_clusters():
    """converged-computing/performance-study has 1.06 at p90, 2.4 at p99 and 4.6 at most."""
    tails = []
    for seed in range(1, 6):
        times = sorted(pull_times(3596, seed, share=0.02, slowdown="1.5-4"))
        tails.append([times[at] / statistics.median(times) for at in (3236, 3560, -1)])
    p90, p99, most = map(statistics.fmean, zip(*tails, strict=True))
    assert p90 == pytest.approx(1.06, rel=0.06)
    assert p99 == pytest.approx(2.4, rel=0.1)
    assert most == pytest.approx(4.6, rel=0.15)
