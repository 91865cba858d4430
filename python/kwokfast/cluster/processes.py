"""Child processes that never outlive their parent."""

import contextlib
import ctypes
import signal
import subprocess
import sys
import time
from collections.abc import Iterable
from pathlib import Path

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
# Found now, as a child that has just been forked must load nothing.
_prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else lambda *_: 0


def die_with_parent() -> None:
    """Have Linux kill this process when the thread that started it ends, even by `kill -9`."""
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def adopt_orphans() -> None:
    """Have Linux make this process the parent of its descendants whose own parents end."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def children_of(pid: int) -> list[int]:
    """Return a process's children. There are none where /proc cannot tell."""
    found: list[int] = []
    with contextlib.suppress(OSError):
        for thread in Path(f"/proc/{pid}/task").iterdir():
            with contextlib.suppress(OSError):
                found += map(int, (thread / "children").read_text().split())
    return found


def name_of(pid: int) -> str:
    """Return the name of a process's program, without its arguments. It has none once it ends."""
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/exe").readlink().name
    return ""


def has_stopped(pid: int) -> bool:
    """Whether a signal has stopped all of a process's threads. False where /proc cannot tell."""
    with contextlib.suppress(OSError):
        threads = Path(f"/proc/{pid}/task").glob("*/stat")
        return {each.read_text().rpartition(")")[2].split()[0] for each in threads} == {"T"}
    return False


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
