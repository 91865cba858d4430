"""Plays random small studies on one core, and holds each to its arithmetic.

STUDY_SEEDS=0-199 plays more of them. Every step of a study is far longer than the tolerance, so a
jump of time that came too soon shows.
"""

import json
import os
import random
import subprocess
import sys

import pytest

from tests.support.studies import catalog, controller, study, write

FIRST, LAST = map(int, os.environ.get("STUDY_SEEDS", "0-2").split("-"))
TOLERANCE_SECONDS = 30
IMAGE = "r.io/a:1"


def drawn(seed, folder):
    """Return a study, and when the last of its pods is Ready."""
    draw = random.Random(seed)
    pods, pull, start, run = draw.randint(1, 3), *(draw.randint(70, 400) for _ in range(3))
    form = draw.choice(["Job", "Deployment", "StatefulSet", "waves", "queue"])
    workload = {"name": "w", "at": draw.choice(["0s", "90s"])}
    if form == "queue":
        (folder / "jobs.csv").write_text("submit_time,duration,gpus\n" + f"0,{run},8\n" * pods)
        workload |= {"csv": "jobs.csv", "image": IMAGE}
    elif form == "Job":
        workload |= {"pods": pods, "image": IMAGE}
    else:
        owner = controller(form, "w", IMAGE, replicas=pods)
        if form == "waves":
            owner = controller("Job", "w", IMAGE, {"restartPolicy": "Never"}, completions=pods)
        workload["manifest"] = write(folder, "owner.yaml", owner).name
    settings = {
        "profile": draw.choice(["instant", "realistic"]),
        "image-catalog": catalog(folder, {"names": [IMAGE], "size": "1M"}),
        "image-pull-latency": f"{pull}s",
        "pod-start-delay": f"{start}s",
        "job-run-time": f"{run}s",
    }
    if form in ("Job", "Deployment"):
        ready = start + pods * pull  # each pod asks for the image, and the node pulls in turn
    else:
        ready = pull + pods * start + (form != "StatefulSet") * (pods - 1) * run
    nodes = [{"name": "n", "count": 1, "gpus": 8}]
    return study(nodes=nodes, settings=settings, workloads=[workload], seed=seed), ready


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(FIRST, LAST + 1))
def test_a_study_on_a_starved_core_is_right(seed, tmp_path):
    fields, ready = drawn(seed, tmp_path)
    file = write(tmp_path, "study.yaml", fields | {"allowedLag": f"{TOLERANCE_SECONDS}s"})
    core = str(min(os.sched_getaffinity(0)))
    command = ["taskset", "-c", core, sys.executable, "-m", "kwokfast", "study", file]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    print(result.stderr)
    results = json.loads((tmp_path / "study-results/results.json").read_text())
    late = results["variants"]["baseline"]["w"]["lastReady"]["mean"] - ready
    assert 0 <= late < TOLERANCE_SECONDS, fields
    assert not any("Time went on" in note for note in results["notes"])
