"""Container IDs, which also carry what a status has no field for.

The status is the only store, and it shows neither the start below the second nor the image as the
pod spelt it. Both are in the ID's 64 hex digits: 44 of hash, 8 for the image, 12 of milliseconds.
"""

import functools
import hashlib
import zlib

from kwokfast.rules.times import parse_stamp

_PREFIX = "containerd://"


def make_id(pod_uid: str, name: str, restarts: int, image: str, started_at: float) -> str:
    unique = hashlib.blake2b(f"{pod_uid}/{name}/{restarts}".encode(), digest_size=22).hexdigest()
    return f"{_PREFIX}{unique}{image_mark(image)}{int(started_at * 1000):012x}"


@functools.lru_cache(maxsize=4096)
def image_mark(image: str) -> str:
    return f"{zlib.crc32(image.encode()):08x}"


def mark_in(container_id: str) -> str:
    return container_id[-20:-12]


def read_id(container_id: str, started_at: str | None) -> tuple[float, str | None]:
    """Return the start time and the image mark. Somebody else's ID has no mark."""
    written = parse_stamp(started_at)
    try:
        exact = int(container_id[-12:], 16) / 1000
    except ValueError:
        return written, None
    return (exact, mark_in(container_id)) if 0 <= exact - written < 1 else (written, None)
