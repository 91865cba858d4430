"""Whole sets of Stages. They are our own, and use what kwok's and other projects' sets use."""

from pathlib import Path

import yaml

from tests.support.waiting import eventually
from tests.support.world import complaints, condition, logged

SETS = Path(__file__).parents[1] / "fixtures/stages"
SOON = {"example.com/delay": "10ms"}
JOB = [{"apiVersion": "batch/v1", "kind": "Job", "name": "j", "uid": "u"}]


def flags(*names):
    return [f"--config={SETS / name}.yaml" for name in names]


def phases(world, pod):
    return [write.json["status"]["phase"] for write in world.proxy.writes(f"{pod}/status")]


def test_live_stages_with_a_configuration_for_a_cluster(world, stage_crd):
    stage_crd()
    for name in ("nodes", "pods"):
        for document in yaml.safe_load_all((SETS / f"{name}.yaml").read_text()):
            world.api.create("/apis/kwok.x-k8s.io/v1alpha1/stages", document)
    world.add_node()
    controller = world.start(*flags("configuration"), "--manage-all-nodes=false", "-v", "INFO")
    world.await_ready()
    job = world.add_pod(metadata={"annotations": SOON, "ownerReferences": JOB})
    assert world.await_phase(job, "Succeeded")["status"]["podIP"].startswith("10.7.0.")
    eventually(lambda: phases(world, job) == ["Pending", "Running", "Succeeded"])
    world.await_tags("r.io/app:1")
    assert len(logged(controller, "documents have no effect without --")) == 2


def test_pods_are_prepared_run_fail_and_go_past_their_finalizers(world):
    world.add_node()
    controller = world.start(*flags("nodes", "pods"))
    init = [{"name": "init", "image": "r.io/init:1"}]
    pod = world.add_pod(initContainers=init, metadata={"annotations": SOON})
    lost = {"labels": {"chaos": "yes"}, "annotations": SOON | {"example.com/phase": "Unknown"}}
    unknown = world.add_pod(metadata=lost | {"finalizers": ["example.com/other"]})
    failing = world.add_pod(metadata=lost | {"annotations": SOON})
    assert "terminated" in world.await_phase(pod)["status"]["initContainerStatuses"][0]["state"]
    found = world.await_phase(unknown, "Unknown")
    assert (condition(found, "Ready")["status"], found["status"]["hostIP"]) == (
        "False",
        "127.0.0.1",
    )
    world.await_phase(failing, "Failed")
    world.await_tags("r.io/app:1", "r.io/init:1")
    for name in (pod, unknown, failing):
        world.api.delete(f"{world.pods}/{name}", gracePeriodSeconds=3600)
    eventually(lambda: not world.api.items(world.pods) and world.events("Prepared"))
    assert complaints(controller) == []


def test_nodes_get_an_agents_condition_or_fail(world):
    world.add_node(labels={"agent": "yes"})
    world.add_node("b", labels={"broken": "Overheated"})
    world.start(*flags("nodes"))
    assert eventually(lambda: condition(world.node(), "example.com/Agent"))["reason"] == "Installed"
    assert condition(world.node(), "Ready")["status"] == "True"
    eventually(lambda: condition(world.node("b"), "Ready")["reason"] == "Overheated")


def test_a_claim_gets_a_volume_that_goes_with_it(full_world):
    world = full_world  # only the controller-manager binds and releases
    world.start(*flags("volumes"))
    claims = f"/api/v1/namespaces/{world.id}/persistentvolumeclaims"
    spec = {
        "storageClassName": "staged",
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": "1Gi"}},
    }
    uid = world.api.create(claims, {"metadata": {"name": "c"}, "spec": spec})["metadata"]["uid"]
    eventually(lambda: world.api.get(f"{claims}/c")["status"]["phase"] == "Bound")
    volume = f"/api/v1/persistentvolumes/for-{uid}"
    assert world.api.get(volume)["spec"]["capacity"] == {"storage": "1Gi"}
    world.api.delete(f"{claims}/c")
    eventually(lambda: world.api.find(volume) is None)
