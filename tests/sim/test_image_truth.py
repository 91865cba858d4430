"""A node lists an image only once it has come, and only for pods that were there with it."""

import asyncio

import pytest

from tests.sim.loop import now, until
from tests.sim.world import simulated
from tests.support.studies import HEAD
from tests.support.world import tags

OLD, LARGE, BROKEN = "r.io/app:1", "r.io/large:1", "r.io/broken:1"


def listed(world):
    return sorted(tags(world.node()["status"].get("images", ())))


def container(world, name):
    return world.pod(name)["status"]["containerStatuses"][0]


async def changed_pod(world, image):
    """Return a pod that ran under `realistic`, and has just been given another image."""
    images = [{"names": [LARGE], "size": "20G"}, {"names": [BROKEN], "failure": {}}]
    catalog = world.write("catalog.yaml", HEAD | {"kind": "ImageCatalog", "images": images})
    await world.start("--profile=realistic", f"--image-catalog={catalog}")
    world.add_node(capacity={"ephemeral-storage": "1T"})
    await world.await_phase(name := world.add_pod(OLD))
    await asyncio.sleep(60)
    world.patch_pod(name, {"spec": {"containers": [{"name": "c0", "image": image}]}})
    return name


@pytest.mark.parametrize("restarts", [False, True])
@simulated
async def test_a_running_pods_new_image_takes_as_long_as_any_pull(world, restarts):
    name, began = await changed_pod(world, LARGE), now()
    await asyncio.sleep(50)
    if restarts:
        (process,) = world.processes
        await world.stop(process, kill=True)
        await world.start(*process.flags)
        began = now()
    await asyncio.sleep(50)
    assert listed(world) == [OLD]
    await until(lambda: container(world, name)["image"] == LARGE, 2000, 0.5)
    changed = now() - began
    world.add_node("b", capacity={"ephemeral-storage": "1T"})
    began = now()
    await world.await_phase(world.add_pod(LARGE, node="b"), seconds=2000)
    assert changed == pytest.approx(now() - began, abs=5)
    assert listed(world) == [OLD, LARGE]


@simulated
async def test_a_running_pods_new_image_that_cannot_be_pulled_never_runs_there(world):
    name = await changed_pod(world, BROKEN)
    await asyncio.sleep(100)
    other = world.add_pod(BROKEN)
    await asyncio.sleep(500)
    for each in (name, other):
        assert "ImagePull" in container(world, each)["state"]["waiting"]["reason"]
    assert listed(world) == [OLD]


MODES = ["--profile=instant", "--profile=realistic", "--images-only"]


def delay_pod_events(world, seconds):
    world.server.watch_lag = lambda resource: seconds if resource == "pods" else 0.001


def make_node_again(world):
    world.objects.delete("nodes", ("", "a"))
    world.objects.stored["leases"].pop(("kube-node-lease", "a"), None)
    world.add_node()


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("was_seen", [True, False])
@simulated
async def test_a_node_that_is_made_again_lists_only_the_images_of_pods_that_outlived_that(
    world, mode, was_seen
):
    world.add_node()
    await world.start(mode)
    delay_pod_events(world, 0.001 if was_seen else 20)
    gone, _stays = world.add_pod("r.io/gone:1"), world.add_pod("r.io/stays:1")
    await asyncio.sleep(1)
    delay_pod_events(world, 20)
    world.delete_pod(gone)
    make_node_again(world)
    await asyncio.sleep(200)
    assert listed(world) == ["r.io/stays:1"]


@pytest.mark.parametrize("mode", MODES)
@simulated
async def test_a_pod_that_is_older_than_its_node_needs_no_further_event_to_count(world, mode):
    await world.start(mode, "--image-report-delay=0s")
    world.add_pod(OLD)
    await asyncio.sleep(1)
    world.add_node()
    await until(lambda: listed(world) == [OLD], 20)


@simulated
async def test_a_copy_of_a_real_node_may_list_an_image_with_null_names(world):
    """A real kubelet lists one so while containerd removes it."""
    copied = [{"names": None, "sizeBytes": 900}, {"names": [LARGE], "sizeBytes": 700}]
    catalog = world.write("node.json", {"kind": "Node", "status": {"images": copied}})
    await world.start(f"--image-catalog={catalog}")
    world.add_node(images=copied)
    world.add_node("b")
    await world.await_phase(world.add_pod(OLD))
    await world.await_phase(world.add_pod(LARGE, node="b"))
    await until(lambda: listed(world) == [OLD, LARGE] and world.node("b")["status"].get("images"))
    assert [image["sizeBytes"] for image in world.node("b")["status"]["images"]] == [700]
    assert world.node()["status"]["images"][1:] == [{"names": [], "sizeBytes": 900}, copied[1]]
