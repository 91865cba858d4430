"""Child processes that never outlive their parent."""

import ctypes
import signal
import subprocess
import sys
import time
from collections.abc import Iterable
from pathlib import Path

_PR_SET_PDEATHSIG = 1


def die_with_parent() -> None:
    """Have Linux kill this process when the thread that started it ends, even by `kill -9`."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def end_all(processes: Iterable[subprocess.Popen[bytes]], grace: float) -> None:
    processes = list(processes)
    for process in processes:
        process.terminate()
    deadline = time.monotonic() + grace
    for process in processes:
        try:
            process.wait(max(deadline - time.monotonic(), 0))
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


def log_tail(path: Path, lines: int = 8) -> str:
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - 65536, 0))
        text = file.read().decode(errors="replace")
    # A Go program that dislikes a flag may bury the reason under its usage text.
    reasons = [line for line in text.splitlines() if line.startswith(("Error:", "flag provided"))]
    return "\n".join(line[:400] for line in (reasons or text.splitlines())[-lines:])
