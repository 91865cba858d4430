"""Several processes that share one clock."""

import asyncio

import pytest

from kwokfast.cluster.clock.advances import Advances
from kwokfast.errors import ClockUnavailable
from tests.sim.loop import run_paused


def play(*tests, problem=None):
    """Run each as a process that holds the clock, and return what they return."""

    async def scenario():
        loop, jumped = asyncio.get_running_loop(), [0.0]

        def now():
            return loop.time() + jumped[0]

        async def move_to(end):
            await asyncio.sleep(0)
            if problem:
                raise problem
            jumped[0] += max(end() - now(), 0)

        advances = Advances(now, move_to)
        running = asyncio.create_task(advances.run())

        async def hold(pid, after, steps):
            """A number is a time to advance by, and one in a list is real work."""
            await asyncio.sleep(after)
            async with advances.held_by(pid):
                took = []
                for step in steps:
                    began = now()
                    is_work = isinstance(step, list)
                    await (asyncio.sleep(*step) if is_work else advances.advance(step, pid))
                    took.append(round(now() - began, 2))
                return took

        results = await asyncio.gather(*(hold(pid, *test) for pid, test in enumerate(tests)))
        running.cancel()
        return results, round(loop.time(), 2)

    return run_paused(scenario())


def test_time_does_not_jump_under_another_test():
    assert play((0, [[1], 600]), (0, [[5]])) == ([[1, 600], [5]], 5)


def test_two_that_advance_each_see_only_their_own_amount():
    assert play((0, [[1], 3600]), (0, [[2], 60, [3], 60])) == ([[1, 3600], [2, 60, 3, 60]], 5)


def test_a_short_advance_ends_in_real_time_while_another_test_runs():
    assert play((0, [[1], 2]), (0, [[30]])) == ([[1, 2], [30]], 30)


def test_a_new_test_waits_for_an_advance_that_is_due():
    assert play((0, [[1], 600]), (0, [[5]]), (2, [[10]])) == ([[1, 600], [5], [10]], 15)


def test_a_clock_that_cannot_move_fails_the_advance():
    with pytest.raises(ClockUnavailable, match="no ptrace"):
        play((0, [600]), problem=ClockUnavailable("no ptrace"))
