"""Finds a run the file for its report, without costing any other run its figures."""

import contextlib
import fcntl
import itertools
import os
from collections.abc import Iterator
from pathlib import Path

from kwokfast.errors import ConfigError
from kwokfast.logs import log
from kwokfast.report.runs import read_summary


@contextlib.contextmanager
def own_report_file(wanted: Path) -> Iterator[Path]:
    """Yield `wanted`, or a numbered name beside it if a live process has that.

    An earlier run's report moves to a numbered name.
    """
    if wanted.exists() and not wanted.is_file():
        yield wanted
        return
    with contextlib.ExitStack() as locks:
        try:
            if not _lock(path := wanted.resolve(), locks):
                path = _free_name(path, locks)
                log.warning("another process writes --report, so ours has another name", file=path)
            elif _has_figures(path):
                with contextlib.ExitStack() as briefly:
                    earlier = path.rename(_free_name(path, briefly))
                log.info("moved the earlier report aside", file=earlier)
        except OSError as error:
            raise ConfigError(f"--report: cannot write {wanted}: {error.strerror}") from None
        yield path


def _free_name(path: Path, locks: contextlib.ExitStack) -> Path:
    names = (path.with_stem(f"{path.stem}.{number}") for number in itertools.count(1))
    return next(name for name in names if not name.exists() and _lock(name, locks))


def _lock(path: Path, locks: contextlib.ExitStack) -> bool:
    """The report itself is replaced at each save, so a file beside it bears the lock."""
    beside = path.with_name(f".{path.name}.lock")
    while True:
        file = locks.enter_context(beside.open("a"))
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        # Its last holder may have removed it since we opened it.
        if os.fstat(file.fileno()).st_nlink:
            locks.callback(beside.unlink, missing_ok=True)
            return True


def _has_figures(path: Path) -> bool:
    """A process that restarts again and again must not fill the directory with empty reports."""
    if not path.exists() or not path.stat().st_size:
        return False
    try:
        run = read_summary(path)
    except ConfigError:
        return True
    counts = (run.hits, run.misses, run.pulls, run.failed_pulls, run.evictions, run.pod_start.count)
    return any(counts)
