"""Holds the model of an autoscaler to the real cluster-autoscaler's answers, on seeded scenarios.

GROWTH_SEEDS=0-99 plays them all. With CLUSTER_AUTOSCALER_BIN and GROWTH_RECORD=1, the real one's
answers to those seeds are recorded anew.
"""

import json
import os
from pathlib import Path

import pytest

from tests.support.growth_scenarios import FEATURES, answer, differences

RECORDED = Path(__file__).parents[2] / "fixtures/cluster-autoscaler.json"
FIRST, LAST = map(int, os.environ.get("GROWTH_SEEDS", f"0-{len(FEATURES) - 1}").split("-"))
# Where the two are known to differ. docs/studies/reference.md says why.
DIFFERENT = {55: "the model costs 12 % more", 68: "the model costs 7 % less"}


@pytest.mark.parametrize(
    "seed",
    [FIRST, *(pytest.param(it, marks=pytest.mark.slow) for it in range(FIRST + 1, LAST + 1))],
)
def test_the_model_agrees_with_the_real_ones_answer(seed, tmp_path):
    if seed in DIFFERENT:
        pytest.skip(DIFFERENT[seed])
    model, real = answer(seed, tmp_path, "model"), json.loads(RECORDED.read_text())[str(seed)]
    assert differences(model, real) == [], (model, real)


@pytest.mark.slow
@pytest.mark.timeout(3600)
def test_the_real_one_gives_its_recorded_answers(tmp_path, monkeypatch):
    if not (program := os.environ.get("CLUSTER_AUTOSCALER_BIN")):
        pytest.skip("the real cluster-autoscaler is not at hand; set CLUSTER_AUTOSCALER_BIN")
    (tmp_path / "cluster-autoscaler").symlink_to(Path(program).absolute())
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    recorded, answers = json.loads(RECORDED.read_text()), {}
    for seed in range(FIRST, LAST + 1):
        (folder := tmp_path / str(seed)).mkdir()
        answers[str(seed)] = answer(seed, folder, "cluster-autoscaler")
    if os.environ.get("GROWTH_RECORD"):
        lines = (f'"{seed}": {json.dumps(it)}' for seed, it in (recorded | answers).items())
        RECORDED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    else:
        usual = (seed for seed in answers if int(seed) not in DIFFERENT)
        assert [seed for seed in usual if differences(answers[seed], recorded[seed])] == []
