"""The event-driven engine agrees with a naive model on random cases, and loses no byte."""

import json
import math
import os
import random
from types import SimpleNamespace

import pytest

from kwokfast._core import Store
from kwokfast.config.index import IndexOptions
from kwokfast.config.kinds.catalog import CatalogImage, Registry
from kwokfast.config.kinds.downloads import Download, ObjectStore
from kwokfast.config.kinds.node_groups import NodeGroup, Stragglers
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
    for node in case.nodes.values():
        node.slowdown = draw.choice([1, 1, 1, 1.7])
    case.stores = {
        name: SimpleNamespace(
            bandwidth=rate(80, 300), connection=rate(20, 90), latency=draw.uniform(0, 0.3)
        )
        for name in ("s3", "nfs")
    }
    choices = [
        Download(f"data-{n}", draw.randint(20, 250) * MB, store, draw.choice([1, 4]), n == 0)
        for n, store in enumerate(["s3", "s3", "nfs"])
    ]
    nodes = [node for _, node, _ in case.asks[:2]]
    asked = ((draw.uniform(0, 4), draw.choice(nodes), draw.choice(choices)) for _ in range(5))
    case.downloads = sorted(asked)[: draw.choice([0, 2, 5, 5])]
    return case


def engine(case):
    items = [
        CatalogImage(sum(dict(layers).values()), (image,), None, tuple(layers), lazy_fraction=case.lazy.get(image))
        for image, layers in case.layers.items()
    ]  # fmt: skip
    items += [Registry(host, it.bandwidth, it.connection, it.latency) for host, it in case.registries.items()]  # fmt: skip
    items += [ObjectStore(name, it.bandwidth, it.connection, it.latency) for name, it in case.stores.items()]  # fmt: skip
    for name, it in case.nodes.items():
        # The case has the rates that a straggler ends up with.
        rates = (rate * it.slowdown for rate in (it.link, it.unpack, it.disk))
        items.append(NodeGroup(Selection(name=name), *rates))
        items.append(Stragglers(Selection(name=name), 1, (it.slowdown, it.slowdown)))
    options = IndexOptions.of(case.settings, items, on_request=True)
    store, numbers, downloads = Store(options, Selection()), [], []
    for name in case.nodes:
        event = {"type": "ADDED", "object": {"metadata": {"name": name, "uid": name}}}
        store.feed("nodes", json.dumps(event).encode() + b"\n")
    for node, image in case.seeded:
        store.place_image(node, image)
    outages = [(*case.outage, "")] if case.outage else []
    for at, node, image in sorted(case.asks + case.downloads + outages):
        store.advance(at)
        if isinstance(image, Download):
            downloads.append(store.start_download(node, image))
        elif image:
            numbers.append(store.start_pull(node, image, store.set_pod(node + image, node, [])))
        else:
            store.set_up(node, False)
    store.advance(1e6)
    assert (store.next_deadline(), store.pulls_under_way()) == (None, 0)
    ended = {row[0]: EndedPull(*row) for row in store.take_ended()}
    streamed = {number: (at, size) for number, at, size in store.take_ended_downloads()}
    return [ended[it] for it in numbers], [streamed[it] for it in downloads], store.tally()


@pytest.mark.parametrize("seed", range(int(os.environ.get("MODEL_SEEDS", "60"))))
def test_the_engine_agrees_with_small_steps_and_conserves_bytes(seed):
    case = draw_case(random.Random(seed))
    ended, streamed, tally = engine(case)
    times = [time for it in ended for time in (it.times[1], it.downloaded_at, it.times[2])]
    times += [at for at, _ in streamed]
    # Two events within one step can swap, and send a layer to another peer. Finer steps tell.
    for step in (0.004, 0.0002):
        naive = SteppedPulls(case)
        of_pulls = [time for each in naive.play(step) for time in each]
        expected = pytest.approx(of_pulls + [it.ended for it in naive.streams], abs=30 * step)
        fetched = sum(part.size for pull in naive.pulls for part in pull.parts if part.is_fetched)
        from_peers = pytest.approx(naive.from_peers, abs=fetched / 200)
        if (times, tally["bytes_from_peers"]) == (expected, from_peers):
            break
    assert (times, tally["bytes_from_peers"]) == (expected, from_peers)
    assert (tally["pulls"], tally["bytes_pulled"]) == (len(ended), round(fetched))
    sizes = [it.download.size * (it.leader is it) for it in naive.streams]
    assert [size for _, size in streamed] == sizes
    if not any(pull.lazy for pull in naive.pulls):
        totals = [sum(column) for column in zip(*(it.fetched for it in ended), strict=True)]
        assert totals == [tally["bytes_pulled"], tally["bytes_from_peers"]]
