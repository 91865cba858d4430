"""Pod IPs in ranges that run out."""

import asyncio
from unittest import mock

import pytest

from kwokfast.logs import log
from tests.sim.expectations import check_addresses_are_unique
from tests.sim.loop import until
from tests.sim.scenario import STATE
from tests.sim.world import simulated

TWO_ADDRESSES = {"podCIDRs": ["10.0.0.0/30"]}
JOB = {"ownerReferences": [{"apiVersion": "batch/v1", "kind": "Job"}]}


async def fill_and_queue(world, waiters):
    """Return two pods that have node a's addresses, and some that wait, in order."""
    world.add_node("a", spec=TWO_ADDRESSES)
    await world.start()
    await world.await_phase(*(holders := [world.add_pod(), world.add_pod()]))
    waiting = []
    for _ in range(waiters):
        waiting.append(world.add_pod())
        await asyncio.sleep(1)
    assert {world.phase(pod) for pod in waiting} == {"Pending"}
    return holders, waiting


@simulated
async def test_a_free_address_passes_over_a_waiter_that_is_deleted_at_that_moment(world):
    holders, (first, second, third) = await fill_and_queue(world, 3)
    world.delete_pod(holders[0])
    world.delete_pod(first)
    await world.await_phase(second, seconds=1)
    assert world.phase(third) == "Pending"


@simulated
async def test_a_waiter_whose_node_is_down_keeps_no_address_from_others(world):
    holders, waiting = await fill_and_queue(world, 2)
    world.annotate({STATE: "down"})
    world.add_node("b", spec=TWO_ADDRESSES)
    world.delete_pod(holders[0])
    await asyncio.sleep(1)
    await world.await_phase(other := world.add_pod(node="b"), seconds=1)
    assert world.pod(other)["status"]["podIP"].startswith("10.0.0.")
    # The range is now one that nodes share, so nobody waits for it any more.
    world.annotate({STATE: None})
    await world.await_phase(*waiting, seconds=1)
    check_addresses_are_unique(world.objects)


@simulated
async def test_a_job_of_more_pods_than_addresses_ends_and_each_pod_shows_its_own(world):
    world.add_node(spec={"podCIDRs": ["10.0.0.0/24"]})
    await world.start("--job-run-time=1s")
    pods = [world.add_pod(metadata=JOB, restartPolicy="Never") for _ in range(300)]
    await world.await_phase(*pods, phase="Succeeded", seconds=5)
    assert all(world.pod(pod)["status"]["podIP"].startswith("10.0.0.") for pod in pods)


@pytest.mark.parametrize(
    ("cidr", "spare"), [("10.0.0.1/24", "100."), ("fd01::/120", "fd00:100:64:")]
)
@simulated
async def test_a_range_that_nodes_share_goes_on_elsewhere_with_one_warning(world, cidr, spare):
    for name in "abc":
        world.add_node(name)
    await world.start(f"--cidr={cidr}")
    with mock.patch.object(log, "warning") as warned:
        pods = [world.add_pod(node="abc"[number % 3]) for number in range(300)]
        await world.await_phase(*pods)
    check_addresses_are_unique(world.objects)
    assert sum(world.pod(pod)["status"]["podIP"].startswith(spare) for pod in pods) == 300 - 254
    assert [each.kwargs["range"][:4] for each in warned.call_args_list] == [cidr[:4]]


@simulated
async def test_an_address_of_another_shards_pod_is_given_out_once_that_pod_has_ended(world):
    for number in range(8):
        world.add_node(f"n{number}")
    alone = await world.start("--cidr=10.0.0.0/28")
    await world.await_phase(
        *(old := [world.add_pod(node=f"n{number % 8}") for number in range(14)])
    )
    await world.stop(alone)
    shards = [
        await world.start("--cidr=10.0.0.0/28", "--shard-count=2", f"--shard-index={index}")
        for index in (0, 1)
    ]
    await world.await_phase(*[world.add_pod(node=f"n{number}") for number in range(8)])
    check_addresses_are_unique(world.objects)
    assert any(each.parts.shared.pod_ips._of_other_shards for each in shards)
    for pod in old:
        world.patch_pod(pod, {"status": {"phase": "Failed"}})
    await until(lambda: not any(each.parts.shared.pod_ips._of_other_shards for each in shards))
    await world.await_phase(*(new := [world.add_pod(node=f"n{number}") for number in range(6)]))
    assert all(world.pod(pod)["status"]["podIP"].startswith("10.0.0.") for pod in new)
