"""`kwokfast cluster`, and the Cluster class."""

import json
import os
import resource
import shlex
import shutil
import signal
import stat
import subprocess
import sys
from pathlib import Path

import pytest

import kwokfast
from kwokfast.cluster.runtime.binaries import find_binaries, installed_directory
from kwokfast.cluster.runtime.go_memory import go_settings
from tests.support.api import Api
from tests.support.waiting import eventually
from tests.support.world import cli, condition

BARE = ("--no-scheduler", "--no-controller-manager", "--no-kubelet")
pytestmark = pytest.mark.skipif(
    sys.platform != "linux", reason="processes are inspected through /proc"
)


def processes_of(directory):
    found = []
    for path in Path("/proc").glob("[0-9]*"):
        try:
            if str(directory).encode() in (path / "cmdline").read_bytes():
                found.append(int(path.name))
        except OSError:
            continue
    return found


def listening_addresses(pids):
    sockets = {
        str(link.readlink())
        for pid in pids
        for link in Path(f"/proc/{pid}/fd").iterdir()
        if link.exists()
    }
    tables = [path.read_text().splitlines()[1:] for path in Path("/proc/net").glob("tcp*")]
    rows = [line.split() for table in tables for line in table]
    return {
        row[1].partition(":")[0]
        for row in rows
        if row[3] == "0A" and f"socket:[{row[9]}]" in sockets
    }


@pytest.fixture
def directory(tmp_path):
    yield tmp_path / "cluster"
    cli("cluster", "down", "--dir", tmp_path / "cluster")


def test_up_use_and_down(directory, tmp_path):
    own = tmp_path / "own-kubeconfig"
    own.write_text("mine")
    scheduler = tmp_path / "scheduler.yaml"
    scheduler.write_text("kind: KubeSchedulerConfiguration\nprofiles: [{schedulerName: custom}]\n")
    up = cli(
        "cluster",
        "up",
        "--dir",
        directory,
        "--scheduler-config",
        scheduler,
        "--flag=kwokfast=--node-name=renamed",
        env={"KUBECONFIG": str(own), "PATH": str(installed_directory(["kubectl"]))},
    )
    assert (up.returncode, up.stdout) == (0, f"export KUBECONFIG={directory}/kubeconfig\n"), (
        up.stderr
    )
    assert own.read_text() == "mine"
    assert stat.S_IMODE(directory.stat().st_mode) == 0o700
    assert stat.S_IMODE((directory / "kubeconfig").stat().st_mode) == 0o600
    assert (
        cli("cluster", "kubeconfig", "--dir", directory).stdout
        == (directory / "kubeconfig").read_text()
    )
    assert listening_addresses(processes_of(directory)) == {"0100007F"}
    again = cli("cluster", "up", "--dir", directory)
    assert again.returncode == 1 and "already running" in again.stderr

    api = Api(directory / "kubeconfig")
    api.create("/api/v1/nodes", {"metadata": {"name": "plain"}})
    pod = {
        "metadata": {"name": "p"},
        "spec": {"schedulerName": "custom", "containers": [{"name": "c", "image": "r.io/x"}]},
    }
    api.create("/api/v1/namespaces/default/pods", pod)
    eventually(
        lambda: condition(api.get("/api/v1/namespaces/default/pods/p"), "Ready")["status"] == "True"
    )
    assert {"type": "Hostname", "address": "renamed"} in api.get("/api/v1/nodes/plain")["status"][
        "addresses"
    ]

    assert cli("cluster", "down", "--dir", directory).returncode == 0
    assert processes_of(directory) == [] and not directory.exists()
    assert cli("cluster", "kubeconfig", "--dir", directory).returncode == 2


def test_a_kept_directory_starts_again_with_its_objects(directory):
    with kwokfast.Cluster(directory, scheduler=False, controller_manager=False) as cluster:
        assert set(cluster.pids) == {"etcd", "kube-apiserver"}
        variables = Path(f"/proc/{cluster.pids['kube-apiserver']}/environ").read_text().split("\0")
        assert {f"{name}={value}" for name, value in go_settings(0.35, os.environ).items()} <= set(
            variables
        )
        Api(cluster.kubeconfig).create("/api/v1/nodes", {"metadata": {"name": "kept"}})
    assert processes_of(directory) == []
    assert json.loads((directory / "cluster.json").read_text())["version"] == 1
    assert cli("cluster", "up", "--dir", directory, *BARE).returncode == 0
    api = Api(directory / "kubeconfig")
    assert api.find("/api/v1/nodes/kept")
    # What a recent client-go asks for; it fails on an old etcd unless WatchList is off.
    assert next(api.watch("/api/v1/nodes", 0))["type"] == "ADDED"


@pytest.mark.parametrize("flag", ["--flag=kube-apiserver=--no-such-flag", "--no-such-option"])
def test_a_script_does_not_go_on_against_its_earlier_cluster(directory, world, flag):
    up = shlex.join([sys.executable, "-m", "kwokfast", "cluster", "up", f"--dir={directory}", flag])
    uses = [
        shlex.join([str(installed_directory(["kubectl"]) / "kubectl"), "get", "nodes"]),
        shlex.join([sys.executable, "-m", "kwokfast", "scale", "nodes", "0"]),
    ]
    steps = [*uses, f'eval "$({up})"', *uses]
    script = "".join(f"{step} >&2; echo $?\n" for step in steps)
    env = os.environ | {"KUBECONFIG": str(world.api.kubeconfig), "KUBECACHEDIR": str(world.folder)}
    result = subprocess.run(["sh", "-c", script], env=env, capture_output=True, text=True)
    assert result.stdout.split() == ["0", "0", "1", "1", "2"]
    assert result.stderr.count("the-cluster-did-not-start") >= 2


