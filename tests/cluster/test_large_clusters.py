"""A cluster just large enough to choose settings of its own."""

import json
import shutil

import pytest

from tests.support.api import Api
from tests.support.waiting import eventually
from tests.support.world import cli, condition

pytestmark = pytest.mark.slow
NODES = 2001
LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"


@pytest.fixture
def run(tmp_path):
    def command(*arguments):
        result = cli(*arguments, env={"XDG_STATE_HOME": str(tmp_path)})
        assert result.returncode == 0, result.stderr
        return result

    command.kubeconfig = tmp_path / "kwokfast/clusters/default/kubeconfig"
    yield command
    command("cluster", "down")


def durations(api):
    return [each["spec"]["leaseDurationSeconds"] for each in api.items(LEASES)]


def test_it_says_what_it_chose_writes_each_node_once_and_still_notices_one_that_is_down(run):
    assert "--node-lease-duration-seconds=400" in run("cluster", "up", f"--nodes={NODES}").stderr
    api, path = Api(run.kubeconfig), "/api/v1/nodes/node-7"
    assert durations(api) == [400] * NODES
    pod = {"nodeName": "node-7", "containers": [{"name": "a", "image": "r.io/a:1"}]}
    api.create("/api/v1/namespaces/default/pods", {"metadata": {"name": "web"}, "spec": pod})

    def pod_readiness():
        return condition(api.get("/api/v1/namespaces/default/pods/web"), "Ready")["status"]

    eventually(lambda: pod_readiness() == "True")
    down = {"metadata": {"annotations": {"kwokfast.io/state": "down"}}}
    api.request("PATCH", path, down, "application/merge-patch+json")
    # The real controller taints it, long before its own grace period of 500 s is over.
    eventually(
        lambda: len(api.get(path)["spec"]["taints"]) == 2 and pod_readiness() == "False", 120
    )
    others = [it for it in api.items("/api/v1/nodes") if it["metadata"]["name"] != "node-7"]
    writers = {it["manager"] for node in others for it in node["metadata"]["managedFields"]}
    assert writers == {"kwokfast"} and all(
        len(it["metadata"]["managedFields"]) == 1 for it in others
    )
    assert {(condition(it, "Ready")["status"], *it["spec"]) for it in others} == {("True",)}
    assert len({it["status"]["nodeInfo"]["machineID"] for it in others}) == NODES - 1
    run("cluster", "down", "--keep-data")
    assert "--node-monitor-grace-period=500s" in run("cluster", "up").stderr


def test_a_small_one_changes_its_settings_when_it_is_grown(run, tmp_path):
    assert "chosen" not in run("cluster", "up", "--nodes=2").stderr
    api, copy = Api(run.kubeconfig), shutil.copy(run.kubeconfig, tmp_path / "copy")
    assert durations(api) == [40, 40]
    grown = run("scale", "nodes", NODES - 2, "--name=more", f"--kubeconfig={copy}")
    assert "For up to 4,000 nodes" in grown.stderr
    eventually(lambda: durations(api) == [400] * NODES, 120)
    status = json.loads(run("cluster", "status", "-o", "json").stdout)
    assert status["sizing"]["nodes"] == 4000 and status["healthy"]
