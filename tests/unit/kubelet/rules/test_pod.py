import math

import pytest

from kwokfast.config.values import Delay
from kwokfast.kube.objects.resources import Load, wanted_requests
from tests.support.kubelet import JOB, T0, Played, behaving, container

SIDECAR = container("side", restartPolicy="Always")


def requesting(cpu, name="app", **fields):
    return container(name, resources={"requests": {"cpu": cpu}}, **fields)


def test_pending_to_running_is_one_step():
    pod = Played(
        initContainers=[container("init"), SIDECAR], containers=[container("z"), requesting("1")]
    ).at(0)
    status = pod.pod["status"]
    assert (pod.phase, status["podIP"], status["hostIP"], status["observedGeneration"]) == (
        "Running",
        "100.64.0.7",
        "127.0.0.1",
        1,
    )
    assert [(each["type"], each["status"]) for each in status["conditions"]] == [
        (kind, "True")
        for kind in (
            "PodReadyToStartContainers",
            "Initialized",
            "Ready",
            "ContainersReady",
            "PodScheduled",
        )
    ]
    assert [pod.state(name) for name in ("init", "side", "app", "z")] == [
        0,
        "running",
        "running",
        "running",
    ]
    assert [each["name"] for each in status["containerStatuses"]] == ["app", "z"]
    assert (pod.status()["allocatedResources"], pod.status("z")["resources"]) == ({"cpu": "1"}, {})
    assert pod.wakes == math.inf and pod.at(10**6).plan.status == {}


@pytest.mark.parametrize(
    ("metadata", "policy", "phase", "state"),
    [
        (JOB, "Never", "Succeeded", 0),
        (JOB, "OnFailure", "Succeeded", 0),
        (JOB | behaving(exit_code=3), "Never", "Failed", 3),
        (JOB | behaving(exit_code=3), "OnFailure", "Running", "CrashLoopBackOff"),
        (JOB | behaving("1h"), "Never", "Running", "running"),
        (JOB | behaving("soon", 999), "Never", "Succeeded", 0),
        (
            {"ownerReferences": [{"apiVersion": "batch.volcano.sh/v1alpha1", "kind": "Job"}]},
            "Never",
            "Running",
            "running",
        ),
        (behaving("0s"), "Never", "Succeeded", 0),
        (behaving("0s"), "Always", "Running", "CrashLoopBackOff"),
        (behaving(exit_code=1), "Always", "Running", "running"),
    ],
)
def test_exits_follow_the_restart_policy(metadata, policy, phase, state):
    pod = Played(metadata, restartPolicy=policy).at(0)
    assert (pod.phase, pod.state()) == (phase, state)
    assert pod.condition("Ready")[0] == str(state == "running")


def test_a_finished_job_is_not_ready_and_its_sidecar_ends_with_it():
    pod = Played(JOB, {"job_run_time": 0.5}, restartPolicy="Never", initContainers=[SIDECAR]).at(0)
    assert (pod.wakes, pod.at(0.49).phase, pod.at(0.5).phase) == (0.5, "Running", "Succeeded")
    assert (pod.state("side"), pod.status("side")["ready"]) == (0, False)
    assert pod.condition("Ready") == pod.condition("ContainersReady") == ("False", "PodCompleted")
    assert pod.condition("Initialized") == ("True", "PodCompleted")
    assert pod.condition("PodReadyToStartContainers") == ("False", None)


def test_crash_back_off_doubles_to_five_minutes():
    pod, waits = Played(behaving("1s", 1)).at(0).at(1), []
    assert (pod.state(), pod.status()["restartCount"]) == ("running", 1)
    for _ in range(7):
        crashed = pod.wakes
        assert pod.at(crashed).state() == "CrashLoopBackOff" and "BackOff" in pod.reasons
        waits.append(round(pod.wakes - crashed))
        assert pod.at(pod.wakes).state() == "running"
    assert waits == [10, 20, 40, 80, 160, 300, 300]
    assert pod.status()["lastState"]["terminated"]["exitCode"] == 1


