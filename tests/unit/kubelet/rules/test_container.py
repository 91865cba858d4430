"""Commands, probes, hooks, stopping and faults, on a fake clock."""

import json
import math

import pytest

from kwokfast.config.kinds.behaviour import ImageOverrides
from kwokfast.config.kinds.catalog import parse_catalog
from kwokfast.timestamps import parse_stamp
from tests.support.kubelet import JOB, T0, Played, container

REAL = dict.fromkeys(
    ("read_commands", "simulate_probes", "simulate_hooks", "wait_for_config", "wait_for_devices", "enable_eviction"), True
)  # fmt: skip
TCP = {"tcpSocket": {"port": 80}}


def sh(text, name="app", **fields):
    return container(name, command=["sh", "-c", text], **fields)


def running(*command):
    return {"exec": {"command": command}}


def sidecar(name="side", **fields):
    return container(name, restartPolicy="Always", **fields)


def told(**overrides):
    return {"annotations": {"kwokfast.io/containers": json.dumps(overrides)}}


def real(*containers, metadata=None, **spec):
    return Played(metadata, REAL, containers=list(containers or [container()]), **spec)


def ends(pod, *names):
    states = (pod.status(name)["state"]["terminated"] for name in names)
    return [(parse_stamp(each["finishedAt"]) - int(T0), each["exitCode"]) for each in states]


@pytest.mark.parametrize(
    ("settings", "spec", "phase"),
    [
        (REAL, sh("exit 1"), "Failed"),
        ({}, sh("exit 1"), "Succeeded"),
        (REAL, sh("python train.py"), "Succeeded"),
        (REAL, container(args=["sleep", "5"]), "Running"),
        (REAL, container(image="registry.k8s.io/pause:3.10"), "Running"),
    ],
)
def test_a_jobs_pod_does_what_its_command_says(settings, spec, phase):
    assert Played(JOB, settings, containers=[spec], restartPolicy="Never").at(0).phase == phase


def test_init_containers_take_their_time_and_one_that_fails_leaves_the_rest_waiting():
    first = [sh("sleep 3", "a"), sh("sleep 2; false", "b"), sh("true", "c")]
    pod = real(initContainers=first, restartPolicy="Never").at(0)
    assert (pod.phase, pod.wakes, pod.at(3).state("b"), pod.wakes) == ("Pending", 3, "running", 5)
    assert [pod.at(5).state(name) for name in ("a", "b", "c", "app")] == [
        0,
        1,
        "PodInitializing",
        "PodInitializing",
    ]
    assert (pod.phase, pod.condition("Initialized")[0], pod.plan.waits) == (
        "Failed",
        "False",
        False,
    )
    unstarted = Played(initContainers=first).delete().at(0)
    assert [unstarted.state(name) for name in ("a", "b", "app")] == [
        137,
        "PodInitializing",
        "PodInitializing",
    ]
    assert unstarted.phase == "Failed"


@pytest.mark.parametrize(
    ("own", "policy", "code", "outcome"),
    [
        ({"restartPolicy": "Never"}, "Always", 1, "Failed"),
        ({"restartPolicy": "OnFailure"}, "Always", 0, "Succeeded"),
        ({"restartPolicy": "Always"}, "Never", 0, "Running"),
        ({"restartPolicy": "Never", "rule": "In"}, "Never", 42, "Running"),
        ({"restartPolicy": "Never", "rule": "In"}, "Never", 1, "Failed"),
        ({"restartPolicy": "Never", "rule": "NotIn"}, "Never", 42, "Failed"),
        ({"restartPolicy": "Never", "rule": "NotIn"}, "Never", 0, "Running"),
    ],
)
def test_a_containers_own_policy_and_rules_beat_the_pods(own, policy, code, outcome):
    rules = [{"action": "Restart", "exitCodes": {"operator": own.get("rule"), "values": [42]}}]
    spec = container(restartPolicy=own["restartPolicy"], restartPolicyRules=rules * ("rule" in own))
    assert (
        Played(told(app={"exitCode": code}), containers=[spec], restartPolicy=policy).at(0).phase
        == outcome
    )


