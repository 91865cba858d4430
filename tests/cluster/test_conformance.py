"""Kubernetes 1.34's sig-node conformance tests that need a kubelet and look only at the API.

They are restated here with shorter delays. Where upstream watches for minutes that nothing happens,
these wait until a witness, whose probe fails at the same pace, has been restarted three times.
"""

import re
from datetime import datetime
from pathlib import Path

import pytest

from tests.support.waiting import eventually
from tests.support.world import World, condition

BUSYBOX, AGNHOST, PAUSE = "r.io/busybox:1", "r.io/agnhost:2", "r.io/pause:3.10"
QUICK = {"initialDelaySeconds": 1, "periodSeconds": 1, "failureThreshold": 1}
HEALTH_FILE = {"exec": {"command": ["cat", "/tmp/health"]}}


def miss(reason, *values):
    return pytest.param(
        *values, marks=pytest.mark.xfail(reason=reason, strict=True, raises=AssertionError)
    )


OWN_CODE = "it depends on what the program in the image does"
SHELL_LOGIC = "its script keeps state in files"


@pytest.fixture(scope="module")
def node(bare_api, tmp_path_factory):
    world = World(bare_api, tmp_path_factory.mktemp("conformance"))
    world.add_node()
    instant = (
        "--image-connection-bandwidth=0",
        "--image-unpack-rate=0",
        "--image-pull-bandwidth=0",
    )
    world.start(
        "--profile=realistic",
        *instant,
        "--image-pull-latency=0s",
        "--max-container-restart-period=100ms",
    )
    yield world
    world.close()


def add(node, *command, image=BUSYBOX, policy="Always", init=(), **fields):
    first = [
        {"name": f"init{n}", "image": BUSYBOX, "command": [it]} for n, it in enumerate(init, 1)
    ]
    containers = [{"name": "c", "image": image, "command": command} | fields]
    return node.add_pod(containers=containers, initContainers=first, restartPolicy=policy)


def status_of(node, name):
    return eventually(lambda: node.pod(name)["status"]["containerStatuses"][0])


PROBED = {
    "file stays": {"command": ["sh", "-c", "echo ok >/tmp/health; sleep 600"], "livenessProbe": QUICK | HEALTH_FILE},
    "http stays": {"livenessProbe": QUICK | {"httpGet": {"path": "/", "port": 80}}},
    "tcp stays": {"livenessProbe": QUICK | {"tcpSocket": {"port": 8080}}},
    "grpc stays": {"livenessProbe": QUICK | {"grpc": {"port": 5000}}},
    "file goes": {"command": ["sh", "-c", "echo ok >/tmp/health; sleep 1; rm /tmp/health; sleep 600"], "livenessProbe": QUICK | HEALTH_FILE},
    "http fails": {"args": ["liveness"], "livenessProbe": QUICK | {"httpGet": {"path": "/healthz", "port": 8080}}},
    "grpc fails": {"args": ["grpc-health-checking"], "livenessProbe": QUICK | {"grpc": {"port": 2333}}},
    "closed port": {"args": ["test-webserver"], "readinessProbe": QUICK | {"httpGet": {"port": 81}}},
    "script": {"command": ["sh", "-c", "n=$(echo >>/runs; wc -l </runs); [ $n = 1 ] && exit 1; [ $n = 2 ] && exit 0; sleep 600"]},
}  # fmt: skip
for name, value in {"absolute": "/tmp", "backticks": "..", "unset": None}.items():
    mount = {"name": "v", "mountPath": "/m", "subPathExpr": "$(PART)"}
    PROBED[name] = {
        "volumeMounts": [mount],
        "env": [{"name": "PART", "value": value}] * bool(value),
    }


