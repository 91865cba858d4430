"""Boot, set-up and downloads take minutes, and each must outlast a kill at any moment."""

import asyncio
import gc
import json
import weakref

import pytest

from kwokfast.kube.objects.accessors import is_ready
from kwokfast.kubelet.pods.explain.forecast import Forecast
from tests.sim.loop import now, until
from tests.sim.world import FAKE, simulated
from tests.support.studies import HEAD

GPU, CNI, ORDERS = "nvidia.com/gpu", "cni.example/not-ready", "kwokfast.io/containers"
GROUP = {
    "nodeSelector": "pool=gpu",
    "boot": "3m",
    "setup": [
        {"podSelector": "app=driver", "resources": [GPU]},
        {"podSelector": {"app": "cni"}, "taints": [CNI]},
    ],
}
STORE = {"name": "s3", "bandwidth": "1G", "connectionBandwidth": "100M", "latency": "1s"}
WEIGHTS = {"name": "llama", "size": "40G", "from": "s3", "connections": 4, "cache": "node"}
PROFILES = ["--profile=instant", "--simulate-sync-loop"]


def catalog(world, **fields):
    document = HEAD | {"kind": "ImageCatalog", "stores": [STORE]} | fields
    return f"--image-catalog={world.write('catalog.yaml', document)}"


def add_gpu_node(world, name="a", notes=None, **status):
    metadata = {"name": name, "annotations": FAKE | (notes or {}), "labels": {"pool": "gpu"}}
    status = {"capacity": {GPU: "8"}, "allocatable": {GPU: "7"}} | status
    spec = {"taints": [{"key": "own", "effect": "NoSchedule"}]}
    world.objects.create("nodes", "", {"metadata": metadata, "spec": spec, "status": status})


def offered(node):
    amounts = (node["status"].get(part, {}).get(GPU) for part in ("capacity", "allocatable"))
    return is_ready(node), *amounts, [each["key"] for each in node["spec"]["taints"]]


def add_told(world, name, node="a", labels=None, **orders):
    specs = {it: {"name": it, "image": "r.io/app:1"} for it in ("init", "app")}
    metadata = {"annotations": {ORDERS: json.dumps(orders)}, "labels": labels or {}}
    more = {"initContainers": [specs["init"]]} if "init" in orders else {}
    return world.add_pod(name=name, node=node, metadata=metadata, containers=[specs["app"]], **more)


async def seconds_until(condition, began):
    await until(condition, 3000, 0.1)
    return now() - began


async def restart(world):
    (process,) = world.processes
    await world.stop(process, kill=True)
    await world.start(*process.flags)


async def ask(world, name):
    def note():
        return world.pod(name)["metadata"]["annotations"]["kwokfast.io/explain"]

    world.patch_pod(name, {"metadata": {"annotations": {"kwokfast.io/explain": "?"}}})
    await until(lambda: note() != "?", 5, 0.01)
    return json.loads(note())


@pytest.mark.parametrize("killed_at", [None, 0.001, 100, 185, 230])
@simulated
async def test_a_node_boots_and_then_waits_for_each_set_up_pod(world, killed_at):
    await world.start(catalog(world, nodeGroups=[GROUP]))
    began = now()
    add_gpu_node(world)
    world.add_node("plain")
    add_told(world, "cni", labels={"app": "cni"}, app={"startTime": "20s"})
    add_told(world, "driver", labels={"app": "driver"}, app={"startTime": "90s"})
    gpus = {"requests": {GPU: "1"}}
    world.add_pod(name="early", containers=[{"name": "c", "image": "r.io/a:1", "resources": gpus}])
    if killed_at:
        asyncio.get_running_loop().call_later(killed_at, asyncio.ensure_future, restart(world))
    await asyncio.sleep(30)
    assert is_ready(world.node("plain"))
    assert offered(world.node()) == (False, None, None, ["own", CNI])
    for wanted, seconds in (
        ((True, None, None, ["own", CNI]), 180),
        ((True, None, None, ["own"]), 200),
        ((True, "8", "7", ["own"]), 270),
    ):
        assert world.phase("early") == "Pending"
        took = await seconds_until(lambda wanted=wanted: offered(world.node()) == wanted, began)
        assert took == pytest.approx(seconds + 0.7, abs=0.8)
    await world.await_phase("early", seconds=1)
    # What has been released stays so.
    world.delete_pod("driver")
    since = now()
    await restart(world)
    await asyncio.sleep(20)
    assert offered(world.node()) == (True, "8", "7", ["own"])
    assert all(
        it.body["status"].keys() == {"conditions"} for it in world.server.writes("nodes", since)
    )


