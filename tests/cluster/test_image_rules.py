"""The seven rules of the image list, on the real API server."""

import itertools
import json

import pytest

from tests.support.waiting import eventually
from tests.support.world import complaints, entry, kill, tags

DIGEST = "sha256:" + "a" * 64
NGINX = "docker.io/library/nginx:latest"


def test_1_the_list_is_what_was_there_plus_every_image_of_the_bound_pods(world):
    world.add_node(images=[entry(5, "r.io/seeded:1")])
    world.start("--images-only")
    pod = world.add_pod(
        "r.io/regular:1",
        initContainers=[
            {"name": "init", "image": "r.io/init:1"},
            {"name": "side", "image": "r.io/side:1", "restartPolicy": "Always"},
        ],
        volumes=[{"name": "data", "image": {"reference": "r.io/volume:1"}}],
    )
    debug = {"spec": {"ephemeralContainers": [{"name": "debug", "image": "r.io/debug:1"}]}}
    world.api.strategic(f"{world.pods}/{pod}/ephemeralcontainers", debug)
    world.add_pod("r.io/unbound:1", nodeName="")
    world.add_pod("r.io/mirror:1", metadata={"annotations": {"kubernetes.io/config.mirror": "x"}})
    world.await_tags(
        *(
            f"r.io/{name}:1"
            for name in ("seeded", "regular", "init", "side", "volume", "debug", "mirror")
        )
    )
    assert {tuple(write.json["status"]) for write in world.proxy.writes()} == {("images",)}


def test_1_a_node_with_a_new_uid_starts_again(world):
    world.add_node(images=[entry(5, "r.io/old:1")])
    world.add_pod("r.io/stays:1")
    gone = world.add_pod("r.io/gone:1")
    world.start("--images-only")
    world.await_tags("r.io/old:1", "r.io/stays:1", "r.io/gone:1")
    world.remove_pod(gone)
    world.barrier()
    world.api.delete(world.node_path("a"))
    world.add_node(images=[entry(6, "r.io/new:1")])
    world.await_tags("r.io/new:1", "r.io/stays:1")


def test_2_deleting_a_pod_removes_nothing(world):
    world.add_node()
    world.start("--images-only")
    world.remove_pod(world.add_pod("r.io/brief:1"))
    world.add_pod("r.io/later:1")
    world.await_tags("r.io/brief:1", "r.io/later:1")


def test_3_one_entry_per_image_named_as_containerd_does(world):
    tied_here = entry(7, "r.io/x:1", "r.io/y:1", "<none>:<none>")
    world.add_node(images=[tied_here, entry(6, "r.io/z:1", "<none>:<none>")])
    world.add_node("b")
    world.add_pod(
        "nginx",
        NGINX,
        "index.docker.io/nginx",
        "r.io/t:v3",
        "r.io/t:stable",
        f"r.io/d:tag@{DIGEST}",
        "BAD NAME",
        "r.io/y:1",
    )
    world.add_pod("r.io/x:1", "r.io/y:1", node="b")
    world.start(
        "--images-only",
        world.catalog(
            entry(9, "r.io/t:v3", "r.io/t:stable", "r.io/t:unused", f"r.io/t@{DIGEST}"),
            {"match": "r.io/d", "size": 8},
        ),
    )
    nginx, *rest = eventually(lambda: len(images := world.images()) > 2 and images)
    assert nginx["names"][0].startswith("docker.io/library/nginx@sha256:") and nginx["names"][
        1:
    ] == [NGINX]
    assert rest == [
        entry(9, f"r.io/t@{DIGEST}", "r.io/t:stable", "r.io/t:v3"),
        entry(8, f"r.io/d@{DIGEST}"),
        tied_here,
        entry(6, "r.io/z:1", "<none>:<none>"),
    ]
    assert len(world.await_tags("r.io/x:1", "r.io/y:1", node="b")) == 2


