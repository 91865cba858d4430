"""A local cluster whose time can be moved on."""

import datetime
import json
import os
import signal
import subprocess
import sys
import time

import pytest

import kwokfast
from kwokfast.cluster.runtime.binaries import find_binaries
from kwokfast.timestamps import parse_stamp
from tests.support import no_ptrace
from tests.support.api import Api
from tests.support.components import second_scheduler
from tests.support.studies import controller
from tests.support.waiting import eventually
from tests.support.world import cli, condition

PODS = "/api/v1/namespaces/default/pods"
BATCH = "/apis/batch/v1/namespaces/default"
BARE = {"scheduler": False, "controller_manager": False, "clock": "simulated"}


@pytest.fixture(scope="module")
def cluster():
    with kwokfast.Cluster(kubelet=True, clock="simulated") as cluster:
        cluster.api = Api(cluster.kubeconfig)
        assert cli("scale", "nodes", "3", "--kubeconfig", cluster.kubeconfig).returncode == 0
        yield cluster


def add_pod(api, name, annotations=None, **spec):
    spec = {"containers": [{"name": "c", "image": "r.io/a:1"}]} | spec
    api.create(PODS, {"metadata": {"name": name, "annotations": annotations}, "spec": spec})
    eventually(lambda: api.get(f"{PODS}/{name}")["status"]["phase"] == "Running")
    return lambda: api.get(f"{PODS}/{name}")


def readiness(api):
    return [condition(node, "Ready")["status"] for node in api.items("/api/v1/nodes")]


def test_a_pod_is_evicted_five_minutes_after_its_node_is_found_to_be_down(cluster):
    api, node = cluster.api, "/api/v1/nodes/node-0"
    pod = add_pod(api, "stranded", nodeName="node-0")
    api.merge(node, {"metadata": {"annotations": {"kwokfast.io/state": "down"}}})
    cluster.advance("30s")
    assert readiness(api) == ["True"] * 3
    cluster.advance(datetime.timedelta(minutes=5))
    assert readiness(api) == ["Unknown", "True", "True"]
    assert "deletionTimestamp" not in pod()["metadata"]
    cluster.advance(45)
    noticed = parse_stamp(condition(api.get(node), "Ready")["lastTransitionTime"])
    evicted = parse_stamp(condition(pod(), "DisruptionTarget")["lastTransitionTime"])
    # The taint comes with the node controller's next pass, and a step is up to 2 % of the quiet.
    assert 300 <= evicted - noticed <= 300 + 6 + 7


def test_steps_far_longer_than_a_lease_leave_live_nodes_ready(cluster):
    node = "/api/v1/nodes/node-1"
    before = condition(cluster.api.get(node), "Ready")["lastTransitionTime"]
    date = cluster.advance("3h").timestamp()
    after = condition(cluster.api.get(node), "Ready")
    assert (after["status"], after["lastTransitionTime"]) == ("True", before)
    assert date - 330 < parse_stamp(after["lastHeartbeatTime"]) <= date


def test_our_own_events_come_at_their_exact_times(cluster):
    pod = add_pod(cluster.api, "timed", {"kwokfast.io/run-time": "77m"}, restartPolicy="Never")
    cluster.advance("2h")
    ended = pod()["status"]["containerStatuses"][0]["state"]["terminated"]
    assert parse_stamp(ended["finishedAt"]) - parse_stamp(ended["startedAt"]) == 77 * 60
    written = parse_stamp(condition(pod(), "Ready")["lastTransitionTime"])
    assert 0 <= written - parse_stamp(ended["finishedAt"]) <= 1


