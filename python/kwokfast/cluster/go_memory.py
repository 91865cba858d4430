"""Tunes the garbage collector of the control plane's programs, which are written in Go.

Collecting less often saves CPU and costs memory. A soft limit has them collect sooner again as
they near their share of the machine.
"""

import contextlib
import os
from collections.abc import Mapping
from pathlib import Path

_PERCENT = "400"
# A container's limit, under cgroups v2 and v1.
_LIMITS = (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"))


def go_settings(share: float, environ: Mapping[str, str]) -> dict[str, str]:
    """Return the variables for a program that may take this share of the memory."""
    if "GOGC" in environ or "GOMEMLIMIT" in environ:
        return {}
    return {"GOGC": _PERCENT, "GOMEMLIMIT": f"{int(_machine_memory() * share) >> 20}MiB"}


def _machine_memory() -> int:
    sizes = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for file in _LIMITS:
        with contextlib.suppress(OSError, ValueError):
            sizes.append(int(file.read_text()))
    return min(sizes)
