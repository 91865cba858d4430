"""Nodes and leases under the built-in kubelet."""

import datetime

import pytest

import kwokfast
from tests.support.api import Api
from tests.support.waiting import eventually
from tests.support.world import (
    FAKE,
    LEASES,
    World,
    complaints,
    condition,
    fetch,
    free_port,
    kill,
    logged,
    tags,
)

QUICK = "--node-lease-duration-seconds=2"


def renewals(world, node="a"):
    return world.proxy.writes(f"leases/{world.name(node)}")


def await_renewals(world, count, node="a"):
    target = len(renewals(world, node)) + count
    eventually(lambda: len(renewals(world, node)) >= target)


def give_lease(world, node, holder, seconds):
    now = datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    spec = {"holderIdentity": holder, "leaseDurationSeconds": seconds, "renewTime": now}
    world.api.create(LEASES, {"metadata": {"name": world.name(node)}, "spec": spec})


def test_a_new_node_is_initialised_with_its_images_in_one_write(world):
    addresses = [
        {"type": "InternalIP", "address": "127.0.0.1"},
        {"type": "InternalIP", "address": "::1"},
    ]
    own = {"type": "Custom", "status": "True"}
    world.add_node(
        labels={"kubernetes.io/os": "windows"},
        capacity={"cpu": "4", "nvidia.com/gpu": "8"},
        addresses=addresses,
        conditions=[own],
    )
    world.add_pod()
    port = free_port()
    world.start(f"--node-port={port}")
    world.await_ready()
    world.barrier()
    node = world.node()
    status = node["status"]
    assert status["allocatable"] == {
        "cpu": "4",
        "nvidia.com/gpu": "8",
        "memory": "1Ti",
        "pods": "1M",
    }
    assert status["addresses"] == addresses
    assert node["metadata"]["labels"] == {
        "kubernetes.io/os": "windows",
        "kubernetes.io/arch": "amd64",
        "kubernetes.io/hostname": world.name("a"),
    }
    assert status["nodeInfo"]["kubeletVersion"] == world.api.get("/version")["gitVersion"]
    assert (tags(status["images"]), node["spec"], condition(node, "Custom")["status"]) == (
        ["r.io/app:1"],
        {},
        "True",
    )
    assert status["daemonEndpoints"]["kubeletEndpoint"]["Port"] == port
    assert fetch(f"http://127.0.0.1:{port}/healthz") == (200, "ok")
    assert len(world.proxy.writes(f"nodes/{world.name('a')}/", ok=False)) == 1


def test_an_old_heartbeat_is_renewed_and_nothing_else_moves(world):
    world.add_node()
    world.start()
    world.await_ready()
    before = condition(world.node(), "Ready")
    old = {"type": "Ready", "lastHeartbeatTime": "2020-01-01T00:00:00Z"}
    world.api.strategic(f"{world.node_path('a')}/status", {"status": {"conditions": [old]}})
    after = eventually(
        lambda: (now := condition(world.node(), "Ready"))["lastHeartbeatTime"] > "2021" and now
    )
    assert after | {"lastHeartbeatTime": ""} == before | {"lastHeartbeatTime": ""}


def test_pods_wait_for_the_nodes_ready_delay(world):
    world.add_node()
    pod = world.add_pod()
    world.start("--node-ready-delay=1s-2s")
    world.await_phase(pod)
    world.await_ready()
    first, second = world.proxy.writes("nodes/")
    assert first.json["status"]["conditions"][-1]["reason"] == "KubeletNotReady"
    assert world.proxy.writes("pods/")[0].json["status"].get("phase") is None
    assert second.json["status"]["conditions"][-1]["status"] == "True"


def test_a_node_annotated_later_is_adopted_with_its_pods_and_released_again(world):
    world.add_node(annotations={})
    world.add_node("b")
    pod = world.add_pod()
    world.start(QUICK)
    world.annotate(FAKE)
    world.await_ready()
    world.await_phase(pod)
    world.annotate({"kwok.x-k8s.io/node": None})
    world.barrier()
    await_renewals(world, 1, "b")
    count, late = len(renewals(world)), world.add_pod()
    await_renewals(world, 3, "b")
    assert (len(renewals(world)), world.pod(late)["status"]["phase"]) == (count, "Pending")


