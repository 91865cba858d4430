"""Orderings in a pod's life that a real server cannot be made to show."""

import asyncio
import itertools

import pytest

from kwokfast.kubelet.pods import transitions
from tests.sim.loop import now, until
from tests.sim.server import Fate
from tests.sim.stages import NODE_STAGES, POD_STAGES
from tests.sim.tables import filled_tables
from tests.sim.world import FAKE, simulated


def test_every_state_can_be_reached_and_survives_a_deletion_or_a_new_list():
    rows = transitions.TABLE.values()
    assert {state for row in rows for state, _ in row.values()} == transitions.TABLE.keys()
    assert all({"changed", "relist"} <= row.keys() and row["gone"][0] == "settled" for row in rows)


@pytest.mark.parametrize(
    ("source", "flags"),
    [({"emptyDir": {}}, ["--admit-pods"]), ({"persistentVolumeClaim": {"claimName": "data"}}, [])],
    ids=["emptyDir", "claim"],
)
@simulated
async def test_timed_pulls_and_volumes_combine(world, source, flags):
    world.add_node()
    world.add_claim("data")
    world.bind_claim("data")
    await world.start("--image-pull-latency=200ms", *flags)
    volumes, brief = [{"name": "v"} | source], {"annotations": {"kwokfast.io/run-time": "1s"}}
    pair = world.add_pod("r.io/a:1", "r.io/b:1", volumes=volumes)
    timed = world.add_pod(volumes=volumes, metadata=brief, restartPolicy="Never")
    await world.await_phase(pair)
    await world.await_phase(timed, phase="Succeeded")


@simulated
async def test_a_standby_holds_nothing_for_pods_that_have_started_or_gone(world):
    world.add_node()
    await world.start("--leader-elect")
    await world.await_phase(world.add_pod())
    standby = await world.start("--leader-elect")
    before = filled_tables(standby.parts)
    pods = [world.add_pod() for _ in range(200)]
    await world.await_phase(*pods)
    await asyncio.sleep(1)
    queues = standby.parts.shared.status_pool.queues
    assert {len(queue) for queue in queues if queue.name == "pods"} == {0}
    for pod in pods:
        world.delete_pod(pod, grace=30)
    await until(lambda: filled_tables(standby.parts) == before)


@pytest.mark.parametrize("status", [403, 500])
@simulated
async def test_one_kind_of_write_that_fails_holds_up_no_other(world, status):
    for number in range(600):
        world.add_node(f"n{number}")
    manifest = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "static"}}
    file = world.write(
        "static.yaml", manifest | {"spec": {"containers": [{"name": "c", "image": "c"}]}}
    )
    world.server.fate = lambda call: (
        Fate(status=status) if call.path.endswith("default/pods") else None
    )
    await world.start(f"--pod-manifest-path={file}", "--node-lease-duration-seconds=0")
    await asyncio.sleep(3)
    began = now()
    await world.await_phase(
        *[world.add_pod(node=f"n{number}") for number in range(500)], seconds=0.2
    )
    await asyncio.sleep(began + 5 - now())
    tries = [call for call in world.server.writes("pods", began) if call.method == "POST"]
    assert 100 < len(tries) < 5 * 150


@simulated
async def test_a_forbidden_pod_holds_up_no_other_pod(world):
    world.add_node()
    world.server.fate = lambda call: Fate(status=403) if "forbidden" in call.path else None
    await world.start()
    for number in range(600):
        world.add_pod(name=f"forbidden-{number}")
    await asyncio.sleep(3)
    await world.await_phase(*[world.add_pod() for _ in range(500)], seconds=0.2)


@simulated
async def test_a_slow_list_does_not_bring_back_an_older_body(world):
    world.add_node(annotations={})
    pod = world.add_pod()
    await world.start()

    def lists_a_node(call):
        return call.query.get("fieldSelector") == "spec.nodeName=a"

    world.server.fate = lambda call: Fate(to_client=2) if lists_a_node(call) else None
    world.annotate(FAKE)
    await asyncio.sleep(1)
    world.patch_pod(pod, {"metadata": {"labels": {"touched": "yes"}}})
    await world.await_phase(pod, seconds=0.5)
    await asyncio.sleep(60)
    assert any(map(lists_a_node, world.server.calls))
    assert [call.status for call in world.server.writes("pods")] == [200]


@simulated
async def test_a_long_list_ends_though_every_other_request_is_throttled(world):
    for number in range(40):
        world.add_node(f"n{number}")
    pods = [world.add_pod(node=f"n{number}") for number in range(40)]
    turns, world.server.page_size = itertools.cycle([None, Fate(status=429, retry_after=1)]), 2
    world.server.fate = lambda call: next(turns) if "limit" in call.query else None
    world.launch()
    await world.await_phase(*pods, seconds=120)


