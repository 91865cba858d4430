"""Layers, peers, lazy pulls and quotas, in cases whose times can be worked out by hand."""

import json
import logging

import pytest

import kwokfast
from kwokfast import logs
from kwokfast._core import Store
from kwokfast.config.load import load_config
from kwokfast.config.selectors import Selection
from kwokfast.kubelet.images.ended_pull import EndedPull
from tests.support.kubelet import Played

FOUR = [{"digest": f"l{n}", "size": 100} for n in range(4)]


def configured(folder, catalog, **flags):
    document = {"apiVersion": "kwokfast.io/v1alpha1", "kind": "ImageCatalog"} | catalog
    (path := folder / "catalog.json").write_text(json.dumps(document))
    given = {name: [str(value)] for name, value in (flags | {"image_catalog": path}).items()}
    return load_config(given, {}).index


def image(name, *layers, **more):
    return {"names": [f"r.io/{name}:1"], "layers": list(layers or FOUR)} | more


class Fleet:
    def __init__(self, options):
        self.store, self.now, self._pods = Store(options, Selection()), 0, 0

    def node(self, name, *images, **labels):
        event = {
            "type": "ADDED",
            "object": {"metadata": {"name": name, "uid": name, "labels": labels}},
        }
        self.store.feed("nodes", json.dumps(event).encode() + b"\n")
        for each in images:
            self.store.place_image(name, f"r.io/{each}:1")
        return self

    def at(self, seconds):
        self.store.advance(seconds)
        return self

    def pull(self, nodes, name="a", host="r.io"):
        for node in nodes:
            if self.store.images(node) is None:
                self.node(node)
            self._pods += 1
            key = self.store.set_pod(str(self._pods), node, [])
            self.store.start_pull(node, f"{host}/{name}:1", key)
        return self

    def ended(self):
        return sorted(map(EndedPull._make, self.at(1e6).store.take_ended()))

    def ends(self):
        return [each.error or round(each.times[2], 2) for each in self.ended()]

    def sources(self):
        tally = self.store.tally()
        return tally["bytes_pulled"] - tally["bytes_from_peers"], tally["bytes_from_peers"]


@pytest.fixture
def fleet(tmp_path):
    def make(*images, registries=(), groups=(), **flags):
        catalog = {"images": images or [image("a")], "registries": registries, "nodeGroups": groups}
        named = {name if "registry_" in name[:9] or "max_" in name else f"image_{name}": value for name, value in flags.items()}  # fmt: skip
        return Fleet(configured(tmp_path, catalog, **named))

    return make


@pytest.mark.parametrize(
    ("flags", "download", "unpack"),
    [
        ({"connection_bandwidth": 10}, 20, 0),
        ({"connection_bandwidth": 10, "concurrent_downloads": 4}, 10, 0),
        ({"connection_bandwidth": 10, "pull_bandwidth": 15}, 30, 0),
        ({"connection_bandwidth": 10, "unpack_rate": 20}, 20, 10),
        ({"connection_bandwidth": 10, "unpack_rate": 100}, 20, 1),
        ({"connection_bandwidth": 10, "unpack_rate": 10, "concurrent_unpacks": 3}, 20, 10),
        ({"connection_bandwidth": 10, "chunk_size": 25, "concurrent_downloads": 8}, 5, 0),
        ({"connection_bandwidth": 10, "layer_latency": "1s"}, 22, 0),
        ({"unpack_rate": 50, "disk_write_rate": 29}, 0, 40),
        ({"disk_write_rate": 10, "unpacked_ratio": 2, "concurrent_unpacks": 4}, 0, 80),
        ({"unpack_rate": 50, "pull_latency": "1s"}, 1, 8),
        ({"pull_bandwidth": 10, "unpack_rate": 1, "lazy_fraction": 0.1}, 4, 0),
    ],
)
def test_a_pull_of_four_equal_layers(fleet, flags, download, unpack):
    (ended,) = fleet(**flags).pull("n").ended()
    assert ended.phases == pytest.approx({"queue": 0, "download": download, "unpack": unpack})


@pytest.mark.parametrize(
    ("flags", "fetched"),
    [
        ({}, [100, 0]),
        ({"concurrent_downloads": 3}, [100, 0]),
        ({"concurrent_downloads": 4}, [100, 0]),
        ({"discard_unpacked_layers": True}, [300, 400]),
    ],
)
def test_a_kept_blob_is_not_fetched_again_and_without_blobs_only_a_prefix_is_reused(
    fleet, flags, fetched
):
    other = {"digest": "other", "size": 100}
    images = image("a"), image("b", FOUR[0], other, *FOUR[2:]), image("c", *FOUR[::-1])
    pulls = fleet(*images, pull_bandwidth=10, **flags).node("n", "a").pull("n", "b").pull("n", "c")
    assert [each.fetched[0] for each in pulls.ended()] == fetched


