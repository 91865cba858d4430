"""Studies with the user's own scheduler, queue and autoscaler in the loop."""

import csv
import json

import pytest

import kwokfast
from kwokfast.cluster.runtime.binaries import find_binaries
from tests.support.components import farm_kinds, operator, second_scheduler, webhook
from tests.support.studies import HEAD, causes_of, known_means, means_of, study, write
from tests.support.world import cli

IMAGE = {"image": "r.io/a:1"}
SUSPENDED = {
    "apiVersion": "batch/v1",
    "kind": "Job",
    "metadata": {"name": "$(JOB)"},
    "spec": {"suspend": True, "parallelism": "$(PODS)", "completions": "$(PODS)", "template": "$(POD)"},
}  # fmt: skip


def play(folder, **fields):
    file = write(folder, "study.yaml", study(**fields))
    return kwokfast.run_study(file, folder / "out", run_components=True)


def jobs(folder, text):
    (folder / "jobs.csv").write_text(text)
    return {"name": "w", "csv": "jobs.csv"} | IMAGE


def rows(folder):
    with (folder / "out/pods.csv").open() as file:
        return list(csv.DictReader(file))


@pytest.mark.slow
def test_two_schedulers_are_compared_in_one_file(tmp_path):
    """Two small jobs leave a whole node for the large one only if they are packed."""
    write(tmp_path, "hook.yaml", webhook())
    hook = operator(apply=["hook.yaml"], services={"ops/hook": "$(PORT_hook)"})
    text = "submit_time,duration,gpus,cpu\n0,3h,2,8\n600,3h,2,8\n3600,1h,8,8\n"
    results = play(
        tmp_path,
        nodes=[{"count": 2, "gpus": 8}],
        components=[hook, second_scheduler(tmp_path)],
        workloads=[jobs(tmp_path, text) | {"labels": {"team": "a"}}],
        variants={"packed": {}, "spread": {"components": [{"name": it, "omit": True} for it in ("operator", "second")]}},
    )  # fmt: skip
    for variant, wait, makespan in (("packed", 0, 11400), ("spread", 7200, 14400)):
        own = means_of(results["variants"][variant]["w"])
        assert (own["p99"], own["makespan"]) == pytest.approx((wait, makespan), abs=3)
        assert own["finished"] == 3
    used = (2 * 2 * 3 + 8) / (16 * 4)
    assert results["clusters"]["packed"]["gpuUtilisation"]["mean"] == pytest.approx(used, abs=0.01)
    over_time = results["gpuUtilisationOverTime"]["packed"]
    assert [over_time[at] for at in (2, 10, 40, 90)] == [0.125, 0.25, 0.75, 0]
    assert "Time does not wait for operator" in (tmp_path / "out/index.html").read_text()


@pytest.mark.slow
def test_a_suspended_job_waits_from_its_submission_and_any_owner_is_followed(tmp_path):
    write(tmp_path, "kinds.yaml", *farm_kinds())
    farm = {"apiVersion": "farm.example/v1", "kind": "Farm", "metadata": {"name": "$(JOB)"}}
    farm["spec"] = {"template": "$(POD)"}
    text = "submit_time,duration,gang_size,priority,queue\n0,1h,2,0,a\n600,1h,1,50,b\n"
    results = play(
        tmp_path,
        components=[operator("admit", "farm", apply=["kinds.yaml"])],
        workloads=[
            jobs(tmp_path, text) | {"jobTemplate": [SUSPENDED]},
            {"name": "farm", "at": "3h", "pods": 1, "runTime": "1h", "jobTemplate": [farm]} | IMAGE,
        ],
    )
    own, waits = results["variants"]["baseline"], results["waits"]["baseline"]
    assert (own["w"]["pods"]["mean"], own["farm"]["finished"]["mean"]) == (3, 1)
    assert own["w"]["phases"]["queue"]["mean"] == pytest.approx(3000, abs=3)
    assert own["w"]["makespan"]["mean"] == pytest.approx(7200, abs=3)
    for grouping, first, second in (("queue", "a", "b"), ("priority", "0", "50")):
        means = [waits[grouping][it]["meanWait"]["mean"] for it in (first, second)]
        assert means == pytest.approx([0, 3000], abs=3)
    last = next(row for row in rows(tmp_path) if row["priority"] == "50")
    assert (last["queue_name"], float(last["ended"])) == ("b", pytest.approx(7200, abs=3))
    assert any("even if a queue admits them together" in note for note in results["notes"])


def test_a_job_that_stays_suspended_is_not_taken_for_finished(tmp_path):
    workload = {"name": "w", "pods": 3, "jobTemplate": [SUSPENDED]} | IMAGE
    results = play(tmp_path, workloads=[workload])
    assert causes_of(results, "w") == {"It was never created, as its Job was suspended": 3}


