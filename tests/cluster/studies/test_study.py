"""Whole studies, each run on a control plane of its own."""

import contextlib
import csv
import json
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import kwokfast
from kwokfast.cluster.control import overview
from tests.support.api import Api
from tests.support.studies import catalog, causes_of, controller, means_of, study, write
from tests.support.waiting import eventually
from tests.support.world import cli


def means(results, variant, workload):
    return means_of(results["variants"][variant][workload])


@pytest.mark.slow
def test_simulated_time_agrees_with_real_time(tmp_path):
    rollout = {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}
    for version in (1, 2):
        web = controller("Deployment", "web", f"r.io/web:{version}", replicas=3, strategy=rollout)
        write(tmp_path, f"web-{version}.yaml", web)
    sizes = {"r.io/big:1": "3200M", "r.io/web:1": "1M", "r.io/web:2": "1000M"}
    settings = {
        "image-catalog": catalog(tmp_path, *({"names": [it], "size": sizes[it]} for it in sizes)),
        "image-pull-bandwidth": "100M",
    }
    workloads = [
        {"name": "web", "manifest": "web-1.yaml"},
        {"name": "train", "at": "3s", "pods": 4, "image": "r.io/big:1", "gpus": 4},
        {"name": "rollout", "at": "6s", "manifest": "web-2.yaml"},
    ]
    nodes = [{"count": 1, "gpus": 16}]
    fields = study(nodes=nodes, settings=settings, workloads=workloads, allowedLag="1h")
    file = write(tmp_path, "study.yaml", fields)
    with ThreadPoolExecutor() as pool:
        skipped, real = pool.map(lambda it: kwokfast.run_study(file, real_time=it), (False, True))
    (quick,), (slow,) = skipped["runs"], real["runs"]
    assert slow["wallSeconds"] >= slow["simulatedSeconds"] and quick["lagSeconds"] == 0
    lag = slow["lagSeconds"]
    for name, least, bottleneck in (("train", 32, "pull.download"), ("rollout", 39, "pull.queue")):
        one, other = (means(each, "baseline", name) for each in (skipped, real))
        assert least <= one["lastReady"]
        assert abs(one["lastReady"] - other["lastReady"]) <= 0.03 * other["lastReady"] + lag
        for exact in ("pods", "neverReady", "bytesFromRegistry", "cacheHitRate"):
            assert one[exact] == other[exact]
        assert skipped["diagnoses"]["baseline"][name]["bottleneck"] == bottleneck
    assert means(skipped, "baseline", "train")["bytesFromRegistry"] == 3_200_000_000


def test_a_lazy_pull_is_ready_early_and_its_bytes_count_whole(tmp_path):
    settings = {
        "image-catalog": catalog(tmp_path, {"names": ["r.io/a:1"], "size": "100G"}),
        "image-pull-bandwidth": "100M",
        "image-lazy-fraction": 0.1,
    }
    fields = study(nodes=[{"count": 1}], settings=settings)
    results = kwokfast.run_study(write(tmp_path, "study.yaml", fields))
    figures = means(results, "baseline", "w")
    assert 100 <= figures["lastReady"] <= results["runs"][0]["simulatedSeconds"] < 1000
    assert figures["bytesFromRegistry"] == 100_000_000_000


@pytest.mark.slow
def test_time_waits_for_every_controller_and_for_the_scheduler(tmp_path):
    """A jump that came too soon would add one of the long steps here to an answer."""
    timed = {"restartPolicy": "Never"}
    job = controller("Job", "waves", "r.io/a:1", timed, parallelism=2, completions=6)
    slow = controller("StatefulSet", "slow", "r.io/a:1", replicas=2, minReadySeconds=2)
    rollout = {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}
    manifests = {
        "waves": job,
        "ordered": controller("StatefulSet", "ordered", "r.io/a:1", replicas=3),
        "slow": slow,
        "agents": controller("DaemonSet", "agents", "r.io/a:1"),
        "new-agents": controller("DaemonSet", "agents", "r.io/b:1"),
        "web": controller("Deployment", "web", "r.io/a:1", replicas=3, strategy=rollout),
        "new-web": controller("Deployment", "web", "r.io/b:1", replicas=3, strategy=rollout),
    }
    workloads = [
        {
            "name": name,
            "at": f"{1 + number}h",
            "manifest": str(write(tmp_path, f"{name}.yaml", each)),
        }
        for number, (name, each) in enumerate(manifests.items())
    ]
    (tmp_path / "jobs.csv").write_text(
        "submit_time,duration,image,gpus,gang_size\n0,1000,r.io/a:1,8,3\n"
    )
    workloads.append({"name": "queued", "csv": str(tmp_path / "jobs.csv"), "gang": False})
    workloads.append({"name": "early", "at": "9h", "pods": 1, "image": "r.io/a:1", "gpus": 16})
    nodes = [{"name": "n", "count": 1, "gpus": 8}, {"name": "m", "count": 1}]
    nodes.append({"name": "late", "count": 1, "gpus": 16, "at": "10h"})
    settings = {"pod-start-delay": "100s", "job-run-time": "500s"}
    results = kwokfast.run_study(study(nodes=nodes, settings=settings, workloads=workloads))
    answers = {name: means(results, "baseline", name) for name in results["variants"]["baseline"]}
    expected = {
        "waves": 1300,
        "ordered": 300,
        "slow": 200,
        "agents": 100,
        "web": 100,
        "new-web": 300,
    }
    # The second DaemonSet workload also owns the pod on the node that comes at 10 h.
    expected |= {"new-agents": 5 * 3600 + 100, "queued": 2300, "early": 3700}
    late = {name: answers[name]["lastReady"] - expected[name] for name in expected}
    assert all(0 <= seconds < 5 for seconds in late.values()), late
    assert late["slow"] >= 1
    assert results["diagnoses"]["baseline"]["queued"]["bottleneck"] == "queue"


