"""Studies with no option set, each on an input that is easy to answer wrongly."""

import csv

import pytest

import kwokfast
from tests.support.studies import catalog, causes_of, controller, fault, means_of, study, write
from tests.support.world import cli


@pytest.fixture
def play(monkeypatch, tmp_path):
    """Returns the results of a study from the fixtures, and the means of each workload."""

    def run(name, **fields):
        results = kwokfast.run_study(fault(name, monkeypatch, **fields), tmp_path / "out")
        assert results["valid"], results["runs"]
        first = next(iter(results["variants"].values()))
        return results, {workload: means_of(figures) for workload, figures in first.items()}

    return run


def cost_of(results, variant="baseline"):
    return results["clusters"][variant]["cost"]["mean"]


@pytest.mark.slow
def test_containers_follow_their_commands_and_probes(play):
    results, means = play("specs-ignored", variants={"baseline": {}})
    assert means["batch"]["makespan"] == pytest.approx(7200, abs=3)
    assert means["web"]["lastReady"] == pytest.approx(60 + 120, abs=3)
    assert cost_of(results) == pytest.approx(20, abs=0.02)


@pytest.mark.slow
def test_a_job_of_unknown_length_has_no_makespan_and_no_cost(play):
    results, means = play("specs-ignored/unknown-command.yaml")
    assert (means["batch"]["makespan"], cost_of(results), results["passed"]) == (None, None, False)
    assert any("kwokfast.io/run-time" in note for note in results["notes"])


@pytest.mark.slow
def test_a_pause_image_is_on_every_node():
    workloads = [{"name": "w", "pods": 2, "image": "registry.k8s.io/pause:3.9"}]
    results = kwokfast.run_study(
        study(workloads=workloads, settings={"image-pull-bandwidth": "1k"})
    )
    means = means_of(results["variants"]["baseline"]["w"])
    assert (means["cacheHitRate"], means["bytesFromRegistry"]) == (1, 0) and means["lastReady"] < 1


@pytest.mark.slow
def test_a_gang_that_is_too_large_never_becomes_whole(play):
    results, means = play("gang", variants={"baseline": {}})
    assert means["jobs"]["makespan"] is None
    assert causes_of(results, "jobs")["Its gang was never whole"] == 2


@pytest.mark.slow
def test_preempted_pods_use_up_no_retry(play):
    _, means = play("job-gives-up")
    assert [means["low"][name] for name in ("preempted", "failed", "failedJobs")] == [7, 0, 0]
    assert means["low"]["makespan"] == pytest.approx(80 * 60, abs=15)


@pytest.mark.slow
def test_a_job_that_is_retried_until_it_fails_is_reported(play):
    results, means = play("retries")
    figures = [means["flaky"][name] for name in ("pods", "failed", "failedJobs", "makespan")]
    assert figures == [3, 3, 1, None]
    assert results["clusters"]["baseline"]["gpuUtilisation"]["mean"] == pytest.approx(0.6, abs=1e-3)


def test_a_job_fails_at_its_deadline(play):
    results, means = play("deadline")
    assert means["flaky"]["failedJobs"] == 1 and 3599 <= results["horizon"] <= 3600 * 1.02
    assert any("at their activeDeadlineSeconds" in note for note in results["notes"])


@pytest.mark.slow
def test_a_bought_node_has_no_image_of_its_template(play):
    assert play("warm-template")[1]["llm"]["lastReady"] == pytest.approx(120 + 100, abs=1)


@pytest.mark.slow
def test_a_template_may_have_bare_numbers(play):
    assert play("unquoted-cpu")[1]["app"]["lastReady"] == pytest.approx(120, abs=1)


@pytest.mark.slow
def test_many_pods_at_once_get_past_a_quota(play):
    means = play("quota-conflict")[1]["w"]
    assert means["finished"] == means["pods"] > 40


@pytest.mark.slow
def test_groups_grow_in_the_zones_that_pods_must_spread_over(play):
    results, means = play("zone-groups")
    # One group grows at once, and the other a scan later.
    assert (means["web"]["lastReady"], cost_of(results)) == pytest.approx((130, 4), rel=0.01)


@pytest.mark.slow
def test_a_daemon_sets_room_counts_as_admission_leaves_it(play):
    results, means = play("limit-range")
    assert (means["app"]["lastReady"], cost_of(results)) == pytest.approx((120, 2), rel=0.01)


@pytest.mark.slow
def test_nothing_is_bought_for_a_claim_that_cannot_be_bound(play):
    results, _ = play("unbound-claim")
    (never,) = results["diagnoses"]["baseline"]["llm"]["neverReady"]
    assert (cost_of(results), never["cause"], never["pods"]) == (0, "claimUnbound", 2)
    assert never["text"] == "A claim of its volumes cannot be bound: weights"


@pytest.mark.slow
def test_a_node_that_has_shut_down_is_replaced(play):
    means = play("spot")[1]["web"]
    assert (means["pods"], means["neverReady"]) == (16, 0)
    assert means["lastReady"] == pytest.approx(20 + 20 + 10, abs=3)


