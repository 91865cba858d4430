"""The realistic profile, faults on demand and Stages on top of the kubelet, on the real server."""

import json

import pytest

import kwokfast
from kwokfast.config.load import load_config
from tests.support.stages import stage
from tests.support.waiting import eventually
from tests.support.world import condition, kill, logged

REALISTIC = ("--profile=realistic", "--image-pull-latency=0s", "--image-pull-bandwidth=0")
REALISTIC += ("--image-connection-bandwidth=0", "--image-unpack-rate=0")


def order(world, name, text):
    world.api.merge(
        f"{world.pods}/{name}", {"metadata": {"annotations": {"kwokfast.io/containers": text}}}
    )


def first(world, name):
    return world.pod(name)["status"]["containerStatuses"][0]


def test_any_flag_beats_the_profile_and_beside_kwok_it_leaves_the_kubelet_out():
    given = {"profile": ["realistic"], "admit_pods": ["false"]}
    settings = load_config(given, {"KWOKFAST_IMAGE_PULL_LATENCY": "3s"}).settings
    assert (settings.admit_pods, settings.image_pull_latency, settings.simulate_probes) == (
        False,
        3,
        True,
    )
    beside = load_config({"profile": ["realistic"], "images_only": ["true"]}, {})
    assert beside.index.pulls.has_limits and not beside.settings.simulate_probes
    with pytest.raises(kwokfast.ConfigError, match="--read-commands needs the built-in kubelet"):
        load_config({"read_commands": ["true"], "enable_crds": ["Stage"]}, {})


def test_faults_act_live_in_the_default_profile_and_outlast_a_kill(world):
    world.add_node()
    controller = world.start("--max-container-restart-period=100ms")
    rule = {"action": "Restart", "exitCodes": {"operator": "In", "values": [42]}}
    own = {
        "name": "c0",
        "image": "r.io/app:1",
        "restartPolicy": "Never",
        "restartPolicyRules": [rule],
    }
    name, slow = world.add_pod(containers=[own]), world.add_pod()
    world.await_phase(name)
    order(world, name, "c0: {exitCode: 42, times: 3}")
    eventually(lambda: first(world, name)["restartCount"] == 3 and first(world, name)["ready"])
    order(world, name, "c0: {redy: false}")
    assert (
        "did you mean 'ready'?"
        in eventually(lambda: logged(controller, "bad annotation"))[0]["problem"]
    )
    order(world, name, json.dumps({"c0": {"oom": True}}))
    world.await_phase(name, "Failed")

    world.await_phase(slow)
    order(world, slow, "c0: {stopTime: 1h}")
    world.api.merge(f"{world.pods}/{slow}", {"metadata": {"finalizers": ["example.com/hold"]}})
    world.api.delete(f"{world.pods}/{slow}", gracePeriodSeconds=3)
    world.annotate({"kwokfast.io/pressure": "disk, pid", "kwokfast.io/presure": "x"})
    eventually(lambda: condition(world.node(), "PIDPressure")["status"] == "True")
    assert any(
        "'kwokfast.io/pressure'?" in each["problem"]
        for each in logged(controller, "bad annotation")
    )
    kill(controller)
    world.start()
    assert (
        world.await_phase(slow, "Failed")["status"]["containerStatuses"][0]["state"]["terminated"][
            "exitCode"
        ]
        == 137
    )
    assert condition(world.node(), "DiskPressure")["reason"] == "KubeletHasDiskPressure"
    world.annotate({"kwokfast.io/pressure": None})
    eventually(lambda: condition(world.node(), "DiskPressure")["status"] == "False")


def add_mounting_pod(world, **source):
    container = {"name": "c", "image": "r.io/app:1"}
    container["volumeMounts"] = [{"name": "v", "mountPath": "/v"}]
    return world.add_pod(containers=[container], volumes=[{"name": "v"} | source])


def test_pods_wait_for_their_config_of_which_only_metadata_is_read(world):
    world.add_node()
    world.start(*REALISTIC)
    mounting = add_mounting_pod(world, configMap={"name": "settings"})
    reading = world.add_pod(
        containers=[
            {"name": "c", "image": "r.io/app:1", "envFrom": [{"secretRef": {"name": "key"}}]}
        ]
    )
    assert (
        'configmap "settings" not found'
        in eventually(lambda: world.events("FailedMount"))[0]["message"]
    )
    eventually(
        lambda: first(world, reading)["state"]["waiting"]["reason"] == "CreateContainerConfigError"
    )
    assert world.pod(mounting)["status"]["phase"] == "Pending"
    for kind, name in (("configmaps", "settings"), ("secrets", "key")):
        world.api.create(f"/api/v1/namespaces/{world.id}/{kind}", {"metadata": {"name": name}})
    world.await_phase(mounting), world.await_phase(reading)
    asked = [each for each in world.proxy.calls if "secrets" in each.path]
    assert len(asked) >= 3 and all(
        "PartialObjectMetadata" in each.headers["Accept"] for each in asked
    )


