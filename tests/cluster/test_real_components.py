"""The example studies on the real programs, which are found by variable.

Each example is cut down to a few minutes, and played both with jumps and in real time.
"""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import yaml

import kwokfast
from tests.support.studies import means_of, write

EXAMPLES = Path(__file__).parents[2] / "examples/studies"
pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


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


def figures_of(cluster):
    """Leave out what a study without prices or GPUs does not have."""
    return {name: mean for name, mean in means_of(cluster).items() if mean is not None}


def both_ways(folder, fields, variant):
    file = write(folder, "small.yaml", fields | {"variants": {"it": fields["variants"][variant]}})

    def play(real_time):
        return kwokfast.run_study(file, real_time=real_time, run_components=True)

    with ThreadPoolExecutor() as pool:
        skipped, real = pool.map(play, (False, True))
    assert skipped["valid"] and real["valid"]
    assert skipped["runs"][0]["wallSeconds"] < real["runs"][0]["wallSeconds"] / 2
    workload = skipped["focus"]["workload"]
    one, other = (
        {name: own[name] for name in ("pods", "preempted", "meanWait", "lastReady", "makespan")}
        | figures_of(results["clusters"]["it"])
        for results in (skipped, real)
        for own in [means_of(results["variants"]["it"][workload])]
    )
    print(f"with jumps: {one}\nin real time: {other}")
    assert one == pytest.approx(other, rel=0.05)
    return one


def test_volcano_holds_a_gang_back_until_all_of_it_fits(example):
    folder, fields = example("volcano", "vc-scheduler", "VOLCANO_SCHEDULER_BIN", "VOLCANO_CRDS")
    rows = ["0,60,5,8,research", "10,60,6,8,research", "20,20,1,8,product"]
    (folder / "jobs.csv").write_text(
        "\n".join(["submit_time,duration,gang_size,gpus,queue", *rows])
    )
    figures = both_ways(folder, fields, "volcano")
    # The small job goes past the gang, which waits 50 s.
    assert (figures["meanWait"], figures["makespan"]) == pytest.approx((6 * 50 / 12, 120), rel=0.05)


def test_kueue_takes_back_what_was_borrowed(example):
    folder, fields = example("kueue", "kueue", "KUEUE_BIN", "KUEUE_CRDS")
    rows = ["0,120,2,8,research", "10,80,2,8,research", "40,60,2,8,product"]
    (folder / "jobs.csv").write_text(
        "\n".join(["submit_time,duration,gang_size,gpus,queue", *rows])
    )
    figures = both_ways(folder, fields, "borrowing")
    assert (figures["preempted"], figures["makespan"]) == pytest.approx((2, 180), rel=0.05)


def test_the_real_autoscaler_agrees_with_real_time(example):
    folder, fields = example("autoscaler", "cluster-autoscaler", "CLUSTER_AUTOSCALER_BIN")
    catalog = folder / "catalog.yaml"
    catalog.write_text(catalog.read_text().replace("4m", "100s"))
    fields |= {"horizon": "190s", "workloads": [fields["workloads"][0] | {"runTime": "70s"}]}
    assert both_ways(folder, fields, "real")["lastReady"] == pytest.approx(103, abs=3)


def test_our_growing_group_agrees_with_the_real_autoscaler(example):
    folder, _ = example("autoscaler", "cluster-autoscaler", "CLUSTER_AUTOSCALER_BIN")
    results = kwokfast.run_study(folder / "study.yaml", run_components=True)
    real, model = (
        {name: own["lastReady"]["mean"] for name, own in results["variants"][variant].items()}
        | figures_of(results["clusters"][variant])
        for variant in ("real", "model")
    )
    print(f"real: {real}\nmodel: {model}")
    assert model == pytest.approx(real, rel=0.05)
