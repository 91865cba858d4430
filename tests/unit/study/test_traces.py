"""Other systems' traces, which must play with a map of their columns alone."""

import pytest

from kwokfast import ConfigError
from kwokfast.config.units import parse_quantity
from kwokfast.study.design.study import parse_study
from tests.support.studies import FAULTS, controller, fault, study, write

OPENB = """name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec,qos,pod_phase,creation_time,deletion_time,scheduled_time
pod-0,12000,16384,1,1000,,LS,Running,0,9000,100
pod-1,3152,5600,0,0,,BE,Pending,427061,427361,
"""
SACCT = """JobID|JobName|Submit|Start|End|AllocTRES
7_1|say "hi|2026-01-05T09:00:00|2026-01-05T09:10:00|2026-01-05T10:10:00|billing=64,cpu=64,gres/gpu=16,mem=500G,node=2
7_1.batch|batch|2026-01-05T09:10:00|2026-01-05T09:10:00|2026-01-05T10:10:00|cpu=32,mem=250G,node=1
7_1.0|train|2026-01-05T09:10:01|2026-01-05T09:10:01|2026-01-05T10:10:00|cpu=64,node=2
8|open|2026-01-05T09:05:00|2026-01-05T09:05:00|Unknown|cpu=1,mem=4000M,node=1
"""


def workload(folder, text, **columns):
    (folder / "trace").write_text(text)
    fields = study(workloads=[{"name": "w", "csv": "trace", "image": "x", "columns": columns}])
    return parse_study(fields, folder, "s", "s").variants[0].workloads[0]


def facts(job):
    return (
        job.after,
        job.run_time,
        job.pods,
        {name: parse_quantity(it) for name, it in job.requests.items()},
    )


def test_alibabas_openb(tmp_path):
    columns = {"job_id": "name", "cpu": "cpu_milli", "memory": "memory_mib", "gpus": "num_gpu"}
    times = {
        "submit_time": "creation_time",
        "start_time": "scheduled_time",
        "end_time": "deletion_time",
    }
    assert list(map(facts, workload(tmp_path, OPENB, **columns, **times).jobs)) == [
        (0, 8900, 1, {"cpu": 12, "memory": 16 << 30, "nvidia.com/gpu": 1}),
        (
            427061,
            300,
            1,
            {"cpu": parse_quantity("3152m"), "memory": 5600 << 20, "nvidia.com/gpu": 0},
        ),
    ]
    with pytest.raises(ConfigError, match="counts thousandths"):
        workload(tmp_path, OPENB, gpus="gpu_milli", **times)


def test_sacct_with_its_steps_and_totals(tmp_path):
    amounts = dict.fromkeys(("cpu", "memory", "gpus", "gang_size"), "AllocTRES")
    times = {"submit_time": "Submit", "start_time": "Start", "end_time": "End"}
    read = workload(tmp_path, SACCT, job_id="JobID", **amounts, **times)
    assert list(map(facts, read.jobs)) == [
        (0, 3600, 2, {"cpu": 32, "memory": 250 << 30, "nvidia.com/gpu": 8}),
        (300, None, 1, {"cpu": 1, "memory": 4000 << 20}),
    ]
    assert (
        read.has_gangs and "are left out: 2." in read.notes[0] and "never end: 1." in read.notes[-1]
    )


def test_steps_are_known_even_if_the_ids_are_not_mapped(tmp_path):
    text = (FAULTS / "slurm/sacct.txt").read_text().replace("|", ",")
    (job,) = workload(
        tmp_path, text, submit_time="Submit", duration="Elapsed", cpu="AllocCPUS"
    ).jobs
    assert facts(job) == (0, 3600, 1, {"cpu": 8})


def test_day_numbers_need_their_unit(tmp_path):
    text = (FAULTS / "day-numbers/jobs.csv").read_text()
    with pytest.raises(ConfigError, match="a spreadsheet's day number"):
        workload(tmp_path, text)
    for unit, second in (("d", 3 * 3600), ("s", 0.125)):
        jobs = workload(tmp_path, text, submit_time={"column": "submit_time", "unit": unit}).jobs
        assert jobs[1].after == pytest.approx(second)
    with pytest.raises(ConfigError, match="'Gi' is not its unit; write one of ns"):
        workload(tmp_path, text, submit_time={"column": "submit_time", "unit": "Gi"})


@pytest.mark.parametrize(
    ("name", "words"),
    [("bare-memory", "as in 48Gi"), ("made-up-size", "the size of registry.example/ml/trainer:v4")],
)
def test_what_would_give_a_wrong_answer_is_refused(monkeypatch, name, words):
    with pytest.raises(ConfigError, match=words):
        parse_study(fault(name, monkeypatch), FAULTS / name, "s", "s")


def test_a_manifests_replicas_count_towards_the_limit(tmp_path):
    write(tmp_path, "web.yaml", controller("Deployment", "web", "x", replicas=10**9))
    with pytest.raises(ConfigError, match="1,000,000,000 pods are over the limit of 100,000"):
        parse_study(study(workloads=[{"name": "w", "manifest": "web.yaml"}]), tmp_path, "s", "s")