def test_without_the_right_to_list_secrets_no_pod_waits_for_one(world):
    world.add_node()
    resources = ["nodes", "nodes/status", "pods", "pods/status", "leases", "events"]
    token = world.token("kubelet", {"apiGroups": ["*"], "resources": resources, "verbs": ["*"]})
    server = {"server": world.api.url, "certificate-authority": str(world.api.pki / "ca.crt")}
    controller = world.start(*REALISTIC, kubeconfig=world.kubeconfig(server, {"token": token}))
    world.await_phase(add_mounting_pod(world, secret={"secretName": "absent"}))
    assert logged(controller, "cannot list secrets")


def test_a_pod_waits_until_its_device_claim_is_reserved_for_it(world):
    world.add_node()
    world.start(*REALISTIC)
    claims = f"/apis/resource.k8s.io/v1/namespaces/{world.id}/resourceclaims"
    request = {"name": "r", "exactly": {"deviceClassName": "gpu"}}
    world.api.create(
        claims, {"metadata": {"name": "gpus"}, "spec": {"devices": {"requests": [request]}}}
    )
    name = world.add_pod(resourceClaims=[{"name": "gpu", "resourceClaimName": "gpus"}])
    eventually(lambda: world.events("FailedPrepareDynamicResources"))
    pod = world.pod(name)
    assert pod["status"]["phase"] == "Pending"
    result = {"request": "r", "driver": "gpu.example.com", "pool": "p", "device": "d"}
    user = {"resource": "pods", "name": name, "uid": pod["metadata"]["uid"]}
    status = {"allocation": {"devices": {"results": [result]}}, "reservedFor": [user]}
    world.api.merge(f"{claims}/gpus/status", {"status": status})
    world.await_phase(name)


def test_a_hungry_pod_is_evicted_and_stays_there(world):
    world.add_node(capacity={"memory": "1Gi"})
    world.start(*REALISTIC)
    modest, hungry = world.add_pod(), world.add_pod()
    world.await_phase(modest), world.await_phase(hungry)
    world.api.merge(
        f"{world.pods}/{hungry}",
        {"metadata": {"annotations": {"kwok.x-k8s.io/usage-memory": "1Gi"}}},
    )
    assert world.await_phase(hungry, "Failed")["status"]["reason"] == "Evicted"
    eventually(lambda: condition(world.node(), "MemoryPressure")["status"] == "True")
    eventually(lambda: world.events("Evicted") and world.events("EvictionThresholdMet", "default"))
    assert world.pod(modest)["status"]["phase"] == "Running"


def test_stages_on_top_take_only_what_they_select_and_keep_it(world):
    chosen = [('.metadata.labels["scripted"]', "Exists"), (".status.phase", "In", "Pending")]
    scripted = stage(
        "unready", when=chosen, next={"statusTemplate": "phase: Running\nreason: Scripted"}
    )
    odd_node = stage(
        "odd",
        "Node",
        when=[('.metadata.labels["odd"]', "Exists")],
        next={"statusTemplate": "phase: Terminated"},
    )
    world.add_node(), world.add_node("odd", labels={"odd": "yes"})
    plain = world.add_pod()
    with world.running(f"--config={world.write('pods.yaml', scripted)}") as controller:
        assert (
            "--stage-scope=selected"
            in eventually(lambda: logged(controller, "no Stage selects a new pod"))[0]["msg"]
        )
    world.api.merge(f"{world.node_path('odd')}/status", {"status": {"conditions": None}})
    flags = f"--config={world.write('both.yaml', scripted, odd_node)}", "--stage-scope=selected"
    controller = world.start(*flags)
    name = world.add_pod(metadata={"labels": {"scripted": "yes"}})
    world.await_phase(plain), world.await_phase(name)
    eventually(lambda: world.node("odd")["status"]["phase"] == "Terminated")
    kill(controller)
    world.start(*flags)
    world.barrier()
    assert (
        "containerStatuses" not in world.pod(name)["status"]
        and "conditions" not in world.node("odd")["status"]
    )
    assert "annotations" not in world.pod(plain)["metadata"]
    world.api.delete(f"{world.pods}/{name}")
    eventually(lambda: world.pod(name) is None)
