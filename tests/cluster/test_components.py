"""The user's own programs in a local cluster."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import kwokfast
from kwokfast.cluster.runtime.probes import listens
from tests.support.api import Api
from tests.support.components import farm_kinds, operator, second_scheduler, webhook
from tests.support.studies import write
from tests.support.waiting import eventually
from tests.support.world import cli, condition

PODS = "/api/v1/namespaces/default/pods"
HOOKS = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"
BARE = {"scheduler": False, "controller_manager": False}


def add_pod(api, **labels):
    spec = {"containers": [{"name": "c", "image": "r.io/a:1"}]}
    return api.create(PODS, {"metadata": {"generateName": "p-", "labels": labels}, "spec": spec})


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


@pytest.mark.slow
def test_components_start_with_their_objects_show_in_status_and_end_with_the_cluster(tmp_path):
    farm = {"apiVersion": "farm.example/v1", "kind": "Farm", "metadata": {"name": "f"}}
    write(tmp_path, "objects.yaml", farm | {"status": {"open": True}}, webhook(), *farm_kinds())
    hook = operator(apply=["objects.yaml"], services={"ops/hook": "$(PORT_hook)"})
    script = f"env > seen; echo said; sleep 600 & echo $! > {tmp_path}/child; wait"
    shell = {"name": "shell", "command": ["sh", "-c", script], "env": {"OWN": "$(DIR)/x"}}
    file = write(tmp_path, "mine.yaml", {"components": [hook, second_scheduler(tmp_path), shell]})
    place, others = ("--dir", tmp_path / "cluster"), {"KUBERNETES_SERVICE_HOST": "127.0.0.9"}
    try:
        up = cli("cluster", "up", *place, "--nodes=1", "--components", file, env=others)
        assert up.returncode == 0, up.stderr
        api = Api(tmp_path / "cluster/kubeconfig")
        assert api.items("/apis/farm.example/v1/farms")[0]["status"] == {"open": True}
        pod = add_pod(api, team="a")
        assert pod["spec"]["schedulerName"] == "second"
        eventually(
            lambda: api.get(f"{PODS}/{pod['metadata']['name']}")["status"]["phase"] == "Running"
        )
        # One that is registered later is led to the port too.
        api.create(HOOKS, webhook("later"))
        eventually(lambda: "url" in api.get(f"{HOOKS}/later")["webhooks"][0]["clientConfig"])

        seen = dict(
            it.split("=", 1) for it in (tmp_path / "seen").read_text().splitlines() if "=" in it
        )
        assert Path(seen["KUBECONFIG"]) == Path(seen["HOME"]) / ".kube/config"
        assert api.url in Path(seen["KUBECONFIG"]).read_text() and others.keys().isdisjoint(seen)
        assert seen["OWN"] == f"{seen['HOME']}/x" and cli("cluster", "logs", *place, "shell").stdout == "said\n"  # fmt: skip

        def programs():
            return json.loads(cli("cluster", "status", *place, "-o", "json").stdout)["programs"]

        before, child = programs(), int((tmp_path / "child").read_text())
        assert all(before[name]["healthy"] for name in ("operator", "second", "shell"))
        assert before["operator"]["port"] != before["second"]["port"]
        os.kill(before["operator"]["pid"], signal.SIGKILL)
        eventually(lambda: (it := programs()["operator"])["healthy"] and it["pid"] != before["operator"]["pid"])  # fmt: skip
        assert cli("cluster", "down", *place, "--keep-data").returncode == 0
        assert not is_running(child) and not listens(before["second"]["port"])
        again = cli("cluster", "up", *place)
        assert "Using the last start's components" in again.stderr
        assert add_pod(Api(api.kubeconfig), team="a")["spec"]["schedulerName"] == "second"
    finally:
        cli("cluster", "down", *place)


def test_a_component_whose_program_is_absent_for_a_while_is_told_of_and_comes_back(tmp_path):
    (script := tmp_path / "mine").write_text("#!/bin/sh\nexec sleep 600\n")
    script.chmod(0o700)
    with kwokfast.Cluster(
        components=[{"name": "mine", "command": [str(script)]}], **BARE
    ) as cluster:
        before, log = cluster.pids, cluster.kubeconfig.with_name("logs") / "mine.log"
        script.rename(aside := tmp_path / "aside")
        os.kill(before["mine"], signal.SIGKILL)
        eventually(lambda: f"cannot run {script}: No such file" in log.read_text())
        aside.rename(script)
        eventually(lambda: cluster.pids["mine"] != before["mine"])
        assert cluster.pids["etcd"] == before["etcd"]


@pytest.mark.parametrize(("start", "number"), [("", signal.SIGKILL), ("setsid", signal.SIGTERM)])
def test_a_components_children_end_with_the_supervisor(tmp_path, start, number):
    script = f"{start} sleep 600 & echo $! > {tmp_path}/child; wait"
    with kwokfast.Cluster(components=[{"name": "mine", "command": ["sh", "-c", script]}], **BARE) as cluster:  # fmt: skip
        child = eventually(lambda: (tmp_path / "child").read_text().strip())
        assert is_running(child)
        os.kill(int(cluster.kubeconfig.with_name("lock").read_text()), number)
        eventually(lambda: not is_running(child))


def test_a_custom_status_under_k8s_io_is_applied_and_an_api_service_is_led_to_its_port(tmp_path):
    kinds = json.loads(json.dumps(farm_kinds()[0]).replace("farm.example", "farm.k8s.io"))
    kinds["metadata"]["annotations"] = {"api-approved.kubernetes.io": "unapproved, for a test"}
    farm = {"apiVersion": "farm.k8s.io/v1", "kind": "Farm", "metadata": {"name": "f"}}
    served = {
        "group": "own.example",
        "version": "v1",
        "groupPriorityMinimum": 1,
        "versionPriority": 1,
    }
    api_service = {"apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "metadata": {"name": "v1.own.example"}}  # fmt: skip
    api_service["spec"] = served | {"service": {"namespace": "ops", "name": "hook"}}
    file = write(tmp_path, "objects.yaml", kinds, farm | {"status": {"open": True}}, api_service)
    hook = operator(apply=[str(file)], services={"ops/hook": "$(PORT_hook)"})
    with kwokfast.Cluster(components=[hook], **BARE) as cluster:
        api, path = (
            Api(cluster.kubeconfig),
            "/apis/apiregistration.k8s.io/v1/apiservices/v1.own.example",
        )
        assert api.items("/apis/farm.k8s.io/v1/farms")[0]["status"] == {"open": True}
        eventually(lambda: condition(api.get(path), "Available")["status"] == "True")
        port = api.get(path)["spec"]["service"]["port"]
        api.merge(path, {"spec": {"service": {"port": 1}}})
        eventually(lambda: api.get(path)["spec"]["service"]["port"] == port)


def test_a_component_that_cannot_start_says_why():
    failing = {"name": "bad", "command": ["sh", "-c", "echo no such flag; exit 4"]}
    with (
        pytest.raises(kwokfast.StartupError, match="bad exited 4:\nno such flag"),
        kwokfast.Cluster(components=[failing], **BARE),
    ):
        pass
    with (
        pytest.raises(kwokfast.ConfigError, match="no program 'absent-program' is on PATH"),
        kwokfast.Cluster(components=[failing | {"command": ["absent-program"]}], **BARE),
    ):
        pass


@pytest.mark.slow
def test_the_plug_in_runs_components(tmp_path):
    write(tmp_path, "hook.yaml", webhook())
    write(
        tmp_path, "mine.yaml", [operator(apply="hook.yaml", services={"ops/hook": "$(PORT_hook)"})]
    )
    (tmp_path / "pytest.ini").write_text("[pytest]\nkwokfast_components = mine.yaml\n")
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p", "labels": {"team": "a"}}}
    pod["spec"] = {"containers": [{"name": "c", "image": "r.io/a:1"}]}
    (tmp_path / "test_mine.py").write_text(
        f"def test(fake_kube):\n    assert fake_kube.create({pod}).read()['spec']['schedulerName'] == 'second'\n"
    )
    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    command = [sys.executable, "-m", "pytest", "-q"]
    result = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert "1 passed" in result.stdout, result.stdout
