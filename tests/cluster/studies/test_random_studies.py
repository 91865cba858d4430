"""Plays random small studies on one starved core, and holds each to its arithmetic.

Under xdist they all share that core. STUDY_SEEDS=0-199 plays more of them.
"""

import json
import os
import subprocess
import sys

import pytest

from tests.support.random_studies import FORMS, drawn
from tests.support.studies import means_of, write

FIRST, LAST = map(int, os.environ.get("STUDY_SEEDS", f"0-{len(FORMS) - 1}").split("-"))
ON_ONE_CORE = ["taskset", "-c", str(min(os.sched_getaffinity(0))), sys.executable]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(FIRST, LAST + 1))
def test_a_study_on_a_starved_core_is_right(seed, tmp_path):
    form, fields, expected = drawn(seed, tmp_path)
    command = [*ON_ONE_CORE, "-m", "kwokfast", "study", write(tmp_path, "study.yaml", fields)]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    results = json.loads((tmp_path / "study-results/results.json").read_text())
    figures = means_of(results["variants"]["baseline"]["w"]) | {"end": results["horizon"]}
    for name, (least, most) in expected.items():
        assert least <= figures[name] <= most, (form, name, fields)
