"""Pulls, layers, failures, collection and preloads in the index, on a fake clock."""

import json
import random

import pytest

import kwokfast
from kwokfast._core import Store
from kwokfast.config.index import IndexOptions
from kwokfast.config.kinds.catalog import parse_catalog
from kwokfast.config.load import load_config
from kwokfast.config.selectors import Selection
from kwokfast.config.settings import Settings
from tests.support.world import entry

T0 = 1000.0


def name(short):
    return f"r.io/{short}:1"


def image(short, size=None, layers=None, **more):
    layered = [{"digest": digest, "size": each} for digest, each in (layers or {}).items()]
    return {"names": [name(short)], "size": size, "layers": layered} | more


def collection(high, low, minimum_age, maximum_age=0, capacity=100 << 30):
    return {
        "image_gc_high_threshold": high,
        "image_gc_low_threshold": low,
        "minimum_image_ttl_duration": minimum_age,
        "image_maximum_gc_age": maximum_age,
        "image_disk_capacity": capacity,
    }


class Disks:
    def __init__(self, *images, nodes="n", preload=(), on_request=False, **flags):
        catalog = {
            "apiVersion": "kwokfast.io/v1alpha1",
            "kind": "ImageCatalog",
            "images": list(images),
            "preload": list(preload),
        }
        items = tuple(parse_catalog(catalog, "catalog"))
        settings = Settings(node_status_max_images=-1, **flags)
        options = IndexOptions.of(settings, items, on_request=on_request)
        self.store = Store(options, Selection())
        self.at(0)
        for node in nodes:
            self.store.set_node(node, "", [])

    def at(self, seconds):
        self.store.advance(T0 + seconds)
        return self

    def bind(self, pod, *images, node="n"):
        return self.store.set_pod(pod, node, [name(each) for each in images])

    def listed(self, node="n"):
        return {each["names"][-1][5:-2] for each in json.loads(self.store.images(node))}

    def ends(self):
        return [round(times[2] - T0, 3) for _, times, *_ in self.at(10**6).store.take_ended()]


def test_a_cold_image_takes_latency_plus_size_over_bandwidth_and_a_warm_one_nothing():
    disks = Disks(
        image("a", 1000), image_pull_bandwidth=100, image_pull_latency=2, image_report_delay=(5, 5)
    )
    disks.bind("cold", "a")
    assert disks.at(11.9).store.availability("n", name("a")) == "absent"
    assert (disks.at(12).store.availability("n", name("a")), disks.listed()) == ("present", set())
    assert (disks.at(16.9).listed(), disks.at(17).listed(), disks.store.take_changed()) == (
        set(),
        {"a"},
        ["n"],
    )
    disks.bind("warm", "a")
    assert disks.ends() == [12]
    assert (
        disks.store.tally().items()
        >= {"hits": 1, "misses": 1, "pulls": 1, "bytes_pulled": 1000}.items()
    )


@pytest.mark.parametrize(("parallel", "ends"), [(1, [4, 6, 9]), (2, [3, 6, 7]), (9, [4, 6, 7])])
def test_pulls_queue_or_share_the_nodes_bandwidth(parallel, ends):
    disks = Disks(
        image("a", 300),
        image("b", 100),
        image("c", 200),
        image_pull_bandwidth=100,
        image_pull_latency=1,
        max_parallel_image_pulls=parallel,
    )
    disks.bind("p", "a", "b", "c")
    assert disks.ends() == ends


def test_a_herd_shares_the_registry_and_each_node_keeps_its_own_limit():
    nodes = [f"n{number}" for number in range(100)]
    disks = Disks(
        image("a", 100),
        image("b", 1000),
        nodes=nodes,
        image_pull_bandwidth=100,
        image_registry_bandwidth=1000,
    )
    for node in nodes:
        disks.bind(node, "b" if node == "n0" else "a", node=node)
    assert disks.ends() == [10] * 99 + [19]


@pytest.mark.parametrize("parallel", [1, 9])
def test_shared_layers_are_pulled_and_stored_once(parallel):
    disks = Disks(
        image("a", 1010, {"base": 900, "a": 100}),
        image("b", None, {"base": 900, "b": 200}),
        image_pull_bandwidth=10,
        max_parallel_image_pulls=parallel,
    )
    disks.bind("p", "a", "b")
    assert disks.ends() == [101, 121]
    assert disks.store.disk_usage("n") == disks.store.tally()["bytes_pulled"] == 1210
    assert [each["sizeBytes"] for each in json.loads(disks.store.images("n"))] == [1100, 1010]


def test_two_pods_both_queue_for_one_image_and_a_deleted_pods_turn_is_skipped():
    disks = Disks(image("a", 100), image_pull_bandwidth=10, image_pull_latency=1, on_request=True)
    for pod in ("first", "gone", "second"):
        disks.store.start_pull("n", name("a"), disks.bind(pod, "a"))
    disks.store.remove_pod("gone")
    ended = [(outcome, times[2] - T0) for _, times, outcome, *_ in disks.at(99).store.take_ended()]
    assert ended == [("cancelled", 0), ("pulled", 11), ("pulled", 12)]


