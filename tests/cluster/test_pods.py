"""Pods under the built-in kubelet."""

import asyncio
import ipaddress
import json
import re

import pytest

from tests.support.kubelet import behaving
from tests.support.waiting import eventually
from tests.support.world import complaints, condition, kill, logged

TINY_RANGE = "--cidr=10.9.0.0/30"


@pytest.fixture
def running(world):
    world.add_node(allocatable={"cpu": "4"})
    world.controller = world.start()
    world.await_ready()
    return world


def pod_writes(world, name):
    return world.proxy.writes(f"pods/{name}/", ok=False)


def address(world, name):
    return world.await_phase(name)["status"]["podIP"]


def first_container(status):
    return status["containerStatuses"][0]


def test_pending_to_running_is_one_write_whose_image_ids_match_the_nodes_list(running):
    init = [
        {"name": "init", "image": "busybox"},
        {"name": "side", "image": "envoy", "restartPolicy": "Always"},
    ]
    name = running.add_pod("nginx", initContainers=init)
    status = running.await_phase(name)["status"]
    running.barrier()
    assert len(pod_writes(running, name)) == 1
    assert [each["type"] for each in status["conditions"]] == [
        "PodReadyToStartContainers",
        "Initialized",
        "Ready",
        "ContainersReady",
        "PodScheduled",
    ]
    assert [list(each["state"]) for each in status["initContainerStatuses"]] == [
        ["terminated"],
        ["running"],
    ]
    assert status["observedGeneration"] == 1
    listed = eventually(
        lambda: len(images := running.images()) == 3 and [image["names"] for image in images]
    )
    assert [first_container(status)["imageID"], first_container(status)["image"]] in listed
    assert running.api.items(f"/api/v1/namespaces/{running.id}/events") == []


def test_readiness_follows_a_gate_and_others_conditions_are_kept(running):
    name = running.add_pod(readinessGates=[{"conditionType": "example.com/lb"}])
    assert condition(running.await_phase(name), "Ready")["reason"] == "ReadinessGatesNotReady"
    theirs = [
        {"type": "example.com/lb", "status": "True"},
        {"type": "DisruptionTarget", "status": "True", "reason": "Theirs"},
    ]
    running.api.strategic(f"{running.pods}/{name}/status", {"status": {"conditions": theirs}})
    pod = eventually(
        lambda: condition(pod := running.pod(name), "Ready")["status"] == "True" and pod
    )
    assert not {"reason", "message"} & set(condition(pod, "Ready"))
    assert condition(pod, "DisruptionTarget")["reason"] == "Theirs"


def test_start_delay_run_time_exit_code_and_crash_loop(world):
    world.add_node()
    controller = world.start("--pod-start-delay=300ms")
    failing = world.add_pod(metadata=behaving("300ms", 3), restartPolicy="Never")
    crashing = world.add_pod(metadata=behaving("100ms", 1))
    assert (
        first_container(world.await_phase(failing, "Failed")["status"])["state"]["terminated"][
            "exitCode"
        ]
        == 3
    )
    assert [write.json["status"].get("phase") for write in pod_writes(world, failing)] == [
        None,
        "Running",
        "Failed",
    ]
    pod = world.await_pod(
        crashing,
        lambda status: first_container(status)["state"]["waiting"]["reason"] == "CrashLoopBackOff",
    )
    assert (pod["status"]["phase"], first_container(pod["status"])["restartCount"]) == (
        "Running",
        1,
    )
    assert complaints(controller, but="as-written") == []


def test_a_bad_annotation_gives_a_warning_and_the_default(running):
    running.await_phase(running.add_pod(name="odd", metadata=behaving("soon")))
    (warning,) = eventually(lambda: logged(running.controller, "bad annotation"))
    assert (
        warning["pod"] == f"{running.id}/odd" and "'soon' is not a duration" in warning["problem"]
    )


