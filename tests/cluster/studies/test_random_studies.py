"""Plays random small studies on one starved core, and holds each to its arithmetic.

Under xdist they all share that core. STUDY_SEEDS=0-199 plays more of them.
"""

import json
import os
import subprocess
import sys

import pytest

from tests.support import random_services, random_studies
from tests.support.studies import means_of, write

FAMILIES = {"pods": random_studies.FORMS, "services": random_services.FORMS}
ON_ONE_CORE = ["taskset", "-c", str(min(os.sched_getaffinity(0))), sys.executable]


def seeds(family):
    first, last = os.environ.get("STUDY_SEEDS", f"0-{len(FAMILIES[family]) - 1}").split("-")
    return range(int(first), int(last) + 1)


@pytest.mark.slow
@pytest.mark.parametrize(("family", "seed"), [(it, seed) for it in FAMILIES for seed in seeds(it)])
def test_a_study_on_a_starved_core_is_right(family, seed, tmp_path):
    form, fields, expected = random_studies.drawn(FAMILIES[family], seed, tmp_path)
    command = [*ON_ONE_CORE, "-m", "kwokfast", "study", write(tmp_path, "study.yaml", fields)]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    results = json.loads((tmp_path / "study-results/results.json").read_text())
    figures = means_of(results["variants"]["baseline"]["w"]) | {"end": results["horizon"]}
    figures |= means_of(results["clusters"]["baseline"])
    for name, (least, most) in expected.items():
        assert least <= figures[name] <= most, (form, name, fields)
