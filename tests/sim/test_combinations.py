"""Any combination of features converges, under any order of faults. SIM_SEEDS=0-999 draws more."""

import asyncio
import json
import os
import re

import pytest

from tests.sim.expectations import check_addresses_are_unique, check_converged, nodes_up, pods_on
from tests.sim.loop import now, until
from tests.sim.scenario import Scenario
from tests.sim.tables import filled_tables
from tests.sim.world import simulated

FIRST, LAST = map(int, os.environ.get("SIM_SEEDS", "0-59").split("-"))


@pytest.mark.parametrize("seed", range(FIRST, LAST + 1))
@simulated
async def test_features_combine(world, seed, monkeypatch):
    monkeypatch.setattr("kwokfast.kube.rounds._LOADED_WRITES", 2)
    if seed % 4 == 1:
        monkeypatch.setattr("kwokfast.kubelet.controller.parts._STATUS_WORKERS", 3)
    print(scenario := Scenario(world, seed))
    await scenario.begin()
    for _ in range(2):
        await scenario.churn(steps=50)
        await settle(scenario)
        check_addresses_are_unique(world.objects)
        await check_usage(scenario)
    assert not await writes_within(world, 40)
    if "collection" not in scenario.features:
        for process in list(world.processes):
            await world.stop(process)
            await world.start(*process.flags, skew=process.skew)
        assert not await writes_within(world, 20)
    check_converged(scenario)
    if "events" in scenario.features and scenario.mode == "kubelet":
        assert "Started" in {event["reason"] for event in world.objects.all("events")}
    await check_nothing_is_left(world)


async def settle(scenario):
    """Wait until the cluster is right, and has been quiet for longer than any timer of ours."""
    deadline = now() + 900
    while True:
        scenario.bind_claims()
        scenario.supply()
        if not await writes_within(scenario.world, 45) or now() > deadline:
            scenario.bind_claims()
            try:
                return check_converged(scenario)
            except (AssertionError, LookupError):
                if now() > deadline:
                    raise


async def writes_within(world, seconds):
    since = now()
    await asyncio.sleep(seconds)
    return [call for call in world.server.writes("(?!leases).*", since) if not is_heartbeat(call)]


def is_heartbeat(call):
    status = call.body.get("status", {}) if call.resource == "nodes" else {}
    conditions = status["conditions"] if status.keys() == {"conditions"} else [{}]
    return all(each.keys() == {"type", "lastHeartbeatTime"} for each in conditions)


async def check_usage(scenario):
    for node in nodes_up(scenario) if "usage" in scenario.features else ():
        name = node["metadata"]["name"]
        (process,) = [
            process
            for process in scenario.world.processes
            if process.parts.shared.client.fence.open
            and process.parts.server.usage._lookup.is_up(name)
        ]
        running = [
            pod["metadata"]["name"]
            for pod in pods_on(scenario.objects, node)
            if pod["status"]["phase"] == "Running"
        ]
        summary = json.loads(await process.get(f"/stats/nodes/{name}/stats/summary"))
        used = {it["podRef"]["name"]: it["memory"]["workingSetBytes"] for it in summary["pods"]}
        assert sorted(used) == running
        page = await process.get(f"/metrics/nodes/{name}/own")
        listed = re.findall(r'^bytes\{pod="(.*)"\} ([1-9].*)', page, re.MULTILINE)
        assert {pod: round(float(value)) for pod, value in listed} == used


async def check_nothing_is_left(world):
    assert all(filled_tables(process.parts) for process in world.processes)
    others = (
        "configmaps",
        "secrets",
        "resourceclaims",
        "persistentvolumeclaims",
        "persistentvolumes",
    )
    for resource in ("nodes", "pods", *others):
        for key in list(world.objects.stored[resource]):
            world.objects.patch(resource, key, {"metadata": {"finalizers": None}})
            if key in world.objects.stored[resource]:
                world.objects.delete(resource, key)

    def is_empty():
        assert [filled_tables(process.parts) for process in world.processes] == [{}] * len(
            world.processes
        )
        return True

    await until(is_empty, seconds=70, step=5)