def test_graceful_deletion_leaves_a_foreign_finalizer_alone(running):
    plain, held = running.add_pod(), running.add_pod(metadata={"finalizers": ["example.com/keep"]})
    for name in (plain, held):
        running.await_phase(name)
        running.api.delete(f"{running.pods}/{name}", gracePeriodSeconds=3600)
    eventually(lambda: running.pod(plain) is None)
    pod = eventually(
        lambda: (pod := running.pod(held))["metadata"]["deletionGracePeriodSeconds"] == 0 and pod
    )
    assert (pod["metadata"]["finalizers"], pod["status"]["phase"]) == (
        ["example.com/keep"],
        "Succeeded",
    )
    running.barrier()
    assert [write.method for write in running.proxy.writes(f"pods/{plain}", ok=False)] == [
        "PATCH",
        "PATCH",
        "DELETE",
    ]


def test_a_failed_delete_is_retried_though_the_echo_came_before_the_reply(running):
    async def rule(call, request, forward):
        if call.method == "DELETE" and not failed:
            failed.append(call)
            return running.proxy.reset(request)
        if call.method == "PATCH":
            reply = await forward()
            await asyncio.sleep(0.1)
            return reply
        return None

    failed = []
    running.await_phase(name := running.add_pod())
    running.proxy.rule = rule
    running.api.delete(f"{running.pods}/{name}", gracePeriodSeconds=3600)
    eventually(lambda: failed and running.pod(name) is None)


def test_a_slow_delete_spares_a_new_pod_of_the_same_name(running):
    running.await_phase(running.add_pod(name="web-0"))
    gate = running.proxy.hold(lambda call: call.method == "DELETE")
    running.api.delete(f"{running.pods}/web-0")
    (slow,) = eventually(lambda: gate.held)
    running.remove_pod("web-0")
    running.await_phase(running.add_pod(name="web-0"))
    gate.opened.set()
    assert eventually(lambda: slow.status) == 409
    assert running.pod("web-0")["status"]["phase"] == "Running"


def test_a_late_write_does_not_revive_a_pod_that_somebody_failed(running):
    gate = running.proxy.hold(lambda call: "/pods/" in call.path)
    name = running.add_pod()
    (late,) = eventually(lambda: gate.held)
    running.api.merge(f"{running.pods}/{name}/status", {"status": {"phase": "Failed"}})
    gate.opened.set()
    running.barrier()
    assert (eventually(lambda: late.status), running.pod(name)["status"]["phase"]) == (
        409,
        "Failed",
    )


@pytest.mark.parametrize("status", [400, 403, 409, 500])
def test_one_failed_patch_strands_no_pod(running, status):
    failed = running.proxy.fail(lambda call: "/pods/" in call.path, status, times=1)
    running.await_phase(running.add_pod())
    assert len(failed) == 1


def test_pods_of_a_deleted_node_do_not_stay_terminating(running):
    running.await_phase(name := running.add_pod())
    running.api.delete(running.node_path("a"))
    running.barrier()
    running.api.delete(f"{running.pods}/{name}", gracePeriodSeconds=3600)
    eventually(lambda: running.pod(name) is None)


def test_a_scale_down_under_our_writes_logs_nothing(running):
    gate = running.proxy.hold(lambda call: call.path.endswith("/status"))
    for _ in range(20):
        running.add_pod()
    eventually(lambda: len(gate.held) >= 8)
    running.api.delete(running.pods, gracePeriodSeconds=0)
    running.api.delete(running.node_path("a"))
    gate.opened.set()
    running.barrier()
    eventually(lambda: all(call.status for call in gate.held))
    assert {call.status for call in gate.held} == {404}
    assert complaints(running.controller, but="as-written") == []


