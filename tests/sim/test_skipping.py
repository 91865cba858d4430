"""The controller on a clock that jumps, and the lag meter of a study in real time."""

import asyncio

import pytest

from kwokfast.clock import Clock
from kwokfast.study.design.plan import ControlPlane
from kwokfast.study.play.changes import PodChange
from kwokfast.study.play.record.lag import LagMeter
from kwokfast.timestamps import parse_stamp
from tests.sim.jumping import JumpingClock
from tests.sim.loop import now, run_paused
from tests.sim.world import simulated


@simulated
async def test_pods_live_by_simulated_time_and_are_stamped_by_it(world):
    clock = world.skip_time()
    began = clock.now()
    await world.start("--node-ready-delay=10m", "--image-pull-latency=1h")
    world.add_node()
    crashing = {"kwokfast.io/run-time": "5m", "kwokfast.io/exit-code": "1"}
    name, starts = world.add_pod(metadata={"annotations": crashing}), {}
    while len(starts) < 5:
        await asyncio.sleep(0.1)
        for each in world.pod(name)["status"].get("containerStatuses", ()):
            if running := each["state"].get("running"):
                starts.setdefault(each["restartCount"], clock.now() - began)
                late = starts[each["restartCount"]] + began - parse_stamp(running["startedAt"])
                assert 0 <= late < 2
        clock.jump(clock.now() + 3600)
    # The first restart is at once, and the next ones after 10, 20 and 40 s.
    assert list(starts.values()) == pytest.approx([4200, 4500, 4810, 5130, 5470], abs=2)


def test_timers_fire_in_order_by_a_jump_or_by_themselves_and_cancelled_ones_do_not_pile_up():
    async def scenario():
        clock, rung = JumpingClock(), []
        began = clock.now()
        for seconds in (100, 5, 30):
            clock.call_at(began + seconds, lambda: rung.append(round(clock.now() - began, 1)))
        for _ in range(10_000):
            clock.call_at(began + 50, rung.clear).cancel()
        assert len(clock._timers) < 100
        await asyncio.sleep(6)
        clock.jump(began + 1000)
        await asyncio.sleep(71)
        assert rung == [5, 30, 100] and clock.page.date.due == float("inf")

    run_paused(scenario())


def test_a_scheduler_that_keeps_to_its_own_rate_is_not_lagging():
    async def scenario():
        config = {"clientConnection": {"qps": 50, "burst": 100}}
        plane = ControlPlane(rates="default", scheduler_config=config, flags={})
        meter = LagMeter(Clock(now), {}, plane, lambda: 0)

        def show(uid, **spec):
            meter.on_pod(
                PodChange(now(), uid, {"spec": {"schedulerName": "default-scheduler"} | spec})
            )

        async def lag_of_a_burst(rate):
            await asyncio.sleep(60)
            uids, created = [f"{rate}-{number}" for number in range(600)], now()
            for uid in uids:
                show(uid)
            for number, uid in enumerate(uids):
                await asyncio.sleep(1 / rate if number >= 100 else 0)
                show(uid, nodeName="n")
            return meter.worst([(uid, created, now()) for uid in uids]).seconds

        assert [await lag_of_a_burst(it) for it in (50, 25)] == pytest.approx([0, 10], abs=0.1)

    run_paused(scenario())