def test_pods_that_never_get_there_are_counted_with_their_reasons(tmp_path):
    write(tmp_path, "web-1.yaml", controller("Deployment", "web", "r.io/a:1", replicas=4))
    write(tmp_path, "web-2.yaml", controller("Deployment", "web", "r.io/gone:1", replicas=4))
    workloads = [
        {"name": "web", "manifest": "web-1.yaml"},
        {"name": "rollout", "at": "1m", "manifest": "web-2.yaml"},
        {"name": "greedy", "pods": 10, "image": "r.io/a:1", "gpus": 1},
    ]
    fields = study(
        nodes=[{"count": 1, "gpus": 1}],
        settings={"image-catalog": catalog(tmp_path, {"names": ["r.io/gone:1"], "failure": {}})},
        workloads=workloads,
        expect=["baseline.greedy.p99 < 1h", "baseline.web.neverReady == 0"],
    )
    result = cli("study", write(tmp_path, "stuck.yaml", fields), cwd=tmp_path)
    assert result.returncode == 1, result
    assert (
        "Not as expected: baseline.greedy.p99 < 1h, as baseline.greedy.p99 is null."
        in result.stdout
    )
    assert "In baseline, 9 of the 10 pods of greedy never became Ready." in result.stdout
    results = json.loads((tmp_path / "stuck-results/results.json").read_text())
    assert (results["kind"], results["version"], results["valid"]) == ("KwokfastStudy", 2, True)
    assert results["variants"]["baseline"]["greedy"]["lastReady"]["runs"] == [None]
    reasons = {name: causes_of(results, name) for name in ("rollout", "greedy")}
    assert reasons["rollout"] == {
        "A pull failed: r.io/gone:1": 2,
        "It was never created, as its Deployment had not come to it": 2,
    }
    assert ["Insufficient nvidia.com/gpu" in why for why in reasons["greedy"]] == [True]
    with (tmp_path / "stuck-results/pods.csv").open() as file:
        assert sum(not row["ready"] for row in csv.DictReader(file)) == 13


def start(file, scratch, *options, jobs=1):
    scratch.mkdir(exist_ok=True)
    command = [
        sys.executable,
        "-m",
        "kwokfast",
        "study",
        file,
        "-o",
        file.parent / "out",
        f"-j{jobs}",
        *options,
    ]
    environment = os.environ | {"TMPDIR": str(scratch)}
    return subprocess.Popen(command, env=environment, stdout=-1, stderr=-1, text=True)


def cluster_in(scratch):
    """Return the programs' ids and a client, once the run's workload has begun."""

    def find():
        # Its files and its server come up one after another.
        with contextlib.suppress(Exception):
            (directory,) = scratch.glob("kwokfast-*/cluster")
            if (api := Api(directory / "kubeconfig")).items("/api/v1/pods"):
                return overview(directory / "run/control").pids, api
        return None

    return eventually(find, 120)


@pytest.mark.slow
def test_an_interrupted_study_leaves_no_process_and_goes_on_from_its_finished_runs(tmp_path):
    # Creating these takes the Job controller a few seconds.
    slow = {"workloads": [{"name": "w", "pods": 120}]}
    fields = study(variants={"baseline": {}, "slow": slow}, allowedLag="1h")
    file, scratch = write(tmp_path, "study.yaml", fields), tmp_path / "scratch"
    with start(file, scratch, "--real-time") as process:
        assert "Run 1 of 2, baseline" in (line := process.stderr.readline()) and "left" in line
        pids, _ = cluster_in(scratch)
        children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
        process.send_signal(signal.SIGINT)
        assert "goes on from the runs that have finished" in process.communicate()[1]
    assert process.returncode == 130 and len(children) == 2
    assert not [pid for pid in (*pids.values(), *children) if Path(f"/proc/{pid}").exists()]
    assert not list(scratch.iterdir())
    (first,) = (tmp_path / "out/runs").glob("*.json")
    written = first.stat().st_mtime_ns
    result = cli("study", file, "-o", tmp_path / "out", "--real-time")
    assert result.returncode == 0 and "Going on from 1 of 2 runs" in result.stderr, result
    assert first.stat().st_mtime_ns == written
    results = json.loads((tmp_path / "out/results.json").read_text())
    # Kubernetes' own rates hold: after a burst of 30, the controller creates 20 pods a second.
    assert results["variants"]["slow"]["w"]["phases"]["creation"]["mean"] > (108 - 30) / 20
    assert results["variants"]["slow"]["w"]["pods"]["ratio"]["mean"] == 60


