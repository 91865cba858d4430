"""Real controllers and the real scheduler, on nodes that only kwokfast runs."""

import pytest

from tests.support.waiting import eventually
from tests.support.world import complaints, condition, kubectl


@pytest.fixture
def cluster(full_world):
    for node in "ab":
        full_world.add_node(node)
    full_world.controller = full_world.start(
        "--node-lease-duration-seconds=4", "--job-run-time=200ms"
    )
    eventually(
        lambda: all(
            condition(node := full_world.node(name), "Ready") and not node["spec"].get("taints")
            for name in "ab"
        )
    )
    return full_world


def create(world, kind, spec, group="apps", **pod):
    pod = {"containers": [{"name": "app", "image": "r.io/app:1"}]} | pod
    spec = {"template": {"metadata": {"labels": {"app": "x"}}, "spec": pod}} | spec
    if group == "apps":
        spec["selector"] = {"matchLabels": {"app": "x"}}
    path = f"/apis/{group}/v1/namespaces/{world.id}/{kind}"
    world.api.create(path, {"metadata": {"name": "x"}, "spec": spec})
    return f"{path}/x"


def ready_pods(world):
    pods = world.api.items(world.pods)
    return [
        pod
        for pod in pods
        if condition(pod, "Ready")["status"] == "True"
        and "deletionTimestamp" not in pod["metadata"]
    ]


@pytest.mark.parametrize("kind", ["deployments", "statefulsets", "daemonsets"])
def test_roll_out_scale_and_delete(cluster, kind):
    path = create(cluster, kind, {} if kind == "daemonsets" else {"replicas": 2})
    eventually(lambda: len(ready_pods(cluster)) == 2)
    kubectl(cluster, "set", "image", f"{kind}/x", "app=r.io/app:2")
    kubectl(cluster, "rollout", "status", f"{kind}/x")
    if kind == "daemonsets":
        cluster.add_node("c")
    else:
        cluster.api.merge(path, {"spec": {"replicas": 3}})
    eventually(
        lambda: (
            [pod["status"]["containerStatuses"][0]["image"] for pod in ready_pods(cluster)]
            == ["r.io/app:2"] * 3
        )
    )
    cluster.api.delete(path)
    eventually(lambda: cluster.api.items(cluster.pods) == [])
    assert complaints(cluster.controller, short_leases=True) == []


def test_a_job_completes_scales_and_is_deleted(cluster):
    sidecar = {"name": "side", "image": "r.io/side:1", "restartPolicy": "Always"}
    path = create(
        cluster,
        "jobs",
        {"completions": 4, "parallelism": 0},
        "batch",
        restartPolicy="Never",
        initContainers=[sidecar],
    )
    cluster.api.merge(path, {"spec": {"parallelism": 2}})
    eventually(lambda: condition(cluster.api.get(path), "Complete")["status"] == "True")
    assert ready_pods(cluster) == []
    assert [
        list(pod["status"]["initContainerStatuses"][0]["state"])
        for pod in cluster.api.items(cluster.pods)
    ] == [["terminated"]] * 4
    cluster.api.delete(path, propagationPolicy="Background")
    eventually(lambda: cluster.api.items(cluster.pods) == [])


def test_drain_and_debug(cluster):
    create(cluster, "deployments", {"replicas": 4})
    eventually(lambda: len(ready_pods(cluster)) == 4)
    kubectl(cluster, "drain", cluster.name("a"))
    pods = eventually(lambda: len(pods := ready_pods(cluster)) == 4 and pods)
    assert {pod["spec"]["nodeName"] for pod in pods} == {cluster.name("b")}
    kubectl(
        cluster,
        "debug",
        name := pods[0]["metadata"]["name"],
        "--image=r.io/debug:1",
        "--profile=general",
    )
    cluster.await_pod(
        name, lambda status: status["ephemeralContainerStatuses"][0]["state"]["running"]
    )


def test_a_down_nodes_pods_are_evicted_and_the_node_comes_back(cluster):
    impatient = [
        {
            "key": "node.kubernetes.io/unreachable",
            "operator": "Exists",
            "effect": "NoExecute",
            "tolerationSeconds": 0,
        }
    ]
    evicted, patient = cluster.add_pod(tolerations=impatient), cluster.add_pod()
    for name in (evicted, patient):
        cluster.await_phase(name)
    cluster.annotate({"kwokfast.io/state": "down"})
    eventually(lambda: cluster.pod(evicted)["metadata"]["deletionTimestamp"])
    eventually(lambda: condition(cluster.pod(patient), "Ready")["status"] == "False")
    cluster.annotate({"kwokfast.io/state": None})
    eventually(lambda: cluster.pod(evicted) is None and len(ready_pods(cluster)) == 1)


def test_after_a_blip_the_node_and_its_pods_come_back_unaided(cluster):
    cluster.await_phase(name := cluster.add_pod())
    cluster.proxy.fail(
        lambda call: (
            (call.method != "GET" and cluster.name("a") in call.path) or f"pods/{name}" in call.path
        ),
        503,
    )
    eventually(lambda: condition(cluster.pod(name), "Ready")["status"] == "False")
    assert condition(cluster.node(), "MemoryPressure")["status"] == "Unknown"
    cluster.proxy.rule = None
    eventually(lambda: len(ready_pods(cluster)) == 1 and not cluster.node()["spec"].get("taints"))
    assert condition(cluster.node(), "MemoryPressure")["status"] == "False"
