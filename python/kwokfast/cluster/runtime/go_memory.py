"""Tunes the garbage collector of the control plane's programs, which are written in Go.

Collecting less often saves CPU and costs memory. A soft limit has them collect sooner again as
they near their share of the machine.
"""

from collections.abc import Mapping

from kwokfast.cluster.machine import machine_memory

_PERCENT = "400"


def go_settings(share: float, environ: Mapping[str, str], plenty: int = 0) -> dict[str, str]:
    """Return the variables for a program that may take this share of the memory.

    Go also collects every two minutes, unless it goes by a limit alone. On a simulated clock that
    is most of an idle program's work, so it gets such a limit if we know what is `plenty` for it.
    """
    if "GOGC" in environ or "GOMEMLIMIT" in environ:
        return {}
    most = int(machine_memory() * share)
    percent, limit = ("off", min(plenty, most)) if plenty else (_PERCENT, most)
    return {"GOGC": percent, "GOMEMLIMIT": f"{limit >> 20}MiB"}
