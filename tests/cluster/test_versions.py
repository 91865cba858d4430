"""A short suite on older Kubernetes. KUBERNETES_VERSIONS=1.30,1.31,1.32 runs it on others."""

import os

import pytest

import kwokfast
from kwokfast.cluster.runtime.binaries import installed_directory
from tests.support.api import Api
from tests.support.waiting import eventually
from tests.support.world import World, cli, condition, kubectl

# The oldest drops container resources. 1.33 keeps those, and drops observedGeneration.
VERSIONS = os.environ.get("KUBERNETES_VERSIONS", "1.29,1.33").split(",")


@pytest.fixture(scope="module", params=VERSIONS)
def older_api(request, fault_file):
    packages = [
        f"kubernetes-server {request.param}.*",
        f"kubernetes-client {request.param}.*",
        "etcd",
    ]
    assets = installed_directory(["kube-apiserver"], f"kubernetes-{request.param}", packages)
    flags = {"kwokfast": ["--manage-nodes-with-label-selector=type=kwok"]}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KUBEBUILDER_ASSETS", str(assets))
        with kwokfast.Cluster(kubelet=True, flags=flags) as cluster:
            patch.undo()
            api = Api(cluster.kubeconfig)
            assert api.get("/version")["gitVersion"].startswith(f"v{request.param}.")
            yield api


@pytest.fixture
def older(older_api, tmp_path):
    made = World(older_api, tmp_path)
    yield made
    made.close()


def test_a_deployment_and_a_job_run_with_usage_and_logs(older):
    assert cli("scale", "nodes", 2, "--kubeconfig", older.api.kubeconfig).returncode == 0
    kubectl(older, "create", "deployment", "web", "--image=r.io/web:1", "--replicas=3")
    kubectl(older, "create", "job", "once", "--image=r.io/job:1")
    kubectl(older, "rollout", "status", "deployment/web")
    kubectl(older, "wait", "--for=condition=complete", "job/once")
    assert "Started container web" in kubectl(older, "logs", "deployment/web")
    assert "node-1" in kubectl(older, "top", "nodes")
    kubectl(older, "delete", "deployment", "web", "--cascade=foreground")


def test_fields_that_the_server_drops_are_not_written_again(older):
    older.add_node()
    requests = {"requests": {"cpu": "100m"}}
    pod = older.add_pod(containers=[{"name": "c", "image": "r.io/app:1", "resources": requests}])
    for start in range(2):
        with older.running():
            assert condition(older.await_phase(pod), "Ready")["status"] == "True"
            older.api.merge(f"{older.pods}/{pod}", {"metadata": {"labels": {"start": str(start)}}})
            older.await_phase(older.add_pod())
            older.barrier()
    assert len(older.proxy.writes(f"{pod}/status", ok=False)) == 1


def test_a_resize_that_cannot_fit_is_refused_once_and_a_later_one_granted(older):
    if older.api.get("/version")["minor"] < "33":
        pytest.skip("in-place resize is on from 1.33")

    def ask(cpu):
        container = {"name": "c", "image": "r.io/app:1", "resources": {"requests": {"cpu": cpu}}}
        return {"containers": [container]}

    older.add_node(capacity={"cpu": "4"})
    older.start()
    older.await_phase(pod := older.add_pod(**ask("1")))
    older.api.strategic(f"{older.pods}/{pod}/resize", {"spec": ask("9")})
    eventually(lambda: condition(older.pod(pod), "PodResizePending")["reason"] == "Infeasible")
    older.api.strategic(f"{older.pods}/{pod}/resize", {"spec": ask("2")})
    older.await_pod(
        pod, lambda status: status["containerStatuses"][0]["allocatedResources"] == {"cpu": "2"}
    )
    assert len(older.proxy.writes(f"{pod}/status")) == 3


def test_a_field_whose_gate_is_turned_off_is_learnt_from_our_own_write(tmp_path):
    gates = "--feature-gates=InPlacePodVerticalScaling=false,PodObservedGenerationTracking=false"
    with kwokfast.Cluster(
        scheduler=False, controller_manager=False, flags={"kube-apiserver": [gates]}
    ) as cluster:
        world = World(Api(cluster.kubeconfig), tmp_path)
        with world.cleanup:
            world.add_node()
            world.start()
            world.await_phase(pod := world.add_pod())
            world.api.merge(f"{world.pods}/{pod}", {"metadata": {"labels": {"touched": "yes"}}})
            world.barrier()
            assert len(world.proxy.writes(f"{pod}/status", ok=False)) == 1
