"""`kwokfast cluster`'s options and commands around `up` and `down`."""

import io
import json
import os
import resource
import signal
import stat
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from tests.support.api import Api
from tests.support.studies import write
from tests.support.waiting import eventually
from tests.support.world import cli, condition, free_port

BARE = ("--no-scheduler", "--no-controller-manager", "--no-kubelet")


@pytest.fixture
def cluster(tmp_path):
    """Runs a command of `kwokfast cluster`, among named clusters of the test's own."""
    env = {"XDG_STATE_HOME": str(tmp_path)}

    def run(*arguments, code=0):
        result = cli("cluster", *arguments, env=env)
        assert result.returncode == code, result.stderr
        return result.stderr if code == 2 else result.stdout

    run.api = lambda name="default": Api(tmp_path / "kwokfast/clusters" / name / "kubeconfig")
    yield run
    for each in tmp_path.glob("kwokfast/clusters/*"):
        cli("cluster", "down", "--dir", each)


def status(cluster, code=0):
    return json.loads(cluster("status", "-o", "json", code=code))


def test_a_first_cluster_has_its_nodes_and_can_be_looked_into(cluster):
    assert cluster("list") == "" and "cluster list" in cluster("status", code=2)
    own = {"kube-apiserver": free_port(), "kwokfast": free_port()}
    flags = [f"--flag=kube-apiserver=--secure-port={own['kube-apiserver']}"]
    flags += [f"--flag=kwokfast=--server-address=127.0.0.1:{own['kwokfast']}"]
    cluster("up", "--nodes=3", "--client-rates=default", "--kubernetes-version=v1.33", *flags)
    api = cluster.api()
    assert api.get("/version")["minor"] == "33"
    nodes = api.items("/api/v1/nodes")
    assert [(condition(it, "Ready")["status"], it["spec"].get("taints")) for it in nodes] == [
        ("True", None)
    ] * 3
    assert "Nodes: 3 Ready\nPods: none" in cluster("status")
    assert cluster("list").split()[4:6] == ["default", "running"]

    programs = status(cluster)["programs"]
    assert {name: programs[name]["port"] for name in own} == own
    manager = Path(f"/proc/{programs['kube-controller-manager']['pid']}/cmdline").read_text()
    assert "--kube-api-qps=20\0" in manager
    scheduler = json.loads((api.pki.parent / "run/scheduler.json").read_text())
    assert scheduler["clientConnection"]["qps"] == 50

    log = cluster("logs")
    assert "synced" in log and "warn" not in log.lower() and "--" not in log
    assert len(cluster("logs", "kube-apiserver", "--tail=2").splitlines()) == 2
    assert "kube-scheduler" in cluster("logs", "kube-schedulr", code=2)

    os.kill(stuck := programs["kube-scheduler"]["pid"], signal.SIGSTOP)
    try:
        found = status(cluster, code=1)["programs"]
    finally:
        os.kill(stuck, signal.SIGCONT)
    assert [name for name, it in found.items() if not it["healthy"]] == ["kube-scheduler"]

    cluster("down", "--keep-data")
    assert status(cluster, code=1)["state"] == "stopped"
    assert cluster("logs", "-f", "--tail=0") == ""
    cluster("up", *BARE)
    assert cluster.api().get("/version")["minor"] == "33"


@pytest.mark.slow
def test_a_snapshot_opens_in_a_new_cluster_and_a_bad_one_costs_nothing(cluster, tmp_path):
    cluster("up", *BARE)
    cluster.api().create("/api/v1/nodes", {"metadata": {"name": "saved"}})
    cluster("snapshot", "save", file := tmp_path / "good")
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert "--force" in cluster("snapshot", "save", file, code=2)
    cluster.api().create("/api/v1/nodes", {"metadata": {"name": "later"}})

    def archive(description, *names):
        with tarfile.open(fileobj=(out := io.BytesIO()), mode="w:gz") as made:
            for name in ("snapshot.json", *names):
                entry = tarfile.TarInfo(name)
                entry.size = len(text := json.dumps(description).encode())
                made.addfile(entry, io.BytesIO(text))
        return out.getvalue()

    ours, whole = {"kind": "KwokfastSnapshot", "version": 1}, ("member/snap/db", "member/wal/0.wal")
    pids = status(cluster)["programs"]
    for content, cause in (
        (file.read_bytes()[:-9], "damaged"),
        (b"apiVersion: v1\n", "not a snapshot"),
        (archive(ours | {"version": 2}), "upgrade kwokfast"),
        (archive(ours, "../kubeconfig"), "does not belong"),
        (archive(ours | {"kubernetes": "1.29.0"}, *whole), "under a new --name"),
    ):
        (bad := tmp_path / "bad").write_bytes(content)
        assert cause in cluster("snapshot", "restore", bad, code=2)
    assert status(cluster)["programs"] == pids

    bad.write_bytes(archive(ours, *whole))
    cluster("snapshot", "restore", bad, code=1)
    assert len(cluster.api().items("/api/v1/nodes")) == 2
    cluster("down")

    cluster("snapshot", "restore", file, "--name=copy")
    assert [it["metadata"]["name"] for it in cluster.api("copy").items("/api/v1/nodes")] == [
        "saved"
    ]


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--kubernetes-version=latest", "such as 1.33"),
        ("--kubernetes-version=1.20", "too old"),
        ("--nodes=-1", "range"),
    ],
)
def test_a_bad_option_starts_nothing(cluster, flag, cause):
    assert cause in cluster("up", flag, code=2)
    assert cluster("list") == ""


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGHUP])
def test_a_killed_save_or_restore_leaves_the_cluster_as_it_was(cluster, tmp_path, number):
    def killed_in(function, *arguments):
        """Run the command until it calls that function."""
        code = f"""
import os, shutil, kwokfast.cli, kwokfast.cli.cluster.life as life
original = {function}
def die(*_):
    {function} = original
    os.kill(os.getpid(), {int(number)})
{function} = die
kwokfast.cli.main()
"""
        command = [sys.executable, "-c", code, "cluster", "snapshot", *arguments, f"--dir={home}"]
        assert subprocess.run(command).returncode in (-signal.SIGKILL, 130)

    def nodes():
        return [each["metadata"]["name"] for each in cluster.api().items("/api/v1/nodes")]

    cluster("up", *BARE)
    home, file = cluster.api().kubeconfig.parent, tmp_path / "out/snapshot"
    file.parent.mkdir()
    killed_in("shutil.copyfile", "save", file)
    cluster.api().create("/api/v1/nodes", {"metadata": {"name": "a"}})
    cluster("snapshot", "save", file)
    assert list(file.parent.iterdir()) == [file]

    cluster.api().create("/api/v1/nodes", {"metadata": {"name": "b"}})
    killed_in("life.remember", "restore", file)
    if number == signal.SIGKILL:
        assert "has its earlier objects again" in cli("cluster", "up", *BARE, "--dir", home).stderr
    assert nodes() == ["a", "b"]

    killed_in("life.remember", "restore", file)
    cluster("snapshot", "restore", file)
    assert nodes() == ["a"]
    cluster("down")
    assert not home.exists()


