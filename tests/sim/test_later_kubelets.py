"""What a kubelet does from Kubernetes 1.35 on. It is from the source, as no such server is at hand."""

import asyncio
import itertools
import json

import pytest

from tests.sim.loop import until
from tests.sim.world import simulated
from tests.support.world import condition

RULE = {"action": "RestartAllContainers", "exitCodes": {"operator": "In", "values": [88]}}


def versions_of(world, name):
    return [pod for _, _, pod in world.objects.history["pods"] if pod["metadata"]["name"] == name]


@pytest.mark.parametrize(
    ("version", "started", "features", "is_early"),
    [
        ("v1.34.3", "Started container c0", None, False),
        ("v1.35.0", "Container started", None, False),
        ("v1.36.1-eks-1", "Container started", ["RestartAllContainersOnContainerExits"], True),
    ],
)
@simulated
async def test_it_follows_the_servers_version(world, version, started, features, is_early):
    world.server.version = version
    world.add_node()
    await world.start("--profile=realistic")
    await world.await_phase(name := world.add_pod(), seconds=600)
    await until(lambda: started in [it["message"] for it in world.objects.all("events")])
    assert world.node()["status"].get("declaredFeatures") == features
    first = next(it for it in versions_of(world, name) if "startTime" in it["status"])
    assert condition(first, "PodReadyToStartContainers")["status"] == str(is_early)


@pytest.mark.parametrize("version", ["v1.35.0", "v1.36.0"])
@simulated
async def test_a_pod_shows_the_sum_of_its_resources(world, version):
    def container(name, cpu):
        resources = {"requests": {"cpu": cpu, "memory": "1Mi"}, "limits": {"memory": "2Mi"}}
        return {"name": name, "image": "r.io/a:1", "resources": resources}

    world.server.version = version
    world.add_node()
    await world.start()
    spec = {"containers": [container("a", "1"), container("b", "250m")], "overhead": {"cpu": "5m"}}
    requests = {"cpu": "1255m", "memory": "2048Ki"}
    sums = [{"requests": requests, "limits": {"memory": "4096Ki"}}, requests]
    for _ in range(3):  # the later ones start from a template
        await world.await_phase(name := world.add_pod(**spec))
        status = world.pod(name)["status"]
        shown = [status.get("resources"), status.get("allocatedResources")]
        assert shown == (sums if version == "v1.36.0" else [None, None])


@pytest.mark.parametrize("profile", ["instant", "realistic"])
@pytest.mark.parametrize("policy", ["Never", "Always"])
@simulated
async def test_an_exit_restarts_the_whole_pod_in_its_order(world, profile, policy):
    world.add_node()
    await world.start(f"--profile={profile}")
    told = {
        "init": {"exitCode": 0, "runTime": "5s"},
        "failing": {"exitCode": 88, "runTime": "30s", "times": 2},
    }
    failing = {
        "name": "failing",
        "image": "r.io/a:1",
        "restartPolicy": policy,
        "restartPolicyRules": [RULE],
    }
    name = world.add_pod(
        metadata={"annotations": {"kwokfast.io/containers": json.dumps(told)}},
        restartPolicy=policy,
        initContainers=[{"name": "init", "image": "r.io/a:1"}],
        containers=[failing, {"name": "other", "image": "r.io/a:1"}],
    )
    await asyncio.sleep(900)
    statuses = [it["status"] for it in versions_of(world, name) if "podIP" in it["status"]]
    each_one = [[*it["initContainerStatuses"], *it["containerStatuses"]] for it in statuses]
    assert [it["restartCount"] for it in each_one[-1]] == [2, 2, 2]
    assert {it["lastState"]["terminated"]["reason"] for it in each_one[-1]} == {
        "RestartingAllContainers"
    }
    assert not any(
        "running" in init["state"] and "running" in other["state"] for init, _, other in each_one
    )
    flips = (condition({"status": it}, "AllContainersRestarting")["status"] for it in statuses)
    assert [it for it, _ in itertools.groupby(flips)] == ["False", "True", "False", "True", "False"]
    assert len({it["podIP"] for it in statuses}) == 1
    assert condition(world.pod(name), "Ready")["status"] == "True"
