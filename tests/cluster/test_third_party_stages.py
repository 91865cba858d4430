"""Other projects' Stage files. With KWOK_BIN set, kwok itself is held to the same expectations."""

import os
import subprocess

import pytest

from tests.support.waiting import eventually
from tests.support.world import condition

SOON = {
    f"pod-{name}.stage.kwok.x-k8s.io/{kind}": "10ms"
    for name in ("complete", "delete")
    for kind in ("delay", "jitter-delay")
}


@pytest.fixture(params=["kwokfast", *(["kwok"] if os.environ.get("KWOK_BIN") else [])])
def play(request, world, corpus):
    def start(*patterns):
        patterns = ("kwok/node/fast/*.yaml", *patterns)
        flags = [
            f"--config={file}" for pattern in patterns for file in (corpus / "stages").glob(pattern)
        ]
        flags += [
            "--manage-all-nodes=true",
            "--node-ip=127.0.0.1",
            "--cidr=10.9.0.0/24",
            "--node-lease-duration-seconds=0",
        ]
        world.add_node(labels={"type": "kwok"})
        if request.param == "kwokfast":
            world.start(*flags)
        else:
            command = [os.environ["KWOK_BIN"], f"--kubeconfig={world.kubeconfig()}", *flags]
            process = world.cleanup.enter_context(
                subprocess.Popen(
                    command,
                    env={"HOME": str(world.folder), "KUBE_FEATURE_WatchListClient": "false"},
                )
            )
            world.cleanup.callback(process.kill)
        world.await_ready()

    return start


def phases(world, pod):
    return [write.json["status"]["phase"] for write in world.proxy.writes(f"{pod}/status")]


def test_knavigator_completes_any_ready_pod(world, play):
    play("kwok/pod/fast/pod-ready.yaml", "third-party/*knavigator*")
    world.await_phase(pod := world.add_pod(metadata={"annotations": SOON}), "Succeeded")
    eventually(lambda: phases(world, pod) == ["Running", "Succeeded"])


def test_karpenter_makes_a_pod_unhealthy_and_deletes_it_past_a_finalizer(world, play):
    play("third-party/*karpenter*")
    metadata = {
        "labels": {"kwok.x-k8s.io/stage": "unhealthy"},
        "annotations": SOON,
        "finalizers": ["example.com/x"],
    }
    pod = world.await_phase(name := world.add_pod(metadata=metadata), "Unknown")
    assert (condition(pod, "Ready")["status"], pod["status"]["hostIP"]) == ("False", "127.0.0.1")
    assert pod["status"]["podIP"].startswith("10.9.0.")
    world.api.delete(f"{world.pods}/{name}", gracePeriodSeconds=3600)
    eventually(lambda: world.pod(name) is None)


def test_the_node_readiness_controllers_stage_adds_its_condition(world, play):
    play("third-party/*node-readiness*")
    added = eventually(lambda: condition(world.node(), "security.node.x-k8s.io/SecurityAgentReady"))
    assert (added["status"], added["reason"]) == ("True", "SecurityAgentHealthy")
    assert condition(world.node(), "Ready")["status"] == "True"


def test_rbg_initialises_runs_and_deletes_a_pod(world, play):
    play("third-party/*rbg*")
    pod = world.await_phase(name := world.add_pod())
    assert (pod["status"]["podIP"], condition(pod, "Ready")["status"]) == ("10.0.0.1", "True")
    eventually(lambda: phases(world, name) == ["Pending", "Running"] and world.events("Scheduled"))
    world.api.delete(f"{world.pods}/{name}", gracePeriodSeconds=3600)
    eventually(lambda: world.pod(name) is None)
