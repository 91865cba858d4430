"""The standard output and error of kwokfast's own processes."""

import io
import sys


def keep_writes_whole() -> None:
    """Buffer both streams by the line where `PYTHONUNBUFFERED` has left them raw.

    A write to a full pipe returns early at a signal, and also soon after uvloop has closed its
    io_uring. A buffer then writes the rest, which a raw stream would drop.
    """
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if stream and isinstance(stream.buffer, io.RawIOBase):
            buffer = io.BufferedWriter(io.FileIO(stream.fileno(), "w", closefd=False))
            text = io.TextIOWrapper(buffer, stream.encoding, stream.errors, line_buffering=True)
            setattr(sys, name, text)
