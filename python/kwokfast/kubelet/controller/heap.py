"""Keeps the process small, where the C library is glibc."""

import asyncio
import ctypes
import gc

_TRIM_SECONDS = 10.0
_M_MMAP_THRESHOLD = -3
# Under the 256 KiB that TLS sets aside for each connection, and mostly never touches.
_OWN_PAGES_FROM = 250 << 10


def tune() -> None:
    # Our many long-lived records hold no cycles; scanning them often would be pure cost.
    gc.freeze()
    gc.set_threshold(50_000, 20, 100)
    # Left alone, glibc raises this after the first list page, and then reuses dirty pages.
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, _OWN_PAGES_FROM)


async def trim() -> None:
    """glibc keeps what a burst has freed until it is asked."""
    give_back = getattr(ctypes.CDLL(None), "malloc_trim", None)
    while give_back:
        await asyncio.sleep(_TRIM_SECONDS)
        give_back(0)