def test_the_pods_of_a_node_annotated_later_start_though_no_other_pod_changes(world):
    pod = world.add_pod()
    # This moves etcd's version past any that the server's cache of pods will hear of.
    world.add_node(annotations={})
    world.start()
    world.annotate(FAKE)
    world.await_phase(pod)
    lists = [call for call in world.proxy.calls if "spec.nodeName=" in str(call.query)]
    assert [call.status for call in lists] == [200]


def test_a_lease_is_owned_by_its_node_and_returns_when_either_is_deleted(world):
    uid = world.add_node()["metadata"]["uid"]
    controller = world.start(QUICK)
    await_renewals(world, 2)
    lease = world.lease()
    assert (lease["spec"]["holderIdentity"], lease["metadata"]["ownerReferences"][0]["uid"]) == (
        "kwokfast",
        uid,
    )
    assert "managedFields" not in lease["metadata"]
    world.api.delete(f"{LEASES}/{world.name('a')}")
    eventually(world.lease)
    world.api.delete(world.node_path("a"))
    uid = world.add_node()["metadata"]["uid"]
    eventually(lambda: world.lease()["metadata"]["ownerReferences"][0]["uid"] == uid)
    await_renewals(world, 2)
    assert complaints(controller, short_leases=True) == []


def test_a_re_created_node_keeps_its_lease_fresh_where_owners_may_not_be_changed(tmp_path):
    flags = {"kube-apiserver": ["--enable-admission-plugins=OwnerReferencesPermissionEnforcement"]}
    with kwokfast.Cluster(scheduler=False, controller_manager=False, flags=flags) as cluster:
        world = World(Api(cluster.kubeconfig), tmp_path)
        with world.cleanup:
            verbs = ["get", "list", "watch", "create", "update", "patch"]
            token = world.token("kubelet", {"apiGroups": ["*"], "resources": ["*"], "verbs": verbs})
            server = {
                "server": world.api.url,
                "certificate-authority": str(world.api.pki / "ca.crt"),
            }
            world.add_node()
            controller = world.start(QUICK, kubeconfig=world.kubeconfig(server, {"token": token}))
            world.await_ready()
            world.api.delete(world.node_path("a"))
            uid = world.add_node()["metadata"]["uid"]
            world.await_ready()
            renewed = world.lease()["spec"]["renewTime"]
            eventually(lambda: world.lease()["spec"]["renewTime"] > renewed)
            # As the garbage collector would.
            world.api.delete(f"{LEASES}/{world.name('a')}")
            assert eventually(world.lease)["metadata"]["ownerReferences"][0]["uid"] == uid
            assert [
                each
                for each in complaints(controller, short_leases=True)
                if "lease" in each.get("doing", "")
            ] == []


def test_a_settled_lease_is_renewed_no_more_often_than_a_quarter_of_its_duration(world):
    world.add_node()
    world.start(QUICK)
    await_renewals(world, 9)
    times = [write.at for write in renewals(world)[2:9]]
    assert (times[-1] - times[0]) / 6 > 0.4


def test_leases_go_on_while_every_status_write_hangs_and_one_lease_fails(world):
    for node in "abc":
        world.add_node(node)
    world.start(QUICK)
    world.await_ready(*"abc")
    gate = world.proxy.hold(
        lambda call: call.path.endswith(("/status", f"leases/{world.name('b')}"))
    )
    for _ in range(80):
        world.add_pod()
    eventually(lambda: sum("/status" in call.path for call in gate.held) >= 8)
    await_renewals(world, 3, "a")
    # A hung renewal is given up and tried again.
    eventually(lambda: sum("/leases/" in call.path for call in gate.held) >= 2)
    gate.opened.set()
    await_renewals(world, 4, "b")