@pytest.fixture(scope="module")
def after_a_while(node):
    """The status of each of those containers, once they have had their time."""
    volumes = [{"name": "v", "emptyDir": {}}]
    names = {
        case: node.add_pod(containers=[{"name": "c", "image": AGNHOST} | fields], volumes=volumes)
        for case, fields in PROBED.items()
    }
    witness = add(node, image=AGNHOST, livenessProbe=QUICK | {"exec": {"command": ["false"]}})
    eventually(lambda: status_of(node, witness)["restartCount"] >= 3)
    return {case: status_of(node, name) for case, name in names.items()}


@pytest.mark.parametrize(
    ("case", "restarts"),
    [
        *((f"{kind} stays", 0) for kind in ("file", "http", "tcp", "grpc")),
        miss(SHELL_LOGIC, "file goes", 1),
        miss(OWN_CODE, "http fails", 1),
        miss(OWN_CODE, "grpc fails", 1),
        miss(OWN_CODE, "http fails", 2),  # the count keeps rising
        miss(SHELL_LOGIC, "script", 2),
    ],
)
def test_restarts(after_a_while, case, restarts):
    count = after_a_while[case]["restartCount"]
    assert count >= restarts if restarts else count == 0


@pytest.mark.parametrize("case", [miss(OWN_CODE, "closed port")])
def test_a_failing_readiness_probe_is_never_ready(after_a_while, case):
    assert not after_a_while[case]["ready"]


@pytest.mark.parametrize("case", ["absolute", "backticks", "unset"])
def test_a_bad_sub_path_keeps_the_container_waiting(after_a_while, case):
    assert "waiting" in after_a_while[case]["state"]


def test_readiness_waits_for_its_initial_delay(node):
    name = add(
        node,
        image=AGNHOST,
        readinessProbe=QUICK | {"initialDelaySeconds": 2, "tcpSocket": {"port": 80}},
    )
    status = eventually(lambda: (it := status_of(node, name))["ready"] and it)
    stamps = (
        status["state"]["running"]["startedAt"],
        condition(node.pod(name), "Ready")["lastTransitionTime"],
    )
    started, ready = map(datetime.fromisoformat, stamps)
    assert (ready - started).total_seconds() >= 2 and status["restartCount"] == 0


@pytest.mark.parametrize(
    ("policy", "command", "phase"),
    [("Never", ["/bin/true"], "Succeeded"), ("Always", [], "Running")],
)
def test_init_containers_run(node, policy, command, phase):
    name = add(
        node, *command, image=BUSYBOX if command else PAUSE, policy=policy, init=["/bin/true"] * 2
    )
    pod = node.await_phase(name, phase)
    assert condition(pod, "Initialized")["status"] == "True"
    assert [each["ready"] for each in pod["status"]["initContainerStatuses"]] == [True, True]


@pytest.mark.parametrize(
    ("policy", "init", "phase", "incomplete"),
    [("Always", ["/bin/false", "/bin/true"], "Pending", "init1 init2"), ("Never", ["/bin/true", "/bin/false"], "Failed", "init2")],
)  # fmt: skip
def test_a_failing_init_container_starts_no_other(node, policy, init, phase, incomplete):
    name = add(node, "/bin/true", policy=policy, init=init)
    pod = node.await_pod(
        name,
        lambda it: it["phase"] == "Failed" or it["initContainerStatuses"][0]["restartCount"] >= 3,
    )
    initialized = condition(pod, "Initialized")
    assert (pod["status"]["phase"], initialized["reason"]) == (phase, "ContainersNotInitialized")
    assert initialized["message"] == f"containers with incomplete status: [{incomplete}]"
    assert status_of(node, name)["state"] == {"waiting": {"reason": "PodInitializing"}}


@pytest.mark.parametrize("then", ["shows its reason", "can be deleted"])
def test_a_command_that_always_fails(node, then):
    node.await_phase(name := add(node, "/bin/false", policy="Never"), "Failed")
    if then == "can be deleted":
        node.api.delete(f"{node.pods}/{name}")
        eventually(lambda: node.pod(name) is None)
    else:
        assert (
            status_of(node, name)["state"]["terminated"].items()
            >= {"exitCode": 1, "reason": "Error"}.items()
        )


