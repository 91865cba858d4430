"""Leases that others hold, over minutes and with clocks that differ."""

import asyncio

import pytest

from tests.sim.loop import now, until
from tests.sim.objects import timestamp
from tests.sim.world import FAKE, simulated

KEY = ("kube-node-lease", "a")


def lease(world):
    return world.objects.stored["leases"][KEY]


def give_lease(world, holder, skew=0.0, metadata=None, **spec):
    spec |= {
        "holderIdentity": holder,
        "leaseDurationSeconds": 40,
        "renewTime": timestamp(now() + skew),
    }
    world.objects.create(
        "leases", KEY[0], {"metadata": {"name": "a"} | (metadata or {}), "spec": spec}
    )


async def renew(world, times, skew=0.0):
    """As a kubelet does: it changes nothing but the time."""
    for _ in range(times):
        await asyncio.sleep(10)
        world.objects.patch("leases", KEY, {"spec": {"renewTime": timestamp(now() + skew)}})


@pytest.mark.parametrize("mode", ["--images-only", "--images-only=false"])
@pytest.mark.parametrize("skew", [-3600, -45, 45])
@simulated
async def test_a_live_real_node_is_left_alone_whatever_its_clock_even_if_it_then_falters(
    world, skew, mode
):
    world.add_node(annotations={})
    world.add_pod()
    give_lease(world, "a", skew)
    await world.start("--manage-all-nodes", mode)
    await renew(world, 10, skew)
    await asyncio.sleep(300)
    assert world.server.writes(".*") == []


REAL = {"osImage": "Ubuntu 24.04", "containerRuntimeVersion": "containerd://2.1", "bootID": "x"}
CHOICES = ["--manage-all-nodes", "--manage-single-node=a", "--manage-nodes-with-label-selector=!x"]


@pytest.mark.parametrize("mode", ["--images-only", "--images-only=false"])
@pytest.mark.parametrize("choice", CHOICES)
@pytest.mark.parametrize("sign", ["its nodeInfo", "its lease"])
@simulated
async def test_a_real_node_that_is_switched_off_is_left_alone_until_it_is_called_fake(
    world, sign, choice, mode
):
    world.add_node(annotations={}, nodeInfo=REAL if sign == "its nodeInfo" else {})
    if sign == "its lease":
        give_lease(world, "a")
    world.add_pod()
    world.delete_pod(world.add_pod(), grace=30)
    await world.start(choice, mode)
    await asyncio.sleep(600)
    assert world.server.writes(".*") == []
    world.annotate(FAKE)
    await until(lambda: world.node()["status"]["images"])


@pytest.mark.parametrize("given", [{}, {"osImage": "Ubuntu"}, {"osImage": "Ubuntu", "bootID": "x"}])
@simulated
async def test_what_we_write_into_a_node_never_makes_it_look_real(world, given):
    world.add_node(annotations={}, nodeInfo=given)
    first = await world.start("--manage-all-nodes")
    await world.await_phase(world.add_pod())
    await world.stop(first)
    await world.start("--manage-all-nodes")
    await world.await_phase(world.add_pod())


@pytest.mark.parametrize("holder", ["a", "kwok-1"])
@pytest.mark.parametrize("skew", [-3600, 3600])
@simulated
async def test_a_lease_runs_out_once_it_has_been_still_for_its_duration(world, holder, skew):
    world.add_node()
    theirs = {"labels": {"team": "a"}, "annotations": {"note": "b"}}
    give_lease(world, holder, skew, theirs, leaseTransitions=2, acquireTime=timestamp(0))
    await world.start("--manage-all-nodes")
    began = now()
    await until(lambda: lease(world)["spec"]["holderIdentity"] == "kwokfast")
    assert 39.9 < now() - began < 41
    await asyncio.sleep(30)
    metadata, spec = lease(world)["metadata"], lease(world)["spec"]
    assert (spec["leaseTransitions"], spec["acquireTime"]) == (3, timestamp(0))
    assert (metadata["labels"], metadata["annotations"]["note"]) == ({"team": "a"}, "b")


@simulated
async def test_a_kubelet_that_comes_to_a_node_of_ours_gets_it_for_good(world):
    world.add_node(annotations={})
    first = await world.start("--manage-all-nodes")
    await world.await_phase(world.add_pod())
    await renew(world, 3)
    returned = now()
    world.add_pod()
    await renew(world, 6)
    await world.stop(first)
    await world.start("--manage-all-nodes")
    await renew(world, 6)
    assert world.server.writes(".*", returned) == []


@simulated
async def test_a_second_process_writes_no_pod_twice_and_takes_over_if_the_first_dies(world):
    nodes = [f"n{number}" for number in range(20)]
    for name in nodes:
        world.add_node(name)
    first = await world.start()
    await asyncio.sleep(33)
    await world.start()
    await asyncio.sleep(11)
    await world.await_phase(*[world.add_pod(node=name) for name in nodes])
    await asyncio.sleep(100)
    assert len(world.server.writes("pods")) == len(nodes)
    await world.stop(first, kill=True)
    await world.await_phase(*[world.add_pod(node=name) for name in nodes], seconds=31)


@simulated
async def test_a_standby_waits_for_the_duration_that_the_leader_wrote(world):
    leader = await world.start("--leader-elect")
    await until(lambda: leader.parts.shared.client.fence.open)
    await world.stop(leader, kill=True)
    (key,) = world.objects.stored["leases"]
    world.objects.patch("leases", key, {"spec": {"leaseDurationSeconds": 60}})
    standby, began = await world.start("--leader-elect"), now()
    await until(lambda: standby.parts.shared.client.fence.open, seconds=65)
    assert now() - began > 59


@simulated
async def test_a_shards_lease_that_lost_its_label_keeps_its_one_leader(world):
    world.add_node()
    leader = await world.start("--leader-elect")
    await world.await_phase(world.add_pod())
    standby = await world.start("--leader-elect")
    (key,) = (key for key in world.objects.stored["leases"] if key[0] == "kube-system")
    labels = world.objects.get("leases", key)["metadata"]["labels"]
    world.objects.patch("leases", key, {"metadata": {"labels": None}})
    await asyncio.sleep(60)
    assert [each.parts.shared.client.fence.open for each in (leader, standby)] == [True, False]
    assert world.objects.get("leases", key)["metadata"]["labels"] == labels
