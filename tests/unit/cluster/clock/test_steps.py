"""How late a timer of a program can be."""

import itertools
import math

import pytest

from kwokfast.cluster.clock.steps import Steps
from kwokfast.cluster.spec import resolve_spec

DAY = 86400


def wakes(until, refill=math.inf, has_cron_jobs=False):
    """Return each time at which the programs are woken, after a change at 0."""
    steps, times = Steps(0.0, refill), [0.0]
    while times[-1] < until:
        times.append(steps.next_wake(has_cron_jobs=has_cron_jobs))
        steps.note_wake(times[-1])
    return times


def test_a_timer_is_late_by_a_second_or_a_fiftieth_of_the_quiet_at_most():
    times = wakes(DAY)
    for before, after in itertools.pairwise(times):
        assert 0 < after - before <= max(1, 0.02 * before) + 1e-9
    assert len(times) < 450


def test_a_change_makes_the_steps_short_again_and_never_puts_one_off():
    steps = Steps(0.0, math.inf)
    steps.note_wake(5000)
    assert steps.next_wake(has_cron_jobs=False) == 5100
    steps.note_change(5001)
    steps.note_change(5001.05)
    assert steps.next_wake(has_cron_jobs=False) == pytest.approx(5001.1)


def test_overdue_timers_run_before_an_event_of_our_own_and_not_in_its_midst():
    steps = Steps(0.0, math.inf)
    steps.note_wake(9.15)
    assert steps.is_wake_due(10) and not steps.is_wake_due(9.2)


def test_with_cron_jobs_each_minute_has_a_step_just_after_its_start():
    times = wakes(DAY, has_cron_jobs=True)
    minutes = {time // 60 for time in times if time % 60 == pytest.approx(0.2)}
    assert minutes >= set(range(1440))


def test_no_step_outlasts_a_clients_burst():
    flags = {"kube-controller-manager": ["--kube-api-qps=40", "--kube-api-burst=2"]}
    refill = resolve_spec(flags=flags, client_rates="default").shortest_refill
    assert refill == 0.05 and resolve_spec(client_rates="default").shortest_refill == 1.5
    assert wakes(1, refill)[:4] == pytest.approx([0, 0.05, 0.1, 0.15])
