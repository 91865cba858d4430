"""Reads a log file of this host: in the CRI's format, in Docker's, or plain."""

import asyncio
import contextlib
import os
import re
import stat
from collections.abc import AsyncIterator, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import orjson

from kwokfast.kubelet.server.replies import HttpError, quoted

_BLOCK, _LONGEST_LINE = 1 << 16, 1 << 20
_POLL_SECONDS = 0.1
_CRI_LINE = re.compile(rb"([0-9]{4}-\S+) (stdout|stderr) ([FP])\S*(?: |$)(.*)", re.DOTALL)


class Record(NamedTuple):
    stamp: str  # empty in a plain file
    is_stderr: bool
    text: bytes  # with its line's end, unless more of the line follows


@contextlib.contextmanager
def opened(name: str, allowed: Sequence[Path]) -> Iterator[int]:
    """Yield the descriptor of a regular file that lies in one of those directories."""

    def check(real: str) -> None:
        if not any(map(Path(real).is_relative_to, allowed)):
            raise HttpError(403, f"{quoted(name)} is outside --allow-log-files")

    if not name or "\0" in name:
        raise HttpError(400, "the document names no such log file for this container")
    check(real := os.path.realpath(name))
    try:
        descriptor = os.open(real, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY)
    except OSError as error:
        raise HttpError(400, f"cannot read {quoted(name)}: {error.strerror}") from None
    try:
        # A directory on the way may have become a link since the check.
        if (own := Path(f"/proc/self/fd/{descriptor}")).is_symlink():
            check(str(own.readlink()))
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            raise HttpError(400, f"{quoted(name)} is not a regular file")
        yield descriptor
    finally:
        os.close(descriptor)


async def start_of_last(descriptor: int, lines: int) -> int:
    """Return the position from which the file has that many lines."""
    position = size = os.fstat(descriptor).st_size
    if lines >= size:
        return 0
    while position and lines:
        begin = max(position - _BLOCK, 0)
        # The file's last byte ends its last line, and begins none.
        block = os.pread(descriptor, position - begin - (position == size), begin)
        if (count := block.count(b"\n")) >= lines:
            return begin + len(block.rsplit(b"\n", lines)[0]) + 1
        position, lines = begin, lines - count
        await asyncio.sleep(0)
    return position


async def records(descriptor: int, position: int, *, follow: bool) -> AsyncIterator[list[Record]]:
    rest = b""
    while True:
        if block := os.pread(descriptor, _BLOCK, position):
            position += len(block)
            *lines, rest = (rest + block).split(b"\n")
            batch = [_record(line, b"\n") for line in lines]
            if len(rest) > _LONGEST_LINE:
                batch, rest = [*batch, _record(rest, b"")], b""
            yield batch
            await asyncio.sleep(0)
        elif not follow:
            yield [_record(rest, b"")] if rest else []
            return
        elif os.fstat(descriptor).st_size < position:
            position, rest = 0, b""
        else:
            await asyncio.sleep(_POLL_SECONDS)


def _record(line: bytes, end: bytes) -> Record:
    line = line.removeprefix(b"\xef\xbb\xbf")
    if match := _CRI_LINE.fullmatch(line.removesuffix(b"\r")):
        text = match[4] + (end if match[3] == b"F" else b"")
        return Record(match[1].decode(errors="replace"), match[2] == b"stderr", text)
    if line.startswith(b'{"log":'):
        with contextlib.suppress(ValueError, LookupError, AttributeError):
            entry = orjson.loads(line)
            return Record(str(entry["time"]), entry["stream"] == "stderr", entry["log"].encode())
    return Record("", False, line + end)
