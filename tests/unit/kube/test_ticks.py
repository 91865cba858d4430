"""The process sleeps in ticks only under load, and never sets the server's pace by them."""

import asyncio
from types import SimpleNamespace

import pytest

from kwokfast.kube import ticks


@pytest.fixture
def play(monkeypatch):
    """Return each tick's length, with a count of replies for each look at the load."""

    def play(replies_by_look, backlogged=False, round_seconds=0.00001, under_load=0.01):
        client, slept = SimpleNamespace(replies=0, in_flight=8), []
        now = 0.0

        def advance(seconds):
            nonlocal now
            if (look := int(now / 0.25)) >= len(replies_by_look):
                raise TimeoutError
            client.replies += replies_by_look[look] * seconds / 0.25
            now += seconds

        async def rest(seconds):
            advance(seconds or round_seconds)

        def block(seconds):
            slept.append((now, seconds))
            advance(seconds)

        clock = SimpleNamespace(monotonic=lambda: now, sleep=block)
        monkeypatch.setattr(ticks, "time", clock)
        monkeypatch.setattr(ticks, "asyncio", SimpleNamespace(sleep=rest))
        with pytest.raises(TimeoutError):
            asyncio.run(ticks.Ticks(client, lambda: backlogged, under_load).run())
        return slept

    return play


def test_a_quiet_process_answers_at_once(play):
    assert play([5] * 8) == []


def test_unasked_only_a_backlog_brings_ticks(play):
    assert play([5000] * 8, under_load=0) == []
    assert play([5000] * 8, under_load=0, backlogged=True)


@pytest.mark.parametrize("round_seconds", [0.00001, 0.0002, 0.002])
def test_ticks_begin_with_load_and_end_with_it_on_any_machine(play, round_seconds):
    slept = play([50] * 4 + [0] * 8, round_seconds=round_seconds)
    assert {seconds for _, seconds in slept} == {0.01}
    assert slept[0][0] == 0.25 and 0.9 < slept[-1][0] < 1.5


def test_ticks_shrink_while_the_server_waits_for_us(play):
    assert play([5000] * 4, backlogged=True)[-1][1] == ticks.SHORTEST_TICK
    assert play([20] * 8, backlogged=True)[-1][1] > 2 * ticks.FIRST_TICK