def test_a_restart_after_kill_9_takes_over_at_once_and_writes_only_leases(world):
    world.add_node()
    specs = [
        {},
        {"initContainers": [{"name": "i", "image": "nginx"}]},
        {"readinessGates": [{"conditionType": "x"}]},
        {"hostNetwork": True},
    ]
    pods = [world.add_pod("nginx", f"r.io/x@sha256:{'a' * 64}", **spec) for spec in specs]
    invalid = world.add_pod("BAD")
    first = world.start("--node-lease-duration-seconds=3600")
    for pod in pods:
        world.await_phase(pod)
    world.await_pod(invalid, lambda status: status["containerStatuses"])
    world.await_ready()
    kill(first)
    assert len(world.proxy.writes("/status", ok=False)) == 6
    world.proxy.calls.clear()
    world.start("--node-lease-duration-seconds=3600")
    world.await_phase(world.add_pod("nginx", name="barrier"))
    world.barrier()
    assert [
        write.path
        for write in world.proxy.writes("/api/v1", ok=False)
        if "barrier" not in write.path
    ] == []


@pytest.mark.parametrize("choice", ["--manage-all-nodes", "--manage-nodes-with-label-selector=!x"])
@pytest.mark.parametrize("runtime", ["", "containerd://2.1"])
def test_a_real_kubelets_node_is_left_alone_in_every_mode(world, choice, runtime):
    world.add_node("real", annotations={}, nodeInfo={"containerRuntimeVersion": runtime})
    if not runtime:
        give_lease(world, "real", world.name("real"), 1)
    world.add_pod(node="real")
    for mode in ("--images-only", "--images-only=false"):
        with world.running(choice, mode) as controller:
            eventually(lambda: logged(controller, "it is a real kubelet's"))
            world.barrier()
    assert [
        write.path
        for write in world.proxy.writes(ok=False)
        if b"barrier" not in write.path.encode() + write.body
    ] == []


def test_a_running_kwoks_nodes_wait_for_expiry_with_one_warning(world):
    for node, seconds in (("a", 3600), ("b", 3600), ("c", 4)):
        world.add_node(node)
        give_lease(world, node, "kwok-controller-1", seconds)
    controller = world.start()
    world.await_ready("c")
    assert world.lease("c")["spec"]["holderIdentity"] == "kwokfast"
    assert "conditions" not in world.node("a")["status"]
    assert len(logged(controller, "--images-only")) == 1


def test_leases_can_be_turned_off(world):
    world.add_node()
    world.start("--node-lease-duration-seconds=0")
    world.await_ready()
    assert [call for call in world.proxy.calls if "leases" in call.path] == []


def test_a_down_node_gets_no_write_of_any_kind_until_it_returns(world):
    world.add_node()
    world.add_node("b")
    world.start(QUICK)
    world.await_ready()
    world.annotate({"kwokfast.io/state": "down"})
    world.barrier()
    await_renewals(world, 1, "b")
    world.proxy.calls.clear()
    pod = world.add_pod(name="waits")
    await_renewals(world, 3, "b")
    assert (
        world.proxy.writes(world.name("a"), ok=False) + world.proxy.writes("waits", ok=False) == []
    )
    world.annotate({"kwokfast.io/state": None})
    world.await_phase(pod)
    world.await_tags("r.io/app:1")
    await_renewals(world, 1)


def test_a_shutdown_fails_the_nodes_pods(world):
    world.add_node()
    pod = world.add_pod()
    world.start()
    world.await_phase(pod)
    world.barrier()
    world.annotate({"kwokfast.io/state": "shutdown"})
    failed = world.await_phase(pod, "Failed")
    assert condition(failed, "DisruptionTarget")["reason"] == "TerminationByKubelet"
    assert condition(world.node(), "Ready")["message"] == "node is shutting down"
    world.annotate({"kwokfast.io/state": None})
    world.await_ready()
    assert world.pod(pod)["status"] == failed["status"]