def test_readiness_comes_on_a_tick_after_the_delay_and_then_needs_no_timer():
    probe = TCP | {"initialDelaySeconds": 25, "successThreshold": 2}
    pod = real(container(readinessProbe=probe, livenessProbe=TCP)).at(0)
    assert (pod.phase, pod.status()["started"], pod.condition("Ready")[0], pod.wakes) == (
        "Running",
        True,
        "False",
        40,
    )
    assert (pod.at(40).condition("Ready")[0], pod.wakes) == ("True", math.inf)
    assert real(container(readinessProbe=TCP)).at(0).condition("Ready")[0] == "True"


@pytest.mark.parametrize(("command", "wakes"), [(["false"], 5), (["sleep", "9"], 6)])
def test_a_readiness_probe_that_always_fails_is_told_once_and_restarts_nothing(command, wakes):
    probe = running(*command) | {"initialDelaySeconds": 5, "periodSeconds": 5}
    pod = real(container(readinessProbe=probe)).at(0)
    assert (pod.wakes, pod.at(wakes).reasons, pod.wakes) == (wakes, ["Unhealthy"], math.inf)
    assert (pod.at(999).reasons, pod.status()["ready"], pod.status()["restartCount"]) == (
        [],
        False,
        0,
    )


def test_liveness_kills_a_slow_starter_unless_a_startup_probe_shields_it():
    slow, liveness = told(app={"startTime": "45s"}), TCP | {"terminationGracePeriodSeconds": 4}
    pod = real(sh("sleep 1d", livenessProbe=liveness), metadata=slow, restartPolicy="OnFailure").at(
        0
    )
    assert (pod.wakes, pod.at(9.75).reasons, pod.wakes) == (9.75, ["Unhealthy"], 29.75)
    assert (
        pod.at(29.75).plan.alerts[1].message
        == "Container app failed liveness probe, will be restarted"
    )
    assert (pod.state(), pod.wakes, pod.at(33.75).status()["restartCount"]) == ("running", 33.75, 1)
    assert pod.status()["lastState"]["terminated"]["exitCode"] == 137

    startup = TCP | {"failureThreshold": 9}
    pod = real(container(livenessProbe=liveness, startupProbe=startup), metadata=slow).at(0).at(49)
    assert (pod.status()["started"], pod.wakes) == (False, 49.75)
    assert (pod.at(49.75).status()["ready"], pod.status()["restartCount"], pod.wakes) == (
        True,
        0,
        math.inf,
    )


def test_a_failing_startup_probe_ends_a_pod_that_never_restarts():
    probe = running("false") | {"periodSeconds": 1, "failureThreshold": 2}
    pod = real(container(startupProbe=probe), restartPolicy="Never").at(0).at(1.75)
    assert pod.plan.alerts[-1].message == "Stopping container app"
    assert (pod.phase, pod.state()) == ("Succeeded", 0)


def test_a_sidecar_holds_the_others_up_until_it_has_started_and_not_until_it_is_ready():
    side = sidecar(startupProbe=TCP | {"periodSeconds": 2}, readinessProbe=running("false"))
    pod = real(initContainers=[side]).at(0)
    assert (pod.state(), pod.wakes) == ("PodInitializing", 1.75)
    assert (pod.at(1.75).state(), pod.condition("Initialized")[0], pod.condition("Ready")[0]) == (
        "running",
        "True",
        "False",
    )


def test_a_post_start_hook_holds_up_its_container_and_the_next_through_a_restart_of_ours():
    pod = real(container(lifecycle={"postStart": {"sleep": {"seconds": 4}}}), container("next")).at(
        0
    )
    assert (pod.phase, pod.state(), pod.state("next"), pod.wakes) == (
        "Pending",
        "ContainerCreating",
        "ContainerCreating",
        4,
    )
    pod.notes.clear()
    assert (pod.at(2).wakes, pod.at(4).condition("Ready")[0], pod.status()["restartCount"]) == (
        4,
        "True",
        0,
    )

    failing = real(container(lifecycle={"postStart": running("sh", "-c", "sleep 1; false")})).at(0)
    assert failing.at(1).reasons[:2] == ["FailedPostStartHook", "Killing"]
    assert (failing.status()["restartCount"], failing.at(2).state(), failing.wakes) == (
        1,
        "CrashLoopBackOff",
        12,
    )


