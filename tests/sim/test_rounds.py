"""Under load, all but the starts of pods waits for a round."""

import asyncio

from tests.sim.loop import now, until
from tests.sim.server import Fate
from tests.sim.stages import POD_STAGES
from tests.sim.world import simulated


async def started_world(world):
    world.in_rounds = True
    world.add_node()
    await world.start()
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