def test_pods_that_come_and_go_share_the_pull_that_binding_started():
    disks = Disks(image("a", 1000), image_pull_bandwidth=1, image_pull_latency=1)
    for number in range(50):
        disks.bind(str(number), "a")
        disks.store.remove_pod(str(number))
    assert disks.store.pulls_under_way() == 1
    assert (disks.ends(), disks.store.tally()["pulls"]) == ([1001], 1)


@pytest.mark.parametrize("parallel", [1, 2])
def test_a_pull_that_binding_queued_goes_with_the_last_pod_that_needs_it(parallel):
    images = [image(short, layers={"base": 100, short: 10}) for short in "abc"]
    disks = Disks(*images, image_pull_bandwidth=1, max_parallel_image_pulls=parallel)
    for pod, short in ("1a", "2b", "3c", "4c"):
        disks.bind(pod, short)
    for pod in "23":
        disks.store.remove_pod(pod)
    assert disks.store.pulls_under_way() == 2
    assert (disks.ends(), disks.listed()) == ([0, 110, 120], {"a", "c"})


def test_a_node_that_goes_takes_its_pulls_and_frees_the_registry():
    disks = Disks(image("a", 100), nodes="nm", image_registry_bandwidth=10)
    for node in "nm":
        disks.bind(node, "a", node=node)
    disks.at(10).store.remove_node("m")
    assert disks.ends() == [10, 15] and disks.store.next_deadline() is None


def test_a_wipe_brings_back_what_is_in_use_but_not_what_is_still_on_its_way():
    disks = Disks(image("a", 1), image("b", 100), image_pull_bandwidth=1)
    disks.bind("p", "a", "b")
    disks.at(2).store.set_node("n", "", [])
    assert (disks.listed(), disks.at(101).listed()) == ({"a"}, {"a", "b"})


def attempts(failure, times, seed=0):
    disks = Disks(image("a", failure=failure), on_request=True, seed=seed)
    key = disks.bind("p", "a")
    for seconds in times:
        disks.at(seconds).store.start_pull("n", name("a"), key)
        disks.at(seconds)
    return [outcome == "failed" for _, _, outcome, *_ in disks.store.take_ended()]


def test_failures_last_for_ever_for_a_while_or_come_at_a_seeded_rate():
    assert attempts({}, [0, 9999]) == [True, True]
    assert attempts({"for": "1m"}, [100, 159, 160]) == [True, True, False]
    draws = attempts({"rate": 0.3}, range(1000))
    assert 250 < sum(draws) < 350
    assert (
        draws
        == attempts({"rate": 0.3}, range(1000))
        != attempts({"rate": 0.3}, range(1000), seed=1)
    )


def test_only_the_built_in_kubelet_fails_a_pull():
    for on_request, listed in ((True, {"b"}), (False, {"a", "b"})):
        disks = Disks(image("a", failure={}), on_request=on_request)
        disks.bind("p", "a", "b")
        assert disks.listed() == listed


def test_collection_goes_least_recently_used_first_down_to_the_low_threshold():
    sizes = {"never": 10, "old": 10, "recent": 10, "used": 44, "pause": 5, "late": 1}
    disks = Disks(
        *(image(*each) for each in sizes.items()),
        image("pinned", 5, pinned=True),
        **collection(85, 70, 120, capacity=100),
    )
    disks.store.set_node(
        "n", "", [([name(each)], sizes.get(each, 5)) for each in ("never", "pause", "pinned")]
    )
    for second, short in enumerate(("recent", "old", "used")):
        disks.at(second).bind(short, short)
    disks.at(5).store.remove_pod("old")
    disks.at(6).store.remove_pod("recent")
    assert (disks.at(100).store.collect_images(), disks.store.disk_usage("n")) == ([], 84)
    disks.bind("late", "late")
    assert (disks.store.collect_images(), len(disks.listed())) == ([("n", 15, 0)], 7)
    assert disks.at(200).store.collect_images() == []
    assert disks.listed() == {"recent", "used", "pause", "pinned", "late"}
    assert disks.store.tally().items() >= {"evictions": 2, "bytes_evicted": 20}.items()


def test_the_maximum_age_counts_from_the_last_use():
    disks = Disks(**collection(100, 80, 1, maximum_age=60))
    for short in "abc":
        disks.bind(short, short)
    disks.at(10).store.remove_pod("a")
    disks.at(50).store.remove_pod("b")
    seen = [
        (disks.at(seconds).store.collect_images(), disks.listed())[1]
        for seconds in (69, 71, 109, 111)
    ]
    assert seen == [{"a", "b", "c"}, {"b", "c"}, {"b", "c"}, {"c"}]


