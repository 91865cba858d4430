"""A cold start on a real control plane, as `kwokfast explain` tells it."""

import re

from kwokfast.kube.objects.accessors import is_ready
from tests.support.waiting import eventually
from tests.support.world import cli

GPU, CNI = "nvidia.com/gpu", "cni.example/not-ready"


def add_pod(world, name, image, labels=None, gpus=None, **spec):
    resources = {"limits": {GPU: gpus}} if gpus else {}
    spec = {"containers": [{"name": "c", "image": image, "resources": resources}]} | spec
    world.api.create(world.pods, {"metadata": {"name": name, "labels": labels or {}}, "spec": spec})


def explain(world, name):
    result = cli("explain", f"{world.id}/{name}", "--kubeconfig", world.api.kubeconfig)
    assert result.returncode == 0, result
    return result.stdout


def test_each_stage_of_a_cold_start_is_explained(full_world):
    world = full_world
    setup = [{"podSelector": "app=driver", "resources": [GPU], "taints": [CNI]}]
    groups = [
        {"nodeSelector": "pool=gpu", "setup": setup},
        {"nodeSelector": "pool=slow", "boot": "1h"},
    ]
    driver = {"names": ["r.io/driver:1"], "size": "1M", "behaviour": {"startTime": "30m"}}
    big = ({"names": [f"r.io/{name}:1"], "size": "60G"} for name in ("hog", "model"))
    world.start(world.catalog(driver, *big, nodeGroups=groups), "--image-pull-bandwidth=100M")
    for name in ("gpu", "slow"):
        world.add_node(name, labels={"pool": name}, capacity={GPU: "8"}, conditions=[{"type": "Ready", "status": "False"}])  # fmt: skip
    eventually(lambda: is_ready(world.node("gpu")))
    here = {"nodeName": world.name("gpu")}
    add_pod(world, "driver", "r.io/driver:1", {"app": "driver"}, **here)
    add_pod(world, "model", "r.io/model:1", gpus="8")
    eventually(lambda: world.api.get(f"{world.pods}/driver")["status"]["phase"] == "Running")
    eventually(lambda: world.api.get(f"{world.pods}/model")["status"].get("conditions"))
    assert re.search(
        r"has no node yet. The scheduler says: 0/2 .*booting: 1, to be Ready in (1 h|5\d min).*"
        rf"waits for {world.id}/driver, which will be Ready in (29|30) min",
        explain(world, "model"),
        re.DOTALL,
    )

    add_pod(world, "hog", "r.io/hog:1", **here)
    told = {"kwokfast.io/containers": "c: {startTime: 0s}"}
    world.api.merge(f"{world.pods}/driver", {"metadata": {"annotations": told}})
    eventually(lambda: world.api.get(f"{world.pods}/model")["status"].get("startTime"))
    assert world.node("gpu")["status"]["allocatable"][GPU] == "8"
    assert re.search(
        rf"queued behind r.io/hog:1 for {world.id}/hog.*Ready in (19|20) min",
        explain(world, "model"),
        re.DOTALL,
    )
    assert "annotations" not in world.api.get(f"{world.pods}/model")["metadata"]
    assert explain(world, "driver") == f"{world.id}/driver is Ready.\n"
    world.annotate({"kwokfast.io/state": "down"}, "gpu")
    assert "That node is down" in explain(world, "model")
    absent = cli("explain", f"{world.id}/absent", "--kubeconfig", world.api.kubeconfig)
    assert absent.returncode == 1 and "not found" in absent.stderr
