"""A pod takes the room that another has just left."""

import asyncio

from tests.sim.loop import until
from tests.sim.server import Fate
from tests.sim.world import simulated

GPU = "nvidia.com/gpu"


def add_whole_node_pod(world, name):
    resources = {"requests": {GPU: "8"}}
    return world.add_pod(
        name=name, containers=[{"name": "c", "image": "r.io/app:1", "resources": resources}]
    )


@simulated
async def test_a_preempting_pod_gets_the_room_as_soon_as_its_victim_shows_as_ended(world):
    world.add_node(capacity={GPU: "8"})
    await world.start("--admit-pods")
    await world.await_phase(add_whole_node_pod(world, "victim"))
    world.server.fate = lambda call: Fate(to_client=2) if "victim" in call.path else None
    world.delete_pod("victim", grace=30)
    await world.await_phase("victim", phase="Succeeded")
    await world.await_phase(add_whole_node_pod(world, "urgent"), seconds=1)
    await world.await_phase(add_whole_node_pod(world, "too-many"), phase="Failed")


@simulated
async def test_a_pod_that_went_while_the_watch_was_down_takes_no_room(world):
    world.add_node(capacity={GPU: "8"})
    process = await world.start("--admit-pods")
    await world.await_phase(add_whole_node_pod(world, "victim"), *[world.add_pod() for _ in "abc"])
    process.access.disconnect()
    world.delete_pod("victim")
    add_whole_node_pod(world, "a-urgent")
    add_whole_node_pod(world, "b-too-many")
    world.objects.compact()
    world.server.page_size = 1
    world.server.fate = lambda call: Fate(to_client=1) if "continue" in call.query else None
    await asyncio.sleep(1)
    process.access.reachable = True
    await until(lambda: world.phase("b-too-many") == "Failed")
    await world.await_phase("a-urgent")


@simulated
async def test_a_label_and_a_taint_that_come_late_decide_who_is_admitted(world):
    world.add_node()
    await world.start("--admit-pods")
    await world.await_phase(world.add_pod())
    world.objects.patch("nodes", ("", "a"), {"metadata": {"labels": {"disk": "ssd"}}})
    await asyncio.sleep(1)
    await world.await_phase(world.add_pod(nodeSelector={"disk": "ssd"}))
    taint = {"key": "repair", "effect": "NoExecute"}
    world.objects.patch("nodes", ("", "a"), {"spec": {"taints": [taint]}})
    await asyncio.sleep(1)
    await world.await_phase(late := world.add_pod(), phase="Failed")
    assert world.pod(late)["status"]["reason"] == "TaintToleration"
