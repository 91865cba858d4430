import pytest

from tests.support.waiting import eventually
from tests.support.world import cli, condition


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
    opened = set()
    for event in world.api.watch(address, since):
        if event["type"] != "BOOKMARK" and not (node := event["object"])["spec"].get("taints"):
            assert condition(node, "Ready")["status"] == "True"
            opened.add(node["metadata"]["name"])
        if len(opened) == 20:
            break
    assert len(opened) == 20


@pytest.fixture
def scale_elsewhere(world):
    """As on a cluster that kwokfast did not start."""
    return lambda *arguments: cli("scale", *arguments, "--kubeconfig", world.kubeconfig())


def test_nodes_are_tainted_on_somebodys_own_cluster_though_it_has_no_real_node(world, scale, scale_elsewhere):  # fmt: skip
    assert scale_elsewhere("nodes", 1, "--name=theirs").returncode == scale("nodes", 1).returncode == 0  # fmt: skip
    taints = [it["spec"].get("taints") for it in world.api.items("/api/v1/nodes")]
    assert taints == [None, [{"key": "kwok.x-k8s.io/node", "value": "fake", "effect": "NoSchedule"}]]  # fmt: skip


def test_a_templates_pods_cannot_land_on_real_nodes(world, scale_elsewhere):
    def make(name, **spec):
        pod = {"kind": "Pod", "spec": {"containers": [{"name": "c", "image": "a"}]} | spec}
        return scale_elsewhere("pods", 2, "-n", world.id, "--name", name, "--template", world.write("pod.yaml", pod))  # fmt: skip

    world.add_node("0")
    world.add_node("1", annotations={})
    assert make("linux", nodeSelector={"kubernetes.io/os": "linux"}).returncode == 0
    assert world.pod("linux-1")["spec"]["nodeSelector"] == {"kubernetes.io/os": "linux", "type": "kwok"}  # fmt: skip
    assert make("pinned", nodeName=world.name("0")).returncode == 0
    for spec in ({"nodeName": world.name("$(INDEX)")}, {"nodeName": "absent"}, {"nodeSelector": {"type": "web"}}):  # fmt: skip
        refused = make("never", **spec)
        assert refused.returncode == 2 and "remove that" in refused.stderr
    assert names(world, world.pods) == ["linux-0", "linux-1", "pinned-0", "pinned-1"]


@pytest.mark.parametrize(
    ("path", "spec"),
    [
        ("/api/v1/{}/services", {"selector": {"app": "web"}, "ports": [{"port": 80}]}),
        ("/apis/policy/v1/{}/poddisruptionbudgets", {"selector": {"matchExpressions": [{"key": "app", "operator": "Exists"}]}}),
    ],
)  # fmt: skip
def test_a_templates_labels_do_not_make_its_pods_somebodys_own_unasked(world, scale_elsewhere, path, spec):  # fmt: skip
    pod = {"kind": "Pod", "metadata": {"labels": {"app": "web"}}, "spec": {"containers": [{"name": "c", "image": "a"}]}}  # fmt: skip
    arguments = ("pods", 2, "-n", world.id, "--template", world.write("pod.yaml", pod))
    world.api.create(path.format(f"namespaces/{world.id}"), {"metadata": {"name": "real"}, "spec": spec})  # fmt: skip
    refused = scale_elsewhere(*arguments)
    assert refused.returncode == 2 and f"{world.id}/real would take these pods" in refused.stderr
    assert names(world, world.pods) == []
    assert scale_elsewhere(*arguments, "--label=app=web").returncode == 0
