import json
import statistics
import time
from pathlib import Path

import pytest

import kwokfast
from kwokfast.study.design.expect import parse_expectation
from kwokfast.study.design.jobs import jobs_of, pod_of
from kwokfast.study.design.jobs_csv import read_jobs
from kwokfast.study.design.study import parse_study, read_study
from kwokfast.study.folder import OutputFolder
from kwokfast.study.progress import Progress
from tests.support.studies import catalog, study, write

EXAMPLES = Path(__file__).parents[3] / "examples/studies"


def parsed(folder, **fields):
    return parse_study(
        study(**{"workloads": [{"name": "w", "pods": 2, "image": "busybox"}]} | fields),
        folder,
        "s.yaml",
        "s",
    )


def workload(**fields):
    return {"workloads": [{"name": "w", "pods": 2, "image": "r.io/a:1"} | fields]}


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"kind": "Pod"}, "kind: expected Study"),
        ({"apiVersion": "v2"}, "apiVersion: this release reads kwokfast.io/v1alpha1"),
        ({"repeat": 2}, "repeat: unknown field; did you mean 'repeats'?"),
        ({"repeats": 0}, "repeats: expected int >= 1"),
        ({"nodes": []}, "nodes: a study needs from 1"),
        ({"nodes": [{"name": "n"}]}, "nodes[n].count: say how many"),
        ({"nodes": [{"count": 1, "cpu": "lots"}]}, "nodes[node].cpu: 'lots' is not a quantity"),
        ({"nodes": [{"count": 1}, {"count": 2}]}, "nodes: the name 'node' is there twice"),
        ({"nodes": [{"count": 1, "labels": {"a b": "c"}}]}, "nodes[node].labels: 'a b' is not a valid key"),
        ({"workloads": []}, "workloads: a study needs a workload"),
        (workload(name="Big"), "workloads[Big].name: 'Big' is not a name"),
        (workload(at=10), "workloads[w].at: '10' is not a duration"),
        (workload(image="A:B:C"), "workloads[w].image: 'A:B:C'"),
        (workload(image=[]), "workloads[w].image: say which image"),
        (workload(pods=None), "workloads[w]: give it pods, a manifest or a csv"),
        (workload(manifest="m.yaml"), "workloads[w].pods: it does not go with manifest"),
        (workload(rate="0/s"), "workloads[w].rate: '0/s' is not a rate above 0"),
        (workload(runTime="1s-2s"), "workloads[w].runTime: a choice is drawn only for pods that have a rate"),
        ({"workloads": [{"name": "w", "manifest": "gone.yaml"}]}, "workloads[w].manifest: "),
        (workload(at="2h") | {"timeout": "1h"}, "timeout: it is over before all of w has come"),
        ({"settings": {"image-peer": "swarm"}}, "settings.image-peer: unknown setting; did you mean 'image-peers'?"),
        ({"settings": {"image-peers": "many"}}, "settings: image-peers: 'many' is not one of"),
        ({"settings": {"image-peers": ["swarm"]}}, "settings.image-peers: expected a value"),
        ({"settings": {"kubeconfig": "x"}}, "settings.kubeconfig: leave it out"),
        ({"settings": {"image-catalog": ["gone.yaml"]}}, "gone.yaml: cannot read the file"),
        ({"controlPlane": {"rates": "fast"}}, "controlPlane.rates: invalid enum value"),
        ({"controlPlane": {"flags": {"scheduler": []}}}, "controlPlane.flags: 'scheduler': did you mean 'kube-scheduler'?"),
        ({"variants": {"a": {}, "b": {"setting": {}}}}, "variants.b: setting: unknown field"),
        ({"variants": {"a": {}, "b": workload(at="soon")}}, "variant 'b': workloads[w].at: 'soon'"),
        ({"variants": {"a\n": {}}}, "variants: a name needs"),
        ({"sweep": {"image-peers": []}}, "sweep[...]: expected array of length >= 1"),
        ({"sweep": {"image-peers": ["none", "none"]}}, "sweep: it makes the variant 'image-peers=none' twice"),
        ({"sweep": {f"s{n}": [1, 2, 3] for n in range(40)}}, "runs are over the limit of 1,000"),
        ({"focus": "x"}, "focus: the baseline has no such workload"),
        ({"expect": ["baseline.w.lastready < 1"]}, "expect[0]: 'baseline.w.lastready' is no figure; did you mean 'baseline.w.lastReady'?"),
        ({"expect": ["baseline.w.p50"]}, "expect[0]: write a comparison"),
        ({"expect": ["baseline.w.p50(1) < 2"]}, "expect[0]: write a comparison"),
        ({"expect": ["baseline.w.p50 < __import__('os')"]}, "is no figure"),
        ({"expect": ["(" * 300 + "baseline.w.p50 < 1"]}, "expect[0]: write a comparison"),
    ],
)  # fmt: skip
def test_a_bad_study_is_refused_by_its_field(tmp_path, fields, message):
    with pytest.raises(kwokfast.ConfigError) as refused:
        parsed(tmp_path, **fields)
    assert str(refused.value).startswith("s.yaml: ") and message in str(refused.value)


