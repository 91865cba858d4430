"""Pipelined batches: what they spare, and what happens when they stall or are refused."""

import asyncio
import itertools

import pytest

from kwokfast.kubelet.controller import dispatch
from tests.sim.loop import now, until
from tests.sim.server import Fate
from tests.sim.world import simulated


def longest_gaps(world, since):
    times = {}
    for call in world.server.writes("leases", since):
        if call.status == 200:
            times.setdefault(call.body["metadata"]["name"], []).append(call.at)
    return {
        name: max(b - a for a, b in itertools.pairwise([*each, now()]))
        for name, each in times.items()
    }


@pytest.fixture
def reads(monkeypatch):
    """The name of each object that Python has read."""
    names = []

    def counting(read):
        def counted(body):
            names.append((resource := read(body))["metadata"]["name"])
            return resource

        return counted

    for name in ("read_pod", "read_node"):
        monkeypatch.setattr(dispatch, name, counting(getattr(dispatch, name)))
    return names


@pytest.mark.parametrize("lag", [0.0001, 0.5])
@simulated
async def test_python_reads_no_start_image_list_or_deletion_nor_its_echo(world, reads, lag):
    world.add_node()
    await world.start()
    await world.await_phase(world.add_pod())
    await asyncio.sleep(2)
    reads.clear()
    world.server.watch_lag = lambda _: lag
    pods = [world.add_pod(f"r.io/app-{number}:1") for number in range(40)]
    await world.await_phase(*pods)
    await until(lambda: len(world.node()["status"]["images"]) == 41)
    await asyncio.sleep(2)
    assert reads == []
    for pod in pods:
        world.delete_pod(pod, grace=30)
    await until(lambda: len(world.objects.all("pods")) == 1)
    await asyncio.sleep(2)
    assert reads == pods[:1]  # the first of a shape has no template


@pytest.mark.parametrize("lag", [0.0001, 0.5])
@simulated
async def test_a_change_right_behind_a_start_is_not_lost(world, lag):
    world.add_node()
    await world.start()
    await world.await_phase(world.add_pod())
    world.server.watch_lag, world.server.fate = lambda _: lag, lambda call: Fate(to_client=0.2)
    pod = world.add_pod()
    await world.await_phase(pod)
    world.patch_pod(pod, {"spec": {"containers": [{"name": "c0", "image": "r.io/new:1"}]}})
    await until(lambda: world.pod(pod)["status"]["containerStatuses"][0]["image"] == "r.io/new:1")


@simulated
async def test_a_slow_renewal_delays_no_other_by_more_than_a_moment(world):
    for number in range(400):
        world.add_node(f"n{number}")
    await world.start()
    await asyncio.sleep(30)
    since, slow = now(), []

    def fate(call):
        if call.resource == "leases" and call.behind == 1 and not slow:
            slow.append(call.key[1])
        return Fate(to_server=8) if call.key[1] in slow else None

    world.server.fate = fate
    await asyncio.sleep(30)
    gaps = longest_gaps(world, since - 11)
    del gaps[slow[0]]
    assert len(gaps) == 399 and max(gaps.values()) < 11.5


@pytest.mark.parametrize("proxy", ["served", "ignored", "cut", "refused"])
@simulated
async def test_a_proxy_need_not_allow_pipelining(world, proxy):
    world.server.pipelining = proxy
    for number in range(900):
        world.add_node(f"n{number}")
    pods = [world.add_pod(node=f"n{number}") for number in range(600)]
    await world.start()
    await world.await_phase(*pods, seconds=3)
    await asyncio.sleep(since := 40)
    assert max(longest_gaps(world, now() - since).values()) < 11.5
    writes = world.server.writes("pods|leases")
    behind = sum(call.behind > 0 for call in writes) / len(writes)
    assert behind > 0.5 if proxy == "served" else behind < 0.1


@pytest.mark.parametrize("status", [403, 422])
@simulated
async def test_pods_are_patched_where_updates_are_refused(world, status):
    world.add_node()
    await world.start()
    world.server.fate = lambda call: (
        Fate(status=status) if (call.method, call.resource) == ("PUT", "pods") else None
    )
    for _ in range(10):
        await world.await_phase(world.add_pod(), seconds=0.1)
    assert [call.method for call in world.server.writes("pods")].count("PUT") == 1


@simulated
async def test_a_webhook_that_fails_on_updates_has_pods_started_by_patches_for_a_while(world):
    world.add_node()
    await world.start()
    world.server.fate = lambda call: (
        Fate(status=500) if (call.method, call.resource) == ("PUT", "pods") else None
    )
    for _ in range(20):
        await world.await_phase(world.add_pod())
    assert [call.method for call in world.server.writes("pods")].count("PUT") == 1
    world.server.fate = lambda call: None
    await asyncio.sleep(600)
    await world.await_phase(world.add_pod())
    assert world.server.writes("pods")[-1].method == "PUT"


@pytest.mark.parametrize(("nodes", "gap"), [(1, 1), (40, 10)])
@simulated
async def test_only_a_few_image_lists_come_sooner_than_a_kubelets(world, nodes, gap):
    for number in range(nodes):
        world.add_node(f"n{number}")
    await world.start("--node-status-max-images=-1")
    began = now()
    for second in range(60):
        for number in range(nodes):
            world.add_pod(f"r.io/app-{second}:1", node=f"n{number}")
        await asyncio.sleep(1)
    writes = len(world.server.writes("nodes", began + 20))
    assert 0.9 * 40 * nodes / gap <= writes <= 40 * nodes / gap + 2 * 40
    await asyncio.sleep(gap + 0.1)
    assert {len(node["status"]["images"]) for node in world.objects.all("nodes")} == {60}


@pytest.mark.parametrize("fate", [Fate(status=503), Fate(cut="before"), Fate(cut="after")])
@pytest.mark.parametrize("method", ["PUT", "DELETE"])
@simulated
async def test_no_pod_goes_without_its_last_status_whichever_write_fails(world, method, fate):
    world.add_node()
    await world.start()
    await world.await_phase(*(pods := [world.add_pod() for _ in range(20)]))
    await asyncio.sleep(1)
    fates = iter([None, fate, fate])
    world.server.fate = lambda call: (
        next(fates, None) if (call.method, call.resource) == (method, "pods") else None
    )
    for pod in pods:
        world.delete_pod(pod, grace=30)
    await until(lambda: not world.objects.all("pods"), 10)
    last = [pod for _, kind, pod in world.objects.history["pods"] if kind == "DELETED"]
    assert [pod["status"]["phase"] for pod in last] == ["Succeeded"] * 20
    assert next(fates, None) is None