def test_sidecars_stop_last_and_in_reverse_while_the_pod_stays_ready():
    overrides = told(app={"stopTime": 2}, a={"stopTime": 1}, b={"stopTime": 3})
    app = container(lifecycle={"preStop": {"sleep": {"seconds": 5}}})
    pod = (
        real(app, metadata=overrides, initContainers=[sidecar("a"), sidecar("b")])
        .at(0)
        .delete(at=10)
        .at(10)
    )
    assert (pod.reasons, pod.wakes, pod.plan.delete) == (["Killing"] * 3, 21, False)
    assert (pod.at(20).state(), pod.condition("Ready")[0], pod.reasons) == ("running", "True", [])
    assert ends(pod.at(21), "app", "b", "a") == [(17, 0), (20, 0), (21, 0)]
    assert (pod.phase, pod.plan.delete) == ("Succeeded", True)


@pytest.mark.parametrize(
    ("spec", "more", "grace", "end"),
    [
        (sh("sleep 1d"), {}, 30, (30, 137)),
        (sh("sleep 1d"), {}, 1, (2, 137)),
        (sh("sleep 1d"), {}, 0, (0, 143)),
        (sh("sleep 7; exit 3"), {}, 30, (7, 3)),
        (sh("sleep 1d"), {"shareProcessNamespace": True}, 30, (0, 143)),
        (container(command=["/pause"]), {}, 30, (0, 0)),
        (container(lifecycle={"preStop": running("sleep", "99")}), {}, 30, (30, 0)),
        (sh("sleep 1d", lifecycle={"preStop": running("sleep", "99")}), {}, 30, (32, 137)),
    ],
)
def test_a_stop_takes_what_the_process_and_the_grace_allow(spec, more, grace, end):
    pod = real(spec, **more).at(0).delete(grace).at(0)
    assert ends(pod.at(pod.wakes) if pod.plan.waits else pod, "app") == [end]


def test_a_slow_stop_goes_on_from_the_deletion_after_a_restart_of_ours():
    pod = Played(told(app={"stopTime": "20s"}), {"skip_terminal_status": True}).at(0).delete().at(0)
    pod.notes.clear()
    assert 20 <= pod.at(15).wakes <= 22 and not pod.plan.delete
    assert pod.at(22).plan.delete and not pod.plan.status


def test_a_finished_job_waits_for_its_slow_sidecar():
    pod = Played(
        JOB | told(side={"stopTime": 4}), initContainers=[sidecar()], restartPolicy="Never"
    ).at(0)
    assert (pod.phase, pod.state(), pod.state("side"), pod.wakes) == ("Running", 0, "running", 4)
    assert pod.at(4).phase == "Succeeded"


def test_orders_act_on_a_pod_that_has_long_been_running():
    pod = Played(settings={"max_container_restart_period": 0.5}, initContainers=[sidecar()]).at(0)
    pod.pod["metadata"] |= told(side={"exitCode": 2, "times": 2}, app={"ready": False})
    last = pod.at(500).status("side")["lastState"]["terminated"]
    assert (pod.state("side"), pod.wakes, parse_stamp(last["finishedAt"])) == (
        "CrashLoopBackOff",
        500.5,
        int(T0) + 500,
    )
    assert (pod.at(500.5).status("side")["restartCount"], pod.status()["ready"], pod.wakes) == (
        2,
        False,
        math.inf,
    )
    pod.pod["metadata"] |= told(app={"oom": True, "times": 1})
    assert pod.at(600).status()["lastState"]["terminated"]["reason"] == "OOMKilled"
    assert pod.condition("Ready") == ("True", None)


@pytest.mark.parametrize(
    ("annotations", "warning"),
    [
        ({"kwokfast.io/container": "{}"}, "kwokfast.io/container: unknown annotation; did you mean 'kwokfast.io/containers'?"),
        ({"kwokfast.io/runtime": "1s"}, "did you mean 'kwokfast.io/run-time'?"),
        ({"kwokfast.io/pressure": "disk"}, "it belongs on a node"),
        ({"kwokfast.io/containers": "app: {exitcode: 1}"}, "app: exitcode: unknown field; did you mean 'exitCode'?"),
        ({"kwokfast.io/containers": "ap: {oom: true}"}, "the pod has no container 'ap'; did you mean 'app'?"),
        ({"kwokfast.io/containers": "app: {runTime: soon}"}, "app.runTime: 'soon' is not a duration"),
        ({"kwokfast.io/containers": "[app]"}, "expected a map"),
        ({"kwokfast.io/containers": "app: {"}, "not valid JSON or YAML"),
        ({"kwokfast.io/containers": "#" * 20_000}, "over the limit of 16 KiB"),
    ],
)  # fmt: skip
def test_a_slip_in_an_annotation_is_named_and_changes_nothing(annotations, warning):
    pod = Played({"annotations": annotations}).at(0)
    assert pod.condition("Ready")[0] == "True" and [
        warning in each for each in pod.plan.warnings
    ] == [True]


