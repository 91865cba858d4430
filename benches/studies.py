"""How long studies take, each of one run, from the cluster's start to the written page."""

import json
import random
import tempfile
import time
from pathlib import Path
from typing import Any

import kwokfast
from benches.measure import Figures, check

_PULL_SECONDS, _GAP_SECONDS = 2, 7
_IMAGE, _WEEK_SECONDS = "registry.example/app:v1", 7 * 86400


def arrivals(pods: int) -> Figures:
    workload = {"name": "w", "pods": pods, "image": _IMAGE}
    return _play(
        pods,
        nodes=[{"count": 100, "maxPods": 250}],
        settings={"image-pull-latency": f"{_PULL_SECONDS}s"},
        controlPlane={"rates": "unlimited"},
        workloads=[workload | {"rate": f"{3600 // _GAP_SECONDS}/h"}],
    )


def quiet_day() -> Figures:
    workload = {"name": "w", "pods": 10, "image": _IMAGE}
    return _play(10, nodes=[{"count": 10}], workloads=[workload], horizon="1d")


def day_of_cron_jobs() -> Figures:
    """Each hour's Job runs for five minutes."""
    pod = {
        "metadata": {"annotations": {"kwokfast.io/run-time": "5m"}},
        "spec": {"restartPolicy": "Never", "containers": [{"name": "c", "image": _IMAGE}]},
    }
    spec = {"schedule": "30 * * * *", "jobTemplate": {"spec": {"template": pod}}}
    cron_job = {
        "apiVersion": "batch/v1",
        "kind": "CronJob",
        "metadata": {"name": "w"},
        "spec": spec,
    }
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "cron.json")).write_text(json.dumps(cron_job))
        workload = {"name": "w", "manifest": str(file)}
        return _play(24, nodes=[{"count": 10}], workloads=[workload], horizon="1d")


def week_of_jobs(jobs: int = 200) -> Figures:
    """They arrive at random, and each takes a node's GPUs for between 10 minutes and 6 hours."""
    draw = random.Random(1)
    times = sorted(draw.randrange(_WEEK_SECONDS - 86400 // 4) for _ in range(jobs))
    rows = (f"{at},{draw.randint(600, 6 * 3600)},8\n" for at in times)
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "jobs.csv")).write_text(
            "".join(["submit_time,duration,gpus\n", *rows])
        )
        workload = {"name": "w", "csv": str(file), "image": _IMAGE}
        return _play(jobs, nodes=[{"count": 8, "gpus": 8}], workloads=[workload], horizon="7d")


def _play(pods: int, **fields: Any) -> Figures:
    study = {"apiVersion": "kwokfast.io/v1alpha1", "kind": "Study", "repeats": 1} | fields
    began = time.monotonic()
    results = kwokfast.run_study(study)
    took, figures = time.monotonic() - began, results["variants"]["baseline"]["w"]
    check(results["valid"], f"the run was invalid: {results['runs'][0]['invalid']}")
    check((figures["pods"]["mean"], figures["neverReady"]["mean"]) == (pods, 0), "pods were lost")
    return {"wall time, s": took, "mean wait, ms": 1000 * figures["meanWait"]["mean"]}
