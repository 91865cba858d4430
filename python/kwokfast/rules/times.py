"""The API's timestamps, to and from seconds since the epoch."""

import functools
from datetime import UTC, datetime

from kwokfast.kube.errors import OddObject


def stamp(seconds: float) -> str:
    return _whole_stamp(int(seconds))


def micro_stamp(seconds: float) -> str:
    """Return a lease's time, which must have exactly six fractional digits."""
    return f"{stamp(seconds)[:-1]}.{int(seconds % 1 * 1e6):06d}Z"


@functools.lru_cache(maxsize=1024)
def parse_stamp(text: str | None) -> float:
    """Return 0 for a missing time."""
    try:
        return datetime.fromisoformat(text).timestamp() if text else 0.0
    except ValueError:
        raise OddObject(f"{str(text)[:64]!r} is not a time like 2026-01-02T03:04:05Z") from None


def refine(text: str | None, exact: float) -> float:
    """Return `exact` if the timestamp is missing or is its whole seconds, else the timestamp."""
    written = parse_stamp(text)
    return exact if not text or 0 <= exact - written < 1 else written


@functools.lru_cache(maxsize=64)
def _whole_stamp(seconds: int) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat().replace("+00:00", "Z")