def test_a_variant_is_laid_over_the_rest(tmp_path):
    other = {"name": "x", "pods": 1, "image": "alpine"}
    changes = {
        "nodes": [{"name": "n", "max-pods": 7}],
        "settings": {"image-peers": "swarm", "--image-pull-latency": None},
        "workloads": [other, {"name": "w", "at": "5m"}],
    }
    variants = {"a": None, "b": changes, "c": {"workloads": [other, {"name": "w", "omit": True}]}}
    settings = {"image-pull-latency": "1s", "image-pull-bandwidth": "1G", "admit-pods": True}
    a, b, c = parsed(tmp_path, settings=settings, variants=variants).variants
    assert (a.settings["image_pull_latency"], a.settings["admit_pods"]) == (["1s"], ["true"])
    assert b.settings.keys() == {"image_pull_bandwidth", "image_peers", "admit_pods"}
    assert (b.nodes[0].count, b.nodes[0].template["status"]["allocatable"]["pods"]) == (2, "7")
    assert [(each.name, each.at) for each in b.workloads] == [("w", 300), ("x", 0)]
    assert [each.name for each in c.workloads] == ["x"] and a.workloads[0].at == 0


def test_a_sweep_multiplies_variants_and_runs_take_turns_with_paired_seeds(tmp_path):
    sweep = {"image-pull-bandwidth": ["1G", "2.5G"]}
    alone = parsed(tmp_path, sweep=sweep, repeats=2, seed=7)
    assert [(plan.variant.name[-4:], plan.seed) for plan in alone.runs(real_time=False)] == [
        *(("h=1G", 7), ("2.5G", 7), ("2.5G", 8), ("h=1G", 8))
    ]
    expect = ["b,image-pull-bandwidth=2.5G.w.p50<a,image-pull-bandwidth=1G.w.p50"]
    crossed = parsed(tmp_path, sweep=sweep, variants={"a": {}, "b": {}}, expect=expect)
    assert crossed.variants[3].settings == {"image_pull_bandwidth": ["2.5G"]}
    assert crossed.expectations[0].references[0] == (crossed.variants[3].name, "w", "p50")


@pytest.mark.parametrize(
    ("text", "holds"),
    [
        ("a.w.p50 < 0.5 * b <x>.w.p50", True),
        ("a.w.p50 + 1m <= 2m - 20s", True),
        ("a.w.p50 + 1m < 2m - 20s", False),
        ("39 < a.w.p50 < 41", True),
        ("a.w.p50 / b <x>.w.p50 == 40%", True),
        ("(a.w.p50 - 39) * 1Ki != 1024", False),
        ("a.w.p99 < 1h", False),
        ("a.w.p99 >= 1h", False),
        ("1 / (a.w.p50 - 40) > 0", False),
    ],
)
def test_an_expectation_is_arithmetic_on_means_and_null_meets_none(text, holds):
    means = {("a", "w", "p50"): 40, ("b <x>", "w", "p50"): 100, ("a", "w", "p99"): None}
    assert parse_expectation(text, means).holds(means) is holds


def test_arrivals_follow_their_seed_rate_and_weights(tmp_path):
    given = workload(
        pods=4000, rate="120/m", images={"r.io/a:1": 3, "r.io/b:1": 1}, runTime="1m-3m"
    )
    own = parsed(tmp_path, **given).variants[0].workloads[0]
    jobs = jobs_of(own, 1)
    assert jobs == jobs_of(own, 1) != jobs_of(own, 2)
    assert jobs[-1].after == pytest.approx(2000, rel=0.05)
    assert sum(job.images == ["r.io/a:1"] for job in jobs) == pytest.approx(3000, rel=0.05)
    assert statistics.fmean(job.run_time for job in jobs) == pytest.approx(120, rel=0.05)