def test_a_failed_start_names_the_cause_and_leaves_nothing(directory):
    result = cli("cluster", "up", "--dir", directory, "--flag=kube-apiserver=--no-such-flag")
    assert result.returncode == 1
    assert "kube-apiserver exited" in result.stderr and "--no-such-flag" in result.stderr
    assert processes_of(directory) == [] and not directory.exists()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_start_leaves_no_process(directory, number):
    with subprocess.Popen(
        [sys.executable, "-m", "kwokfast", "cluster", "up", "--dir", directory],
        stderr=subprocess.PIPE,
    ) as process:
        eventually(lambda: (directory / "logs" / "kube-apiserver.log").exists())
        process.send_signal(number)
        assert b"Traceback" not in process.stderr.read()
    eventually(lambda: processes_of(directory) == [])


@pytest.mark.parametrize(
    ("hook", "code"),
    [
        # The first strikes the supervisor as it forks; the second, the command as it starts the supervisor.
        ("os.register_at_fork(after_in_parent=lambda: signal.raise_signal(signal.SIGTERM))", 1),
        ("sys.addaudithook(lambda event, args: event == 'subprocess.Popen' and '-P' in args[1] and Doomed() and None)", 130),
    ],
)  # fmt: skip
def test_a_signal_ends_a_start_even_where_python_drops_exceptions(
    directory, tmp_path, monkeypatch, hook, code
):
    (tmp_path / "sitecustomize.py").write_text(
        "import os, signal, sys\n"
        "class Doomed:\n"
        f"    def __del__(self): signal.raise_signal(signal.SIGTERM)\n{hook}\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    assert cli("cluster", "up", "--dir", directory, *BARE).returncode == code
    assert processes_of(directory) == []


@pytest.mark.parametrize("description", ["", '{"version": 1}', '{"version": 1, "ports": {"kube-apiserver": 1}}'])  # fmt: skip
def test_somebody_elses_directory_is_left_alone(tmp_path, description):
    files = dict.fromkeys(("lock", "pki/ca.crt", "etcd/db", "logs/a", "kubeconfig"), "precious")
    files |= {"cluster.json": description} if description else {}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    for action in ("up", "down"):
        result = cli("cluster", action, "--dir", tmp_path)
        assert result.returncode == 2 and "something other than a kwokfast cluster" in result.stderr
    assert {name: (tmp_path / name).read_text() for name in files} == files


@pytest.mark.slow
def test_only_a_cluster_that_is_thrown_away_does_without_syncs(directory):
    def syncs(*place):
        with kwokfast.Cluster(*place, scheduler=False, controller_manager=False) as cluster:
            return "no-fsync" not in Path(f"/proc/{cluster.pids['etcd']}/cmdline").read_text()

    assert (syncs(directory), syncs()) == (True, False)


def test_binaries_come_from_the_assets_first_and_a_failed_install_says_which_to_provide(
    tmp_path, monkeypatch
):
    shutil.copy("/bin/true", tmp_path / "etcd")
    monkeypatch.setenv("KUBEBUILDER_ASSETS", str(tmp_path))
    monkeypatch.setenv("PATH", os.devnull)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setitem(sys.modules, "rattler", None)
    assert find_binaries(["etcd"]) == {"etcd": str(tmp_path / "etcd")}
    with pytest.raises(
        kwokfast.StartupError, match=r"cannot install kube-apiserver: .*KUBEBUILDER_ASSETS"
    ):
        find_binaries(["etcd", "kube-apiserver"])


@pytest.mark.slow
def test_a_kept_cluster_remembers_its_flags_and_a_damaged_description_stops_nothing(directory):
    def up(*more):
        result = cli("cluster", "up", "--dir", directory, *BARE, *more)
        assert result.returncode == 0, result
        commands = b"".join(
            Path(f"/proc/{pid}/cmdline").read_bytes() for pid in processes_of(directory)
        )
        return result.stderr, b"--event-ttl=7m" in commands

    def down():
        assert cli("cluster", "down", "--dir", directory, "--keep-data").returncode == 0
        assert processes_of(directory) == []

    up("--flag=kube-apiserver=--event-ttl=7m")
    Api(directory / "kubeconfig").create("/api/v1/nodes", {"metadata": {"name": "kept"}})
    down()
    said, applied = up()
    assert applied and "kube-apiserver --event-ttl)" in said
    down()
    assert not up("--forget-flags")[1]
    (directory / "cluster.json").write_text('{"vers')
    down()
    up()
    assert Api(directory / "kubeconfig").find("/api/v1/nodes/kept")


@pytest.mark.parametrize("most_bytes", [10, 500, 1500])
def test_a_start_that_cannot_write_its_files_says_so_and_leaves_nothing(directory, most_bytes):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (most_bytes, most_bytes))

    result = cli(
        "cluster",
        "up",
        "--dir",
        directory,
        *BARE,
        preexec_fn=limit,
        env={"PYTHONDONTWRITEBYTECODE": "1"},
    )
    assert result.returncode == 2 and "cannot keep a cluster here: File too large" in result.stderr
    assert processes_of(directory) == [] and not directory.exists()


def test_what_an_earlier_release_left_of_such_a_start_can_be_removed(directory):
    directory.mkdir()
    (directory / "cluster.json.new").write_text('{\n  "versi')
    assert cli("cluster", "down", "--dir", directory).returncode == 0 and not directory.exists()
