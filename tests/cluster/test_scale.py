import json

import pytest

from tests.support.waiting import eventually
from tests.support.world import cli, condition, kubectl


@pytest.fixture
def scale(world):
    return lambda *arguments: cli("scale", *arguments, "--kubeconfig", world.api.kubeconfig)


def names(world, path):
    return sorted(item["metadata"]["name"] for item in world.api.items(path))


def test_nodes_come_and_go_and_only_ours_are_removed(world, scale):
    world.api.create("/api/v1/nodes", {"metadata": {"name": "node-real"}})
    assert scale("nodes", 4, "--zones=2", "--gpus=8", "--label=tier=gpu").returncode == 0
    node = world.api.get("/api/v1/nodes/node-3")
    assert (
        node["metadata"]["labels"].items()
        >= {
            "tier": "gpu",
            "topology.kubernetes.io/zone": "zone-1",
            "kubernetes.io/hostname": "node-3",
        }.items()
    )
    assert node["status"]["allocatable"]["nvidia.com/gpu"] == "8"
    assert node["spec"]["taints"][0]["key"] == "kwok.x-k8s.io/node"
    assert "0 created, 3 removed" in scale("nodes", 1).stdout
    assert names(world, "/api/v1/nodes") == ["node-0", "node-real"]


def test_a_name_that_is_somebody_elses_is_not_taken_over(world, scale):
    world.api.create("/api/v1/nodes", {"metadata": {"name": "node-0"}})
    result = scale("nodes", 2)
    assert result.returncode == 1 and "node-0 exists and is not ours" in result.stderr
    assert scale("nodes", 0).returncode == 0
    assert names(world, "/api/v1/nodes") == ["node-0"]


def test_a_live_node_serves_as_a_template_without_its_identity(world, scale):
    live = world.add_node(
        labels={"rack": "r"},
        spec={"podCIDR": "10.1.0.0/24", "providerID": "cloud://1"},
        capacity={"cpu": "4"},
    )
    live["metadata"]["labels"]["rack"] = "r-$(INDEX)"
    assert (
        scale("nodes", 2, "--name=copy", "--template", world.write("node.json", live)).returncode
        == 0
    )
    node = world.api.get("/api/v1/nodes/copy-1")
    assert (
        node["metadata"]["labels"]["rack"],
        node["spec"],
        node["status"]["capacity"]["cpu"],
    ) == ("r-1", {}, "4")


def test_pods_from_a_deployments_template_stay_on_fake_nodes(world, scale):
    other = world.add_pod()
    template = world.write(
        "app.yaml",
        "kind: Deployment\nspec: {template: {spec: {containers: [{name: web, image: 'r.io/web:$(INDEX)'}]}}}",
    )
    assert (
        scale(
            "pods", 3, "-n", world.id, "--name=web", "--gpus=1", "--template", template
        ).returncode
        == 0
    )
    spec = world.pod("web-2")["spec"]
    assert (spec["containers"][0]["image"], spec["nodeSelector"]) == (
        "r.io/web:2",
        {"type": "kwok"},
    )
    assert scale("pods", 0, "-n", world.id, "--name=web").returncode == 0
    assert names(world, world.pods) == [other]


def test_a_template_that_the_server_refuses_makes_nothing(world, scale):
    template = world.write(
        "pod.yaml", "kind: Pod\nspec: {containers: [{name: c, image: x}], nodeSelectr: {a: b}}"
    )
    result = scale("pods", 50, "-n", world.id, "--template", template)
    assert result.returncode == 1 and "nodeSelectr" in result.stderr
    assert names(world, world.pods) == []


def test_a_new_node_is_closed_to_pods_from_its_creation_until_it_is_ready(full_world):
    world, address = full_world, "/api/v1/nodes"
    since = world.api.get(address)["metadata"]["resourceVersion"]
    made = cli("scale", "nodes", 20, "--name", world.id, "--kubeconfig", world.api.kubeconfig)
    assert made.returncode == 0, made.stderr
    world.start("--node-ready-delay=1s")
    eventually(lambda: not any(it["spec"].get("taints") for it in world.api.items(address)))
    history = f"{address}?watch=true&timeoutSeconds=1&resourceVersion={since}"
    versions = [
        json.loads(it)["object"] for it in kubectl(world, "get", "--raw", history).splitlines()
    ]
    open_ones = [it for it in versions if not it["spec"].get("taints")]
    assert len({it["metadata"]["name"] for it in open_ones}) == 20
    assert {condition(it, "Ready")["status"] for it in open_ones} == {"True"}
