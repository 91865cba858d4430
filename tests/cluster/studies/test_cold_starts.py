"""Studies of nodes that boot, grow and cost, each held to its arithmetic."""

import json
import shutil
from pathlib import Path

import pytest
import yaml

import kwokfast
from tests.support.studies import catalog, controller, known_means, means_of, study, write
from tests.support.world import cli

EXAMPLES = Path(__file__).parents[3] / "examples/studies"
GPU = "nvidia.com/gpu"


def test_a_group_grows_for_what_does_not_fit_and_is_paid_for_until_it_shrinks(tmp_path):
    download = {"name": "data", "size": "100G", "from": "s3", "connections": 4, "cache": "node"}
    images = [
        {"names": ["r.io/driver:1"], "size": "1M", "behaviour": {"startTime": "200s"}},
        {"names": ["r.io/a:1"], "size": "30G", "behaviour": {"download": download, "startTime": "400s"}},
    ]  # fmt: skip
    big = {"containers": [{"name": "c", "image": "r.io/driver:1", "resources": {"limits": {"cpu": "3"}}}]}  # fmt: skip
    write(tmp_path, "driver.yaml", controller("DaemonSet", "driver", "", big))
    setup = [{"podSelector": "app=driver", "resources": [GPU], "taints": []}]
    nodes = [
        # The driver leaves room for two pods, though the GPUs would do for four.
        {"name": "gpu", "max": 9, "cpu": 8, "gpus": 8, "price": 36, "boot": "10m", "setup": setup},
        {"name": "dear", "max": 9, "gpus": 8, "price": 99},
    ]
    job = {"pods": 6, "cpu": 2, "gpus": 2, "image": "r.io/a:1", "runTime": "1h"}
    fields = study(
        nodes=nodes,
        stores=[{"name": "s3", "bandwidth": "600M", "connectionBandwidth": "100M"}],
        settings={"image-catalog": catalog(tmp_path, *images), "image-pull-bandwidth": "300M"},
        workloads=[{"name": "driver", "manifest": "driver.yaml"}, {"name": "w", "at": "1h"} | job],
        horizon="5h",
    )
    results = kwokfast.run_study(write(tmp_path, "study.yaml", fields), tmp_path / "out")
    figures = results["variants"]["baseline"]["w"]
    phases = {"boot": 600, "nodeSetup": 200, "pull": 100, "fetch": 500, "warmUp": 400}
    rest = dict.fromkeys(("creation", "queue", "other"), 0)
    assert means_of(figures["phases"]) == pytest.approx(phases | rest, abs=1)
    # The driver's pods are due when their nodes come, an hour after the DaemonSet.
    driver = means_of(results["variants"]["baseline"]["driver"]["phases"])
    assert (driver["creation"], driver["boot"], driver["warmUp"]) == pytest.approx(
        (0, 600, 200), abs=1
    )
    # The hour of run time counts from the download's end.
    times = {"lastReady": 1800, "makespan": 1400 + 3600, "finished": 6, "bytesFromStores": 300e9}
    assert {name: figures[name]["mean"] for name in times} == pytest.approx(times, rel=0.01)
    paid = 3 * (5000 + 600) / 3600
    assert known_means(results["clusters"]["baseline"]) == pytest.approx(
        {
            "nodes": 3,
            "nodeHours": paid,
            "cost": 36 * paid,
            "gpuUtilisation": 12 * 3200 / 3600 / (8 * paid),
        },
        rel=0.01,
    )
    assert results["diagnoses"]["baseline"]["w"]["bottleneck"] == "boot"
    page = (tmp_path / "out/index.html").read_text()
    assert "<summary>Workload driver" in page and "own model of cluster-autoscaler" in page


def test_a_boot_beside_a_ready_node_ends_when_pods_are_let_in(tmp_path):
    """Only beside a Ready node does one that boots get a NoExecute taint, which goes up to 5 s late."""
    image = {"names": ["r.io/a:1"], "size": "2G"}
    fields = study(
        nodes=[{"name": "old", "count": 1}, {"name": "new", "max": 1, "gpus": 1, "boot": "62s"}],
        settings={"image-catalog": catalog(tmp_path, image), "image-pull-bandwidth": "100M"},
        workloads=[{"name": "w", "pods": 1, "gpus": 1, "image": "r.io/a:1"}],
    )
    figures = kwokfast.run_study(write(tmp_path, "study.yaml", fields))["variants"]["baseline"]["w"]
    phases = means_of(figures["phases"])
    assert (phases["boot"], phases["pull"]) == pytest.approx((62, 20), abs=0.2)


