"""What a cluster with long leases, or with too many for its server, needs of the kubelet."""

import asyncio
import re
from unittest import mock

import pytest

from kwokfast.kubelet.nodes import lease_load
from tests.sim.loop import now, until
from tests.sim.server import Fate
from tests.sim.world import simulated
from tests.support.world import condition

STATE = "kwokfast.io/state"


def readiness(world):
    return [condition(it, "Ready")["status"] for it in (world.node(), world.pod("web"))]


@simulated
async def test_a_node_that_stays_down_is_marked_with_its_pods_and_comes_back(world):
    world.add_node()
    world.add_pod(name="web")
    await world.start("--mark-silent-nodes-after=45s", "--node-lease-duration-seconds=3200")
    await world.await_phase("web")
    for state in ("down", None):
        world.annotate({STATE: state})
        await asyncio.sleep(40)
        assert readiness(world) == ["True", "True"]
    world.annotate({STATE: "down"})
    began = now()
    await until(lambda: readiness(world) == ["Unknown", "False"])
    assert now() - began == pytest.approx(45, abs=0.5)
    assert condition(world.node(), "DiskPressure")["reason"] == "NodeStatusUnknown"
    world.annotate({STATE: None})
    await until(lambda: readiness(world) == ["True", "True"])


@simulated
async def test_a_node_that_is_cordoned_while_down_is_still_marked(world):
    world.add_node()
    world.add_pod(name="web")
    await world.start("--mark-silent-nodes-after=45s", "--node-lease-duration-seconds=3200")
    await world.await_phase("web")
    world.annotate({STATE: "down"})
    await asyncio.sleep(10)
    world.objects.patch("nodes", ("", "a"), {"spec": {"unschedulable": True}})
    await until(lambda: readiness(world) == ["Unknown", "False"])


@simulated
async def test_heartbeats_come_as_often_as_asked(world):
    world.add_node()
    await world.start("--node-status-report-frequency=1000s")
    await asyncio.sleep(since := 10)
    since = now()
    await asyncio.sleep(4000)
    assert len(world.server.writes("nodes", since)) in (3, 4)


def serve_leases_at(world, rate):
    free_at = 0.0

    def fate(call):
        nonlocal free_at
        if call.resource == "leases" and call.method != "GET":
            free_at = max(free_at, now()) + 1 / rate
            return Fate(to_server=free_at - now())
        return None

    world.server.fate = fate


@simulated
async def test_too_many_renewals_bring_a_warning_whose_setting_ends_them(world):
    for number in range(300):
        world.add_node(f"n{number}")
    serve_leases_at(world, 15)
    with mock.patch.object(lease_load, "warn_sparingly") as warn:
        process = await world.start()
        # The first comes while new leases still take their share of the server.
        await until(lambda: warn.call_count > 1, 300)
        said = warn.call_args.kwargs
        assert said["needed"] == 30 and said["taken"] == pytest.approx(15, rel=0.3)
        await world.stop(process)
        warn.reset_mock()
        await world.start(re.search(r"--node-lease\S+\d", said["remedy"])[0])
        await asyncio.sleep(600)
        assert not warn.called


@simulated
async def test_an_outage_brings_no_such_warning(world):
    for number in range(50):
        world.add_node(f"n{number}")
    with mock.patch.object(lease_load, "warn_sparingly") as warn:
        process = await world.start()
        for is_reachable in (True, False, True):
            process.access.reachable = is_reachable
            await asyncio.sleep(60)
        assert not warn.called and len(world.server.writes("leases", now() - 10)) == 50