@simulated
async def test_a_copy_of_a_node_starts_anew_and_one_that_already_ran_is_left_alone(world):
    add_gpu_node(world, "old")
    plain = await world.start()
    await until(lambda: is_ready(world.node("old")))
    await world.stop(plain)
    await world.start(catalog(world, nodeGroups=[GROUP]))
    add_gpu_node(world, "half-way")
    await asyncio.sleep(200)
    assert offered(world.node("old")) == (True, "8", "7", ["own"])
    model, began = world.node("half-way"), now()
    add_gpu_node(world, "copy", model["metadata"]["annotations"], **model["status"])
    for name in ("cni", "driver"):
        world.add_pod(node="copy", metadata={"labels": {"app": name}})
    await asyncio.sleep(1)
    took = await seconds_until(
        lambda: offered(world.node("copy")) == (True, "8", "7", ["own"]), began
    )
    assert took == pytest.approx(180.5, abs=1)


@pytest.mark.parametrize("profile", PROFILES)
@simulated
async def test_a_download_ends_an_init_container_and_delays_any_other(world, profile):
    for name in "abc":
        world.add_node(name)
    await world.start(catalog(world), profile)
    began, slack = now(), 0.3 if "instant" in profile else 5
    add_told(world, "first", init={"download": WEIGHTS}, app={"startTime": "30s"})
    add_told(world, "sharing", init={"download": WEIGHTS})
    add_told(world, "own", "b", app={"download": WEIGHTS | {"cache": "none"}, "startTime": "60s"})
    # 40 GB on four connections of 100 MB/s, after a second.
    for name, seconds in (("sharing", 101), ("first", 131), ("own", 161)):
        took = await seconds_until(lambda name=name: is_ready(world.pod(name)), began)
        assert seconds - 0.3 <= took <= seconds + slack
    for name in ("first", "sharing"):
        world.delete_pod(name)
    await restart(world)
    began = now()
    add_told(world, "cached", init={"download": WEIGHTS})
    assert await seconds_until(lambda: is_ready(world.pod("cached")), began) <= slack
    assert is_ready(world.pod("own")) and world.node()["metadata"]["annotations"]["kwokfast.io/cached-downloads"] == "llama"  # fmt: skip


@pytest.mark.parametrize(("killed_at", "seconds"), [(50, 211), (120, 161)])
@simulated
async def test_a_kill_loses_only_a_download_that_has_not_ended(world, killed_at, seconds):
    world.add_node()
    await world.start(catalog(world))
    began = now()
    add_told(world, "p", app={"download": WEIGHTS | {"cache": "none"}, "startTime": "60s"})
    await asyncio.sleep(killed_at)
    await restart(world)
    took = await seconds_until(lambda: is_ready(world.pod("p")), began)
    assert took == pytest.approx(seconds, abs=0.5)


@simulated
async def test_nodes_share_a_store_and_a_deleted_pod_gives_its_share_back(world):
    world.add_node("warm")
    for number in range(5):
        world.add_node(f"n{number}")
    preload = [{"downloads": ["llama"], "nodeSelector": "kubernetes.io/hostname=warm"}]
    await world.start(catalog(world, preload=preload))
    await asyncio.sleep(1)
    began = now()
    for node in ("warm", *(f"n{number}" for number in range(5))):
        add_told(world, node, node, init={"download": WEIGHTS})
    await world.await_phase("warm", seconds=1)
    await asyncio.sleep(began + 101 - now())
    world.delete_pod("n4", 30)
    # 100 s at a fifth of the store, and the other 20 GB at a quarter.
    assert await seconds_until(lambda: is_ready(world.pod("n0")), began) == pytest.approx(
        181, abs=0.3
    )


