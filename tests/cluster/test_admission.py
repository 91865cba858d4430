from tests.support.waiting import eventually


def asking(**requests):
    resources = {"requests": requests, "limits": requests}
    return [{"name": "c", "image": "r.io/app:1", "resources": resources}]


def outcome(world, pod):
    status = world.await_pod(pod, lambda status: status["phase"] != "Pending")["status"]
    return status.get("reason", status["phase"])


def test_of_pods_that_race_for_room_only_those_that_fit_run(world):
    world.add_node(capacity={"cpu": "4"})
    pods = [world.add_pod(containers=asking(cpu="1500m")) for _ in range(8)]
    world.start("--admit-pods", "--enable-events")
    outcomes = {pod: outcome(world, pod) for pod in pods}
    assert sorted(outcomes.values()) == ["OutOfcpu"] * 6 + ["Running"] * 2
    status = world.pod(max(outcomes, key=lambda pod: outcomes[pod] == "OutOfcpu"))["status"]
    assert (status["phase"], status["message"]) == (
        "Failed",
        "Pod was rejected: Node didn't have enough resource: cpu, requested: 1500, used: 3000, capacity: 4000",
    )
    assert "containerStatuses" not in status and "podIP" not in status
    eventually(lambda: len(world.events("OutOfcpu")) == 6)
    assert outcome(world, world.add_pod(containers=asking(cpu="1"))) == "Running"
    world.remove_pod(max(outcomes, key=outcomes.get))
    assert outcome(world, world.add_pod(containers=asking(cpu="1500m"))) == "Running"


def test_running_pods_count_after_a_restart_and_are_never_rejected(world):
    world.add_node(capacity={"example.com/gpu": "1"})
    gpu = asking(**{"example.com/gpu": "1"})
    controller = world.start()
    pods = [world.add_pod(name=name, containers=gpu) for name in ("y", "z")]
    assert [outcome(world, pod) for pod in pods] == ["Running"] * 2
    controller.__exit__()
    world.add_pod(name="a", containers=gpu)
    world.start("--admit-pods")
    assert [outcome(world, pod) for pod in "ayz"] == ["OutOfexample.com/gpu", "Running", "Running"]


def test_ports_and_selectors_are_checked_and_an_ended_pod_frees_its_port(world):
    world.add_node(labels={"pool": "web"})
    world.start("--admit-pods")
    ported = [{"name": "c", "image": "r.io/app:1", "ports": [{"containerPort": 1, "hostPort": 80}]}]
    first = world.add_pod(containers=ported, restartPolicy="Never", nodeSelector={"pool": "web"})
    assert outcome(world, first) == "Running"
    assert outcome(world, world.add_pod(containers=ported)) == "NodePorts"
    assert outcome(world, world.add_pod(nodeSelector={"pool": "db"})) == "NodeAffinity"
    world.api.merge(
        f"{world.pods}/{first}", {"metadata": {"annotations": {"kwokfast.io/run-time": "0s"}}}
    )
    world.await_phase(first, "Succeeded")
    assert outcome(world, world.add_pod(containers=ported)) == "Running"