def test_addresses_come_from_the_nodes_ranges_in_both_families(world):
    world.add_node(spec={"podCIDRs": ["fd00:1::/64", "10.8.1.0/24"]})
    world.add_node("b")
    world.start("--cidr=10.7.0.0/16")
    v4, v6 = (
        ipaddress.ip_address(each["ip"])
        for each in world.await_phase(world.add_pod())["status"]["podIPs"]
    )
    assert v4 in ipaddress.ip_network("10.8.1.0/24") and v6 in ipaddress.ip_network("fd00:1::/64")
    assert address(world, world.add_pod(node="b")).startswith("10.7.")
    assert address(world, world.add_pod(hostNetwork=True)) == "127.0.0.1"


def test_a_full_range_is_reported_and_addresses_are_reused_even_after_a_gap(world):
    world.add_node()
    controller = world.start(TINY_RANGE)
    first, second = (address(world, world.add_pod(name=name)) for name in ("first", "second"))
    assert {first, second} == {"10.9.0.1", "10.9.0.2"}
    world.add_pod(name="third")
    (event,) = eventually(lambda: world.events("FailedCreatePodSandBox"))
    assert "10.9.0.0/30" in event["message"] and logged(controller, "no pod IP is free")
    world.remove_pod("first")
    assert address(world, "third") == first
    with world.proxy.watch_gap("pods"):
        world.remove_pod("second")
        world.add_pod(name="fourth")
    assert address(world, "fourth") == second


def test_addresses_stay_unique_across_lost_replies_and_kill_9(world):
    async def lose_replies(call, request, forward):
        if "/pods/" not in call.path:
            return None
        await forward()
        return world.proxy.reset(request)

    world.add_node()
    world.proxy.rule = lose_replies
    first = world.start("--cidr=10.9.0.0/27")
    names = [world.add_pod() for _ in range(15)]
    world.await_phase(names[0])
    kill(first)
    names += [world.add_pod() for _ in range(15)]
    world.start("--cidr=10.9.0.0/27")
    assert {address(world, name) for name in names} == {
        f"10.9.0.{number}" for number in range(1, 31)
    }


def test_a_debug_container_starts_and_a_new_image_restarts_a_container(running):
    running.await_phase(name := running.add_pod(restartPolicy="Never"))
    path = f"{running.pods}/{name}"
    running.api.strategic(
        f"{path}/ephemeralcontainers",
        {"spec": {"ephemeralContainers": [{"name": "debug", "image": "r.io/debug:1"}]}},
    )
    running.await_pod(
        name, lambda status: status["ephemeralContainerStatuses"][0]["state"]["running"]
    )
    running.api.strategic(path, {"spec": {"containers": [{"name": "c0", "image": "r.io/app:2"}]}})
    pod = running.await_pod(name, lambda status: first_container(status)["restartCount"] == 1)
    assert (first_container(pod["status"])["image"], pod["status"]["observedGeneration"]) == (
        "r.io/app:2",
        3,
    )
    assert condition(pod, "Ready")["status"] == "True"
    running.await_tags("r.io/app:1", "r.io/app:2", "r.io/debug:1")
    running.api.delete(path)
    eventually(lambda: running.pod(name) is None)
    assert complaints(running.controller, but="as-written") == []


def test_resize_is_admitted_deferred_retried_and_refused(running):
    def sized(cpu, **fields):
        return [
            {"name": "c", "image": "r.io/app:1", "resources": {"requests": {"cpu": cpu}}, **fields}
        ]

    def resize(cpu):
        running.api.strategic(f"{running.pods}/p/resize", {"spec": {"containers": sized(cpu)}})

    def pending():
        return condition(running.pod("p"), "PodResizePending")["reason"]

    def allocated(cpu):
        return running.await_pod(
            "p", lambda status: first_container(status)["allocatedResources"] == {"cpu": cpu}
        )["status"]

    restarting = [{"resourceName": "cpu", "restartPolicy": "RestartContainer"}]
    running.add_pod(name="p", containers=sized("1", resizePolicy=restarting))
    running.await_phase(running.add_pod(name="other", containers=sized("2")))
    allocated("1")
    resize("2")
    assert first_container(allocated("2"))["restartCount"] == 1
    resize("5")
    eventually(lambda: pending() == "Infeasible")
    resize("3")
    eventually(lambda: pending() == "Deferred")
    running.remove_pod("other")
    assert "PodResizePending" not in [each["type"] for each in allocated("3")["conditions"]]


