"""The event-driven engine agrees with a naive model on random cases, and loses no byte."""

import json
import math
import os
import random
from types import SimpleNamespace

import pytest

from kwokfast._core import Store
from kwokfast.config.index import IndexOptions
from kwokfast.config.kinds.catalog import CatalogImage, NodeGroup, Registry
from kwokfast.config.selectors import Selection
from kwokfast.config.settings import Settings
from kwokfast.kubelet.images.ended_pull import EndedPull
from tests.support.stepped_pulls import SteppedPulls

MB = 10**6


def draw_case(draw):
    def rate(low, high, unlimited=0.25):
        return math.inf if draw.random() < unlimited else draw.uniform(low, high) * MB

    def layers(name, most):
        return [(f"{name}-{n}", draw.randint(5, 90) * MB) for n in range(draw.randint(1, most))]

    case = SimpleNamespace(parallel=draw.choice([1, 1, 3]))
    case.settings = Settings(
        max_parallel_image_pulls=case.parallel,
        image_concurrent_downloads=draw.choice([1, 3, 3, 5]),
        image_chunk_size=draw.choice([None, None, 25.5 * MB]),
        image_concurrent_unpacks=draw.choice([1, 1, 3]),
        image_lazy_fraction=draw.choice([1, 1, 1, 0.25]),
        image_peers=draw.choice(["none", "layers", "swarm"]),
        image_peer_connection_bandwidth=rate(40, 200, 0.5),
        image_download_slots=draw.choice(["pull", "node"]),
        image_layer_latency=draw.choice([0, 0.07]),
        image_discard_unpacked_layers=draw.random() < 0.3,
        # No registry of a case goes by this. It has images pulled by layer whatever else is drawn.
        image_connection_bandwidth=1,
    )
    # Lazy pulls that share layers on a node take turns, which has its own test.
    is_eager = case.settings.image_lazy_fraction == 1
    base, top = (layers("base", 2), layers("top", 1)) if is_eager else ([], [])
    images = ["one.io/a:1", "one.io/b:1", "two.io/c:1"]
    case.layers = {
        it: base[: draw.randint(0, 2)] + layers(it, 4) + top[: draw.randint(0, 1)] for it in images
    }
    case.lazy = {} if base else draw.choice([{}, {images[0]: 0.5}])
    case.nodes = {
        f"n{n}": SimpleNamespace(
            link=rate(60, 300, 0), unpack=rate(50, 200), disk=rate(200, 600, 0.5)
        )
        for n in range(draw.randint(2, 5))
    }
    case.registries = {
        host: SimpleNamespace(
            bandwidth=rate(80, 300), connection=rate(30, 120), latency=draw.uniform(0, 0.5)
        )
        for host in ("one.io", "two.io")
    }
    pairs = draw.sample([(node, image) for node in case.nodes for image in images], 6)
    case.seeded = pairs[: draw.randint(0, 1)]
    case.asks = sorted((draw.uniform(0, 3), *pair) for pair in pairs[1:])
    case.outage = draw.choice([None, (draw.uniform(0, 4), pairs[0][0])])
    return case


def engine(case):
    items = [
        CatalogImage(sum(dict(layers).values()), (image,), None, tuple(layers), lazy_fraction=case.lazy.get(image))
        for image, layers in case.layers.items()
    ]  # fmt: skip
    items += [Registry(host, it.bandwidth, it.connection, it.latency) for host, it in case.registries.items()]  # fmt: skip
    items += [NodeGroup(Selection(name=name), it.link, it.unpack, it.disk) for name, it in case.nodes.items()]  # fmt: skip
    options = IndexOptions.of(case.settings, items, on_request=True)
    store, numbers = Store(options, Selection()), []
    for name in case.nodes:
        event = {"type": "ADDED", "object": {"metadata": {"name": name, "uid": name}}}
        store.feed("nodes", json.dumps(event).encode() + b"\n")
    for node, image in case.seeded:
        store.place_image(node, image)
    for at, node, image in sorted(case.asks + ([(*case.outage, "")] if case.outage else [])):
        store.advance(at)
        if image:
            numbers.append(store.start_pull(node, image, store.set_pod(node + image, node, [])))
        else:
            store.set_up(node, False)
    store.advance(1e6)
    assert (store.next_deadline(), store.pulls_under_way()) == (None, 0)
    ended = {row[0]: EndedPull(*row) for row in store.take_ended()}
    return [ended[number] for number in numbers], store.tally()


@pytest.mark.parametrize("seed", range(int(os.environ.get("MODEL_SEEDS", "60"))))
def test_the_engine_agrees_with_small_steps_and_conserves_bytes(seed):
    case = draw_case(random.Random(seed))
    ended, tally = engine(case)
    times = [time for it in ended for time in (it.times[1], it.downloaded_at, it.times[2])]
    # Two events within one step can swap, and send a layer to another peer. Finer steps tell.
    for step in (0.004, 0.0002):
        naive = SteppedPulls(case)
        expected = pytest.approx(
            [time for each in naive.play(step) for time in each], abs=30 * step
        )
        fetched = sum(part.size for pull in naive.pulls for part in pull.parts if part.is_fetched)
        from_peers = pytest.approx(naive.from_peers, abs=fetched / 200)
        if (times, tally["bytes_from_peers"]) == (expected, from_peers):
            break
    assert (times, tally["bytes_from_peers"]) == (expected, from_peers)
    assert (tally["pulls"], tally["bytes_pulled"]) == (len(ended), round(fetched))
    if not any(pull.lazy for pull in naive.pulls):
        totals = [sum(column) for column in zip(*(it.fetched for it in ended), strict=True)]
        assert totals == [tally["bytes_pulled"], tally["bytes_from_peers"]]
