import json
import random
import subprocess
import sys

import pytest

import kwokfast
from kwokfast._core import Store
from kwokfast.config.index import IndexOptions
from kwokfast.config.selectors import Selection, parse_selector
from kwokfast.config.settings import Settings
from tests.support.world import entry, tags

DIGEST = "sha256:" + "a" * 64


@pytest.fixture
def with_catalog(tmp_path):
    def make(*images, **options):
        path = tmp_path / "catalog.json"
        path.write_text(
            json.dumps(
                {"apiVersion": "kwokfast.io/v1alpha1", "kind": "ImageCatalog", "images": images}
            )
        )
        return kwokfast.ImageIndex(catalogs=[path], **options)

    return make


def listed(index, *images, seeded=(), node="n"):
    index.set_node(node, seeded)
    index.set_pod(f"pod-on-{node}", node, images)
    return index.images(node)


def event(kind, resource):
    return json.dumps({"type": kind, "object": resource}, ensure_ascii=False).encode() + b"\n"


def test_unknown_images_get_values_that_no_release_may_change():
    digest = "sha256:86cee2c10898a48ff47a0626f8202a2408b5893aff5df58ae10d83166e6d7b0e"
    names = (f"docker.io/library/nginx@{digest}", "docker.io/library/nginx:latest")
    assert listed(kwokfast.ImageIndex(), "nginx") == [entry(14_155_473, *names)]


def test_a_tag_beside_a_digest_is_dropped():
    (image,) = listed(kwokfast.ImageIndex(), f"r.io/x:v1@{DIGEST}", f"r.io/x@{DIGEST}")
    assert image["names"] == [f"r.io/x@{DIGEST}"]


def test_a_tag_and_its_digest_are_one_image_in_either_order():
    (image,) = listed(kwokfast.ImageIndex(), "r.io/x:1")
    digest_name = image["names"][0]
    assert listed(kwokfast.ImageIndex(), digest_name, "r.io/x:1") == [image]
    assert listed(kwokfast.ImageIndex(), "r.io/x:1", digest_name) == [image]


def test_later_catalog_entries_win_and_names_beat_globs(with_catalog):
    index = with_catalog(
        entry(1, "r.io/a:1", "r.io/a:2"),
        entry(2, "r.io/a:1"),
        {"match": "r.io/*", "size": 3},
        {"match": "r.io/web/*", "size": 4},
        {"match": "redis:*", "size": 5},
    )
    images = listed(index, "r.io/a:1", "r.io/a:2", "r.io/b", "r.io/web/x/y", "redis:7")
    assert [(image["sizeBytes"], *tags([image])) for image in images] == [
        (5, "docker.io/library/redis:7"),
        (4, "r.io/web/x/y:latest"),
        (3, "r.io/b:latest"),
        (2, "r.io/a:1"),
        (1, "r.io/a:2"),
    ]


def test_catalog_entries_with_one_digest_are_one_image(with_catalog):
    index = with_catalog(
        entry(1, f"r.io/a@{DIGEST}", "r.io/a:1"), entry(2, f"r.io/a@{DIGEST}", "r.io/a:2")
    )
    assert listed(index, "r.io/a:2", "r.io/a:1") == [
        entry(2, f"r.io/a@{DIGEST}", "r.io/a:1", "r.io/a:2")
    ]


def test_our_own_entry_still_gains_tags_after_a_restart(with_catalog):
    tied = entry(9, "r.io/a:1", "r.io/a:2")
    before = listed(with_catalog(tied), "r.io/a:2")
    assert listed(with_catalog(tied), "r.io/a:1", seeded=before) == listed(
        with_catalog(tied), "r.io/a:1", "r.io/a:2"
    )


def test_five_digests_hide_every_tag_unless_names_are_as_written(with_catalog):
    names = [f"r.io/repo-{number}:1" for number in range(6)]
    (image,) = listed(with_catalog(entry(1, *names)), *names)
    assert len(image["names"]) == 5 and tags([image]) == []
    assert listed(with_catalog(entry(1, *names), image_names="as-written"), *names) == [
        entry(1, *names[:5])
    ]


def test_as_written_cuts_an_old_entrys_names_first():
    old = entry(1, "docker.io/library/nginx:latest", "a:1", "b:1", "c:1", "d:1")
    (image,) = listed(kwokfast.ImageIndex(image_names="as-written"), "nginx", seeded=[old])
    assert image["names"] == [*old["names"][:4], "nginx:latest"]


