"""Chooses leases, heartbeats, Events, a grace period and controllers for a cluster's size.

With Kubernetes' own settings, 20,000 nodes need 2,000 writes a second merely to stay alive.
"""

import math

from kwokfast.cluster.control import Sizing
from kwokfast.cluster.names import CONTROLLER_MANAGER, KUBELET
from kwokfast.cluster.spec import ClusterSpec
from kwokfast.config.settings import Settings, flag_name
from kwokfast.config.units import parse_duration

LARGEST_USUAL_SIZE = 2000
_RENEWALS_A_SECOND = 40
# As with Kubernetes' lease of 40 s, grace period of 50 s and heartbeat of 5 min.
_GRACE_PER_LEASE, _HEARTBEAT_PER_LEASE = 1.25, 7.5
# The node controller looks at every node in each period, and only then taints one that is marked.
# Together these stay within the 40 to 55 s that it usually takes.
_NOTICE, _USUAL_PERIOD, _LONGEST_PERIOD, _LOOKS_A_SECOND = "40s", 5, 15, 3200
GRACE, _PERIOD = "--node-monitor-grace-period", "--node-monitor-period"


def choose_sizing(nodes: int, spec: ClusterSpec) -> Sizing:
    """Whatever the user's flags set is left as it is."""
    if nodes <= LARGEST_USUAL_SIZE:
        return Sizing(nodes=LARGEST_USUAL_SIZE)
    # Doubling keeps restarts rare while a cluster grows.
    size = LARGEST_USUAL_SIZE << math.ceil(math.log2(nodes / LARGEST_USUAL_SIZE))
    own, grace = _for_leases(size, spec)
    if spec.kubelet and spec.kubelet.sends_events and "enable_events" not in spec.kubelet.chosen:
        own.append("--enable-events=false")  # they would be three in four of all writes
    for_manager = [f"{GRACE}={grace}s"] if grace else []
    period = min(size // _LOOKS_A_SECOND, _LONGEST_PERIOD)
    if grace and period > _USUAL_PERIOD and spec.flag(CONTROLLER_MANAGER, _PERIOD) is None:
        for_manager.append(f"{_PERIOD}={period}s")
    if spec.runs(CONTROLLER_MANAGER) and spec.flag(CONTROLLER_MANAGER, "--controllers") is None:
        # It rewrites every node as the cluster grows, to tell real kubelets how long to cache.
        for_manager.append("--controllers=*,-ttl")
    chosen = {KUBELET: own, CONTROLLER_MANAGER: for_manager}
    return Sizing(nodes=size, flags={name: each for name, each in chosen.items() if each})


def _for_leases(size: int, spec: ClusterSpec) -> tuple[list[str], int]:
    """Return the kubelet's flags and any grace period. Others' nodes need the usual one."""
    if not ((kubelet := spec.kubelet) and kubelet.lease_seconds and kubelet.has_all_nodes):
        return [], 0
    their_grace = spec.flag(CONTROLLER_MANAGER, GRACE)
    lease, chosen = kubelet.lease_seconds, dict[str, object]()
    if "node_lease_duration_seconds" not in kubelet.chosen:
        longest = _seconds(their_grace) / _GRACE_PER_LEASE if their_grace else math.inf
        if (wanted := int(min(4 * size / _RENEWALS_A_SECOND, longest))) > lease:
            chosen["node_lease_duration_seconds"] = lease = wanted
    if lease <= Settings().node_lease_duration_seconds:
        return [], 0
    chosen["node_status_report_frequency"] = f"{lease * _HEARTBEAT_PER_LEASE:.0f}s"
    grace = 0
    if spec.runs(CONTROLLER_MANAGER) and not their_grace:
        grace, chosen["mark_silent_nodes_after"] = math.ceil(lease * _GRACE_PER_LEASE), _NOTICE
    flags = [f"{flag_name(name)}={it}" for name, it in chosen.items() if name not in kubelet.chosen]
    return flags, grace


def _seconds(text: str) -> float:
    try:
        return parse_duration(text)
    except ValueError:
        return 0.0  # its program will refuse it, in its own words
