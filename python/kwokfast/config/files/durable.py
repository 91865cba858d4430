"""Has what was written outlast a crash of the machine."""

import os
from pathlib import Path


def sync(path: Path) -> None:
    """Wait until a file's content, or a directory's names, are on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def sync_tree(folder: Path) -> None:
    for path in (*folder.rglob("*"), folder):
        if path.is_file() or path.is_dir():
            sync(path)


def move(source: Path, target: Path) -> None:
    """Put a file or a directory in another's place, so that a crash leaves one of them whole."""
    (sync_tree if source.is_dir() else sync)(source)
    source.replace(target)
    sync(target.parent)
