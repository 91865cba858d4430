"""No Event that a kubelet would send is lost unsaid."""

import asyncio
import itertools
import random
from collections import Counter
from unittest import mock

import pytest

from kwokfast.kubelet.work import events, events_in_doubt
from kwokfast.timestamps import stamp_of
from tests.sim.loop import now, until
from tests.sim.server import Fate
from tests.sim.world import simulated


def reasons(world):
    return Counter(event["reason"] for event in world.objects.all("events"))


async def start_pods(world, count, *flags, nodes=1):
    for number in range(nodes):
        world.add_node(f"n{number}")
    await world.start("--enable-events", *flags)
    await until(lambda: reasons(world)["NodeReady"] == nodes)
    await asyncio.sleep(10)
    pods = [world.add_pod(node=f"n{number % nodes}") for number in range(count)]
    await world.await_phase(*pods)


async def leader_with_a_standby(world):
    world.add_node()
    leader = await world.start("--enable-events", "--leader-elect")
    await until(lambda: reasons(world)["NodeReady"])
    await world.start("--enable-events", "--leader-elect")
    return leader


def seconds_of_sending(world):
    times = [it.at for it in world.server.writes("events") if it.body["reason"] != "NodeReady"]
    return max(times) - min(times)


@simulated
async def test_a_burst_over_many_nodes_is_sent_whole_and_at_once(world):
    await start_pods(world, 600, nodes=30)
    await until(lambda: reasons(world)["Started"] == 600, 2)


@simulated
async def test_one_node_sends_its_burst_and_then_keeps_to_its_rate(world):
    await start_pods(world, 200)
    await until(lambda: reasons(world)["Started"] == 200)
    sent = reasons(world).total() - 1
    assert sent >= 600 and abs(seconds_of_sending(world) - (sent - 100) / 50) < 0.2


@simulated
async def test_each_outlasts_a_failing_server_and_is_named_by_its_own_time(world):
    world.add_node()
    await world.start("--enable-events")
    await asyncio.sleep(100)
    fates = itertools.cycle([Fate(status=503), Fate(status=429), Fate(cut="before")])
    world.server.fate = lambda call: next(fates) if call.resource == "events" else None
    await world.await_phase(*(world.add_pod() for _ in range(10)))
    await asyncio.sleep(120)
    world.server.fate = lambda call: None
    await until(lambda: reasons(world)["Started"] == reasons(world)["Created"] == 10)
    for event in world.objects.all("events"):
        nanoseconds = int(event["metadata"]["name"].rpartition(".")[2], 16)
        assert stamp_of(nanoseconds / 1e9) == event["firstTimestamp"]


@simulated
async def test_a_late_reply_does_not_make_a_start_seem_late(world):
    """kube-burner takes a container's start from the name of its Event."""
    await start_pods(world, 0)
    world.server.fate = lambda call: Fate(to_client=0.4) if call.resource == "pods" else None
    for _ in range(3):  # the first goes by the rules, and the others from a template
        began, pod = now(), world.add_pod(node="n0")
        await asyncio.sleep(2)
        names = [it["metadata"]["name"] for it in world.objects.all("events")]
        times = [int(it.rpartition(".")[2], 16) / 1e9 for it in names if it.startswith(f"{pod}.")]
        assert len(times) == 3 and all(0 <= it - began < 0.01 for it in times)


@simulated
async def test_those_that_cannot_be_kept_are_counted(world, monkeypatch):
    monkeypatch.setattr(events, "_MOST_WAITING", 5)
    world.add_node()
    stats = (await world.start("--enable-events")).parts.shared.stats
    await asyncio.sleep(5)
    world.server.fate = lambda call: Fate(status=503) if call.resource == "events" else None
    await world.await_phase(*(world.add_pod("r.io/app:1") for _ in range(10)))
    beyond_the_room = stats.dropped_events
    await asyncio.sleep(700)
    assert beyond_the_room >= 25 and stats.dropped_events == beyond_the_room + 5