@pytest.mark.parametrize("seed", range(25))
def test_no_image_in_use_is_collected_and_the_disk_adds_up_exactly(seed):
    draw = random.Random(seed)
    layer_sizes = {f"layer-{number}": draw.randint(1, 60) for number in range(8)}
    layers = {
        short: {
            each: layer_sizes[each] for each in draw.sample(list(layer_sizes), draw.randint(0, 3))
        }
        for short in "abcdefghij"
    }
    extra = {short: draw.randint(1, 40) for short in layers}
    sizes = {short: extra[short] + sum(layers[short].values()) for short in layers}
    disks = Disks(
        *(image(short, sizes[short], layers[short]) for short in layers),
        nodes="nm",
        **collection(70, 40, 2, draw.choice([9, 1e9]), 300),
        image_pull_bandwidth=draw.choice([40, float("inf")]),
        max_parallel_image_pulls=draw.choice([1, 3]),
    )
    pods = {}
    for step in range(400):
        disks.at(step / 2)
        node, pod, roll = draw.choice("nm"), f"p{draw.randrange(5)}", draw.random()
        kept = {
            each: disks.listed(each)
            & {short for at, used in pods.values() if at == each for short in used}
            for each in "nm"
        }
        if roll < 0.4:
            pods[pod] = (node, draw.sample(list(layers), 2))
            disks.bind(pod, *pods[pod][1], node=node)
        elif roll < 0.7 and pods.pop(pod, None):
            disks.store.remove_pod(pod)
        elif roll < 0.75:
            disks.store.set_node(
                node, "", [([name(short)], sizes[short]) for short in draw.sample(list(layers), 2)]
            )
        else:
            disks.store.collect_images()
        for each in "nm":
            held = disks.listed(each)
            assert kept[each] <= held
            unique = {digest for short in held for digest in layers[short]}
            assert disks.store.disk_usage(each) == sum(map(extra.get, held)) + sum(
                map(layer_sizes.get, unique)
            )
    assert disks.store.tally()["evictions"] > 0
    assert all(set(used) <= disks.at(10**6).listed(node) for node, used in pods.values())


def test_preloads_follow_labels_and_a_seeded_fraction():
    def warm(seed):
        disks = Disks(
            nodes="",
            preload=[{"images": [name("a")], "nodeSelector": "pool=gpu", "fraction": 0.25}],
            seed=seed,
            image_pull_latency=9,
        )
        for number in range(800):
            node = {
                "metadata": {
                    "name": f"n{number}",
                    "uid": "u",
                    "labels": {"pool": "gpu" if number % 2 else "web"},
                }
            }
            disks.store.feed(
                "nodes", json.dumps({"type": "ADDED", "object": node}).encode() + b"\n"
            )
        return {number for number in range(800) if disks.listed(f"n{number}")}

    chosen = warm(0)
    assert 75 < len(chosen) < 125 and all(number % 2 for number in chosen)
    assert chosen == warm(0) != warm(1)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"image_gc_low_threshold": "85"}, "must be below --image-gc-high-threshold"),
        ({"image_gc_high_threshold": "101"}, "from 0 to 100"),
        ({"image_maximum_gc_age": "1m"}, "must be longer than --minimum-image-ttl-duration"),
        (
            {"serialize_image_pulls": "true", "max_parallel_image_pulls": "2"},
            "--serialize-image-pulls=false",
        ),
        ({"image_pull_bandwidth": "1Gbps"}, "not a quantity"),
        ({"image_disk_capacity": "0"}, "is no size"),
        ({"report": "/nonexistent/run.json"}, "--report: cannot write"),
    ],
)
def test_settings_are_checked_at_the_start(given, message):
    with pytest.raises(kwokfast.ConfigError, match=message):
        load_config({flag: [value] for flag, value in given.items()}, {})


@pytest.mark.parametrize(
    ("images", "preload", "message"),
    [
        ([image("a", 5, {"x": 9})], [], "layers add up to more"),
        ([image("a", failure={"rate": 2})], [], r"failure.rate: expected float <= 1"),
        ([image("a", failure={"for": "soon"})], [], "failure.for: 'soon' is not a duration"),
        (
            [entry(1, "a")],
            [{"images": ["a"], "nodeSelector": "a in"}],
            r"preload\[0\].nodeSelector",
        ),
    ],
)
def test_bad_catalog_rules(images, preload, message):
    with pytest.raises(kwokfast.ConfigError, match=message):
        Disks(*images, preload=preload)


def test_the_top_images_are_exact_however_many_others_came_before_or_between():
    small = {"match": "r.io/small-*", "size": 100}
    disks = Disks(
        small, image("large", 1000), image("often", 30), nodes=[f"n{n}" for n in range(40)]
    )
    for number in range(12_000):
        disks.bind(f"p{number}", f"small-{number}", node=f"n{number % 40}")
        if number % 300 == 0:
            disks.bind(f"q{number}", "often", node=f"n{number // 300}")
    disks.bind("last", "large", node="n0")
    assert disks.store.top_images(3) == [
        (name("often"), 40, 1200),
        (name("large"), 1, 1000),
        (name("small-0"), 1, 100),
    ]
