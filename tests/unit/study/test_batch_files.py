"""Components and the templates of jobs, as they are read."""

import pytest

from kwokfast.errors import ConfigError
from kwokfast.study.design.cautions import variant_notes
from kwokfast.study.design.jobs import job_objects, pod_of
from kwokfast.study.design.study import parse_study
from tests.support.studies import controller, study, write

GROUP = {
    "apiVersion": "scheduling.volcano.sh/v1beta1",
    "kind": "PodGroup",
    "metadata": {"name": "$(JOB)", "labels": {"size": "$(PODS)"}},
    "spec": {"minMember": "$(PODS)", "queue": "$(QUEUE)"},
}
TOLD = {"annotations": {"scheduling.k8s.io/group-name": "$(JOB)"}}
PROGRAM = {"name": "mine", "command": ["true"]}


def variant(folder, **fields):
    return parse_study(study(**fields), folder, "s", "s").variants[-1]


def of_csv(folder, **fields):
    text = (
        "submit_time,gang_size,queue,namespace,schedulerName,priority\n0,3,a,team,own,\n1,1,,,,7\n"
    )
    (folder / "jobs.csv").write_text(text)
    return {"name": "w", "csv": "jobs.csv", "image": "r.io/a:1"} | fields


def test_a_rows_cells_beat_its_workloads_fields_and_fill_its_template(tmp_path):
    usual = {"schedulerName": "volcano", "priority": 5, "queue": "b", "jobTemplate": [GROUP]}
    (workload,) = variant(tmp_path, workloads=[of_csv(tmp_path, **usual, **TOLD)]).workloads
    expected = [("team", "own", "priority-5", "a", 3), (None, "volcano", "priority-7", "b", 1)]
    for job, (namespace, scheduler, priority, queue, size) in zip(
        workload.jobs, expected, strict=True
    ):
        pod, ((_, group),) = pod_of(workload, job, "w-7", 0), job_objects(workload, job, "w-7")
        assert [it["metadata"].get("namespace") for it in (pod, group)] == [namespace] * 2
        assert (pod["spec"]["schedulerName"], pod["spec"]["priorityClassName"]) == (
            scheduler,
            priority,
        )
        assert group["metadata"]["name"] == pod["metadata"]["annotations"]["scheduling.k8s.io/group-name"] == "w-7"  # fmt: skip
        assert group["spec"] == {"minMember": size, "queue": queue}
        assert group["metadata"]["labels"] == {"size": str(size)}


def test_a_file_that_ran_before_keeps_its_pods_where_they_were(tmp_path):
    made = variant(tmp_path, workloads=[of_csv(tmp_path)])
    assert {(job.namespace, job.scheduler_name) for job in made.workloads[0].jobs} == {("", "")}
    assert "were not read: 'namespace', 'schedulerName'" in made.notes[0]


def test_a_manifests_pods_take_the_workloads_scheduler(tmp_path):
    write(tmp_path, "web.yaml", controller("Deployment", "web", "r.io/a:1"))
    given = {"name": "w", "manifest": "web.yaml", "schedulerName": "own", "priority": "high", "namespace": "team"}  # fmt: skip
    ((_, web),) = variant(tmp_path, workloads=[given]).workloads[0].objects
    spec = web["spec"]["template"]["spec"]
    assert (web["metadata"]["namespace"], spec["schedulerName"], spec["priorityClassName"]) == ("team", "own", "high")  # fmt: skip


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({}, "one by one, and not as a gang."),
        ({"jobTemplate": [GROUP]} | TOLD, "one by one, and not as a gang."),
        ({"schedulerName": "volcano"}, "Give the workload a jobTemplate."),
        ({"schedulerName": "volcano", "jobTemplate": [GROUP]} | TOLD, None),
    ],
)
def test_a_gang_without_a_gang_scheduler_gets_a_warning(tmp_path, fields, words):
    (tmp_path / "gangs.csv").write_text("submit_time,duration,gang_size\n0,1,2\n")
    workload = {"name": "w", "csv": "gangs.csv", "image": "r.io/a:1"} | fields
    notes = variant(tmp_path, workloads=[workload]).notes
    assert [note[-len(words) :] for note in notes] == [words] * bool(words)


def test_a_warning_names_the_variants_that_it_is_for(tmp_path):
    (tmp_path / "gangs.csv").write_text("submit_time,duration,gang_size\n0,1,2\n")
    workloads = [{"name": "w", "csv": "gangs.csv", "image": "r.io/a:1"}]
    told = {"name": "w", "schedulerName": "volcano", "jobTemplate": [GROUP]} | TOLD
    fields = study(workloads=workloads, variants={"plain": {}, "told": {"workloads": [told]}})
    variants = parse_study(fields, tmp_path, "s", "s").variants
    (note,) = variants[0].notes
    assert (variant_notes(variants), variant_notes(variants[:1])) == ([f"In plain: {note}"], [note])


def component(**fields):
    return {"components": [PROGRAM | fields]}


def workload(**fields):
    return {"workloads": [{"name": "w", "pods": 1, "image": "r.io/a:1"} | fields]}


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        (component(command="my-scheduler --v=2"), "command: expected array"),
        (component(command=[]), r"components\[mine\].command: say what to run"),
        (component(command=["a", "$(KUBECONFG)"]), "did you mean 'KUBECONFIG'"),
        (component(name="etcd"), "has a program of that name"),
        (component(env={"KUBECONFIG": "/home/me/.kube/config"}), "could lead to another cluster"),
        (component(env={"HOME": "/home/me"}), "could lead to another cluster"),
        (component(ready="http://example.com:80/healthz"), "expected a URL on loopback"),
        (component(ready="http://127.0.0.1:port/"), r"\.ready: "),
        (component(services={"hook": 9443}), "is not NAMESPACE/NAME"),
        (component(services={"a/hook": "https"}), "not a whole number"),
        (component(apply=["absent/"]), "absent: cannot read the file"),
        ({"components": [PROGRAM, PROGRAM]}, "'mine' is there twice"),
        (component() | {"variants": {"a": {"components": [{"name": "mien", "omit": True}]}}}, "did you mean 'mine'"),
        (workload(jobTemplate=[GROUP | {"spec": {"size": "$(SIZE)"}}]), r"\$\(SIZE\) is unknown"),
        (workload(jobTemplate=[GROUP | {"metadata": {"name": "one"}}]), r"it needs \$\(JOB\)"),
        (workload(jobTemplate=[GROUP | {"spec": {"template": "$(POD)"}}], requeue=True), "own controller does that"),
        (workload(priority="100"), "without quotes"),
        (workload(namespace="Team A"), "not a namespace's name"),
    ],
)  # fmt: skip
def test_a_bad_field_is_named(tmp_path, fields, words):
    with pytest.raises(ConfigError, match=words):
        variant(tmp_path, **fields)
