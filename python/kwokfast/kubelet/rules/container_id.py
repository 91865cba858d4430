"""Reads a container's ID. The core makes it of 44 hex digits of hash, 8 of image and 12 of time."""

import functools
import zlib

from kwokfast.timestamps import is_stamp_of, parse_stamp


@functools.lru_cache(maxsize=4096)
def image_mark(image: str) -> str:
    return f"{zlib.crc32(image.encode()):08x}"


def mark_in(container_id: str) -> str:
    return container_id[-20:-12]


def start_in(container_id: str) -> tuple[float | None, str | None]:
    """Return the start time and the image mark, if the ID has the form of ours."""
    try:
        return int(container_id[-12:], 16) / 1000, mark_in(container_id)
    except ValueError:
        return None, None


def read_id(container_id: str, started_at: str | None) -> tuple[float, str | None]:
    """Return the start time and the image mark. Somebody else's ID has no mark."""
    exact, mark = start_in(container_id)
    if exact is not None and is_stamp_of(started_at, exact):
        return exact, mark
    return parse_stamp(started_at), None