def test_3_as_written_adds_spellings_to_old_entries_too(world):
    world.add_node(images=[entry(5, NGINX)])
    world.add_pod("nginx", "user/app:1")
    world.start("--images-only", "--image-names=as-written")
    images = world.await_tags(NGINX, "nginx:latest", "docker.io/user/app:1", "user/app:1")
    assert images[1] == entry(5, NGINX, "nginx:latest")


def test_4_largest_first_five_names_and_a_cap_that_hides_without_forgetting(world):
    many = [f"r.io/many:{number}" for number in range(7)]
    world.add_node(
        images=[
            entry(1, "r.io/small:1"),
            entry(5, "r.io/tie-b:1"),
            entry(9, *many),
            entry(5, "r.io/tie-a:1"),
        ]
    )
    world.start(
        "--images-only", "--node-status-max-images=3", world.catalog(entry(100, "r.io/small:1"))
    )
    expected = [entry(9, *many[:5]), entry(5, "r.io/tie-a:1"), entry(5, "r.io/tie-b:1")]
    eventually(lambda: world.images() == expected)
    # Had the hidden entry been forgotten, this pod would bring it back at the catalog's size.
    world.add_pod("r.io/small:1", many[6])
    world.barrier()
    assert world.images() == expected


@pytest.mark.parametrize(("cap", "length"), [(None, 50), (-1, 61), (0, 0)])
def test_4_the_cap(world, cap, length):
    world.add_node(images=[entry(1, "r.io/seeded:1")])
    world.add_pod(*(f"r.io/x:{number}" for number in range(60)))
    world.start("--images-only", *([] if cap is None else [f"--node-status-max-images={cap}"]))
    eventually(lambda: len(world.images()) == length)


def test_5_old_entries_keep_their_sizes_and_new_ones_agree_everywhere(world):
    seeded = {
        "a": [entry(30, "r.io/seen:1"), entry(1, "r.io/known:1")],
        "b": [entry(40, f"r.io/seen@{DIGEST}", "r.io/seen:1")],
    }
    for node in "abcd":
        world.add_node(node, seeded.get(node, []))
        world.add_pod("r.io/seen:1", "r.io/known:1", "r.io/unknown:1", node=node)
    world.start(
        "--images-only",
        world.catalog(entry(1, "r.io/known:1")),
        world.catalog(entry(77, "r.io/known:1")),
    )
    lists = {
        node: world.await_tags("r.io/seen:1", "r.io/known:1", "r.io/unknown:1", node=node)
        for node in "abcd"
    }
    unknown, known, seen = lists["c"]
    assert lists["d"] == lists["b"] == lists["c"]
    assert (known["sizeBytes"], seen) == (77, seeded["b"][0])
    assert lists["a"] == [unknown, *seeded["a"]]


def test_6_somebody_elses_write_replaces_unused_images_hidden_ones_too(world):
    world.add_node(
        images=[entry(9, "r.io/unused:1"), entry(8, "r.io/used:1"), entry(1, "r.io/hidden:1")]
    )
    world.add_pod("r.io/used:1")
    world.start("--images-only", "--node-status-max-images=2")
    world.await_tags("r.io/unused:1", "r.io/used:1")
    world.set_images(None)
    assert world.await_tags("r.io/used:1") == [entry(8, "r.io/used:1")]
    world.set_images([entry(3, "r.io/warm:1")])
    world.await_tags("r.io/warm:1", "r.io/used:1")


def test_6_a_heartbeat_during_our_write_wipes_nothing(world):
    world.add_node()
    world.start("--images-only")
    gate = world.proxy.hold(lambda call: call.method == "PATCH" and call.path.endswith("-a/status"))
    world.remove_pod(world.add_pod("r.io/brief:1"))
    eventually(lambda: gate.held)
    world.barrier()
    world.api.merge(f"{world.node_path('a')}/status", {"status": {"phase": "Running"}})
    world.barrier()
    gate.opened.set()
    world.await_tags("r.io/brief:1")