@simulated
async def test_a_leader_that_is_replaced_sends_those_that_it_owes(world):
    first = await leader_with_a_standby(world)
    world.server.fate = lambda call: Fate(status=503) if call.resource == "events" else None
    await world.await_phase(*(world.add_pod() for _ in range(10)))
    await asyncio.sleep(1)
    first.access.disconnect()
    world.server.fate = lambda call: None
    await asyncio.sleep(30)
    assert not reasons(world)["Started"]
    first.access.reachable = True
    await until(lambda: reasons(world)["Started"] == 10, 5)
    assert not first.parts.shared.client.fence.open and not first.parts.shared.stats.dropped_events


@simulated
async def test_a_reply_that_comes_after_its_leader_was_replaced_still_brings_its_events(world):
    first = await leader_with_a_standby(world)

    def fate(call):
        if call.caller == "process-0" and call.method != "GET":
            return {"pods": Fate(to_client=28), "leases": Fate(status=503)}.get(call.resource)
        return None

    world.server.fate = fate
    await world.await_phase(world.add_pod())
    await until(lambda: first.parts.shared.client.fence.is_standby, 27)
    assert not reasons(world)["Started"]
    await until(lambda: reasons(world)["Started"] == 1, 30)


@simulated
async def test_a_standby_that_takes_over_does_not_repeat_the_leaders(world):
    world.add_node()
    flags = (
        "--enable-events",
        "--enable-eviction",
        "--leader-elect",
        "--node-lease-duration-seconds=0",
    )
    leader = await world.start(*flags)
    await until(lambda: reasons(world)["NodeReady"])
    await world.start(*flags, skew=0.5)
    await world.await_phase(pod := world.add_pod())
    world.annotate({"kwokfast.io/pressure": "disk"})
    await world.await_phase(pod, phase="Failed")
    await asyncio.sleep(60)
    before = reasons(world)["EvictionThresholdMet"]
    await world.stop(leader)
    await asyncio.sleep(30)
    assert reasons(world)["EvictionThresholdMet"] == before > 0


@simulated
async def test_a_stop_waits_for_the_replies_that_bring_events(world):
    await start_pods(world, 0)
    world.server.fate = lambda call: Fate(to_client=1) if call.resource == "pods" else None
    await world.await_phase(*(world.add_pod(node="n0") for _ in range(10)))
    assert not reasons(world)["Started"]
    await world.stop(world.processes[0])
    assert reasons(world)["Started"] == 10


@pytest.mark.parametrize(("fate", "seconds"), [(Fate(status=503), 0), (Fate(to_server=60), 5)])
@simulated
async def test_a_stop_gives_up_on_a_server_that_fails_and_says_what_is_left(world, fate, seconds):
    await start_pods(world, 0)
    world.server.fate = lambda call: fate if call.resource == "events" else None
    await world.await_phase(*(world.add_pod(node="n0") for _ in range(10)))
    began = now()
    with mock.patch.object(events.log, "warning") as warning:
        await world.stop(world.processes[0])
    assert now() - began == pytest.approx(seconds, abs=0.2)
    warning.assert_called_with("stopping before all Events are sent", lost_at_most=30)


def once(resource, fate):
    """Return fates that give this one to the first write of each object."""
    seen = set()

    def choose(call):
        if call.resource != resource or call.method not in ("PUT", "PATCH") or call.key in seen:
            return None
        seen.add(call.key)
        return fate

    return choose


UNANSWERED = pytest.mark.parametrize(
    "fate",
    [
        Fate(cut="after"),
        Fate(cut="before"),
        Fate(status=504),
        Fate(to_client=40),
        Fate(to_server=40),
    ],
    ids=["cut after", "cut before", "504", "late reply", "late request"],
)


@UNANSWERED
@simulated
async def test_a_status_that_gets_no_answer_has_its_events_once(world, fate):
    """The first pod goes by the rules, and the others from a template."""
    world.server.fate = once("nodes", fate)
    await start_pods(world, 0)
    world.server.fate = once("pods", fate)
    pods = [world.add_pod(node="n0") for _ in range(20)]
    await asyncio.sleep(120)
    assert reasons(world) == {"NodeReady": 1, "Pulled": 20, "Created": 20, "Started": 20}
    world.server.fate = once("pods", fate)
    for pod in pods:
        world.delete_pod(pod, 30)
    await asyncio.sleep(120)
    assert reasons(world)["Killing"] == reasons(world)["Started"] == 20


