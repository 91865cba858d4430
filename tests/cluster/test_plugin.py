"""The pytest plug-in, as a user's project meets it."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples/test_faults.py"
OWN_TESTS = """
import os, pathlib, pytest

@pytest.fixture(autouse=True)
def note_the_cluster(kwokfast_kubeconfig):
    pathlib.Path(f"cluster-{os.getpid()}").write_text(str(kwokfast_kubeconfig))

@pytest.mark.parametrize("number", range(4))
@pytest.mark.kwokfast(nodes=2, gpus=1)
def test_pods_land_on_the_tests_own_nodes(fake_kube, number):
    labels = {"app": "web"}
    template = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "c", "image": "r.io/web"}]}}
    spec = {"replicas": 6, "selector": {"matchLabels": labels}, "template": template}
    assert fake_kube.pods() == [] and fake_kube.namespace in fake_kube.kubeconfig.read_text()
    web = fake_kube.create({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}, "spec": spec})
    fake_kube.wait_for(lambda: web.status["readyReplicas"] == 6)
    assert {pod.node.name for pod in fake_kube.pods("app=web")} == {node.name for node in fake_kube.nodes}

def test_the_projects_flags_count(fake_kube):
    pod = fake_kube.add_pod({"command": ["sh", "-c", "exit 3"]}, restartPolicy="Never", wait=False)
    assert fake_kube.wait_for(lambda: pod.container().last_exit)["exitCode"] == 3

def test_crashes_count_from_now(fake_kube):
    app = fake_kube.add_pod().container()
    for total in (2, 4):
        app.crash(times=2)
        fake_kube.wait_for(lambda: app.restarts == total and app.ready)
    with pytest.raises(ValueError, match="not a duration"):
        app.slow_stop("long")

def test_a_node_goes_down_and_comes_back(fake_kube):
    fake_kube.node.down()
    fake_kube.wait_for(lambda: fake_kube.node.condition("Ready") == "Unknown")
    fake_kube.node.up()
    fake_kube.wait_for(lambda: fake_kube.node.ready)

def test_that_fails(fake_kube):
    secret = {"env": [{"name": "KEY", "value": "hunter" + "2"}]}
    pod = fake_kube.add_pod(secret, nodeSelector={"disk": "ssd"}, wait=False)
    fake_kube.wait_for(lambda: pod.condition("PodScheduled"))
    fake_kube.wait_for(lambda: pod.ready, timeout=0.1)
"""


def run_pytest(folder, *arguments):
    clean = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST")}
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-p",
        "no:cacheprovider",
        f"--basetemp={folder}/tmp",
        *arguments,
    ]
    return subprocess.run(
        command, cwd=folder, env=clean, capture_output=True, text=True, timeout=300
    ).stdout


@pytest.mark.slow
def test_workers_share_one_cluster_and_a_failed_wait_shows_the_last_state(tmp_path):
    shutil.copy(EXAMPLES, tmp_path)
    (tmp_path / "test_own.py").write_text(OWN_TESTS)
    (tmp_path / "pytest.ini").write_text("[pytest]\nkwokfast_flags = --read-commands\n")
    printed = run_pytest(tmp_path, "-n", "2", "--strict-markers")
    assert re.search(r"1 failed, 12 passed in", printed), printed
    assert "Still not true after 0.1 s. The last try returned False." in printed
    assert "reason: Unschedulable" in printed and "hunter2" not in printed
    noted = [file.read_text() for file in tmp_path.glob("cluster-*")]
    assert len(noted) == 2 and len(set(noted)) == 1 and not Path(noted[0]).parent.exists()


def test_a_bad_flag_is_named_and_a_project_that_needs_no_cluster_gets_none(tmp_path):
    (tmp_path / "test_own.py").write_text(
        "def test_plain(): assert True\ndef test_kube(fake_kube): assert fake_kube"
    )
    (tmp_path / "pytest.ini").write_text("[pytest]\nkwokfast_flags = --image-peers=many\n")
    assert "1 passed" in run_pytest(tmp_path, "-k", "plain")
    assert "--image-peers: 'many' is not one of" in run_pytest(tmp_path, "-k", "kube")


CUSTOM_TESTS = """
import kwokfast, pytest

def crd(kind):
    version = {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": {"type": "object"}}}
    names = {"plural": f"{kind.lower()}s", "kind": kind}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{names['plural']}.example.com"},
        "spec": {"group": "example.com", "scope": "Namespaced", "names": names, "versions": [version]},
    }

def custom(kind, **metadata):
    return {"apiVersion": "example.com/v1", "kind": kind, "metadata": {"name": "a"} | metadata}

@pytest.fixture(scope="module")
def shared(kwokfast_cluster):
    return [kwokfast_cluster.create(crd("Gadget")) for _ in range(2)][1]

@pytest.mark.parametrize("maker", ["the test", "an operator", "the test"])
def test_a_crd_serves_at_once_and_goes_whatever_its_objects_hold(fake_kube, kwokfast_cluster, maker):
    fake_kube.create(crd("Widget"))
    made = (fake_kube if maker == "the test" else kwokfast_cluster).create(custom("Widget", finalizers=["example.com/f"]))
    assert made.exists

@pytest.mark.parametrize("number", range(2))
def test_a_shared_crd_stays_and_a_tests_own_objects_go(fake_kube, shared, number):
    assert shared.condition("Established") == "True"
    assert fake_kube.create(custom("Gadget", namespace="default", finalizers=["example.com/f"])).exists

def test_a_refusal_is_a_public_error(fake_kube):
    with pytest.raises(kwokfast.ApiError, match="Invalid value") as refusal:
        fake_kube.add_pod(name="Not_A_Name")
    assert refusal.value.status == 422
"""


@pytest.mark.slow
def test_custom_objects_come_and_go_with_each_test(tmp_path):
    (tmp_path / "test_own.py").write_text(CUSTOM_TESTS)
    assert "= 6 passed in" in (printed := run_pytest(tmp_path)), printed


TIME_TESTS = """
import datetime, time, pytest

def test_that_moves_time_on(fake_kube):
    pod = fake_kube.add_pod()
    fake_kube.node.down()
    fake_kube.advance("4m")
    assert "deletionTimestamp" not in pod.read()["metadata"]
    fake_kube.advance("2m")
    assert "deletionTimestamp" in pod.read()["metadata"]

@pytest.mark.parametrize("number", range(6))
def test_that_must_see_no_jump(fake_kube, number):
    def lead():
        stamp = fake_kube.add_pod().read()["metadata"]["creationTimestamp"]
        return datetime.datetime.fromisoformat(stamp).timestamp() - time.time()

    leads = [lead() for _ in range(10)]
    assert max(leads) - min(leads) < 100
"""


@pytest.mark.slow
def test_one_tests_time_does_not_disturb_anothers(tmp_path):
    (tmp_path / "test_own.py").write_text(TIME_TESTS)
    printed = run_pytest(tmp_path, "-n", "2")
    assert "7 passed" in printed, printed
