"""Cleans up after a process that was killed, and so could not do that itself."""

import contextlib
import fcntl
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

_PREFIX = "kwokfast-scratch-"


@contextlib.contextmanager
def signal_if_we_die(signal_name: str, pid: int) -> Iterator[None]:
    """Have a process get a signal if this one dies in the block. A negative `pid` is a group's.

    A shell in a session of its own waits for our end of a pipe to close, as it does at our death.
    """
    with subprocess.Popen(
        ["/bin/sh", "-c", 'read -r _; kill -s "$0" -- "$1"', signal_name, str(pid)],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ) as watcher:
        try:
            yield
        finally:
            watcher.kill()


@contextlib.contextmanager
def scratch_directory() -> Iterator[Path]:
    """Yield a private temporary directory. Those that dead processes have left go first."""
    for other in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        remove_if_abandoned(other)
    with contextlib.ExitStack() as stack:
        while True:
            path = Path(tempfile.mkdtemp(prefix=_PREFIX))
            # Until it is locked, another process may take it for a dead one's.
            with contextlib.suppress(BlockingIOError, FileNotFoundError):
                stack.enter_context(locked(path))
                if path.exists():
                    break
        stack.callback(shutil.rmtree, path, ignore_errors=True)
        yield path


def remove_if_abandoned(directory: Path) -> None:
    """Do nothing unless it is a scratch directory of this user's, whose process has died."""
    with contextlib.suppress(OSError), locked(directory):
        if directory.name.startswith(_PREFIX) and directory.lstat().st_uid == os.geteuid():
            shutil.rmtree(directory)


@contextlib.contextmanager
def locked(directory: Path) -> Iterator[None]:
    """Raise BlockingIOError if a live process has the lock."""
    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)