@pytest.mark.slow
@pytest.mark.long
def test_a_cron_job_starts_within_its_minute_however_long_the_quiet(cluster):
    job = controller("Job", "nightly", "r.io/a:1", {"restartPolicy": "Never"})
    spec = {"schedule": "7 */3 * * *", "timeZone": "UTC", "jobTemplate": {"spec": job["spec"]}}
    cluster.api.create(f"{BATCH}/cronjobs", {"metadata": {"name": "nightly"}, "spec": spec})
    cluster.advance("6h")
    cluster.api.merge(f"{BATCH}/cronjobs/nightly", {"spec": {"suspend": True}})
    jobs = cluster.api.items(f"{BATCH}/jobs")
    starts = [parse_stamp(job["metadata"]["creationTimestamp"]) % (3 * 3600) for job in jobs]
    assert [start // 60 for start in starts] == [7, 7]


def test_a_restarted_program_is_on_the_clock_again(cluster):
    manager = cluster.pids["kube-controller-manager"]
    os.kill(manager, signal.SIGKILL)
    eventually(lambda: cluster.pids.get("kube-controller-manager", manager) != manager)
    job = controller(
        "Job", "late", "r.io/a:1", {"restartPolicy": "Never"}, activeDeadlineSeconds=900
    )
    job["spec"]["template"]["metadata"]["annotations"] = {"kwokfast.io/run-time": "1h"}
    cluster.api.create(f"{BATCH}/jobs", job)
    eventually(lambda: cluster.api.get(f"{BATCH}/jobs/late")["status"].get("active"))
    cluster.advance("16m")
    assert (
        condition(cluster.api.get(f"{BATCH}/jobs/late"), "Failed")["reason"] == "DeadlineExceeded"
    )


@pytest.mark.parametrize(
    ("duration", "words"),
    [
        ("-5m", "not a duration"),
        ("10", "not a duration"),
        (-1, "only goes forward"),
        ("400d", "366"),
    ],
)
def test_what_is_no_step_forward_is_refused(cluster, duration, words):
    with pytest.raises(kwokfast.ConfigError, match=words):
        cluster.advance(duration)


@pytest.mark.slow
def test_time_never_goes_back_for_a_kept_cluster_or_its_snapshot(tmp_path):
    def run(*words, name="first", code=0):
        result = cli("cluster", *words, "--dir", tmp_path / name)
        assert result.returncode == code, result.stderr
        return result.stdout + result.stderr

    def days_ahead(name):
        date = json.loads(run("status", "-o", "json", name=name))["simulatedDate"]
        return round((parse_stamp(date) - time.time()) / 86400, 1)

    parts = ("--no-scheduler", "--no-controller-manager", "--no-kubelet")
    try:
        run("up", *parts)
        assert "start it with a simulated one" in run("advance", "2d", code=1)
        run("down", "--keep-data")
        run("up", "--clock=simulated", *parts)
        assert "it is now 20" in run("advance", "2d")
        run("snapshot", "save", tmp_path / "saved")
        run("down", "--keep-data")
        assert "has been advanced by 48 h" in run("up", "--clock=real", *parts, code=2)
        run("up", *parts)
        run("snapshot", "restore", tmp_path / "saved", name="second")
        assert [days_ahead("first"), days_ahead("second")] == [2, 2]
    finally:
        for name in ("first", "second"):
            run("down", name=name)


def test_a_go_program_is_found_behind_a_script_and_any_other_must_be_declared(tmp_path):
    scheduler = second_scheduler(tmp_path)
    binary = find_binaries(["kube-scheduler"])["kube-scheduler"]
    scheduler["command"] = ["sh", "-c", '"$@"; echo over', "sh", binary, *scheduler["command"][1:]]
    other = {"name": "other", "command": ["sleep", "600"]}
    with pytest.raises(kwokfast.StartupError, match=r"other runs sleep, .* give it `timers: none`"):
        kwokfast.Cluster(**BARE, components=[scheduler, other]).__enter__()
    with kwokfast.Cluster(**BARE, components=[scheduler, other | {"timers": "none"}]) as cluster:
        api, date = Api(cluster.kubeconfig), cluster.advance("30d").timestamp()
        spec = {"containers": [{"name": "c", "image": "r.io/a:1"}], "schedulerName": "second"}
        api.create(PODS, {"metadata": {"name": "p"}, "spec": spec})
        verdict = eventually(lambda: api.get(f"{PODS}/p")["status"].get("conditions"))[0]
        assert date - 1 <= parse_stamp(verdict["lastTransitionTime"]) < date + 3600


def test_without_ptrace_the_cluster_is_refused_with_its_remedy(tmp_path):
    up = ["-m", "kwokfast", "cluster", "up", "--clock=simulated", "--dir", tmp_path / "c"]
    command = [sys.executable, no_ptrace.__file__, sys.executable, *up]
    refused = subprocess.run(command, capture_output=True, text=True, check=False)
    assert refused.returncode == 1 and not (tmp_path / "c").exists()
    assert "could not be traced with ptrace" in refused.stderr
    assert "use the real clock" in refused.stderr
