"""Shards, elections and dry runs."""

import json
import subprocess
import sys

from tests.support.waiting import eventually
from tests.support.world import entry, fetch, free_port, logged

QUICK = "--node-lease-duration-seconds=2"


def shard(world, index, count, *flags):
    own = (
        f"--shard-index={index}",
        f"--shard-count={count}",
        f"--leader-elect-resource-namespace={world.id}",
    )
    return world.start(*own, *flags)


def test_shards_split_nodes_and_pods_and_agree_on_addresses_and_sizes(world):
    nodes = range(24)
    world.add_node("seed", images=[entry(77, "r.io/app:1")])
    for node in nodes:
        world.add_node(node)
    pods = [world.add_pod(node=node) for node in nodes]
    shards = [shard(world, index, 3, "--cidr=10.9.0.0/26") for index in range(3)]
    assert len({world.await_phase(pod)["status"]["podIP"] for pod in pods}) == 24
    held = [logged(each, "synced")[0] for each in shards]
    assert (sum(each["nodes"] for each in held), sum(each["pods"] for each in held)) == (25, 24)
    assert max(each["pods"] for each in held) < 24
    assert {world.await_tags("r.io/app:1", node=node)[0]["sizeBytes"] for node in nodes} == {77}
    assert len(world.proxy.writes("/pods/", ok=False)) == 24


def test_a_shard_keeps_to_the_size_that_another_has_chosen(world):
    world.add_node("seed", images=[entry(10, "r.io/app:1")])
    for node in range(12):
        world.add_node(node)
    for index in range(2):
        shard(world, index, 2, "--images-only")
    world.add_pod(node=0)
    world.await_tags("r.io/app:1", node=0)
    world.set_images([entry(99, "r.io/app:1")], "seed")
    for node in range(1, 12):
        world.add_pod(node=node)
    assert {world.await_tags("r.io/app:1", node=node)[0]["sizeBytes"] for node in range(12)} == {10}


def test_two_lone_processes_claim_nothing_and_still_find_each_other(world):
    world.add_node()
    controllers = [world.start(QUICK), world.start(QUICK)]
    eventually(
        lambda: any(logged(each, "another kwokfast serves the same nodes") for each in controllers)
    )
    assert {"kube-node-lease" in write.path for write in world.proxy.writes("leases")} == {True}


def test_two_lone_processes_write_each_pod_once(world):
    for _ in range(2):
        world.start()
    for node in range(6):
        world.add_node(node)
    world.await_ready(*range(6))
    for pod in [world.add_pod(node=number % 6) for number in range(30)]:
        world.await_phase(pod)
    assert len(world.proxy.writes("/pods/", ok=False)) == 30


def test_shards_find_a_twin_and_a_different_count(world):
    first, twin, odd = (
        shard(world, index, count, "--images-only") for index, count in ((0, 2), (0, 2), (2, 3))
    )
    eventually(
        lambda: logged(first, "serves the same nodes") or logged(twin, "serves the same nodes")
    )
    assert eventually(lambda: logged(odd, "disagrees on --shard-count"))[0]["theirs"] == "2"


def test_a_standby_is_ready_and_silent_and_a_clean_exit_hands_over(world):
    world.add_node()
    leader = shard(world, 0, 1, "--leader-elect", QUICK)
    world.await_phase(world.add_pod())
    address = f"127.0.0.1:{free_port()}"
    standby = shard(world, 0, 1, "--leader-elect", QUICK, f"--server-address={address}")
    world.barrier()
    metrics = fetch(f"http://{address}/metrics")[1]
    assert fetch(f"http://{address}/readyz")[0] == 200
    assert "kwokfast_leader 0.0" in metrics and 'verb="P' not in metrics
    leader.__exit__()
    world.await_phase(world.add_pod())
    holders = [
        write.json["spec"]["holderIdentity"] for write in world.proxy.writes(f"{world.id}/leases")
    ]
    assert "" in holders and len(set(holders)) == 3
    specs = [write.json["spec"] for write in world.proxy.writes(f"{world.id}/leases")]
    released = specs[holders.index("")]
    assert (released["leaseTransitions"], released["leaseDurationSeconds"]) == (0, 1)
    assert (specs[-1]["leaseTransitions"], specs[-1]["leaseDurationSeconds"]) == (1, 15)
    assert logged(standby, "leading") and not logged(standby, "another kwokfast")


def test_a_renewal_that_lands_during_the_exit_does_not_keep_the_lease(world):
    leader = shard(world, 0, 1, "--leader-elect")
    eventually(lambda: logged(leader, "leading"))
    leases = f"/apis/coordination.k8s.io/v1/namespaces/{world.id}/leases"
    overtaken = []

    async def renew_first(call, _request, _forward):
        if call.method == "PUT" and not call.json["spec"]["holderIdentity"] and not overtaken:
            late = {"spec": {"renewTime": "2030-01-01T00:00:00.000000Z"}}
            overtaken.append(world.api.merge(call.path, late))

    world.proxy.rule = renew_first
    leader.__exit__()
    (lease,) = world.api.items(leases)
    assert (len(overtaken), lease["spec"]["holderIdentity"]) == (1, "")


def test_a_leader_that_cannot_renew_stops_writing_before_its_term_ends_and_returns(world):
    world.add_node()
    leader = shard(world, 0, 1, "--leader-elect", QUICK)
    world.await_ready()
    world.proxy.fail(lambda call: f"{world.id}/leases" in call.path, 503)
    eventually(lambda: logged(leader, "standing by"))
    pod = world.add_pod()
    seen = len(world.proxy.calls)
    eventually(lambda: len(world.proxy.calls) > seen + 1)
    renewed = world.proxy.writes(f"{world.id}/leases")[-1].at
    assert world.proxy.writes("kube-node-lease", ok=False)[-1].at < renewed + 15
    assert world.pod(pod)["status"]["phase"] == "Pending"
    world.proxy.rule = None
    world.await_phase(pod)


def test_a_dry_run_prints_its_writes_and_sends_none(world):
    world.add_node()
    pod = world.add_pod()
    command = [
        sys.executable,
        "-m",
        "kwokfast",
        "--kubeconfig",
        world.kubeconfig(),
        "--dry-run",
        "--leader-elect",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        printed = [json.loads(process.stdout.readline()) for _ in range(3)]
        process.terminate()
    by_path = {
        each["path"].removesuffix("/status").rpartition("/")[2]: each["body"] for each in printed
    }
    assert (
        by_path[pod]["status"]["phase"] == "Running"
        and by_path[world.name("a")]["status"]["images"]
    )
    assert by_path["leases"]["spec"]["holderIdentity"] == "kwokfast"
    assert world.proxy.writes(ok=False) == []


def test_another_number_of_shards_gives_out_no_address_that_is_in_use(world):
    def run_pods(shards):
        controllers = [shard(world, index, shards, "--cidr=10.9.0.0/26") for index in range(shards)]
        pods = [world.add_pod(node=number % 12) for number in range(24)]
        addresses = [world.await_phase(pod)["status"]["podIP"] for pod in pods]
        for controller in controllers:
            controller.__exit__()
        return addresses

    for node in range(12):
        world.add_node(node)
    assert len({*run_pods(1), *run_pods(3), *run_pods(2)}) == 72
