"""Reaches a Unix socket in a directory whose path may be longer than a socket's address can be."""

import contextlib
import os
import socket
import sys
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def short_address(path: Path) -> Iterator[str]:
    folder = os.open(path.parent, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{folder}/{path.name}" if sys.platform == "linux" else str(path)
    finally:
        os.close(folder)


def connect_to(path: Path) -> socket.socket:
    with contextlib.ExitStack() as on_failure, short_address(path) as address:
        connection = on_failure.enter_context(socket.socket(socket.AF_UNIX))
        connection.connect(address)
        on_failure.pop_all()
    return connection