def test_the_catalog_gives_an_image_a_behaviour_that_a_pod_can_overrule():
    entries = [
        {"match": "r.io/*", "behaviour": {"startTime": "9s"}},
        {"names": ["r.io/app:1"], "behaviour": {"startTime": 5}},
    ]
    catalog = {"apiVersion": "kwokfast.io/v1alpha1", "kind": "ImageCatalog", "images": entries}
    overrides, wakes = ImageOverrides(parse_catalog(catalog, "c")), []
    for pod in (Played(), Played(containers=[container("b")]), Played(told(app={"startTime": 1}))):
        pod.image_overrides = overrides
        wakes.append(pod.at(0).wakes)
    assert wakes == [5, 9, 1]


def test_a_pod_waits_for_its_volumes_and_devices_and_a_container_for_its_environment():
    projected = {
        "sources": [
            {"secret": {"name": "token"}},
            {"configMap": {"name": "extra", "optional": True}},
        ]
    }
    variable = {"name": "K", "valueFrom": {"configMapKeyRef": {"name": "settings", "key": "k"}}}
    claims = [{"name": "gpu", "resourceClaimTemplateName": "t"}]
    pod = real(
        container(env=[variable]),
        container("free", volumeMounts=[{"name": "v", "mountPath": "/v"}]),
        volumes=[{"name": "v", "projected": projected}],
        resourceClaims=claims,
    ).at(0)
    assert (
        pod.plan.events[0].message
        == 'MountVolume.SetUp failed for volume "v" : secret "token" not found'
    )
    pod.present.add("token")
    assert (
        pod.at(1).reasons == ["FailedPrepareDynamicResources"] and "podIP" not in pod.pod["status"]
    )
    pod.pod["status"]["resourceClaimStatuses"] = [{"name": "gpu", "resourceClaimName": "made"}]
    pod.present.add("made")
    waiting = {"reason": "CreateContainerConfigError", "message": 'configmap "settings" not found'}
    assert (pod.at(2).status()["state"], pod.state("free"), pod.phase) == (
        {"waiting": waiting},
        "running",
        "Pending",
    )
    pod.present.add("settings")
    assert pod.at(3).condition("Ready")[0] == "True"


def test_a_container_is_killed_at_its_memory_limit():
    pod = real(container(resources={"limits": {"memory": "1Ki"}}), restartPolicy="Never")
    pod.memory["app"] = 1024
    assert pod.at(0).phase == "Running"
    pod.memory["app"] = 1025
    assert (pod.at(9).phase, pod.status()["state"]["terminated"]["reason"]) == (
        "Failed",
        "OOMKilled",
    )


@pytest.mark.parametrize(
    ("pressures", "quality", "spec", "phase"),
    [
        ({"memory"}, "BestEffort", {}, "Failed"),
        ({"memory"}, "Burstable", {}, "Running"),
        ({"memory"}, "BestEffort", {"tolerations": [{"operator": "Exists"}]}, "Running"),
        ({"disk"}, "Guaranteed", {"tolerations": [{"operator": "Exists"}]}, "Failed"),
        ({"disk", "pid"}, "BestEffort", {"priority": 2_000_000_000}, "Running"),
    ],
)
def test_pressure_turns_new_pods_away(pressures, quality, spec, phase):
    pod = real(**spec)
    pod.pressures, pod.pod["status"]["qosClass"] = frozenset(pressures), quality
    assert pod.at(0).phase == phase
    assert phase == "Running" or pod.pod["status"]["message"].startswith(
        "Pod was rejected: The node had condition: ["
    )