def layers(*names):
    return [{"digest": name, "size": 100} for name in names]


@pytest.mark.parametrize(
    ("first", "second", "slots", "ends"),
    [
        ("abc", "def", "pull", [10, 10]),
        ("abc", "def", "node", [10, 20]),
        ("abcd", "ae", "pull", [20, 20]),  # it waits for the base alone
        ("ax", "bx", "node", [10, 10]),  # the top layer comes once, on one connection
    ],
)
def test_two_pulls_side_by_side(fleet, first, second, slots, ends):
    images = image("a", *layers(*first)), image("b", *layers(*second))
    pulls = fleet(
        *images, connection_bandwidth=10, max_parallel_image_pulls=2, download_slots=slots
    )
    assert pulls.pull("n", "a").pull("n", "b").ends() == ends
    assert pulls.sources() == (100 * len(set(first + second)), 0)


def test_a_catalog_gives_the_unpacked_size_and_the_disk_of_a_group(fleet):
    pulls = fleet(
        image("a", unpackedSize="8k"), groups=[{"nodeSelector": "slow", "diskWriteRate": 100}]
    )
    assert pulls.node("n", slow="").pull("nm").ends() == [80, 0]


def test_an_image_without_layers_gets_the_same_skewed_ones_each_time(fleet):
    sized = {"names": ["r.io/a:1"], "size": "10G"}
    times = [fleet(sized, connection_bandwidth="100M", concurrent_downloads=99).pull("n").ends() for _ in "12"]  # fmt: skip
    assert times[0] == times[1] and 29 < times[0][0] < 44


@pytest.mark.parametrize(
    ("peers", "seeded", "last", "sources"),
    [
        ("none", True, 160, (1600, 0)),
        ("layers", False, 160, (1600, 0)),
        ("layers", True, 16, (0, 1600)),
        ("swarm", False, 42, (400, 1200)),
        ("swarm", True, 7, (0, 1600)),
    ],
)
def test_a_storm_of_four_nodes(fleet, peers, seeded, last, sources):
    storm = fleet(peers=peers, pull_bandwidth=100, registries=[{"host": "r.io", "bandwidth": 10}])  # fmt: skip
    storm.node("seed", *"a" * seeded).pull("nmop")
    assert (max(storm.ends()), storm.sources()) == (last, sources)


@pytest.mark.parametrize("peers", ["layers", "swarm"])
@pytest.mark.parametrize("fate", ["down", "deleted", "collected", "wiped"])
def test_a_pull_goes_on_from_the_registry_when_its_peer_fails_it(fleet, peers, fate):
    slow = [{"host": "r.io", "bandwidth": 10}]
    pulls = fleet(
        image("a", FOUR[0]), peers=peers, pull_bandwidth=20, registries=slow, disk_capacity=101
    )
    store = pulls.node("seed", "a").at(200).pull("n").at(203).store
    {
        "down": lambda: store.set_up("seed", False),
        "deleted": lambda: store.remove_node("seed"),
        "collected": store.collect_images,
        "wiped": lambda: store.set_node("seed", "seed", []),
    }[fate]()
    assert (pulls.ends(), pulls.sources()) == ([207], (40, 60))


def test_a_peer_that_comes_back_serves_again_and_answers_for_the_registry(fleet):
    limited = [{"host": "r.io", "latency": "5s", "quota": {"pulls": 1, "per": "1h"}}]
    pulls = fleet(peers="layers", peer_latency="1s", pull_bandwidth=100, registries=limited)
    pulls.node("seed", "a").store.set_up("seed", False)
    pulls.pull("nm").at(1).store.set_up("seed", True)
    assert pulls.pull("o").ends() == [pytest.approx(10, abs=1), "429 Too Many Requests", pytest.approx(6.5, abs=1)]  # fmt: skip


def test_the_rest_of_a_lazy_pull_takes_bandwidth_and_serves_no_peer_until_it_is_in(fleet):
    images = image("a", FOUR[0], lazyFraction=0.2), image("b", FOUR[1])
    pulls = fleet(*images, pull_bandwidth=10, peers="layers").pull("n").pull("n", "b")
    assert pulls.at(2).store.availability("n", "r.io/a:1") == "present"
    assert pulls.pull("m").ends() == [2, 20, 4]
    assert pulls.sources() == (280, 20)