def test_a_pod_that_never_starts_is_told_the_studys_own_cause(play):
    results, _ = play("cause-not-named")
    assert causes_of(results, "at-max") == {"The group cpu is at its max": 1}
    assert causes_of(results, "no-driver") == {
        "Its node still waited for a set-up pod: app=driver": 1
    }


@pytest.mark.slow
def test_a_half_empty_node_is_drained_unless_its_pod_is_marked(tmp_path):
    def node_hours(**annotations):
        pod = {
            "containers": [
                {"name": "c", "image": "r.io/a:1", "resources": {"requests": {"cpu": 1}}}
            ]
        }
        web = controller("Deployment", "web", "", pod, replicas=1)
        web["spec"]["template"]["metadata"]["annotations"] = annotations
        workloads = [
            {"name": "first", "pods": 1, "cpu": 4, "runTime": "20m", "image": "r.io/a:1"},
            {"name": "web", "at": "1m", "manifest": str(write(tmp_path, "web.yaml", web))},
        ]
        nodes = [{"name": "fixed", "count": 1, "cpu": 4}, {"name": "pool", "max": 1, "cpu": 4}]
        results = kwokfast.run_study(study(nodes=nodes, workloads=workloads, horizon="2h"))
        return results["clusters"]["baseline"]["nodeHours"]["mean"] - 2

    assert node_hours() == pytest.approx(29 / 60, abs=0.005)
    marked = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}
    assert node_hours(**marked) == pytest.approx(119 / 60, abs=0.005)


def test_what_the_model_cannot_judge_is_refused():
    """The scheduler is told of a rule that no pod shows."""
    term = {"matchExpressions": [{"key": "absent", "operator": "Exists"}]}
    added = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    profile = {"pluginConfig": [{"name": "NodeAffinity", "args": {"addedAffinity": added}}]}
    fields = study(nodes=[{"max": 3}], controlPlane={"schedulerConfig": {"profiles": [profile]}})
    with pytest.raises(kwokfast.ConfigError, match="`autoscaler: cluster-autoscaler`"):
        kwokfast.run_study(fields)


@pytest.mark.slow
@pytest.mark.long
def test_over_a_day_a_quick_boot_beats_a_warm_pool(play):
    results, _ = play("horizon", horizon="24h")
    assert results["finding"].startswith("quick-boot keeps the last pod's wait under 2 min, for ")
    assert cost_of(results, "quick-boot") == pytest.approx(2 * 98 * 71.5 / 60 + 2 * 24, abs=0.1)


@pytest.mark.slow
@pytest.mark.long
def test_contenders_are_ranked_by_their_means(play):
    assert play("one-run-ranks")[0]["goal"]["best"] == ["steady"]


@pytest.mark.slow
def test_the_fewest_nodes_that_keep_a_limit_is_one_line(tmp_path):
    (tmp_path / "jobs.csv").write_text("submit_time,duration,gpus\n" + "0,20m,8\n" * 8)
    fields = study(
        nodes=[{"count": 1, "gpus": 8, "price": 225}],
        workloads=[{"name": "train", "csv": "jobs.csv", "image": "r.io/a:1"}],
        sweep={"nodes.count": [3, 4, 5]},
        goal={"meet": "train.p90 < 30m"},
        horizon="24h",
    )
    printed = cli("study", write(tmp_path, "s.yaml", fields), cwd=tmp_path).stdout
    assert "\n4 nodes keep nine in ten waits under 30 min, for 21,600.\n" in printed
    assert "Pulled" not in printed and "pulls" not in printed


def test_a_pods_phases_add_up_to_its_wait(tmp_path):
    download = {"name": "data", "size": "9G", "from": "s3"}
    images = [
        {
            "names": ["r.io/a:1"],
            "size": "3G",
            "behaviour": {"download": download, "startTime": "40s"},
        },
        {"names": ["r.io/b:1"], "size": "2G", "failure": {"for": "30s"}},
    ]
    settings = {"image-catalog": catalog(tmp_path, *images), "profile": "realistic"}
    fields = study(
        nodes=[{"max": 2, "boot": "1m", "cpu": 4}],
        stores=[{"name": "s3", "bandwidth": "100M"}],
        settings=settings,
        workloads=[
            {"name": "w", "pods": 5, "cpu": 2, "runTime": "5m", "image": ["r.io/a:1", "r.io/b:1"]}
        ],
    )
    kwokfast.run_study(fields, tmp_path / "out")
    phases = ("creation", "queue", "boot", "node_setup", "pull", "fetch", "warm_up", "other")
    with (tmp_path / "out/pods.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 5 and max(float(row["fetch"]) for row in rows) > 10
    for row in rows:
        assert sum(float(row[phase]) for phase in phases) == pytest.approx(
            float(row["ready"]), abs=0.01
        )
        parts = (float(row[part]) for part in ("pull_queue", "download", "unpack"))
        assert sum(parts) == pytest.approx(float(row["pull"]), abs=0.01)
