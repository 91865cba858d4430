"""The example studies on the real programs, which are found by variable.

Each example is cut down to at most 22 minutes, and played in simulated and in real time.
None of the programs' timers is shortened.
"""

import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import yaml

from tests.support.studies import known_means, means_of, write

EXAMPLES = Path(__file__).parents[3] / "examples/studies"
pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]
OWN_NETWORK = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up; "$@"', "sh"]


@pytest.fixture
def example(tmp_path, monkeypatch):
    """Copy one, with its program and its CRDs at hand. Return its folder and its fields."""

    def copy(name, program, *variables):
        if missing := [each for each in variables if not os.environ.get(each)]:
            pytest.skip(f"the real {program} is not at hand; set {' and '.join(missing)}")
        ignored = shutil.ignore_patterns("crds")
        folder = Path(shutil.copytree(EXAMPLES / name, tmp_path / name, ignore=ignored))
        programs = tmp_path / "bin"
        programs.mkdir()
        for link, variable in zip((programs / program, folder / "crds"), variables, strict=False):
            link.symlink_to(Path(os.environ[variable]).absolute())
        monkeypatch.setenv("PATH", f"{programs}{os.pathsep}{os.environ['PATH']}")
        return folder, yaml.safe_load((folder / "study.yaml").read_text())

    return copy


def play(file, *options, prefix=()):
    output = file.with_name(f"out{len(options)}")
    study = [sys.executable, "-m", "kwokfast", "study", file, "--run-components", "-o", output]
    result = subprocess.run(
        [*prefix, *study, *options], capture_output=True, text=True, check=False
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return json.loads((output / "results.json").read_text())


def both_ways(folder, fields, variant, prefix=()):
    only = {"variants": {"it": fields.get("variants", {}).get(variant, {})}, "allowedLag": "3s"}
    file = write(folder, "small.yaml", fields | only)
    with ThreadPoolExecutor() as pool:
        simulated, real = pool.map(lambda it: play(file, *it, prefix=prefix), ([], ["--real-time"]))
    workload = simulated["focus"]["workload"]
    one, other = (
        {name: own[name] for name in ("pods", "preempted", "meanWait", "lastReady", "makespan")}
        | known_means(results["clusters"]["it"])
        for results in (simulated, real)
        for own in [means_of(results["variants"]["it"][workload])]
    )
    print(f"simulated: {one}\nin real time: {other}")
    assert one == pytest.approx(other, rel=0.03)
    return one


def give_jobs(folder, *rows):
    (folder / "jobs.csv").write_text(
        "\n".join(["submit_time,duration,gang_size,gpus,queue", *rows])
    )


def give_boot(folder, boot):
    catalog = yaml.safe_load((folder / "catalog.yaml").read_text())
    catalog["nodeGroups"][0]["boot"] = boot
    write(folder, "catalog.yaml", catalog)


def test_volcano_holds_a_gang_back_until_all_of_it_fits(example):
    folder, fields = example("volcano", "vc-scheduler", "VOLCANO_SCHEDULER_BIN", "VOLCANO_CRDS")
    give_jobs(folder, "0,300,5,8,research", "50,300,6,8,research", "100,100,1,8,product")
    figures = both_ways(folder, fields, "volcano")
    # The small job goes past the gang, which waits 250 s.
    assert (figures["meanWait"], figures["makespan"]) == pytest.approx(
        (6 * 250 / 12, 600), rel=0.03
    )


def test_kueue_takes_back_what_was_borrowed(example):
    folder, fields = example("kueue", "kueue", "KUEUE_BIN", "KUEUE_CRDS")
    give_jobs(folder, "0,480,2,8,research", "40,320,2,8,research", "160,240,2,8,product")
    figures = both_ways(folder, fields, "borrowing")
    assert (figures["preempted"], figures["makespan"]) == pytest.approx((2, 720), rel=0.03)


def test_the_real_autoscaler_grows_within_a_scan_and_shrinks_after_ten_minutes(example):
    folder, fields = example("autoscaler", "cluster-autoscaler", "CLUSTER_AUTOSCALER_BIN")
    fields["nodes"][-1]["boot"] = "6m"
    # They fill three nodes. With fewer, which node is Ready some milliseconds first would matter.
    workload = fields["workloads"][0] | {"pods": 12, "runTime": "2m"}
    fields |= {"horizon": "22m", "workloads": [workload]}
    figures = both_ways(folder, fields, "real")
    assert 360 < figures["lastReady"] < 375
    assert figures["nodeHours"] == pytest.approx((22 + 3 * (6 + 2 + 10)) / 60, rel=0.03)


def test_karpenter_buys_nodes_and_gives_them_back(example):
    folder, fields = example("karpenter", "karpenter-kwok", "KARPENTER_BIN", "KARPENTER_CRDS")
    give_boot(folder, "4m")
    fields |= {"horizon": "18m", "workloads": [fields["workloads"][0] | {"runTime": "10m"}]}
    figures = both_ways(folder, fields, "", OWN_NETWORK)
    assert 240 < figures["lastReady"] < 255
    # A node has room for three pods, and goes within two minutes of their end.
    assert 4 * 14 / 60 < figures["nodeHours"] < 4 * 16 / 60


def test_our_growing_group_agrees_with_the_real_autoscaler(example):
    folder, _ = example("autoscaler", "cluster-autoscaler", "CLUSTER_AUTOSCALER_BIN")
    results = play(folder / "study.yaml")
    real, model = (
        {name: own["lastReady"]["mean"] for name, own in results["variants"][variant].items()}
        | known_means(results["clusters"][variant])
        for variant in ("real", "model")
    )
    print(f"real: {real}\nmodel: {model}")
    assert model == pytest.approx(real, rel=0.05)