@pytest.mark.parametrize("profile", PROFILES)
@simulated
async def test_a_probe_kills_a_container_that_downloads_for_too_long(world, profile):
    world.add_node()
    await world.start(catalog(world), profile, "--simulate-probes")
    probe = {"tcpSocket": {"port": 1}, "periodSeconds": 10, "failureThreshold": 5}
    containers = [{"name": "app", "image": "r.io/app:1", "startupProbe": probe}]
    metadata = {"annotations": {ORDERS: json.dumps({"app": {"download": WEIGHTS}})}}
    world.add_pod(name="p", metadata=metadata, containers=containers)
    await asyncio.sleep(20)
    answer = await ask(world, "p")
    assert answer["readyIn"] is None and "its startup probe has failed" in str(answer["steps"])
    await asyncio.sleep(300)
    (status,) = world.pod("p")["status"]["containerStatuses"]
    assert status["restartCount"] >= 3 and not status["ready"]


@simulated
async def test_a_job_runs_after_its_download_and_fails_if_it_is_cut_short(world):
    world.add_node()
    await world.start(catalog(world))
    orders = {"app": {"download": WEIGHTS | {"cache": "none"}, "runTime": "20s"}}
    metadata = {"annotations": {ORDERS: json.dumps(orders)}, "finalizers": ["example.com/hold"]}
    spec = {"containers": [{"name": "app", "image": "r.io/app:1"}], "restartPolicy": "Never"}
    began = now()
    for name in ("whole", "cut"):
        world.add_pod(name=name, metadata=metadata, **spec)
    await asyncio.sleep(10)
    world.delete_pod("cut", 30)
    took = await seconds_until(lambda: world.phase("whole") == "Succeeded", began)
    assert (took, world.phase("cut")) == (pytest.approx(121, abs=0.3), "Failed")


@pytest.mark.parametrize("profile", ["--profile=instant", "--profile=realistic"])
@simulated
async def test_an_explanation_names_the_pull_ahead_and_its_time_comes_true(world, profile):
    world.add_node()
    images = [{"names": ["r.io/big:1"], "size": "6G"}, {"names": ["r.io/app:1"], "size": "1G"}]
    await world.start(catalog(world, images=images), profile, "--image-pull-bandwidth=100M")
    world.add_pod("r.io/big:1", name="hog")
    await asyncio.sleep(5)
    add_told(world, "p", init={"download": WEIGHTS}, app={"startTime": "30s"})
    promised, whys = [], []
    while not is_ready(world.pod("p")):
        await asyncio.sleep(9.7)
        if not is_ready(world.pod("p")):
            answer = await ask(world, "p")
            promised.append(now() + answer["readyIn"])
            whys.append(answer["why"])
            if answer["readyIn"] < 10:
                await until(lambda: is_ready(world.pod("p")), 20, 0.05)
    assert promised == pytest.approx([now()] * len(promised), abs=0.5)
    # An exit takes a moment to show, and one question may fall into it.
    assert [why for why in dict.fromkeys(whys) if "init is still running" not in why] == [
        "Its pull of r.io/app:1 is queued behind r.io/big:1 for default/hog.",
        "It is pulling r.io/app:1.",
        "Its container init is downloading llama (37.3 GiB) from s3.",
        "Its container app runs, and is still starting up.",
    ]


