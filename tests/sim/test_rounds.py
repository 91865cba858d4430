"""Under load, all but the starts of pods waits for a round."""

import asyncio
from collections import Counter

from kwokfast.kube.http import Connection
from tests.sim.loop import now, until
from tests.sim.server import Fate
from tests.sim.stages import POD_STAGES
from tests.sim.world import simulated


async def started_world(world, *flags):
    world.in_rounds = True
    world.add_node()
    await world.start(*flags)
    await world.await_phase(world.add_pod(), world.add_pod())


async def churn(world, seconds):
    """Return when each pod came and was deleted, at 50 a second."""
    came, deleted = {}, {}
    for number in range(50 * (seconds + 1)):
        if number < 50 * seconds:
            came[world.add_pod(name=f"p{number}")] = now()
        if number >= 50:
            world.delete_pod(name := f"p{number - 50}", grace=30)
            deleted[name] = now()
        await asyncio.sleep(0.02)
    await until(lambda: len(world.objects.all("pods")) == 2)
    return came, deleted


def writes_by_pod(world):
    writes = {}
    for call in world.server.writes("pods"):
        writes.setdefault(call.path.split("/")[6], []).append(call)
    return writes


@simulated
async def test_starts_are_prompt_while_ends_go_together(world):
    await started_world(world)
    came, deleted = await churn(world, seconds=5)
    writes = writes_by_pod(world)
    assert {tuple(it.method for it in writes[name]) for name in came} == {
        ("PUT", "PUT", "DELETE"),
        ("PUT", "PATCH", "DELETE"),
    }
    assert max(writes[name][0].at - at for name, at in came.items()) < 0.01
    assert max(writes[name][2].at - at for name, at in deleted.items()) < 0.45
    pipelined = [name for name in came if writes[name][1].behind and writes[name][2].behind]
    assert len(pipelined) > len(came) / 2


@simulated
async def test_once_the_load_is_over_nothing_waits(world):
    await started_world(world)
    await churn(world, seconds=2)
    await asyncio.sleep(2)
    await world.await_phase(name := world.add_pod())
    world.delete_pod(name, grace=30)
    asked = now()
    await until(lambda: len(world.objects.all("pods")) == 2)
    assert writes_by_pod(world)[name][2].at - asked < 0.02


@simulated
async def test_at_a_kubelets_pace_timers_wait_for_a_round_too(world):
    world.in_rounds = True
    world.add_node()
    await world.start("--simulate-sync-loop", "--pod-start-delay=1s-3s")
    began, names = now(), []
    for _ in range(300):
        names.append(world.add_pod())
        await asyncio.sleep(0.02)
    await world.await_phase(*names)
    firsts = [it for it in world.server.writes("pods", began + 1) if not it.behind]
    assert len({round(call.at, 2) for call in firsts if call.at < began + 6}) <= 2 * 5 / 0.1


@simulated
async def test_a_backlog_of_stages_goes_in_groups_and_each_plays_once(world):
    world.in_rounds = True
    world.add_node()
    names = [world.add_pod() for _ in range(1000)]
    world.server.fate = lambda call: Fate(to_server=0.02)
    await world.start(f"--config={world.write('stages.yaml', *POD_STAGES)}")
    await world.await_phase(*names)
    writes = world.server.writes("pods")
    assert len(writes) == 1000 and max(call.behind for call in writes) == 7
    assert sum(bool(call.behind) for call in writes) > 500


@simulated
async def test_events_go_together_and_their_replies_are_read_together(world, monkeypatch):
    """A batch takes over a second here, which is as long as a connection may be silent."""
    reads, read = Counter(), Connection.buffer_updated

    def counted(connection, size):
        reads[b'"Event"' in bytes(connection.get_buffer(0)[:size])] += 1
        read(connection, size)

    monkeypatch.setattr(Connection, "buffer_updated", counted)
    await started_world(world, "--enable-events", "--event-qps=0")
    world.server.fate = lambda call: Fate(to_server=0.04) if call.resource == "events" else None
    await churn(world, seconds=8)
    await until(lambda: sum(it["reason"] == "Killing" for it in world.objects.all("events")) == 400)
    await asyncio.sleep(2)
    writes = [it for it in world.server.writes("events") if it.at > now() - 8]
    assert {call.status for call in world.server.writes("events")} == {200}
    batches = [
        sum(not it.behind for it in calls) for calls in (writes, world.server.writes("events"))
    ]
    assert len(writes) > 15 * batches[0] and reads[True] < 3 * batches[1]


@simulated
async def test_a_pull_that_ends_behind_an_echo_still_wakes_its_pod(world):
    world.add_node()
    await world.start("--simulate-sync-loop", "--image-pull-latency=300ms")
    for number, late in enumerate((0.1, 0.29, 0.3, 0.31, 0.7)):
        world.server.fate = lambda call, late=late: Fate(to_client=late)
        began = now()
        await world.await_phase(world.add_pod(f"r.io/a:{number}"))
        assert now() - began < max(late, 0.3) + 1.2