def test_a_long_run_resets_the_back_off():
    pod = Played(behaving("11m", 1)).at(0).at(660).at(1320)
    assert (pod.state(), pod.status()["restartCount"]) == ("running", 2)


def test_a_start_delay_survives_a_restart_of_the_controller():
    pod = Played(settings={"pod_start_delay": Delay(5, 5)}, initContainers=[container("init")]).at(
        0
    )
    assert (pod.phase, pod.state(), pod.wakes) == ("Pending", "PodInitializing", 5)
    assert pod.condition("Initialized") == ("False", "ContainersNotInitialized")
    pod.seen_at = T0 + 3
    assert pod.at(3).wakes <= 5 and pod.at(5).phase == "Running"
    assert pod.condition("Initialized") == pod.condition("Ready") == ("True", None)


def test_readiness_follows_gates_and_never_writes_them():
    pod = Played(readinessGates=[{"conditionType": "lb"}]).at(0)
    assert (pod.condition("Ready"), pod.condition("lb")) == (
        ("False", "ReadinessGatesNotReady"),
        None,
    )
    pod.pod["status"]["conditions"].append({"type": "lb", "status": "True"})
    assert [each["type"] for each in pod.at(1).plan.status["conditions"]] == ["Ready"]
    assert pod.condition("Ready") == ("True", None)


@pytest.mark.parametrize(
    ("metadata", "started", "phase", "exit_code"),
    [
        ({}, True, "Succeeded", 0),
        (behaving(exit_code=2), True, "Failed", 2),
        (behaving("1h"), True, "Failed", 143),
        ({}, False, "Failed", 137),
    ],
)
def test_deletion_ends_the_pod_whatever_its_policy(metadata, started, phase, exit_code):
    pod = Played(metadata).at(0) if started else Played(metadata)
    pod.delete().at(1)
    assert (pod.phase, pod.state(), pod.plan.delete) == (phase, exit_code, True)
    assert pod.delete(grace=0).at(2).plan.delete
    pod.pod["metadata"]["finalizers"] = ["example.com/hold"]
    assert not pod.at(3).plan.delete


def test_a_terminal_pod_never_moves_again():
    pod = Played().at(0)
    pod.pod["status"]["phase"] = "Failed"
    assert (pod.at(1).state(), pod.phase) == (0, "Failed")
    pod.edit()["containers"][0]["image"] = "r.io/other:1"
    assert pod.at(2).plan.status == {}


def test_an_invalid_image_blocks_its_container_and_all_after_an_init_one():
    pod = Played(initContainers=[container("init", image="BAD")]).at(0)
    assert (pod.phase, pod.state("init"), pod.state()) == (
        "Pending",
        "InvalidImageName",
        "PodInitializing",
    )
    assert pod.reasons == ["InspectFailed", "Failed"]
    pod.edit()["initContainers"][0]["image"] = "r.io/good:1"
    assert (pod.at(1).phase, pod.status("init")["restartCount"]) == ("Running", 0)


def test_a_new_image_restarts_the_container_even_under_never():
    pod = Played(restartPolicy="Never").at(0)
    old_id = pod.status()["containerID"]
    pod.edit()["containers"][0]["image"] = "r.io/app:2"
    status = pod.at(5).status()
    assert (pod.state(), status["image"], status["restartCount"]) == ("running", "r.io/app:2", 1)
    assert status["lastState"]["terminated"]["containerID"] == old_id != status["containerID"]


def test_a_debug_container_runs_once_and_affects_nothing():
    pod = Played(JOB | behaving("9s"), restartPolicy="Never").at(0)
    pod.edit()["ephemeralContainers"] = [container("debug"), container("broken", image="BAD")]
    assert (pod.at(1).state("debug"), pod.state("broken")) == ("running", "InvalidImageName")
    assert (pod.phase, pod.condition("Ready"), pod.status("debug")["ready"]) == (
        "Running",
        ("True", None),
        False,
    )
    assert (pod.at(9).phase, pod.state("debug")) == ("Succeeded", 0)