@pytest.mark.slow
def test_a_watch_from_before_a_restore_gets_a_410_each_time(cluster, tmp_path):
    cluster("up", *BARE)
    cluster.api().create("/api/v1/nodes", {"metadata": {"name": "saved"}})
    cluster("snapshot", "save", file := tmp_path / "snapshot")
    for _ in range(2):
        later = cluster.api().create("/api/v1/nodes", {"metadata": {"name": "later"}})
        version = later["metadata"]["resourceVersion"]
        cluster("snapshot", "restore", file)
        api = cluster.api()
        event = next(api.watch("/api/v1/nodes", version))
        assert (event["type"], event["object"]["code"]) == ("ERROR", 410)
        assert [it["metadata"]["name"] for it in api.items("/api/v1/nodes")] == ["saved"]


@pytest.mark.slow
def test_a_kept_cluster_has_the_events_that_still_waited_at_its_stop(cluster):
    cluster("up", "--nodes=1", "--flag=kwokfast=--event-qps=0.001")
    api, namespace = cluster.api(), "/api/v1/namespaces/default"
    eventually(lambda: api.find(f"{namespace}/serviceaccounts/default"))
    spec = {"nodeName": "node-0", "containers": [{"name": "c", "image": "r.io/a:1"}]}
    for number in range(40):
        api.create(f"{namespace}/pods", {"metadata": {"name": f"p{number}"}, "spec": spec})
    eventually(lambda: len(api.items(f"{namespace}/pods?fieldSelector=status.phase=Running")) == 40)
    cluster("down", "--keep-data")
    cluster("up")
    assert len(cluster.api().items(f"{namespace}/events?fieldSelector=reason=Started")) == 40


def test_after_a_full_disk_only_living_programs_are_healthy_or_signalled(cluster, tmp_path):
    script = tmp_path / "mine"
    script.write_text("#!/bin/sh\nexec sleep 600\n")
    script.chmod(0o700)
    cluster("up", *BARE, "--components", write(tmp_path, "c.yaml", [{"name": "mine", "command": [str(script)]}]))  # fmt: skip
    home, before = cluster.api().kubeconfig.parent, status(cluster)["programs"]
    resource.prlimit(int((home / "lock").read_text()), resource.RLIMIT_FSIZE, (0, -1))

    # As during a rebuild, its program is absent when its restart is due.
    script.rename(aside := tmp_path / "aside")
    os.kill(before["mine"]["pid"], signal.SIGKILL)
    eventually(lambda: status(cluster, code=1)["programs"]["mine"]["pid"] is None)
    resource.prlimit(int((home / "lock").read_text()), resource.RLIMIT_FSIZE, (-1, -1))
    assert "pids" not in json.loads((home / "cluster.json").read_text())
    cluster("snapshot", "save", tmp_path / "snapshot")
    aside.rename(script)
    eventually(lambda: status(cluster)["programs"]["mine"]["pid"] != before["mine"]["pid"])
    assert status(cluster)["programs"]["etcd"] == before["etcd"]


@pytest.mark.slow
def test_remembered_flags_decide_what_a_start_waits_for(cluster):
    cluster("up", "--no-scheduler", "--flag=kwokfast=--manage-single-node=other")
    cluster("down", "--keep-data")
    cluster("up", "--no-scheduler", "--nodes=1")
    assert condition(cluster.api().get("/api/v1/nodes/node-0"), "Ready")["status"] == "False"