@pytest.mark.slow
def test_a_group_grows_for_pods_that_keep_apart_and_not_for_one_that_never_fits(tmp_path):
    term = {
        "labelSelector": {"matchLabels": {"app": "web"}},
        "topologyKey": "kubernetes.io/hostname",
    }
    rule = {"requiredDuringSchedulingIgnoredDuringExecution": [term]}
    apart = controller(
        "Deployment", "web", "r.io/a:1", {"affinity": {"podAntiAffinity": rule}}, replicas=3
    )
    lonely = {"requiredDuringSchedulingIgnoredDuringExecution": [term | {"labelSelector": {"matchLabels": {"app": "absent"}}}]}  # fmt: skip
    stuck = controller("Deployment", "stuck", "r.io/a:1", {"affinity": {"podAffinity": lonely}})
    workloads = [
        {"name": "web", "manifest": str(write(tmp_path, "web.yaml", apart))},
        {"name": "huge", "pods": 1, "image": "r.io/a:1", "cpu": 999},
        {"name": "stuck", "at": "1h", "manifest": str(write(tmp_path, "stuck.yaml", stuck))},
    ]
    nodes = [{"count": 1, "max": 20, "boot": "5m", "idleTimeout": "15m"}]
    fields = study(nodes=nodes, workloads=workloads, horizon="10h")
    results = kwokfast.run_study(fields)
    own = results["variants"]["baseline"]
    assert own["web"]["lastReady"]["mean"] == pytest.approx(300, abs=10)
    assert [own[name]["neverReady"]["mean"] for name in ("huge", "stuck")] == [1, 1]
    assert means_of(results["clusters"]["baseline"]) == {
        "nodeHours": pytest.approx(30, abs=0.001),
        "nodes": 3,
        "cost": None,
        "drainTime": None,
        "gpuUtilisation": None,
    }


@pytest.mark.slow
def test_a_goal_that_nothing_meets_exits_1(tmp_path):
    options = {"quick": {"nodes": [{"name": "n", "boot": "2m"}], "price": 1}}
    nodes = [{"name": "n", "max": 1, "boot": "5m", "price": 1}]
    fields = study(nodes=nodes, options=options, goal={"meet": "w.lastReady < 1m"}, horizon="5m")
    result = cli("study", write(tmp_path, "s.yaml", fields), "-o", tmp_path / "out")
    assert result.returncode == 1 and "the quickest is quick, at 2 min." in result.stdout, result
    results = json.loads((tmp_path / "out/results.json").read_text())
    assert results["goal"]["best"] is None and results["horizon"] == pytest.approx(300, abs=10)
    costs = [results["clusters"][name]["cost"]["mean"] for name in ("baseline", "quick")]
    assert costs == pytest.approx([1 / 12, 2 / 12], rel=0.05)


@pytest.mark.slow
@pytest.mark.long
def test_the_spike_gives_what_arithmetic_gives_and_names_its_cheapest_fix(tmp_path):
    """It has a quarter of the example's new nodes, and of the store that they share."""
    folder = Path(shutil.copytree(EXAMPLES / "spike", tmp_path / "spike"))
    fields = yaml.safe_load((folder / "study.yaml").read_text()) | {"repeats": 1}
    fields["stores"][0]["bandwidth"], fields["nodes"][0]["boot"] = "3.125G", "5m"
    fields["options"] = {it: fields["options"][it] for it in ("baked", "on-disk", "warm")}
    (spike := folder / "llm-40.yaml").write_text(spike.read_text().replace(": 40", ": 13"))
    results = kwokfast.run_study(write(folder, "study.yaml", fields), tmp_path / "out")
    assert [reason for run in results["runs"] for reason in run["invalid"]] == []
    # Each pull has 1.1 s of latency, and its largest layer sets the pace.
    set_up, init, weights, warm_up = (
        3 * 1.1 + 1.3 / 0.1 + 1.3 / 0.15 + 90,
        1.1 + 0.8,
        403.2,
        180,
    )
    vllm = 1.1 + 30 + (3 + 1.5 + 5 + 2.4) / 0.15
    expected = {
        "baseline": 300 + set_up + init + weights + vllm + warm_up,
        "baked": 300 + 90 + weights + warm_up,
        "on-disk": 300 + set_up + init + vllm + warm_up,
        "baked+on-disk": 300 + 90 + warm_up,
    }
    times = {name: own["spike"]["lastReady"]["mean"] for name, own in results["variants"].items()}
    assert {name: times[name] for name in expected} == pytest.approx(expected, rel=0.03)
    assert results["goal"]["best"] == ["baked", "on-disk"] and len(results["runs"]) == 4
    cost = 98 * (4 * 24 + 9 * (24 - 40 / 60)) + 24 * 6.5
    assert results["clusters"]["baked+on-disk"]["cost"]["mean"] == pytest.approx(cost, rel=0.001)


@pytest.mark.slow
def test_the_published_start_is_within_three_per_cent():
    results = kwokfast.run_study(EXAMPLES / "published-start/study.yaml")
    assert results["passed"], results["expectations"]