@pytest.mark.parametrize("flags", [["--images-only"], ["--config={stages}"]])
@simulated
async def test_pods_that_come_and_go_leave_no_pulls_queued(world, flags):
    world.add_node()
    stages = world.write("stages.yaml", *POD_STAGES)
    process = await world.start("--image-pull-latency=1m", flags[0].format(stages=stages))
    for number in range(100):
        pod = world.add_pod("r.io/same:1", f"r.io/own:{number}")
        await asyncio.sleep(0.01)
        world.delete_pod(pod)
    await asyncio.sleep(1)
    assert process.parts.shared.store.pulls_under_way() == 1


@pytest.mark.parametrize(
    ("echoed", "bump"),
    [(True, False), (True, True), (False, True)],
    ids=["revision goes back", "revision is bumped", "the echoes are lost too"],
)
@pytest.mark.parametrize("staged", [False, True], ids=["built in", "stages"])
@simulated
async def test_work_that_a_restore_has_undone_is_done_again(world, staged, echoed, bump):
    world.add_node()
    doomed = world.add_pod()
    stages = world.write("stages.yaml", *POD_STAGES, *NODE_STAGES)
    await world.start(*[f"--config={stages}"] * staged, "--node-status-update-frequency=0s")
    await world.await_phase(doomed)
    await asyncio.sleep(1)
    world.add_node("new")
    pod = world.add_pod("r.io/new:1")
    world.delete_pod(doomed, grace=30)
    backup = world.objects.backup()
    if not echoed:
        world.server.watch_lag = lambda _: 20

    def is_done():
        assert world.phase(pod) == "Running" and len(world.objects.all("pods")) == 1
        assert "r.io/new:1" in str(world.node()["status"]["images"])
        return world.node("new")["status"]["conditions"]

    await until(is_done)
    await asyncio.sleep(1)
    world.server.watch_lag = lambda _: 0.001
    world.server.restore(backup, bump=bump)
    assert world.phase(pod) == "Pending"
    await until(is_done)


@simulated
async def test_a_change_that_we_fail_on_is_applied_again(world, take_faults, monkeypatch):
    world.add_node()
    process = await world.start()
    with monkeypatch.context() as broken:
        broken.setattr(
            "kwokfast.kubelet.state.capacity.granted_requests", lambda pod: pod["no such key"]
        )
        pod = world.add_pod()
        await until(lambda: process.parts.shared.stats.faults >= 2)
    await world.await_phase(pod)
    assert process.parts.shared.stats.skipped == 0
    assert "in _pod_changed" in take_faults()


@pytest.mark.parametrize(
    "status",
    [
        {"podIP": "nowhere"},
        {"startTime": "soon"},
        {"containerStatuses": [{"name": 1}]},
        {"conditions": "none"},
    ],
)
@simulated
async def test_an_odd_pod_is_skipped_and_is_no_fault_of_ours(world, status):
    world.add_node()
    world.patch_pod(world.add_pod(), {"status": status})
    process = await world.start()
    await world.await_phase(world.add_pod())
    assert (process.parts.shared.stats.skipped, process.parts.shared.stats.faults) == (1, 0)


@simulated
async def test_a_resize_counts_a_neighbours_request_for_its_whole_pod(world):
    world.add_node(capacity={"cpu": "4"})
    await world.start()
    small = {"name": "c", "image": "r.io/app:1", "resources": {"requests": {"cpu": "1"}}}
    pod = world.add_pod(containers=[small])
    await world.await_phase(pod, neighbour := world.add_pod(resources={"requests": {"cpu": "3"}}))
    world.patch_pod(
        pod, {"spec": {"containers": [small | {"resources": {"requests": {"cpu": "2"}}}]}}
    )
    await until(lambda: "used: 3000" in str(world.pod(pod)["status"]["conditions"]))
    world.delete_pod(neighbour)
    await until(
        lambda: (
            world.pod(pod)["status"]["containerStatuses"][0]["allocatedResources"] == {"cpu": "2"}
        )
    )


@simulated
async def test_a_host_port_is_free_again_once_its_pod_has_gone(world):
    def with_port(address):
        ports = [{"hostPort": 80, "hostIP": address}]
        return world.add_pod(containers=[{"name": "c", "image": "r.io/app:1", "ports": ports}])

    world.add_node()
    await world.start("--admit-pods")
    await world.await_phase(
        world.add_pod(), one := with_port("127.0.0.1"), two := with_port("127.0.0.2")
    )
    world.delete_pod(one)
    await world.await_phase(with_port("0.0.0.0"), phase="Failed")
    world.delete_pod(two)
    await world.await_phase(with_port("0.0.0.0"))
    await world.await_phase(with_port("127.0.0.1"), phase="Failed")


