"""What is played must be what was asked, on inputs that are easy to get wrong."""

import pytest

import kwokfast
from kwokfast.study import folder
from kwokfast.study.design.study import read_study
from tests.support.studies import catalog, controller, fault, means_of, study, write


@pytest.fixture
def play(monkeypatch):
    """Returns a study's results, and the means of one workload in its first variant."""

    def run(file, workload="w", **fields):
        given = fault(file, monkeypatch) if isinstance(file, str) else file
        one = {"variants": {"baseline": {}}}
        results = kwokfast.run_study(given | one | fields)
        assert results["valid"], results["runs"]
        figures = results["variants"]["baseline"][workload]
        return results, means_of(figures)

    return run


def test_an_image_volume_is_pulled_or_the_study_stops(play):
    assert play("image-volume/study.yaml")[1]["bytesFromRegistry"] == 141_000_000_000
    without = {"flags": {"kube-apiserver": ["--feature-gates=ImageVolume=false"]}}
    with pytest.raises(kwokfast.ConfigError, match=r"dropped spec.*volume"):
        play("image-volume/study.yaml", controlPlane=without)


def test_claims_are_bound(play):
    _, figures = play("study-pvc/study.yaml", "db")
    assert (figures["pods"], figures["neverReady"]) == (1, 0)


def test_instant_pulls_are_counted_and_heed_no_policy(play, tmp_path):
    web = controller("Deployment", "web", "r.io/a:1", replicas=1)
    web["spec"]["template"]["spec"]["containers"][0]["imagePullPolicy"] = "Never"
    images = {"names": ["r.io/a:1"], "size": "1G"}, {"names": ["r.io/gone:1"], "failure": {}}
    settings = {"image-catalog": catalog(tmp_path, *images), "image-report-delay": "10s"}
    workloads = [{"name": "w", "manifest": str(write(tmp_path, "web.yaml", web))}]
    _, figures = play(study(settings=settings, workloads=workloads))
    assert [figures[it] for it in ("neverReady", "bytesFromRegistry", "cacheHitRate")] == [
        0,
        1e9,
        0,
    ]


@pytest.mark.slow
def test_manifests_are_read_at_any_depth_and_must_make_a_pod(play):
    assert play("manifest-subdir/study.yaml")[1]["pods"] == 1
    with pytest.raises(kwokfast.ConfigError, match="no workload made a pod"):
        play("manifest-subdir/study.yaml", workloads=[{"name": "w", "manifest": "chart/sa.yaml"}])


@pytest.mark.slow
def test_a_queue_of_long_jobs_is_played_out_unless_a_timeout_says_otherwise(play):
    results, figures = play("csv-timeout/study.yaml")
    assert figures["neverReady"] == 0 and 7200 < figures["lastReady"] < 7300
    assert not any("timeout" in note for note in results["notes"])
    results, figures = play("csv-timeout/study.yaml", timeout="1h")
    assert figures["neverReady"] == 1
    assert any("timeout ended a run of baseline after 1 h" in it for it in results["notes"])


def test_a_preempted_job_is_reported(play):
    results, figures = play("preemption/preempt.yaml")
    assert (figures["pods"], figures["preempted"]) == (2, 1)
    assert "Pods were preempted or evicted: 1 in baseline." in results["notes"]
    assert figures["makespan"] is None


def test_a_job_over_its_quota_waits(play):
    """The second job comes 60 s after the first, which runs for 600 s."""
    _, figures = play("quota-and-gang/quota.yaml")
    assert figures["neverReady"] == 0 and figures["p99"] == pytest.approx(540, abs=2)


@pytest.mark.slow
def test_each_kind_of_owner_gives_the_servers_reason_for_a_pod_that_it_cannot_create(
    play, tmp_path
):
    kinds, pod = ("Deployment", "StatefulSet", "DaemonSet", "Job"), {"serviceAccountName": "absent"}
    workloads = []
    for kind, name in zip(kinds, map(str.lower, kinds), strict=True):
        own = pod | ({"restartPolicy": "Never"} if kind == "Job" else {})
        file = write(tmp_path, f"{name}.yaml", controller(kind, name, "r.io/a:1", own))
        workloads.append({"name": name, "manifest": str(file)})
    results, _ = play(study(workloads=workloads), "job")
    for name, diagnosis in results["diagnoses"]["baseline"].items():
        assert ['"absent" not found' in why["text"] for why in diagnosis["neverReady"]] == [True], (
            name
        )


def test_a_run_is_not_reused_once_a_file_in_a_flag_or_a_program_has_changed(tmp_path, monkeypatch):
    def name():
        folder._own_code.cache_clear()
        return folder.OutputFolder(tmp_path).place_of(next(iter(parsed.runs(real_time=False))))

    (file := tmp_path / "admission.yaml").write_text("one")
    flags = {"kube-apiserver": [f"--admission-control-config-file={file}"]}
    parsed = read_study(write(tmp_path, "study.yaml", study(controlPlane={"flags": flags})))
    names = [name(), name()]
    file.write_text("two")
    names.append(name())
    with monkeypatch.context() as patch:
        (build := tmp_path / "etcd").touch(0o755)
        patch.setenv("KUBEBUILDER_ASSETS", str(build.parent))
        names.append(name())
    with monkeypatch.context() as patch:
        patch.setattr(folder, "__file__", str(tmp_path / "study/folder.py"))
        for code in ("old", "new"):
            (tmp_path / "rule.py").write_text(code)
            names.append(name())
    assert names[0] == names[1] and len(set(names)) == 5
    folder._own_code.cache_clear()


def test_the_page_has_no_name_from_a_manifest(tmp_path):
    def pod(number, labels=(), **spec):
        containers = [{"name": "secret", "image": "r.io/secret:1"} | spec.pop("app", {})]
        metadata = {"name": f"secret-{number}", "labels": dict(labels), "namespace": "secret"}
        return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"containers": containers} | spec}  # fmt: skip

    pods = [
        pod(0, app={"resources": {"limits": {"example.com/secret": 1}}}),
        pod(1, schedulerName="secret"),
        pod(2, schedulingGates=[{"name": "secret"}]),
        *(pod(n, {"kueue.x-k8s.io/queue-name": f"secret-{n}"}) for n in (3, 4)),
        pod(5, volumes=[{"name": "secret", "persistentVolumeClaim": {"claimName": "secret"}}]),
    ]
    workloads = [{"name": "w", "manifest": str(write(tmp_path, "pods.yaml", *pods))}]
    results = kwokfast.run_study(study(workloads=workloads, timeout="1m"), tmp_path / "out")
    assert "example.com/secret" in str(results["diagnoses"])
    page = (tmp_path / "out/index.html").read_text()
    assert "secret" not in page.lower() and "queue 2" in page
