"""What a killed process leaves behind."""

import os
import subprocess
import sys

HOLDER = """
import sys
from kwokfast.leftovers import scratch_directory
with scratch_directory() as path:
    (path / "data").write_text("x")
    print(path.name, flush=True)
    sys.stdin.read()
"""


def test_the_next_run_clears_what_dead_ones_left_and_nothing_else(tmp_path):
    def start():
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        env = os.environ | {"TMPDIR": str(tmp_path)}
        process = subprocess.Popen([sys.executable, "-c", HOLDER], env=env, **pipes)
        return process, process.stdout.readline().strip()

    def names():
        return {each.name for each in tmp_path.iterdir()}

    (tmp_path / "kwokfast-mine").mkdir()
    (dead, left), (live, kept) = start(), start()
    dead.kill()
    dead.communicate()
    assert names() == {"kwokfast-mine", left, kept}
    following, own = start()
    assert names() == {"kwokfast-mine", kept, own}
    for each in (live, following):
        each.communicate()
    assert names() == {"kwokfast-mine"}