def test_an_event_in_a_namespace_that_is_going_is_no_cause_for_a_warning(world):
    world.add_node("a")
    pod = world.add_pod("r.io/app:1")
    world.api.delete(f"/api/v1/namespaces/{world.id}")
    controller = world.start("--enable-events")
    world.await_phase(pod)
    eventually(lambda: len(world.proxy.writes(f"{world.id}/events", ok=False)) >= 3)
    world.add_node("b")
    eventually(lambda: world.name("b") in str(world.events("NodeReady", "default")))
    assert [call.status for call in world.proxy.writes(f"{world.id}/events", ok=False)] == [403] * 3
    assert not logged(controller, "Events") and not logged(controller, "permission")


def test_events_have_the_kubelets_reasons_and_are_limited_per_object(world):
    world.add_node()
    world.start("--enable-events")
    world.add_pod(*(f"r.io/x:{number}" for number in range(12)), name="big")
    world.await_phase(world.add_pod(name="small"))
    world.api.delete(f"{world.pods}/small")
    (killing,) = eventually(lambda: world.events("Killing"))
    assert (killing["message"], killing["involvedObject"]["fieldPath"]) == (
        "Stopping container c0",
        "spec.containers{c0}",
    )
    assert killing["source"] == {"component": "kubelet", "host": world.name("a")}

    def reasons(pod):
        events = world.api.items(
            f"/api/v1/namespaces/{world.id}/events?fieldSelector=involvedObject.name={pod}"
        )
        return [event["reason"] for event in events]

    eventually(lambda: reasons("small") == ["Pulled", "Created", "Started", "Killing"])
    assert eventually(lambda: len(reasons("big")) >= 25 and len(reasons("big"))) == 25
    assert any(
        event["involvedObject"]["name"] == world.name("a")
        for event in world.events("NodeReady", "default")
    )


@pytest.mark.parametrize(
    ("phase", "reason"), [("Failed", "PodFailed"), ("Succeeded", "PodCompleted")]
)
def test_a_pod_that_somebody_ends_has_its_containers_stopped(world, phase, reason):
    world.add_node()
    world.start()
    world.await_phase(pod := world.add_pod("r.io/a:1", "r.io/b:1"))
    world.api.merge(f"{world.pods}/{pod}/status", {"status": {"phase": phase, "reason": "Chaos"}})
    ended = world.await_pod(
        pod, lambda status: "terminated" in status["containerStatuses"][0]["state"]
    )
    assert (ended["status"]["phase"], ended["status"]["reason"]) == (phase, "Chaos")
    assert [each["ready"] for each in ended["status"]["containerStatuses"]] == [False, False]
    assert (condition(ended, "Ready")["status"], condition(ended, "Ready")["reason"]) == (
        "False",
        reason,
    )
    world.barrier()
    assert len(world.proxy.writes(f"{pod}/status")) == 2


def test_the_terminal_status_can_be_skipped_unless_a_finalizer_or_a_job_waits_for_it(world):
    job = {"apiVersion": "batch/v1", "kind": "Job", "name": "job", "uid": "1"}
    kinds = {
        "plain": {},
        "held": {"finalizers": ["example.com/hold"]},
        "owned": {"ownerReferences": [job]},
    }
    world.add_node()
    world.start("--skip-terminal-status", "--job-run-time=1h")
    for name, metadata in kinds.items():
        world.await_phase(world.add_pod(name=name, metadata=metadata))
        world.api.delete(f"{world.pods}/{name}")
    eventually(lambda: world.pod("plain") is world.pod("owned") is None)
    world.await_phase("held", "Succeeded")
    assert [len(world.proxy.writes(f"/{name}/status")) for name in kinds] == [1, 2, 2]


