"""Eviction takes minutes, and its order shows best on a clock that can jump."""

import asyncio
import itertools

import pytest

from tests.sim.loop import until
from tests.sim.server import Fate
from tests.sim.world import simulated
from tests.support.port import document
from tests.support.stages import stage

USES, REALISTIC = "kwok.x-k8s.io/usage-memory", "--profile=realistic"


def add(world, name, uses="1Mi", request=None, image="r.io/app:1", **spec):
    resources = {"requests": {"memory": request}} if request else {}
    containers = [{"name": "c", "image": image, "resources": resources}]
    return world.add_pod(
        name=name, metadata={"annotations": {USES: uses}}, containers=containers, **spec
    )


def shows(world, kind):
    return {each["type"]: each["status"] for each in world.node()["status"]["conditions"]}[
        kind
    ] == "True"


def evicted(world):
    history = (pod for _, _, pod in world.objects.history["pods"])
    return list(
        dict.fromkeys(
            it["metadata"]["name"] for it in history if it["status"].get("reason") == "Evicted"
        )
    )


@simulated
async def test_memory_is_reclaimed_in_the_kubelets_order_and_no_further(world):
    world.add_node(capacity={"memory": "10Gi"}, allocatable={"memory": "10140Mi"})
    process = await world.start(REALISTIC)
    await world.await_phase(
        add(world, "within", "2Gi", "3Gi", priority=-5),
        add(world, "slightly-over", "1Gi", "900Mi"),
        add(world, "well-over", "2Gi", "1Gi"),
        add(world, "important", "2Gi", priority=9),
        add(world, "critical", "2Gi", priority=2_000_000_000),
    )
    world.patch_pod("critical", {"metadata": {"annotations": {USES: "5Gi"}}})
    await until(lambda: len(evicted(world)) == 1)
    await world.stop(process, kill=True)
    await world.start(REALISTIC)
    await asyncio.sleep(240)
    assert evicted(world) == ["well-over", "slightly-over"] and shows(world, "MemoryPressure")
    status = world.pod("slightly-over")["status"]
    assert status["message"] == (
        "The node was low on resource: memory. Threshold quantity: 100Mi, available: 0. "
        "Container c was using 1Gi, request is 900Mi, has larger consumption of memory. "
    )
    assert {"DisruptionTarget": "TerminationByKubelet"}.items() <= {
        it["type"]: it.get("reason") for it in status["conditions"]
    }.items()
    await until(lambda: not shows(world, "MemoryPressure"), seconds=70)


@simulated
async def test_a_full_disk_loses_unused_images_first_and_then_pods_with_theirs(world):
    images = [{"match": "r.io/*", "size": "3Gi"}]
    catalog = world.write(
        "c", {"apiVersion": "kwokfast.io/v1alpha1", "kind": "ImageCatalog", "images": images}
    )
    flags = REALISTIC, f"--image-catalog={catalog}", "--eviction-pressure-transition-period=20s"
    flags += ("--image-unpacked-ratio=0",)
    world.add_node(capacity={"ephemeral-storage": "10Gi"})
    process = await world.start(*flags)

    async def run(name, **spec):
        await world.await_phase(add(world, name, image=f"r.io/{name}:1", **spec), seconds=200)

    await run("done", restartPolicy="Never")
    world.patch_pod("done", {"metadata": {"annotations": {"kwokfast.io/run-time": "1s"}}})
    await world.await_phase("done", phase="Succeeded")
    await run("low", priority=1)
    await run("high", priority=9)
    await until(lambda: shows(world, "DiskPressure"))
    await world.await_phase(add(world, "late"), phase="Failed")
    await until(lambda: not shows(world, "DiskPressure"))
    assert evicted(world) == ["late"]
    await run("third", priority=5)
    await asyncio.sleep(100)
    await world.stop(process, kill=True)
    await world.start(*flags)
    await asyncio.sleep(100)
    listed = {each["names"][-1] for each in world.node()["status"]["images"]}
    assert (evicted(world), listed) == (["late", "low"], {"r.io/high:1", "r.io/third:1"})
    assert not shows(world, "DiskPressure")
    versions = (node["status"].get("images") or () for _, _, node in world.objects.history["nodes"])
    has_it = ("r.io/done:1" in (each["names"][-1] for each in it) for it in versions)
    assert [key for key, _ in itertools.groupby(has_it)] == [False, True, False]


@simulated
async def test_a_leak_is_killed_when_it_reaches_the_limit(world):
    usage = {"memory": {"expression": 'Quantity("1Mi") * (pod.SinceSecond() / 1.0)'}}
    rule = {
        "apiVersion": "kwok.x-k8s.io/v1alpha1",
        "kind": "ClusterResourceUsage",
        "metadata": {"name": "leak"},
    }
    world.add_node()
    await world.start(
        "--enable-eviction",
        f"--config={world.write('u', rule | {'spec': {'usages': [{'usage': usage}]}})}",
    )
    containers = [
        {"name": "c", "image": "r.io/app:1", "resources": {"limits": {"memory": "100Mi"}}}
    ]
    name = world.add_pod(containers=containers, restartPolicy="Never")
    await asyncio.sleep(95)
    assert world.phase(name) == "Running"
    await world.await_phase(name, phase="Failed", seconds=16)