@pytest.mark.parametrize(
    ("script", "fields", "phase", "message"),
    [
        (
            "/bin/echo -n DONE > /dev/custom",
            {"terminationMessagePath": "/dev/custom"},
            "Succeeded",
            "DONE",
        ),
        ("/bin/echo -n DONE; /bin/false", None, "Failed", "DONE"),
        ("/bin/echo -n DONE; /bin/true", None, "Succeeded", None),
        (
            "/bin/echo -n OK > /dev/termination-log; /bin/echo DONE; /bin/true",
            None,
            "Succeeded",
            "OK",
        ),
    ],
)
def test_termination_messages(node, script, fields, phase, message):
    fields = fields or {"terminationMessagePolicy": "FallbackToLogsOnError"}
    node.await_phase(
        name := add(node, "/bin/sh", "-c", args=[script], policy="Never", **fields), phase
    )
    assert status_of(node, name)["state"]["terminated"].get("message") == message


def test_a_pod_gets_a_host_ip(node):
    assert node.await_phase(add(node, image=PAUSE))["status"]["hostIP"] == "127.0.0.1"


def test_a_pod_is_submitted_and_removed(node):
    node.await_phase(name := add(node, image=PAUSE))
    node.api.delete(f"{node.pods}/{name}", gracePeriodSeconds=30)
    eventually(lambda: node.pod(name) is None)


def test_a_pod_is_updated(node):
    node.await_phase(name := add(node, image=PAUSE))
    node.api.merge(f"{node.pods}/{name}", {"metadata": {"labels": {"time": "later"}}})
    assert node.await_phase(name)["metadata"]["labels"] == {"time": "later"}


def test_an_active_deadline_can_be_set_later(node):
    node.await_phase(name := add(node, image=PAUSE))
    node.api.merge(f"{node.pods}/{name}", {"spec": {"activeDeadlineSeconds": 1}})
    assert node.await_phase(name, "Failed")["status"]["reason"] == "DeadlineExceeded"


def test_a_collection_of_pods_is_deleted(node):
    names = [node.add_pod(AGNHOST, metadata={"labels": {"set": "a"}}) for _ in range(3)]
    for name in names:
        node.await_phase(name)
    node.api.delete(node.pods, labelSelector="set=a")
    eventually(lambda: not any(map(node.pod, names)))


def test_a_pods_status_is_patched(node):
    node.await_phase(name := add(node, image=AGNHOST))
    status = node.api.merge(f"{node.pods}/{name}/status", {"status": {"reason": "E2E"}})["status"]
    assert (status["reason"], status["phase"]) == ("E2E", "Running")


def test_a_pod_runs_through_its_lifecycle(node):
    node.await_phase(name := add(node, image=AGNHOST))
    node.api.merge(
        f"{node.pods}/{name}",
        {"spec": {"containers": [node.pod(name)["spec"]["containers"][0] | {"image": BUSYBOX}]}},
    )
    eventually(lambda: (it := status_of(node, name))["image"] == BUSYBOX and it["ready"])
    unready = [each | {"status": "False"} for each in node.pod(name)["status"]["conditions"]]
    written = node.api.merge(f"{node.pods}/{name}/status", {"status": {"conditions": unready}})
    assert condition(written, "Ready")["status"] == "False"
    node.api.delete(f"{node.pods}/{name}")
    eventually(lambda: node.pod(name) is None)


def test_the_docs_give_the_count():
    cases = []
    for name, test in globals().items():
        if name.startswith("test_") and test is not test_the_docs_give_the_count:
            cases += (getattr(test, "pytestmark", None) and test.pytestmark[0].args[1]) or [None]
    missed = sum(bool(getattr(case, "marks", ())) for case in cases)
    text = (Path(__file__).parents[2] / "docs/kubelet/kubelet.md").read_text()
    assert re.search(r"passes (\d+) of the (\d+)", text).groups() == (
        str(len(cases) - missed),
        str(len(cases)),
    )
