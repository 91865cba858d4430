"""Each benchmark at a tiny size. They check their own end states; no timing is asserted."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="benchmarks read /proc")
@pytest.mark.parametrize(
    "name",
    [
        *("index", "images-only", "cold-start", "idle", "churn", "large"),
        *("replay", "growth", "shards", "soak", "accuracy", "storm"),
    ],
)
def test_benchmark(name, tmp_path):
    command = [
        sys.executable,
        "-m",
        "benches",
        name,
        "--tiny",
        "--runs=1",
        f"--output={tmp_path / 'out.json'}",
    ]
    env = {key: value for key, value in os.environ.items() if key != "KWOK_BIN"}
    result = subprocess.run(
        command, cwd=Path(__file__).parents[2], env=env, capture_output=True, text=True, timeout=400
    )
    assert result.returncode == 0, result.stderr
    (table,) = json.loads((tmp_path / "out.json").read_text())["results"].values()
    assert table and all(runs[0] for runs in table.values())
    assert ("Running without kwok" in result.stdout) == (name in ("cold-start", "idle", "churn"))