@simulated
async def test_a_bad_annotation_gets_one_event_even_while_events_are_off(world):
    world.add_node()
    await world.start(catalog(world))
    add_told(world, "slip", app={"exitcode": 1})
    add_told(world, "store", app={"download": WEIGHTS | {"from": "s4"}})
    world.add_pod(name="key", metadata={"annotations": {"kwokfast.io/runtime": "1s"}})
    await world.await_phase("slip", "store", "key")
    world.patch_pod("slip", {"metadata": {"labels": {"touched": "yes"}}})
    await asyncio.sleep(1)
    await restart(world)
    await asyncio.sleep(5)
    told = [(it["involvedObject"]["name"], it["message"]) for it in world.objects.all("events")]
    assert [(name, message.rpartition("; ")[2]) for name, message in told] == [
        ("key", "did you mean 'kwokfast.io/run-time'?"),
        ("slip", "did you mean 'exitCode'?"),
        ("store", "did you mean 's3'?"),
    ]


@pytest.mark.parametrize("profile", ["--profile=realistic", "--simulate-probes"])
@simulated
async def test_a_forecast_names_the_probe_that_kills_a_container(world, profile):
    world.add_node()
    await world.start(profile, catalog(world))
    probe = {"httpGet": {"port": 8000}, "initialDelaySeconds": 120, "periodSeconds": 5}
    orders = {"app": {"download": {"size": "32G", "from": "s3"}}}
    container = {"name": "app", "image": "r.io/app:1", "livenessProbe": probe}
    metadata = {"annotations": {ORDERS: json.dumps(orders)}}
    await world.await_phase(world.add_pod(name="llm", metadata=metadata, containers=[container]))
    answer = await ask(world, "llm")
    ends = [what for _, what in answer["steps"] if what != "app starts"]
    assert set(ends) == {"app is killed, as its liveness probe has failed"}
    assert answer["readyIn"] is None


@simulated
async def test_a_question_copies_no_idle_node_and_keeps_nothing(world, monkeypatch):
    forecasts, sizes, begin = [], [], Forecast.__init__

    def note(forecast, *arguments):
        begin(forecast, *arguments)
        forecasts.append(weakref.ref(forecast))
        sizes.append(forecast._store.counts())

    monkeypatch.setattr(Forecast, "__init__", note)
    await world.start("--image-pull-bandwidth=10M", catalog(world))
    for name in "abcdef":
        world.add_node(name)
    await world.await_phase(*[world.add_pod(node=name) for name in "abcdef"], seconds=600)
    add_told(world, "other", node="b", app={"download": WEIGHTS})
    await world.await_phase(add_told(world, "llm", app={"download": WEIGHTS}))
    gc.disable()
    try:
        assert (await ask(world, "llm"))["readyIn"] > 1000
        assert [forecast() for forecast in forecasts] == [None]
    finally:
        gc.enable()
    assert (sizes[0]["nodes"], sizes[0]["pods"], sizes[0]["downloads"]) == (2, 1, 2)


@pytest.mark.parametrize("change", ["selector mended", "step removed", "catalog removed", "left"])
@simulated
async def test_what_a_set_up_holds_back_is_released_whatever_becomes_of_its_step(world, change):
    def group(selector):
        step = {"podSelector": selector, "taints": [CNI], "resources": [GPU]}
        return catalog(world, nodeGroups=[{"nodeSelector": "pool=gpu", "setup": [step]}])

    process = await world.start(group("app=typo"))
    add_gpu_node(world)
    await until(lambda: offered(world.node()) == (True, None, None, ["own", CNI]))
    if change == "left":
        world.objects.patch("nodes", ("", "a"), {"metadata": {"labels": {"pool": "other"}}})
    else:
        await world.stop(process)
        flags = {
            "selector mended": lambda: [group("app=cni")],
            "step removed": lambda: [catalog(world, nodeGroups=[{"nodeSelector": "pool=gpu", "boot": "1s"}])],
            "catalog removed": list,
        }  # fmt: skip
        await world.start(*flags[change]())
    if change == "selector mended":
        await asyncio.sleep(60)
        assert offered(world.node()) == (True, None, None, ["own", CNI])
        add_told(world, "cni", labels={"app": "cni"})
    await until(lambda: offered(world.node()) == (True, "8", "7", ["own"]))
