"""The Dockerfile's install steps, outside a container."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.slow
def test_an_install_with_no_extra_does_the_job_outside_the_checkout(world, tmp_path):
    dockerfile, source, prefix = (
        (ROOT / "Dockerfile").read_text(),
        tmp_path / "src",
        tmp_path / "installed",
    )
    source.mkdir()
    for line in re.findall(r"^COPY (?!--)(.+) \S+$", dockerfile, re.MULTILINE):
        for name in line.split():
            if (ROOT / name).is_dir():
                shutil.copytree(
                    ROOT / name, source / name, ignore=shutil.ignore_patterns("*.so", "__pycache__")
                )
            else:
                shutil.copy2(ROOT / name, source)
    (steps,) = re.findall(r"^RUN python (.+)$", dockerfile, re.MULTILINE)
    # The checkout's build directory spares compiling every dependency again.
    env = os.environ | {"CARGO_TARGET_DIR": str(ROOT / "target")}
    script = f"{sys.executable} {steps}".replace("/opt/kwokfast", str(prefix))
    subprocess.run(
        ["nice", "sh", "-c", script], cwd=source, env=env, check=True, capture_output=True
    )
    shutil.rmtree(source)

    world.add_node()
    world.add_pod()
    command = [
        prefix / "bin/python",
        "-m",
        "kwokfast",
        "--images-only",
        "--kubeconfig",
        world.api.kubeconfig,
    ]
    with subprocess.Popen(command, cwd=tmp_path) as process:
        try:
            world.await_tags("r.io/app:1")
        finally:
            process.terminate()
    needs_extra = subprocess.run(
        [prefix / "bin/kwokfast", "demo"],
        env={"XDG_CACHE_HOME": str(tmp_path)},
        capture_output=True,
        text=True,
        cwd=tmp_path,
    )
    assert needs_extra.returncode == 1 and "`cluster` extra" in needs_extra.stderr