def test_runs_go_side_by_side_and_keep_their_own_figures(tmp_path):
    waits = {"short": 100, "long": 300}
    variants = {it: {"settings": {"image-pull-latency": f"{waits[it]}s"}} for it in waits}
    # With a second node, the scheduler would choose at random whether the pods share one.
    fields = study(nodes=[{"count": 1}], variants=variants)
    file = write(tmp_path, "study.yaml", fields)
    with start(file, scratch := tmp_path / "scratch", jobs=2) as process:
        eventually(lambda: len(list(scratch.glob("kwokfast-*/cluster"))) == 2)
        assert "Run 2 of 2" in process.communicate()[1] and process.returncode == 0
    results = json.loads((tmp_path / "out/results.json").read_text())
    # The two pods of a node pull in turn.
    each = {it: means(results, it, "w")["lastReady"] / 2 for it in waits}
    assert each == pytest.approx(waits, abs=1)


@pytest.mark.slow
def test_an_interrupt_ends_all_the_runs_that_go_side_by_side(tmp_path):
    fields = study(workloads=[{"name": "w", "pods": 5000, "image": "r.io/a:1"}], repeats=3)
    file, scratch = write(tmp_path, "study.yaml", fields), tmp_path / "scratch"
    with start(file, scratch, jobs=2) as process:

        def programs():
            sockets = scratch.glob("*/cluster/run/control")
            pids = [pid for it in sockets for pid in overview(it).pids.values()]
            return len(pids) == 8 and pids

        pids = eventually(programs, 120)
        process.send_signal(signal.SIGINT)
        process.communicate()
    assert process.returncode == 130 and not list(scratch.iterdir())
    assert not [pid for pid in pids if Path(f"/proc/{pid}").exists()]


def freeze_the_scheduler(tmp_path, workload, *options):
    """Return the command's exit code and output, and the workload's figures."""
    file = write(
        tmp_path, "study.yaml", study(workloads=[workload | {"name": "w", "image": "r.io/a:1"}])
    )
    with start(file, tmp_path / "scratch", *options) as process:
        pids, _ = cluster_in(tmp_path / "scratch")
        os.kill(pids["kube-scheduler"], signal.SIGSTOP)
        try:
            time.sleep(5)  # the length of the fault
        finally:
            os.kill(pids["kube-scheduler"], signal.SIGCONT)
        printed, errors = process.communicate()
    assert process.returncode in (0, 3), errors
    results = json.loads((tmp_path / "out/results.json").read_text())
    return process.returncode, printed, means(results, "baseline", "w")


@pytest.mark.slow
def test_a_frozen_scheduler_spoils_a_run_in_real_time(tmp_path):
    code, printed, figures = freeze_the_scheduler(tmp_path, {"pods": 160}, "--real-time")
    assert code == 3 and "is invalid and left out: kube-scheduler" in printed
    assert figures["lastReady"] is None


@pytest.mark.slow
def test_a_frozen_scheduler_holds_simulated_time_back(tmp_path):
    code, _, figures = freeze_the_scheduler(tmp_path, {"pods": 150, "rate": "1/m"})
    assert code == 0 and figures["p99"] < 1


def test_a_bad_file_or_a_folder_of_others_files_exits_2_before_anything_starts(tmp_path):
    nothing = {"PATH": "", "XDG_CACHE_HOME": "/dev/null"}
    bad = cli("study", write(tmp_path, "bad.yaml", study(repeat=2)), env=nothing, cwd=tmp_path)
    assert bad.returncode == 2 and "repeat: unknown field" in bad.stderr
    (tmp_path / "index.html").write_text("mine")
    taken = cli("study", "-o", tmp_path, write(tmp_path, "good.yaml", study()), env=nothing)
    assert taken.returncode == 2 and "already holds index.html" in taken.stderr
    assert sorted(each.name for each in tmp_path.iterdir()) == [
        "bad.yaml",
        "good.yaml",
        "index.html",
    ]


def test_a_live_cluster_is_recorded_and_its_study_runs(world):
    world.add_node(
        images=[{"names": ["r.io/app:1"], "sizeBytes": 900_000_000}], allocatable={"cpu": "4"}
    )
    for _ in range(3):
        world.add_pod("r.io/app:1")
    folder = world.folder / "recorded"
    recorded = cli("study", "record", "--kubeconfig", world.api.kubeconfig, "-o", folder)
    assert "1 nodes in 1 groups, 3 arrivals" in recorded.stdout, recorded
    file = folder / "study.yaml"
    text = file.read_text().replace("  swarm:\n    settings:\n      image-peers: swarm\n", "")
    file.write_text(f"{text}repeats: 1\n")
    own = means(kwokfast.run_study(file), "baseline", world.id)
    assert (own["pods"], own["neverReady"], own["bytesFromRegistry"]) == (3, 0, 900_000_000)
