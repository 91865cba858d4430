"""Tunes the garbage collector of the control plane's programs, which are written in Go.

Collecting less often saves CPU and costs memory. A soft limit has them collect sooner again as
they near their share of the machine.
"""

from collections.abc import Mapping

from kwokfast.cluster.machine import machine_memory

_PERCENT = "400"


def go_settings(share: float, environ: Mapping[str, str]) -> dict[str, str]:
    """Return the variables for a program that may take this share of the memory."""
    if "GOGC" in environ or "GOMEMLIMIT" in environ:
        return {}
    return {"GOGC": _PERCENT, "GOMEMLIMIT": f"{int(machine_memory() * share) >> 20}MiB"}