@simulated
async def test_a_batch_that_is_given_up_after_a_second_has_its_events_at_their_own_time(world):
    await start_pods(world, 0, nodes=10)
    began = now()

    def stall(call):
        return Fate(to_client=1.5) if call.resource == "pods" and call.at < began + 1 else None

    world.server.fate = stall
    pods = [world.add_pod(node=f"n{number % 10}") for number in range(300)]
    await asyncio.sleep(60)
    started = [it for it in world.objects.all("events") if it["reason"] == "Started"]
    assert sorted(it["involvedObject"]["name"] for it in started) == sorted(pods)
    for event in started:
        (container,) = world.pod(event["involvedObject"]["name"])["status"]["containerStatuses"]
        assert event["firstTimestamp"] == container["state"]["running"]["startedAt"]


@simulated
async def test_a_label_is_not_taken_for_the_status_that_got_no_answer(world):
    await start_pods(world, 0)
    world.server.fate = lambda call: (
        Fate(cut="before") if call.resource == "pods" and call.method != "GET" else None
    )
    pods = [world.add_pod(node="n0") for _ in range(5)]
    await asyncio.sleep(5)
    for pod in pods:
        world.patch_pod(pod, {"metadata": {"labels": {"new": "yes"}}})
    await asyncio.sleep(30)
    assert not reasons(world)["Started"]
    world.server.fate = lambda call: None
    await asyncio.sleep(120)
    assert reasons(world)["Started"] == 5


@simulated
async def test_a_replaced_leader_does_not_take_the_next_ones_status_for_its_own(world):
    first = await leader_with_a_standby(world)

    def fate(call):
        is_firsts = call.caller == "process-0" and call.resource in ("pods", "leases")
        return Fate(status=503) if is_firsts and call.method != "GET" else None

    world.server.fate = fate
    with mock.patch.object(events_in_doubt, "warn_sparingly") as warning:
        await world.await_phase(world.add_pod())
        await asyncio.sleep(60)
    assert not first.parts.shared.client.fence.open
    assert reasons(world)["Started"] == warning.call_count == 1


@pytest.mark.parametrize("flags", [(), ("--profile=realistic",)])
@pytest.mark.parametrize("seed", [1, 6, 28])
@simulated
async def test_each_is_sent_once_whatever_becomes_of_the_writes(world, seed, flags, monkeypatch):
    monkeypatch.setattr("kwokfast.kubelet.controller.parts._STATUS_WORKERS", 3)
    draw, world.in_rounds = random.Random(seed), True
    faults = [Fate(cut="before"), Fate(cut="after"), Fate(status=504), Fate(status=429)]
    faults += [Fate(to_client=1.5), Fate(to_server=1.5), Fate(to_client=40)]

    def fate(call):
        is_hit = call.method != "GET" and call.resource != "leases" and draw.random() < 0.05
        return draw.choice(faults) if is_hit else Fate(to_client=draw.expovariate(100))

    world.server.fate, world.server.watch_lag = fate, lambda _: draw.expovariate(20)
    for number in range(30):
        world.add_node(f"n{number}")
    await world.start("--enable-events", *flags)
    pods = [world.add_pod(node=f"n{number % 30}") for number in range(120)]
    await asyncio.sleep(400)
    for pod in pods:
        world.delete_pod(pod, 30)
    await asyncio.sleep(400)
    told = Counter(
        (it["reason"], it["involvedObject"]["name"]) for it in world.objects.all("events")
    )
    due = [(reason, pod) for reason in ("Pulled", "Created", "Started", "Killing") for pod in pods]
    due += [("NodeReady", f"n{number}") for number in range(30)]
    assert {each: told[each] for each in due if told[each] != 1} == {}
