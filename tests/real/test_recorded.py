"""Holds kwokfast to what a real node was recorded doing. `make test-real` asks a live one."""

import json
from pathlib import Path

import pytest

from tests.real import compare, pulls
from tests.real.cases import CASES
from tests.real.replay import replay
from tests.sim.world import simulated

RECORDED = Path(__file__).parent / "recorded"


def recorded(name):
    return json.loads((RECORDED / f"{name}.json").read_text())


@simulated
async def test_pods_do_what_they_did_on_a_real_node_and_load_the_server_as_much(world):
    real = recorded("pods")
    fake = await replay(world, real)
    differences = compare.case_differences(real, fake)
    assert differences.keys() == CASES.keys()
    assert compare.unlisted(differences) == {}
    assert list(compare.load_differences(real, fake)) == []


@simulated
async def test_the_comparison_finds_a_kubelet_that_is_too_quick(world):
    real = recorded("pods")
    fake = await replay(world, real, "--simulate-sync-loop=false")
    assert len(compare.unlisted(compare.case_differences(real, fake))) > 10


@pytest.mark.parametrize("version", ["1.6", "2.1"])
def test_pulls_take_as_long_as_containerds(version):
    errors = {name: abs(row[2]) for name, row in pulls.errors(recorded(f"pulls-{version}")).items()}
    assert len(errors) == 24 and max(errors.values()) <= 0.1, errors