@pytest.mark.parametrize(
    "text",
    [
        "job_id,account,submit_time,duration,gpus,gang_size,priority,image\nb,x,1700000030.5,90,2,4,-5,r.io/b:1\na,x,1700000000,,,,,r.io/a:1 r.io/c:1\n",
        "\ufeffsep=;\r\nJob ID;Submit Time;Duration;GPUs;Gang-Size;Priority;Image;\r\n\r\nb;30,5;1m30s;2.0;4;-5;\"r.io/b:1\";\r\na;0;;;;; r.io/a:1  r.io/c:1;\r\n;;;\r\n",
        "image\tsubmit_time\tjob_id\tduration\tgpus\tgang_size\tpriority\rr.io/b:1\t2026-01-01 01:00:30.5+01:00\tb\t90\t2\t4\t-5\rr.io/a:1 r.io/c:1\t2026-01-01T00:00:00\ta",
    ],
)  # fmt: skip
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_csv_of_jobs_reads_the_same_however_it_was_saved(tmp_path, text, encoding):
    (tmp_path / "jobs.csv").write_bytes(text.encode(encoding))
    own = (
        parsed(tmp_path, workloads=[{"name": "w", "csv": "jobs.csv", "gang": False}])
        .variants[0]
        .workloads[0]
    )
    a, b = own.jobs
    assert (a.title, a.after, a.images, a.run_time, a.pods) == (
        "a",
        0,
        ["r.io/a:1", "r.io/c:1"],
        None,
        1,
    )
    assert (b.after, b.pods) == (30.5, 4)
    pod = pod_of(own, b, "w-1", 1)
    assert pod["metadata"]["annotations"] == {"kwokfast.io/run-time": "90.000s"}
    assert pod["spec"]["containers"][0]["resources"]["limits"] == {"nvidia.com/gpu": "2"}
    assert pod["spec"]["priorityClassName"] == "priority-minus-5"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "names no column 'submit_time'"),
        ("submit_time,duration\n0,1\n", "names no column 'image'"),
        ("submit_time,image\n", "it has no jobs"),
        ("submit_time,image,gpu\n0,a,1\n", "the column 'gpu': did you mean 'gpus'?"),
        ("submit_time,image,image\n0,a,b\n", "the column 'image' is there twice"),
        ("submit_time,image\n0,a\nsoon,a\n", "line 3: submit_time: 'soon' is neither"),
        ("submit_time,image\n0,a,b\n", "line 2: it has more cells than columns"),
        ("submit_time,image\n0,\n", "line 2: image: it is empty"),
        ('submit_time,image\n0,"a\n', "not valid CSV"),
        ("submit_time,image,node_group\n0,a,gpus\n", "node_group: 'gpus' is no group of nodes; did you mean 'gpu'?"),
        ("submit_time,image,gang_size\n0,a,100000\n0,a,1\n", "more than the limit of 100,000 pods"),
    ],
)  # fmt: skip
def test_a_bad_csv_is_refused_by_line_and_column(tmp_path, text, message):
    (path := tmp_path / "jobs.csv").write_text(text)
    with pytest.raises(kwokfast.ConfigError) as refused:
        read_jobs(path, [], {"gpu": 1}, {})
    assert message in str(refused.value)


def test_a_start_is_a_date_as_people_write_one(tmp_path):
    head = "\n".join(f"{key}: {json.dumps(value)}" for key, value in study().items())

    def start(text):
        (file := tmp_path / "study.yaml").write_text(f"{head}\n{text and 'start: '}{text}\n")
        return next(read_study(file).runs(real_time=False)).start

    assert time.strftime("%A %T", time.gmtime(start(""))) == "Monday 00:00:00"
    for text in (
        "2026-03-02",
        "2026-03-02 00:00",
        "2026-03-02T01:00:00+01:00",
        "'2026-03-02T00:00Z'",
    ):
        assert start(text) == 1772409600
    for text, words in (("Monday", "write a date like"), ("1970-01-01", "from 2000 to 2099")):
        with pytest.raises(kwokfast.ConfigError, match=words):
            start(text)


@pytest.mark.parametrize(
    "fields",
    [
        {"horizon": "730d"},
        {"timeout": "20000h"},
        {"workloads": [{"name": "w", "pods": 50_000, "image": "a", "rate": "1/h"}]},
    ],
)
def test_a_span_of_years_is_refused(tmp_path, fields):
    with pytest.raises(kwokfast.ConfigError, match="more than a study can span"):
        parsed(tmp_path, **fields)


@pytest.mark.parametrize(
    ("schedule", "horizon", "said"),
    [("@hourly", "1d", ""), ("*/5 8-17 * * *", "1d", ""), ("0 * * * *", "365d", "roughly 1 h")],
)
def test_a_study_of_over_ten_minutes_says_so_first(tmp_path, capsys, schedule, horizon, said):
    cron = {"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": "c"}}
    write(tmp_path, "m.yaml", cron | {"spec": {"schedule": schedule}})
    long = parsed(tmp_path, workloads=[{"name": "w", "manifest": "m.yaml"}], horizon=horizon)
    Progress(True, 1, is_open_ended=False).expect(list(long.runs(real_time=False)), kept=0)
    printed = capsys.readouterr().err
    assert said in printed and bool(printed) == bool(said)


def test_a_kept_run_is_found_again_only_if_nothing_that_it_read_has_changed(tmp_path):
    def place(size="1G", real_time=False, **fields):
        settings = {"image-catalog": catalog(tmp_path, {"match": "*", "size": size})}
        plans = parsed(tmp_path, settings=settings, **fields).runs(real_time=real_time)
        return OutputFolder(tmp_path).place_of(next(plans))

    assert place() == place(repeats=5, title="new", expect=["baseline.w.pods > 0"])
    others = place("2G"), place(real_time=True), place(seed=2), place(**workload(pods=3))
    assert len({place(), *others}) == 5


@pytest.mark.parametrize("name", ["demo", "training-storm", "locality-weight", "stuck-rollout"])
def test_the_examples_are_sound(name):
    assert len(read_study(EXAMPLES / f"{name}.yaml").variants) > 1
