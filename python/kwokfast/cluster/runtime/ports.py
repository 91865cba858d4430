"""Chooses the ports on loopback of a cluster's programs."""

import contextlib
import re
import socket
from collections.abc import Mapping, Sequence

from kwokfast.cluster.names import ETCD_METRICS, NODE_PORT


def chosen_ports(flags: Mapping[str, Sequence[str]]) -> dict[str, int]:
    """Return those that the user's flags set, which beat ours."""
    chosen: dict[str, int] = {}
    for program, own in flags.items():
        line = "\n".join(own)
        names = {"--secure-port": program, "--server-address": program, "--node-port": NODE_PORT}
        names["--listen-metrics-urls"] = ETCD_METRICS
        for flag, port in re.findall(r"^(--[-a-z]+)[=\n](?:.*:)?([1-9][0-9]{0,4})$", line, re.M):
            if flag in names:
                chosen[names[flag]] = int(port)
    return chosen


def free_ports(names: Sequence[str], preferred: Mapping[str, int]) -> dict[str, int]:
    """A restarted cluster keeps its ports where it can, so copies of its kubeconfig stay good."""
    ports = {}
    with contextlib.ExitStack() as stack:
        for name in names:
            probe = stack.enter_context(socket.socket())
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            try:
                probe.bind(("127.0.0.1", preferred.get(name, 0)))
            except OSError:
                probe.bind(("127.0.0.1", 0))
            probe.listen()
            ports[name] = probe.getsockname()[1]
    return ports


def reserved_port() -> int:
    """Return a port that Linux hands to nobody else for a minute, as it is left in TIME_WAIT.

    Its server must set `SO_REUSEADDR`.
    """
    with socket.create_server(("127.0.0.1", 0)) as server:
        port: int = server.getsockname()[1]
        with socket.create_connection(("127.0.0.1", port)):
            server.accept()[0].close()
    return port
