"""Gives back the memory that a burst took. Neither dicts nor glibc do so by themselves."""

import asyncio
import ctypes
from typing import Any

_TRIM_SECONDS = 10.0


def shrink_if_empty(table: dict[Any, Any]) -> None:
    if not table:
        table.clear()


async def trim_heap() -> None:
    trim = getattr(ctypes.CDLL(None), "malloc_trim", None)
    while trim:
        await asyncio.sleep(_TRIM_SECONDS)
        trim(0)