def test_6_an_entry_added_while_our_write_is_in_flight_is_kept(world):
    node = world.add_node()
    controller = world.start("--images-only")
    gate = world.proxy.hold(lambda call: call.method == "PATCH")
    world.add_pod("r.io/ours:1")
    (held,) = eventually(lambda: gate.held)
    world.set_images([entry(3, "r.io/theirs:1")])
    gate.opened.set()
    world.await_tags("r.io/ours:1", "r.io/theirs:1")
    assert held.json["metadata"] == {
        key: node["metadata"][key] for key in ("uid", "resourceVersion")
    }
    assert held.status == 409
    assert complaints(controller) == []


def test_7_no_write_without_a_change_or_to_a_node_that_is_not_ours(world):
    world.add_node(images=[entry(5, "nginx:latest")])
    world.add_node("real", annotations={})
    world.add_pod(NGINX)
    world.add_pod(node="real")
    world.start("--images-only")
    world.barrier()
    assert [
        write.path for write in world.proxy.writes(ok=False) if "barrier" not in write.path
    ] == []


def test_7_nothing_is_written_before_pods_have_synced(world):
    world.add_node(images=[entry(1, "r.io/small:1"), entry(2, "r.io/unsorted:1")])
    world.add_pod()
    gate = world.proxy.hold(lambda call: call.path == "/api/v1/pods")
    world.start(wait=False)
    eventually(lambda: gate.held and world.lease())
    assert world.proxy.writes("/status", ok=False) == []
    gate.opened.set()
    world.await_tags("r.io/small:1", "r.io/unsorted:1", "r.io/app:1")


@pytest.mark.parametrize("naming", ["containerd", "as-written"])
def test_a_cold_start_is_one_write_per_node_and_a_restart_none(world, naming):
    for node, number in itertools.product("abc", range(6)):
        if not number:
            world.add_node(node)
        world.add_pod(f"app-{number}", f"r.io/tied:{number % 2}", node=node)
    flags = (
        "--images-only",
        f"--image-names={naming}",
        "--node-status-max-images=4",
        world.catalog(entry(10**10, "r.io/tied:0", "r.io/tied:1")),
    )
    first = world.start(*flags)
    eventually(lambda: all(len(world.images(node)) == 4 for node in "abc"))
    kill(first)
    world.start(*flags)
    world.barrier()
    assert [len(world.proxy.writes(f"{world.name(node)}/", ok=False)) for node in "abc"] == [
        1,
        1,
        1,
    ]


def test_later_changes_wait_for_the_update_frequency_and_go_out_together(world):
    world.add_node()
    world.start("--images-only", "--node-status-update-frequency=1h")
    world.add_pod("r.io/first:1")
    world.await_tags("r.io/first:1")
    world.add_pod("r.io/second:1")
    world.barrier()
    assert tags(world.images()) == ["r.io/first:1"]
    world.add_node("b")
    world.start(
        "--images-only",
        "--node-status-update-frequency=1s",
        f"--manage-single-node={world.name('b')}",
    )
    for number in range(20):
        world.add_pod(f"r.io/x:{number}", node="b")
    eventually(lambda: len(world.images("b")) == 20)
    times = [
        write.at for write in world.proxy.writes(f"{world.name('b')}/") if b"r.io/x:0" in write.body
    ]
    assert 1 < len(times) < 20


def test_any_runtimes_list_comes_through_whole(world, node_lists):
    lists = {path.stem: json.loads(path.read_text()) for path in node_lists}
    for node, images in lists.items():
        world.add_node(node, images)
        world.add_pod("r.io/tiny:1", images[0]["names"][0], node=node)
    world.start("--images-only", world.catalog(entry(1, "r.io/tiny:1")))
    for node, images in lists.items():
        eventually(lambda node=node, images=images: world.images(node)[:-1] == images)
