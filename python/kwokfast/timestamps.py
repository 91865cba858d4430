"""The API's timestamps, to and from seconds since the epoch."""

import functools
from datetime import UTC, datetime

from kwokfast.errors import MalformedObject


def stamp_of(date: float) -> str:
    return _whole_stamp(int(date))


def is_stamp_of(text: str | None, exact: float) -> bool:
    return 0 <= exact - parse_stamp(text) < 1


def refine_stamp(text: str | None, exact: float) -> float:
    """Return `exact` if the timestamp is missing or is its whole seconds, else its own time."""
    return exact if not text or is_stamp_of(text, exact) else parse_stamp(text)


def micro_stamp(date: float) -> str:
    """Return a lease's time, which must have exactly six fractional digits."""
    return f"{stamp_of(date)[:-1]}.{int(date % 1 * 1e6):06d}Z"


@functools.lru_cache(maxsize=1024)
def parse_stamp(text: str | None) -> float:
    """Return the date, or 0 for a missing one."""
    try:
        return datetime.fromisoformat(text).timestamp() if text else 0.0
    except ValueError:
        raise MalformedObject(
            f"{str(text)[:64]!r} is not a time like 2026-01-02T03:04:05Z"
        ) from None


@functools.lru_cache(maxsize=64)
def _whole_stamp(seconds: int) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat().replace("+00:00", "Z")