@pytest.mark.slow
def test_nodes_that_a_component_makes_boot_cost_and_go(tmp_path):
    groups = [{"nodeSelector": "pool=made", "boot": "10m", "price": 6}]
    write(tmp_path, "catalog.yaml", HEAD | {"kind": "ImageCatalog", "nodeGroups": groups})
    work = {"pods": 1, "gpus": 8, "runTime": "50m"} | IMAGE
    results = play(
        tmp_path,
        nodes=[],
        settings={"image-catalog": "catalog.yaml"},
        components=[operator("scale")],
        workloads=[{"name": "w"} | work, {"name": "again", "at": "5h"} | work],
        horizon="10h",
    )
    for name in ("w", "again"):
        assert results["variants"]["baseline"][name]["phases"]["boot"]["mean"] == pytest.approx(
            600, abs=3
        )
    assert known_means(results["clusters"]["baseline"]) == pytest.approx(
        {"nodeHours": 2, "nodes": 1, "cost": 12, "gpuUtilisation": 5 / 6},
        rel=0.02,
    )


def test_a_preempted_gang_is_queued_again_and_runs_from_its_start(tmp_path):
    text = (
        "job_id,submit_time,duration,gpus,gang_size,priority\nlow,0,2h,4,2,0\nhigh,1h,30m,8,1,9\n"
    )
    workload = jobs(tmp_path, text) | {"requeue": True, "namespace": "team"}
    results = play(tmp_path, nodes=[{"count": 1, "gpus": 8}], workloads=[workload])
    own = means_of(results["variants"]["baseline"]["w"])
    assert [own[name] for name in ("pods", "preempted", "finished", "neverReady")] == [5, 2, 3, 0]
    assert (own["makespan"], own["p99"]) == pytest.approx((3.5 * 3600, 1800), abs=3)
    assert {row["namespace"] for row in rows(tmp_path)} == {"team"}


def test_a_study_runs_nothing_unasked_and_a_dead_component_spoils_the_run(tmp_path):
    fields = study(components=[operator("die")], horizon="1h")
    command = ("study", write(tmp_path, "study.yaml", fields), "-o", tmp_path / "out")
    refused = cli(*command)
    assert refused.returncode == 2 and "--run-components" in refused.stderr
    assert "small_operator.py" in refused.stderr and not (tmp_path / "out").exists()
    result = cli(*command, "--run-components")
    assert result.returncode == 3 and "panic: there is a pod" in result.stdout, result
    (run,) = json.loads((tmp_path / "out/results.json").read_text())["runs"]
    assert run["invalid"][0].startswith("operator exited 1:")
    page = (tmp_path / "out/index.html").read_text()
    assert "operator exited 1" in page and "panic" not in page


@pytest.mark.slow
def test_a_component_whose_timers_cannot_be_moved_needs_real_time(tmp_path):
    slow = operator("admit", "--delay=3", timers="a delay of 3 s", settle="5s")
    workload = jobs(tmp_path, "submit_time,duration\n0,2s\n") | {"jobTemplate": [SUSPENDED]}
    file = write(
        tmp_path, "study.yaml", study(components=[slow], workloads=[workload], allowedLag="1h")
    )
    refused = cli("study", file, "--run-components", cwd=tmp_path)
    assert refused.returncode == 1 and "operator runs python" in refused.stderr
    assert "`timers: none`; otherwise use --real-time" in refused.stderr
    results = kwokfast.run_study(file, run_components=True, real_time=True)
    assert results["variants"]["baseline"]["w"]["makespan"]["mean"] >= 5
    assert any("`settle` of operator" in note for note in results["notes"])


def test_a_gang_does_no_work_until_it_is_whole(tmp_path):
    text = "submit_time,duration,gpus,gang_size\n0,1h,8,1\n600,2h,8,2\n"
    workloads = [jobs(tmp_path, text), {"name": "stuck", "at": "10h", "pods": 3, "gpus": 8}]
    results = play(
        tmp_path,
        nodes=[{"count": 2, "gpus": 8}],
        workloads=[each | IMAGE | {"gang": True} for each in workloads],
    )
    own = results["variants"]["baseline"]["w"]
    figures = [own[name]["mean"] for name in ("p50", "makespan", "idleGpuHours")]
    assert figures == pytest.approx([3000, 3 * 3600, 8 * 3000 / 3600], rel=0.01)
    assert own["phases"]["queue"]["mean"] == pytest.approx(3000, rel=0.01)
    assert causes_of(results, "stuck")["Its gang was never whole"] == 2


@pytest.mark.slow
def test_another_build_of_the_scheduler_gets_its_own_run_and_logs(tmp_path):
    real, build = find_binaries(["kube-scheduler"])["kube-scheduler"], tmp_path / "build"
    plane = {"binaries": {"kube-scheduler": "build"}}
    file = write(tmp_path, "s.yaml", study(controlPlane=plane))
    command = "study", file, "-o", tmp_path / "out", "--keep-logs"
    for name in ("one build", "another"):
        build.write_text(f'#!/bin/sh\necho {name} >&2\nexec {real} "$@"\n')
        build.chmod(0o755)
        assert "build as kube-scheduler" in cli(*command).stderr
        assert cli(*command, "--run-components").returncode == 0
        assert name in (tmp_path / "out/logs/baseline-seed-1/kube-scheduler.log").read_text()
