"""Compares the names of images."""

import contextlib
import functools

from kwokfast._core import parse_reference


@functools.lru_cache(maxsize=65536)
def image_key(name: str) -> str | None:
    """Return the full name that all spellings of an image share, or None for an invalid one."""
    with contextlib.suppress(ValueError):
        repository, tag, digest = parse_reference(name)
        return f"{repository}@{digest}" if digest else f"{repository}:{tag or 'latest'}"
    return None