def test_an_extended_resources_allocatable_follows_its_capacity_also_across_a_restart(world):
    def amounts():
        return [
            world.node()["status"][part].get("x.io/gpu") for part in ("capacity", "allocatable")
        ]

    def set_capacity(amount):
        world.api.merge(
            f"{world.node_path('a')}/status", {"status": {"capacity": {"x.io/gpu": amount}}}
        )

    world.add_node()
    with world.running():
        world.await_ready()
        for amount in ("4", "8"):
            set_capacity(amount)
            eventually(lambda amount=amount: amounts() == [amount, amount])
    set_capacity(None)
    world.start()
    eventually(lambda: amounts() == [None, None])
    world.barrier()
    assert amounts() == [None, None]


def test_a_node_as_karpenters_kwok_provider_makes_it(world):
    taint = {"key": "karpenter.sh/unregistered", "effect": "NoExecute"}
    spec = {"providerID": f"kwok://{world.name('a')}", "taints": [taint]}
    allocatable = {
        "cpu": "15900m",
        "memory": "63Gi",
        "pods": "256",
        "x.io/gpu": "8",
        "ephemeral-storage": "20Gi",
    }
    # Its capacity is only what the pods that it was made for request.
    capacity = {"cpu": "2", "pods": "3", "x.io/gpu": "1"}
    world.add_node(
        spec=spec, capacity=capacity, allocatable=allocatable, phase="Pending", addresses=[]
    )
    world.start()
    world.await_ready()
    world.barrier()
    node = world.node()
    assert (node["spec"], node["status"]["phase"]) == (spec, "Running")
    assert (node["status"]["allocatable"], node["status"]["capacity"]) == (
        allocatable,
        allocatable | capacity,
    )
    assert len(world.proxy.writes(f"{world.name('a')}/status")) == 1


def test_a_node_as_cluster_autoscalers_kwok_provider_copies_it(world):
    world.add_node("model", spec={"podCIDR": "10.8.0.0/30"})
    world.start(f"--node-port={free_port()}")
    world.await_ready("model")
    model, name = world.node("model"), world.name("a")
    metadata = {part: model["metadata"][part] for part in ("labels", "annotations")} | {
        "name": name
    }
    world.api.create(
        "/api/v1/nodes",
        model | {"metadata": metadata, "spec": model["spec"] | {"providerID": f"kwok:{name}"}},
    )
    eventually(lambda: world.node()["metadata"]["labels"]["kubernetes.io/hostname"] == name)
    assert (
        f"/{name}/"
        in world.node()["metadata"]["annotations"]["metrics.k8s.io/resource-metrics-path"]
    )
    pods = [world.await_phase(world.add_pod(node=node)) for node in ("model", "a") * 2]
    assert len({pod["status"]["podIP"] for pod in pods}) == 4
    assert (
        eventually(world.lease)["metadata"]["ownerReferences"][0]["uid"]
        == world.node()["metadata"]["uid"]
    )


def test_a_disregarded_node_keeps_its_lease_and_images_and_a_disregarded_pod_is_untouched(world):
    world.add_node()
    world.start(
        "--disregard-status-with-annotation-selector=by=hand",
        "--disregard-status-with-label-selector=by=hand",
        QUICK,
    )
    world.await_ready()
    world.annotate({"by": "hand"})
    pressure = {"conditions": [{"type": "DiskPressure", "status": "True"}]}
    world.api.strategic(f"{world.node_path('a')}/status", {"status": pressure})
    spared = world.add_pod("r.io/spared:1", metadata={"labels": {"by": "hand"}})
    world.await_phase(world.add_pod())
    world.await_tags("r.io/spared:1", "r.io/app:1")
    await_renewals(world, 2)
    assert condition(world.node(), "DiskPressure")["status"] == "True"
    assert world.pod(spared)["status"]["phase"] == "Pending"
    world.annotate({"by": None})
    world.api.merge(f"{world.pods}/{spared}", {"metadata": {"labels": None}})
    eventually(lambda: condition(world.node(), "DiskPressure")["status"] == "False")
    world.await_phase(spared)
