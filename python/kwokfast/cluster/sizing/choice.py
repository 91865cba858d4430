"""Chooses leases, heartbeats, a grace period and controllers for a cluster's number of nodes.

With Kubernetes' own settings, 20,000 nodes need 2,000 writes a second merely to stay alive.
"""

import math
import re
from collections.abc import Mapping, Sequence

import msgspec

from kwokfast.cluster.runtime.programs import CONTROLLER_MANAGER, KUBELET
from kwokfast.config.command_line import config_in, settings_in
from kwokfast.config.settings import Settings, flag_name
from kwokfast.config.units import parse_duration

LARGEST_USUAL_SIZE = 2000
_RENEWALS_A_SECOND = 40
# As with Kubernetes' lease of 40 s, grace period of 50 s and heartbeat of 5 min.
_GRACE_PER_LEASE, _HEARTBEAT_PER_LEASE = 1.25, 7.5
# The node controller looks at every node in each period, and only then taints one that is marked.
# Together these stay within the 40 to 55 s that it usually takes.
_NOTICE, _USUAL_PERIOD, _LONGEST_PERIOD, _LOOKS_A_SECOND = "40s", 5, 15, 3200
_GRACE, _PERIOD = "--node-monitor-grace-period", "--node-monitor-period"


class Sizing(msgspec.Struct, frozen=True, kw_only=True):
    nodes: int = LARGEST_USUAL_SIZE  # as many as it is good for
    flags: dict[str, list[str]] = {}  # by program

    def words(self) -> str:
        chosen = "".join(f"\n  {name}: {' '.join(own)}" for name, own in self.flags.items())
        return chosen and f"For up to {self.nodes:,} nodes, the cluster has chosen:{chosen}"


def choose_sizing(
    nodes: int, flags: Mapping[str, Sequence[str]], environ: Mapping[str, str]
) -> Sizing:
    """`flags` has those of each program that runs. Whatever they set is left as it is."""
    if nodes <= LARGEST_USUAL_SIZE:
        return Sizing()
    # Doubling keeps restarts rare while a cluster grows.
    size = LARGEST_USUAL_SIZE << math.ceil(math.log2(nodes / LARGEST_USUAL_SIZE))
    manager = flags.get(CONTROLLER_MANAGER)
    own, grace = _for_leases(size, flags.get(KUBELET), manager, environ)
    for_manager = [f"{_GRACE}={grace}s"] if grace else []
    period = min(size // _LOOKS_A_SECOND, _LONGEST_PERIOD)
    if grace and period > _USUAL_PERIOD and _value(_PERIOD, manager or ()) is None:
        for_manager.append(f"{_PERIOD}={period}s")
    if manager is not None and _value("--controllers", manager) is None:
        # It rewrites every node as the cluster grows, to tell real kubelets how long to cache.
        for_manager.append("--controllers=*,-ttl")
    chosen = {KUBELET: own, CONTROLLER_MANAGER: for_manager}
    return Sizing(nodes=size, flags={name: each for name, each in chosen.items() if each})


def _for_leases(
    size: int,
    kubelet: Sequence[str] | None,
    manager: Sequence[str] | None,
    environ: Mapping[str, str],
) -> tuple[list[str], int]:
    """Return the kubelet's flags and any grace period. Others' nodes need the usual one."""
    config = None if kubelet is None else config_in(kubelet, environ)
    if not (kubelet and config and config.mode.lease_seconds and config.settings.manage_all_nodes):
        return [], 0
    settings, usual, given = config.settings, Settings(), settings_in(kubelet, environ)

    def is_open(name: str) -> bool:
        return name not in given and getattr(settings, name) == getattr(usual, name)

    their_grace = _value(_GRACE, manager or ())
    lease, chosen = settings.node_lease_duration_seconds, dict[str, object]()
    if is_open("node_lease_duration_seconds"):
        longest = _seconds(their_grace) / _GRACE_PER_LEASE if their_grace else math.inf
        if (wanted := int(min(4 * size / _RENEWALS_A_SECOND, longest))) > lease:
            chosen["node_lease_duration_seconds"] = lease = wanted
    if lease <= usual.node_lease_duration_seconds:
        return [], 0
    chosen["node_status_report_frequency"] = f"{lease * _HEARTBEAT_PER_LEASE:.0f}s"
    grace = math.ceil(lease * _GRACE_PER_LEASE) if manager is not None and not their_grace else 0
    if grace:
        chosen["mark_silent_nodes_after"] = _NOTICE
    return [f"{flag_name(name)}={it}" for name, it in chosen.items() if is_open(name)], grace


def _value(flag: str, arguments: Sequence[str]) -> str | None:
    found = re.findall(rf"^{flag}[=\n](.*)", "\n".join(arguments), re.MULTILINE)
    return found[-1] if found else None


def _seconds(text: str) -> float:
    try:
        return parse_duration(text)
    except ValueError:
        return 0.0  # its program will refuse it, in its own words