@simulated
async def test_pods_that_come_and_go_leave_nothing_behind_with_every_feature_on(world):
    async def tables_after(pods):
        names = [world.add_pod(f"r.io/app:{number % 3}") for number in range(pods)]
        await world.await_phase(*names, seconds=600)
        for name in names:
            world.delete_pod(name, grace=30)
        await asyncio.sleep(70)
        return filled_tables(process.parts), len(process.parts.shared.events._per_object)

    world.add_node()
    process = await world.start(
        "--image-pull-latency=10ms", "--enable-events", "--admit-pods", "--node-port=1"
    )
    async with process.parts.server.usage.reading():
        assert await tables_after(3) == await tables_after(200)


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("flags", [[], ["--skip-terminal-status"], ["--config={stages}"]])
@simulated
async def test_a_delete_that_the_server_died_in_is_finished(world, flags, restarts):
    world.add_node()
    flags = [each.format(stages=world.write("stages.yaml", *POD_STAGES)) for each in flags]
    process = await world.start(*flags)
    await world.await_phase(pod := world.add_pod())
    world.server.fate = lambda call: Fate(cut="halfway") if call.method == "DELETE" else None
    world.delete_pod(pod, grace=30)
    await until(lambda: world.pod(pod)["metadata"]["deletionGracePeriodSeconds"] == 0)
    if restarts:
        await world.stop(process, kill=True)
        await world.start(*flags)
    world.server.fate = lambda call: None
    await until(lambda: not world.objects.all("pods"))


@simulated
async def test_a_pod_that_a_restore_brings_back_outlives_the_retry_of_its_old_write(world):
    world.add_node()
    await world.start()
    await world.await_phase(world.add_pod(), world.add_pod())
    pod = world.add_pod()
    backup = world.objects.backup()
    await world.await_phase(pod)
    world.server.fate = lambda call: Fate(to_client=8, status=503) if "pod-" in call.path else None
    world.delete_pod(pod, grace=30)
    await asyncio.sleep(1)
    world.delete_pod(pod)
    await asyncio.sleep(1)
    world.server.fate = lambda call: Fate(to_client=15) if "pod-" in call.path else None
    world.objects.restore(backup, bump=True)
    for link in list(world.server.links):
        if link._listener:
            link.abort()
    await asyncio.sleep(30)
    assert world.phase(pod) == "Running"


@pytest.mark.parametrize("profile", ["instant", "realistic"])
@simulated
async def test_a_pause_image_never_exits(world, profile):
    world.add_node()
    await world.start(f"--profile={profile}")
    job = {"apiVersion": "batch/v1", "kind": "Job", "name": "j", "uid": "j"}

    def add_some(image):
        of_job = {"metadata": {"ownerReferences": [job]}, "restartPolicy": "Never"}
        init = {"initContainers": [{"name": "i", "image": image}]}
        return [[world.add_pod(image, **spec) for _ in range(3)] for spec in (of_job, init)]

    ending, after_init = add_some("r.io/app:1")
    await world.await_phase(*ending, phase="Succeeded", seconds=600)
    await world.await_phase(*after_init, seconds=600)
    lasting, in_init = add_some("registry.k8s.io/pause:3.10")
    await asyncio.sleep(600)
    assert list(map(world.phase, lasting + in_init)) == ["Running"] * 3 + ["Pending"] * 3


@simulated
async def test_a_pod_goes_on_if_the_status_before_a_restarts_pull_is_lost(world):
    world.add_node()
    await world.start("--profile=realistic")
    lost = []

    def fate(call):
        if call.resource == "pods" and "containerID" in str(call.body) and not lost:
            lost.append(call)
            return Fate(status=503)
        return None

    world.server.fate = fate
    told = {"annotations": {"kwokfast.io/containers": "c: {exitCode: 3, times: 1}"}}
    containers = [{"name": "c", "image": "r.io/app:1", "imagePullPolicy": "Always"}]
    name = world.add_pod(metadata=told, containers=containers)
    await until(lambda: world.pod(name)["status"]["containerStatuses"][0]["ready"], 300)
    pulls = [it for it in world.objects.all("events") if it["reason"] == "Pulling"]
    assert lost and len(pulls) == 2


@pytest.mark.timeout(60)
@simulated
async def test_a_paced_pod_that_is_deleted_while_it_pulls_goes_when_its_node_does(world):
    world.add_node()
    await world.start("--simulate-sync-loop", "--image-pull-latency=1h")
    name = world.add_pod()
    await asyncio.sleep(5)
    world.delete_pod(name, grace=30)
    await asyncio.sleep(1)
    world.objects.delete("nodes", ("", "a"))
    await until(lambda: not world.objects.all("pods"))