@pytest.mark.parametrize("stop", [2, 5, 100])
def test_the_rest_of_a_lazy_pull_is_the_same_whenever_a_run_stops(fleet, stop):
    images = image("a", FOUR[0], lazyFraction=0.2), image("b", {"digest": "big", "size": 10**6})
    pulls = fleet(*images, pull_bandwidth=10)
    pulls.store.track_background_bytes()
    pulls.pull("n").pull("m", "b").at(stop)
    ((number, *_, fetched),), before = pulls.store.take_ended(), pulls.sources()
    assert (fetched, pulls.store.finish_background_bytes()) == ((20, 0), [(number, (80, 0))])
    assert pulls.sources() == before


def test_a_kubelet_fails_the_pulls_that_are_over_its_rate(fleet):
    images = [image(name, {"digest": name, "size": 1}) for name in "abcd"]
    pulls = fleet(*images, registry_qps=0.5, registry_burst=2, max_parallel_image_pulls=9)
    pulls.pull("n").pull("n", "b").pull("nm", "c").at(2).pull("n", "c").pull("n", "d")
    assert pulls.ends() == [0, 0, "pull QPS exceeded", 0, 2, "pull QPS exceeded"]
    pod = Played(disk=set()).at(0)
    pod.end_pull(1, "pull QPS exceeded")
    waiting = pod.pod["status"]["containerStatuses"][0]["state"]["waiting"]
    assert waiting == {"reason": "ErrImagePull", "message": "pull QPS exceeded"}


def test_registries_and_node_groups_have_their_own_rates(fleet):
    registries = [{"host": "index.docker.io", "bandwidth": 5, "latency": "0s"}]
    groups = [
        {"nodeSelector": "pool", "bandwidth": 1},
        {"nodeSelector": {"pool": "b"}, "unpackRate": 50},
    ]
    anywhere = {"match": "*", "layers": FOUR[:1]}
    pulls = fleet(
        anywhere, registries=registries, groups=groups, pull_bandwidth=100, pull_latency="1s"
    )
    pulls.node("a", pool="a").node("b", pool="b").pull("abc").pull("de", host="docker.io")
    assert pulls.ends() == [101, 4, 2, 40, 40]


def test_unpacked_images_fill_the_disk_sooner(fleet):
    for ratio, used, left in ((0, 400, 400), (2.9, 1560, 0)):
        store = fleet(unpacked_ratio=ratio, disk_capacity=1600).node("n", "a").at(999).store
        assert store.disk_usage("n") == used
        store.collect_images()
        assert (store.disk_usage("n"), store.tally()["bytes_evicted"]) == (left, used - left)


@pytest.mark.parametrize(
    ("catalog", "flags", "message"),
    [
        ({}, {"image_peers": "swarm", "shard_count": 2}, "--image-peers is shared by all nodes"),
        ({}, {"image_registry_bandwidth": 1, "image_unpack_rate": 1, "shard_count": 2}, "--image-registry-bandwidth is shared"),
        ({"registries": [{"host": "r.io", "bandwidth": 1}]}, {"shard_count": 2}, "bandwidth of r.io is shared"),
        ({"registries": [{"host": "r.io", "quota": {"pulls": 1, "per": "1s"}}]}, {"shard_count": 2}, "quota of r.io is shared"),
        ({"registries": [{"host": "https://r.io"}]}, {}, r"registries\[0\].host: .* is not a host"),
        ({"registries": [{"host": "r.io/team"}]}, {}, "is not a host"),
        ({"registries": [{"host": "ghcr"}]}, {}, "is not a host"),
        ({"registries": [{"host": "r.io", "quota": {"pulls": 1, "per": "0s"}}]}, {}, "quota.per: '0s' is too short"),
        ({"nodeGroups": [{"bandwidth": "1Gbps"}]}, {}, r"nodeGroups\[0\].bandwidth: '1Gbps' is not a quantity"),
        ({"nodeGroups": [{"unpack": 1}]}, {}, "did you mean 'unpackRate'"),
        ({"images": [image("a", lazyFraction=2)]}, {}, "lazyFraction: expected float <= 1"),
        ({}, {"image_lazy_fraction": 35}, "more than the whole"),
        ({}, {"image_concurrent_downloads": 0}, "from 1 to 256"),
        ({}, {"image_registry_bandwidth": 1, "shard_count": 2}, "is shared by all nodes"),
    ],
)  # fmt: skip
def test_what_cannot_work_is_refused(tmp_path, catalog, flags, message):
    with pytest.raises(kwokfast.ConfigError, match=message):
        configured(tmp_path, catalog, **flags)


def test_peers_with_no_rate_get_a_warning(tmp_path, capfd):
    logs.configure("text", logging.WARNING)
    configured(tmp_path, {}, image_peers="swarm")
    assert "no rate is set" in capfd.readouterr().err