def test_the_choice_of_size_holds_while_any_node_has_the_image():
    index = kwokfast.ImageIndex()
    index.set_node("seed", [entry(10, "r.io/x:1")])
    assert listed(index, "r.io/x:1", node="a")[0]["sizeBytes"] == 10
    index.set_node("seed", [entry(99, "r.io/x:1")])
    assert listed(index, "r.io/x:1", node="b")[0]["sizeBytes"] == 10
    for node in ("seed", "a", "b"):
        index.remove_node(node)
    index.set_node("seed", [entry(99, "r.io/x:1")])
    assert listed(index, "r.io/x:1", node="c")[0]["sizeBytes"] == 99


def test_odd_entries_are_kept_and_never_tied():
    odd = [
        entry(7, "<none>:<none>"),
        entry(7, "<none>:<none>"),
        entry(0),
        entry(-1, 'quote" \\ \u2028'),
    ]
    assert listed(kwokfast.ImageIndex(), seeded=odd) == odd


def test_changed_nodes_names_only_lists_that_are_out_of_date():
    index = kwokfast.ImageIndex(max_images=1)
    index.set_node("warm", [entry(10**12, "r.io/big:1")])
    index.set_node("cold")
    index.set_pod("p", "warm", ["r.io/big:1", "r.io/hidden:1"])
    index.set_pod("q", "cold", ["r.io/big:1"])
    assert index.changed_nodes() == ["cold"]
    assert index.changed_nodes() == []


def test_everything_is_given_back_when_pods_and_nodes_go():
    store = Store(IndexOptions(Settings(image_names="as-written")), Selection())
    for number in range(3000):
        store.set_node(f"n{number % 50}", "", [([f"seed-{number}"], 1)])
        store.set_pod(f"p{number}", f"n{number % 60}", [f"image-{number}", "bad name"])
    assert store.counts()["names"] > 6000
    for number in range(3000):
        store.remove_pod(f"p{number}")
        store.remove_node(f"n{number % 50}")
    assert set(store.counts().values()) == {0}


def test_names_do_not_pile_up_under_churn():
    store = Store(IndexOptions(), Selection())
    store.set_node("kept", "", [])
    for number in range(20_000):
        store.set_pod("p", "elsewhere", [f"image-{number}"])
    assert store.counts()["names"] < 3000


def test_any_split_of_the_bytes_gives_the_same_result():
    def pod(number):
        metadata = {
            "name": "p",
            "uid": f"u{number}",
            "resourceVersion": "1",
            "annotations": {"note": "é\n😀"},
        }
        return {
            "metadata": metadata,
            "spec": {"nodeName": "n", "containers": [{"image": f"r.io/x:{number}"}]},
        }

    odd = event("ADDED", {"metadata": {"name": "odd", "uid": "odd"}, "spec": {"containers": 5}})
    stream = b"".join(
        [
            event("ADDED", pod(1)),
            odd,
            b"\xff{\n\r\n",
            event("ADDED", pod(2)),
            event("DELETED", pod(1)),
        ]
    )
    draw = random.Random(3)
    splits = [[cut] for cut in range(len(stream))] + [list(range(len(stream)))]
    splits += [sorted(draw.sample(range(len(stream)), 9)) for _ in range(100)]
    for cuts in splits:
        index = kwokfast.ImageIndex()
        index.set_node("n")
        for start, end in zip([0, *cuts], [*cuts, len(stream)], strict=True):
            index.feed("pods", stream[start:end])
        assert sorted(tags(index.images("n"))) == ["r.io/x:1", "r.io/x:2"]
        assert index.counts() == {"nodes": 1, "pods": 1, "images": 2, "skipped": 2}


@pytest.mark.parametrize(
    ("selector", "matches"),
    [
        ("a=1", True),
        ("a!=1", False),
        ("x!=1", True),
        ("a in (0,1),b", True),
        ("b notin (y)", False),
        ("!x", True),
        ("!a", False),
        ("a>0", True),
        ("a<1", False),
        ("b>0", False),
    ],
)
def test_selectors_match_as_the_servers_do(selector, matches):
    store = Store(IndexOptions(), Selection(labels=parse_selector(selector)))
    store.feed(
        "nodes",
        event("ADDED", {"metadata": {"name": "n", "uid": "u", "labels": {"a": "1", "b": "y"}}}),
    )
    assert (store.images("n") is not None) == matches


def test_any_runtimes_list_comes_through_whole(node_lists):
    for path in node_lists:
        real = json.loads(path.read_text())
        references = [image["names"][0] for image in real]
        index = kwokfast.ImageIndex()
        assert listed(index, *references, seeded=real) == real
        assert index.changed_nodes() == []
        fresh = listed(kwokfast.ImageIndex(catalogs=[path]), *references)
        assert [image["sizeBytes"] for image in fresh] == [image["sizeBytes"] for image in real]


def test_importing_the_package_loads_nothing_heavy():
    code = "import kwokfast, sys; kwokfast.ImageIndex(); print({'aiohttp', 'kubernetes_asyncio'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