@simulated
async def test_steady_probes_cost_no_timer_and_no_write(world):
    world.add_node()
    # At a kubelet's pace each failure has an Event, which tests/real counts.
    process = await world.start(REALISTIC, "--simulate-sync-loop=false")
    probes = {
        f"{kind}Probe": {"tcpSocket": {"port": 1}, "periodSeconds": 1}
        for kind in ("startup", "readiness", "liveness")
    }
    failing = {"readinessProbe": {"exec": {"command": ["false"]}}}
    for fields in (probes, failing):
        await world.await_phase(
            world.add_pod(containers=[{"name": "c", "image": "r.io/app:1"} | fields])
        )
    await asyncio.sleep(5)
    assert [record.work for record in process.parts.shared.pods.pods.values()] == [None, None]
    before = len(world.server.writes("pods|events"))
    await asyncio.sleep(600)
    assert len(world.server.writes("pods|events")) == before


@pytest.mark.parametrize(("why", "seconds"), [("disregarded", 2), ("staged", 2), ("forbidden", 45)])
@simulated
async def test_a_pod_that_cannot_be_evicted_shields_no_other(world, why, seconds):
    idle = stage(
        when=[('.metadata.labels["staged"]', "Exists")], next={"statusTemplate": "message: m"}
    )
    world.add_node(capacity={"memory": "10Gi"})
    await world.start(
        "--enable-eviction",
        "--disregard-status-with-label-selector=disregarded",
        "--stage-scope=selected",
        f"--config={world.write('stages.yaml', idle)}",
    )
    await world.await_phase(add(world, "first", "4Gi", priority=-1), add(world, "second", "4Gi"))
    world.patch_pod("first", {"metadata": {"labels": {why: "yes"}}})
    if why == "forbidden":
        world.server.fate = lambda call: Fate(status=403) if "first" in call.path else None
    world.patch_pod("second", {"metadata": {"annotations": {USES: "7Gi"}}})
    assert await until(lambda: evicted(world), seconds) == ["second"]


@simulated
async def test_usage_that_reads_the_node_counts_towards_limits_and_eviction(world, capfd):
    usage = {
        "cpu": {"expression": 'node.status.allocatable["cpu"] / 10.0'},
        "memory": {"expression": 'node.status.allocatable["memory"] * 0.6'},
    }
    rule = document("ClusterResourceUsage", usages=[{"usage": usage}])
    sizes = {"cpu": "4", "memory": "10Gi"}
    world.add_node(capacity=sizes, allocatable=sizes)
    await world.start("--enable-eviction", f"--config={world.write('u', rule)}")
    limited = [{"name": "c", "image": "r.io/app:1", "resources": {"limits": {"memory": "5Gi"}}}]
    await world.await_phase(
        name := world.add_pod(containers=limited, restartPolicy="Never"), phase="Failed"
    )
    assert "OOMKilled" in str(world.pod(name)["status"])
    await world.await_phase(world.add_pod(name="low", priority=1))
    world.add_pod(name="high", priority=2)
    assert await until(lambda: evicted(world)) == ["low"]
    assert "bad usage" not in capfd.readouterr().err


@simulated
async def test_a_pull_that_fills_the_disk_is_noticed_though_no_pod_changes(world):
    images = [{"names": ["r.io/big:1"], "size": "95Gi"}, {"names": ["r.io/gone:1"], "failure": {}}]
    catalog = {"apiVersion": "kwokfast.io/v1alpha1", "kind": "ImageCatalog", "images": images}
    world.add_node()
    await world.start(
        REALISTIC,
        f"--image-catalog={world.write('catalog.yaml', catalog)}",
        "--image-pull-latency=1h",
        "--node-status-report-frequency=24h",
    )
    world.add_pod("r.io/big:1", "r.io/gone:1")
    await until(lambda: world.node()["status"].get("images") or shows(world, "DiskPressure"), 7000)
    await until(lambda: shows(world, "DiskPressure"), 5)


@pytest.mark.parametrize("capacity", ["1Gi", "8Gi", "9Gi"])
@simulated
async def test_pods_may_use_all_that_is_allocatable_whatever_the_capacity(world, capacity):
    world.add_node(capacity={"memory": capacity}, allocatable={"memory": "8Gi"})
    await world.start(REALISTIC)
    await world.await_phase(add(world, "fits", "8Gi", "8Gi"))
    await asyncio.sleep(120)
    assert evicted(world) == [] and not shows(world, "MemoryPressure")
    add(world, "more", "1Gi")
    await until(lambda: evicted(world) == ["more"], 120)
