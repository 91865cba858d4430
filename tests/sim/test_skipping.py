"""The controller on a clock that jumps, as in a study."""

import asyncio
from types import SimpleNamespace

import pytest

from kwokfast.clock import STEADY, Clock
from kwokfast.resting import at_rest, busy_tasks
from kwokfast.study.play.clock import SkippingClock
from kwokfast.study.play.jumps import JumpCheck
from kwokfast.study.play.lag import LagMeter
from kwokfast.study.play.pacer import PATIENCE_SECONDS, Pacer
from kwokfast.study.play.participant import Participant, Work
from kwokfast.study.play.pods import PodLog
from kwokfast.study.play.quiet import Quiet
from kwokfast.study.play.stillness import Stillness
from kwokfast.timestamps import parse_stamp
from tests.sim.loop import clocks, now, run_paused
from tests.sim.world import simulated


@simulated
async def test_pods_live_by_simulated_time_and_are_stamped_by_the_wall_clock(world):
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
                assert now() - 60 < parse_stamp(running["startedAt"]) <= now()
        clock.jump(clock.now() + 3600)
    # The first restart is at once, and the next ones after 10, 20 and 40 s.
    assert list(starts.values()) == pytest.approx([4200, 4500, 4810, 5130, 5470], abs=2)


class Busy(Participant):
    def __init__(self, work):
        self.left = work

    async def work(self):
        return self.left


@pytest.mark.parametrize(
    ("work", "wall_seconds"),
    [
        ([], 0),
        ([Work("uid", "stuck")], PATIENCE_SECONDS),
        ([Work("uid", "a timer", patience=40)], PATIENCE_SECONDS + 40),
    ],
)
def test_work_holds_time_back_for_a_while(work, wall_seconds):
    async def scenario():
        steady, began = clocks().steady, now()
        clock, rung = SkippingClock(Clock(now)), []
        for seconds in (30, 60, 100):
            clock.call_at(began + seconds, lambda: rung.append(clock.now() - began))
        pacer = Pacer(clock, steady, [Busy(work)], Quiet(steady, Stillness([]), (1, 1)))
        await pacer.run_until(lambda: False, began + 100.01, skips=True)
        assert rung == pytest.approx([30, 60, 100], abs=0.01)
        assert now() - began == pytest.approx(wall_seconds, abs=0.1)

    run_paused(scenario())


def test_work_that_a_timer_begins_while_the_scheduler_is_being_asked_holds_time_back():
    class SlowToAnswer(Participant):
        async def work(self):
            await asyncio.sleep(0.2)
            return ()

    async def scenario():
        steady, began = clocks().steady, now()
        clock, grower, done = SkippingClock(Clock(now)), Busy([]), []

        def finish():
            done.append(clock.now() - began)
            grower.left = []

        def begin():
            grower.left = [Work("uid", "a node is being created")]
            steady.call_at(steady.now() + 1, finish)

        clock.call_at(began + 0.1, begin)
        pacer = Pacer(clock, steady, [grower, SlowToAnswer()], Quiet(steady, Stillness([]), (1, 1)))
        await pacer.run_until(lambda: False, began + 300, skips=True)
        await asyncio.sleep(1)
        assert done == pytest.approx([1.1], abs=0.01)

    run_paused(scenario())


def test_a_scheduler_that_keeps_to_its_own_rate_is_not_lagging():
    async def scenario():
        clock = SkippingClock(Clock(now))
        meter = LagMeter(Clock(now), clock.calendar, {}, (50, 100), lambda: 0)

        async def lag_of_a_burst(rate):
            await asyncio.sleep(60)
            pods = [SimpleNamespace(uid=f"{rate}-{n}", created=now()) for n in range(600)]
            for number, pod in enumerate(pods):
                await asyncio.sleep((number >= 100) / rate)
                meter.on_verdict(pod, True)
            return meter.worst((pod.uid, pod.created, now()) for pod in pods).seconds

        assert [await lag_of_a_burst(it) for it in (50, 25)] == pytest.approx([0, 10], abs=0.1)

    run_paused(scenario())


def test_a_task_is_busy_unless_it_plainly_waits_for_news():
    async def scenario():
        async def plain(wait):
            await wait

        @at_rest
        async def marked():
            await asyncio.sleep(60)

        async def is_busy(coroutine):
            task = asyncio.create_task(coroutine)
            assert list(busy_tasks())  # it has yet to begin
            await asyncio.sleep(0)
            found = bool(list(busy_tasks()))
            task.cancel()
            await asyncio.wait([task])
            return found

        future = asyncio.get_running_loop().create_future()
        for wait in (asyncio.sleep(60), STEADY.sleep(60), future):
            assert await is_busy(plain(wait))
        for wait in (asyncio.Event().wait(), SkippingClock(Clock(now)).sleep(60), marked()):
            assert not await is_busy(plain(wait))

    run_paused(scenario())


def test_work_that_was_given_up_on_is_awaited_again_once_its_state_changes():
    async def scenario():
        steady, began = clocks().steady, now()
        clock, busy = SkippingClock(Clock(now)), Busy([Work("uid", "stuck")])
        quiet = Quiet(steady, Stillness([]), (1, 1))

        def change(state):
            quiet.on_change(0)
            busy.left = [Work("uid", "stuck", state=state)]

        change(1)
        clock.call_at(began + 100, lambda: change(1))
        clock.call_at(began + 200, lambda: change(2))
        pacer = Pacer(clock, steady, [busy], quiet)
        await pacer.run_until(lambda: False, began + 300, skips=True)
        assert now() - began == pytest.approx(2 * PATIENCE_SECONDS, abs=0.1)

    run_paused(scenario())


@pytest.mark.parametrize(
    ("story", "fault"),
    [
        ("made bound jump written made", ""),
        ("made bound jump made", "a controller created a pod"),
        ("made bound jump made node", ""),
        ("made jump node bound", "the scheduler first looked at a pod"),
        ("made refused jump bound", "the scheduler bound a pod"),
        ("made refused jump written bound", ""),
    ],
)
def test_a_reaction_to_something_from_before_a_jump_is_a_fault(story, fault):
    wall, pod = [1000.0], None
    clock = SkippingClock(Clock(lambda: wall[0]))
    jumps = JumpCheck(clock.calendar)
    log = PodLog(clock.now, *[lambda *_: None] * 4, jumps, ["default-scheduler"])
    for number, step in enumerate(story.split()):
        wall[0] += 0.01
        if step == "jump":
            clock.jump(clock.now() + 60)
        elif step == "node":
            jumps.on_node_change()
        else:
            if step == "made":
                names = dict.fromkeys(("uid", "name", "namespace", "resourceVersion"), str(number))
                owners = {"ownerReferences": [{"uid": "job", "kind": "Job", "controller": True}]}
                spec = {"containers": [], "schedulerName": "default-scheduler"}
                pod = {"metadata": names | owners, "spec": spec, "status": {}}
            elif step == "bound":
                pod["spec"]["nodeName"] = "n"
            elif step == "refused":
                pod["status"]["conditions"] = [{"type": "PodScheduled", "status": "False"}]
            log.on_pod(pod["metadata"]["uid"], pod)
    assert jumps.faults == [f"60 s were skipped too soon, before {fault}"] * bool(fault)