def test_a_pod_that_kwok_started_is_taken_over_without_a_restart():
    pod = Played()
    running = {"running": {"startedAt": "2027-01-01T00:00:00Z"}}
    statuses = [
        {"name": "app", "image": "r.io/app:1", "ready": True, "restartCount": 0, "state": running}
    ]
    pod.pod["status"] = {"phase": "Running", "podIP": "10.0.0.9", "containerStatuses": statuses}
    assert (pod.at(0).status()["state"], pod.status()["restartCount"]) == (running, 0)
    assert pod.pod["status"]["podIP"] == "10.0.0.9"


def test_the_active_deadline_fails_the_pod():
    pod = Played(activeDeadlineSeconds=7).at(0)
    assert (pod.wakes, pod.at(7).phase, pod.pod["status"]["reason"]) == (
        7,
        "Failed",
        "DeadlineExceeded",
    )


def test_a_shutdown_fails_the_pod_and_keeps_an_earlier_disruption():
    pods = [Played().at(0), Played().at(0)]
    pods[1].pod["status"]["conditions"].append(
        {"type": "DisruptionTarget", "status": "True", "reason": "Theirs"}
    )
    for pod in pods:
        pod.facts = pod.facts._replace(shutdown_at=T0 + 1)
        assert (pod.at(2).phase, pod.plan.wake_at) == ("Running", T0 + 2.5)
        assert (pod.at(2.5).phase, pod.pod["status"]["reason"]) == ("Failed", "Terminated")
    assert [pod.condition("DisruptionTarget")[1] for pod in pods] == [
        "TerminationByKubelet",
        "Theirs",
    ]


def test_without_an_address_the_pod_waits_and_a_host_network_pod_needs_none():
    pod, on_host = Played(), Played(hostNetwork=True)
    pod.addresses = on_host.addresses = []
    assert (pod.at(0).state(), pod.reasons, pod.plan.waits) == (
        "ContainerCreating",
        ["FailedCreatePodSandBox"],
        True,
    )
    assert on_host.at(0).pod["status"]["podIP"] == "127.0.0.1"


@pytest.mark.parametrize(
    ("cpu", "others", "policy", "pending", "in_force", "restarts"),
    [
        ("3", 1000, "NotRequired", None, "3", 0),
        ("3", 1000, "RestartContainer", None, "3", 1),
        ("3", 1001, "RestartContainer", ("True", "Deferred"), "1", 0),
        ("5", 0, "NotRequired", ("True", "Infeasible"), "1", 0),
        ("500m", 9000, "NotRequired", None, "500m", 0),
    ],
)
def test_resize(cpu, others, policy, pending, in_force, restarts):
    policies = [
        {"resourceName": "cpu", "restartPolicy": policy},
        {"resourceName": "memory", "restartPolicy": "RestartContainer"},
    ]
    pod = Played(containers=[requesting("1", resizePolicy=policies)]).at(0)
    pod.others = Load(cpu=others)
    pod.edit()["containers"][0]["resources"] = {"requests": {"cpu": cpu}}
    status = pod.at(1).status()
    assert pod.condition("PodResizePending") == pending
    assert (status["allocatedResources"], status["resources"]) == (
        {"cpu": in_force},
        {"requests": {"cpu": in_force}},
    )
    assert (status["restartCount"], pod.state()) == (restarts, "running")
    pod.others = Load()
    assert pod.at(2).condition("PodResizePending") == (pending if cpu == "5" else None)


def test_a_pods_load_is_the_larger_of_its_init_peak_and_its_running_sum():
    init = [requesting("1", "side", restartPolicy="Always"), requesting("3", "init")]
    spec = {"initContainers": init, "containers": [requesting("2")], "overhead": {"cpu": "100m"}}
    assert wanted_requests({"spec": spec}).load == Load(4100, 0)


def test_a_request_for_the_whole_pod_stands_for_its_containers():
    spec = {"containers": [requesting("1")], "overhead": {"cpu": "100m"}}
    whole = {"resources": {"requests": {"cpu": "3", "memory": "1Ki"}}}
    assert wanted_requests({"spec": spec | whole}).load == Load(3100, 1024)
