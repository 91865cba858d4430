"""Holds kwokfast to what a real node was recorded doing. `make test-real` asks a live one."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.real import compare, pods, pulls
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


def test_a_real_list_that_was_made_during_a_collection_is_waited_out():
    collected = recorded("pods")["images"]["collected"]
    half_removed = [{"names": None, "sizeBytes": 23_106_498}, *collected]
    answers = {"real": iter([half_removed, collected]), "fake": iter([collected, collected])}
    api = SimpleNamespace(get=lambda path: {"status": {"images": next(answers[path[-4:]])}})
    assert pods.agreed_lists(api, bool) == {"real": collected, "fake": collected}

    real, fake = ({"images": {"collected": images}} for images in (half_removed, collected))
    (difference,) = compare.image_differences(real, fake)
    assert "23106498" in difference


@pytest.mark.parametrize("version", ["1.6", "2.1"])
def test_pulls_take_as_long_as_containerds(version):
    errors = {name: abs(row[2]) for name, row in pulls.errors(recorded(f"pulls-{version}")).items()}
    assert len(errors) == 24 and max(errors.values()) <= 0.1, errors