def without_own_values(pod):
    # The server sorts these by their time, in whole seconds, and only then by their manager.
    pod["metadata"]["managedFields"].sort(key=lambda entry: entry["manager"])
    own = (pod["metadata"]["name"], pod["metadata"]["uid"], pod["status"]["podIP"])
    varying = r'containerd://\w+|20[-\d]+T[:\d]+Z|"resourceVersion": "\d+"|kube-api-access-\w+'
    return re.sub("|".join([*map(re.escape, own), varying]), "", json.dumps(pod, indent=1))


def test_a_start_by_update_leaves_what_a_start_by_patch_does(world):
    node = world.add_node()["metadata"]
    metadata = {
        "labels": {"app": "web", "a/b": "c"},
        "annotations": {"note": 'x"\\y\n\u00e9'},
        "finalizers": ["example.com/hold"],
        "ownerReferences": [{"apiVersion": "v1", "kind": "Node", "name": "n", "uid": node["uid"]}],
    }

    def started(way, method):
        with world.running(f"--pod-start-write={way}"):
            for _ in range(2):
                name = world.add_pod("r.io/app:1", metadata=metadata)
                world.await_phase(name)
        assert world.proxy.writes(name)[-1].method == method
        return without_own_values(world.pod(name))

    assert started("update", "PUT") == started("patch", "PATCH")


def test_a_stop_sends_the_events_that_still_wait(world):
    world.add_node()
    with world.running("--enable-events", "--event-qps=0.001") as controller:
        for pod in [world.add_pod() for _ in range(40)]:
            world.await_phase(pod)
    assert len(world.api.items(f"/api/v1/namespaces/{world.id}/events")) == 3 * 40
    assert not complaints(controller)


def test_a_status_whose_reply_is_lost_still_has_its_events(world):
    cut = set()

    async def lose_the_first_reply(call, request, forward):
        if call.path.endswith("/status") and call.path not in cut:
            cut.add(call.path)
            await forward()
            return world.proxy.reset(request)
        return None

    def told(reason, namespace=None):
        names = (it["involvedObject"]["name"] for it in world.events(reason, namespace))
        return sorted(name for name in names if not namespace or name == world.name("a"))

    world.proxy.rule = lose_the_first_reply
    world.add_node()
    with world.running("--enable-events"):
        pods = sorted(world.add_pod() for _ in range(4))
        eventually(lambda: told("Started") == pods and told("NodeReady", "default"))
    assert len(cut) == 5 and told("Started") == pods and len(told("NodeReady", "default")) == 1


def test_an_end_from_a_template_leaves_what_the_rules_do(world):
    """The first pod of a shape goes by the rules. A pod's last event shows all that was written."""
    world.add_node()
    world.start()
    metadata = {"labels": {"app": "web"}, "annotations": {"note": 'x"\\y'}}
    names = [world.add_pod("r.io/app:1", "r.io/b:1", metadata=metadata) for _ in range(2)]
    version = [world.await_phase(name) for name in names][-1]["metadata"]["resourceVersion"]
    for name in names:
        world.api.delete(f"{world.pods}/{name}")
        eventually(lambda name=name: world.pod(name) is None)
    methods = [[call.method for call in world.proxy.writes(f"/{name}")][1:] for name in names]
    assert methods == [["PATCH", "DELETE"], ["PUT", "DELETE"]]
    events = world.api.watch(world.pods, version)
    gone = (event["object"] for event in events if event["type"] == "DELETED")
    ended = [next(gone), next(gone)]
    assert [pod["status"]["phase"] for pod in ended] == ["Succeeded"] * 2
    assert without_own_values(ended[0]) == without_own_values(ended[1])
