"""The command line of each program in the embedded cluster."""

import contextlib
import functools
import os
import re
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import orjson

from kwokfast.cluster.runtime.go_memory import go_settings
from kwokfast.cluster.store.directory import ClusterDirectory
from kwokfast.config.command_line import settings_in
from kwokfast.config.files.documents import read_documents
from kwokfast.config.mode import Mode
from kwokfast.config.settings import Settings
from kwokfast.errors import ConfigError, StartupError

ETCD, API_SERVER = "etcd", "kube-apiserver"
SCHEDULER, CONTROLLER_MANAGER, KUBELET = "kube-scheduler", "kube-controller-manager", "kwokfast"
NODE_PORT = "node"  # among the ports, which otherwise have their programs' names
PROGRAM_NAMES = (ETCD, API_SERVER, SCHEDULER, CONTROLLER_MANAGER, KUBELET, NODE_PORT, "supervisor")

# etcd takes a socket's file name for a host and port. In the private directory, no other user of
# the machine can reach it.
_ETCD_CLIENTS, _ETCD_PEERS = "unix://etcd:0", "unix://etcd-peers:0"
_KUBELET_COMMAND = (sys.executable, "-P", "-m", "kwokfast")
CLIENT_RATES = ("raised", "default")
# Kubernetes' own, as requests a second and a burst.
# Each with the minor versions of Kubernetes that have it and leave it off.
_GATES = {"ImageVolume": range(31, 35), "ContainerRestartRules": range(34, 35)}
DEFAULT_RATES = {SCHEDULER: (50, 100), CONTROLLER_MANAGER: (20, 30)}
_RAISED_RATE = 5000, 5000
_MEMORY_SHARES = {API_SERVER: 0.35, ETCD: 0.1, SCHEDULER: 0.15, CONTROLLER_MANAGER: 0.15}


@dataclass(frozen=True)
class Program:
    name: str
    command: list[str]
    directory: str
    # It is up once each of these answers 200. The next program waits for that only if told to.
    ready_urls: Sequence[str] = ()
    blocks_later_ones: bool = False
    leftovers: Sequence[str] = ()  # files that a crash leaves, and that would stop the next start
    environment: Mapping[str, str] = field(default_factory=dict)
    hidden_variables: Sequence[str] = ()
    # The rest is for one of the user's own. Without a command, it is only its objects.
    is_component: bool = False
    objects: Sequence[tuple[str, dict[str, Any]]] = ()
    services: Mapping[str, int] = field(default_factory=dict)

    @property
    def arguments(self) -> list[str]:
        return self.command[len(_KUBELET_COMMAND) if self.name == KUBELET else 1 :]


def plan_programs(
    directory: ClusterDirectory,
    names: Sequence[str],
    flags: Mapping[str, Sequence[str]],
    scheduler_config: dict[str, Any] | None,
    ports: Mapping[str, int],
    binaries: Mapping[str, str],
    client_rates: str,
) -> list[Program]:
    rates = {name: client_rate(name, client_rates) for name in DEFAULT_RATES}
    pki, run = directory.pki, directory.path / "run"
    run.mkdir(exist_ok=True)
    etcd = version_of(binaries[ETCD])
    managed = CONTROLLER_MANAGER in names

    def url(name: str, path: str, scheme: str = "https") -> str:
        return f"{scheme}://127.0.0.1:{ports[name]}{path}"

    def serving(name: str) -> list[str]:
        return [
            binaries[name],
            "--bind-address=127.0.0.1",
            f"--secure-port={ports[name]}",
            f"--tls-cert-file={pki}/server.crt",
            f"--tls-private-key-file={pki}/server.key",
            f"--client-ca-file={pki}/ca.crt",
        ]

    delegated = [
        f"--authentication-kubeconfig={directory.kubeconfig}",
        f"--authorization-kubeconfig={directory.kubeconfig}",
        "--authentication-skip-lookup=true",
    ]
    commands = {
        ETCD: [
            binaries[ETCD],
            f"--data-dir={directory.path}/etcd",
            f"--listen-client-urls={_ETCD_CLIENTS}",
            f"--advertise-client-urls={_ETCD_CLIENTS}",
            f"--listen-peer-urls={_ETCD_PEERS}",
            f"--initial-advertise-peer-urls={_ETCD_PEERS}",
            f"--initial-cluster=default={_ETCD_PEERS}",
            f"--quota-backend-bytes={8 << 30}",
            # Before this release it also kept writes from the file, so a kill would lose them.
            *(["--unsafe-no-fsync"] if etcd >= (3, 4, 16) else []),
        ],
        API_SERVER: [
            *serving(API_SERVER),
            f"--etcd-servers={_ETCD_CLIENTS}",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-account-key-file={pki}/service-account.key",
            f"--service-account-signing-key-file={pki}/service-account.key",
            "--authorization-mode=Node,RBAC",
            "--allow-privileged=true",
            # For the kubelet's port, directly and as the server of metrics.k8s.io.
            f"--kubelet-client-certificate={pki}/admin.crt",
            f"--kubelet-client-key={pki}/admin.key",
            f"--proxy-client-cert-file={pki}/admin.crt",
            f"--proxy-client-key-file={pki}/admin.key",
            "--kubelet-preferred-address-types=InternalIP",
            # Only the controller-manager makes service accounts and lifts the not-ready taint.
            *(
                []
                if managed
                else ["--disable-admission-plugins=ServiceAccount,TaintNodesByCondition"]
            ),
            # On an etcd without progress notifications, every watch of a recent client-go fails.
            *([] if _notifies_progress(etcd) else ["--feature-gates=WatchList=false"]),
            *_simulated_gates(version_of(binaries[API_SERVER])[1]),
        ],
    }
    ready = {
        API_SERVER: [
            url(API_SERVER, "/readyz"),
            url(API_SERVER, "/api/v1/namespaces/kube-node-lease"),
            url(API_SERVER, "/api/v1/namespaces/default"),
        ]
    }
    if SCHEDULER in names:
        config = run / "scheduler.json"
        config.write_bytes(
            orjson.dumps(_connected(scheduler_config, directory.kubeconfig, *rates[SCHEDULER]))
        )
        commands[SCHEDULER] = [*serving(SCHEDULER), *delegated, f"--config={config}"]
        has_readyz = version_of(binaries[SCHEDULER]) >= (1, 31)
        ready[SCHEDULER] = [url(SCHEDULER, "/readyz" if has_readyz else "/healthz")]
    if managed:
        commands[CONTROLLER_MANAGER] = [
            *serving(CONTROLLER_MANAGER),
            *delegated,
            f"--kubeconfig={directory.kubeconfig}",
            f"--service-account-private-key-file={pki}/service-account.key",
            f"--root-ca-file={pki}/ca.crt",
            f"--flex-volume-plugin-dir={run}/volume-plugins",
            "--leader-elect=false",
            f"--kube-api-qps={rates[CONTROLLER_MANAGER][0]}",
            f"--kube-api-burst={rates[CONTROLLER_MANAGER][1]}",
        ]
        ready[CONTROLLER_MANAGER] = [url(CONTROLLER_MANAGER, "/healthz")]
        if not any(flag.startswith("--controllers") for flag in flags.get(CONTROLLER_MANAGER, ())):
            account = "/api/v1/namespaces/default/serviceaccounts/default"
            ready[CONTROLLER_MANAGER].append(url(API_SERVER, account))
    if KUBELET in names:
        own = flags.get(KUBELET, ())
        chosen = any(name.startswith("manage_") for name in settings_in(own))
        commands[KUBELET] = [
            *_KUBELET_COMMAND,
            f"--kubeconfig={directory.kubeconfig}",
            f"--server-address=127.0.0.1:{ports[KUBELET]}",
            *([] if chosen else ["--manage-all-nodes"]),
            f"--node-port={ports[NODE_PORT]}",
            f"--client-ca-file={pki}/ca.crt",
            "--authentication-token-webhook",
            *(["--metrics-api"] if serves_metrics(own) else []),
            *(["--provision-volumes"] if provisions_volumes(own) else []),
        ]
        ready[KUBELET] = [url(KUBELET, "/readyz", "http")]
    return [
        Program(
            name,
            [*command, *flags.get(name, ())],
            # The two that share etcd's socket find it by a relative path, which is never too long.
            str(run if name in (ETCD, API_SERVER) else Path.cwd()),
            ready.get(name, ()),
            name == API_SERVER,
            [str(run / _ETCD_CLIENTS.removeprefix("unix://"))] if name == ETCD else (),
            go_settings(_MEMORY_SHARES[name], os.environ) if name in _MEMORY_SHARES else {},
        )
        for name, command in commands.items()
    ]


def client_rate(program: str, client_rates: str) -> tuple[int, int]:
    return DEFAULT_RATES[program] if client_rates == "default" else _RAISED_RATE


def _simulated_gates(minor: int) -> list[str]:
    """Without these the server drops fields that the kubelet acts on, and says nothing."""
    return [f"--feature-gates={gate}=true" for gate in _GATES if minor in _GATES[gate]]


def serves_metrics(kubelet_flags: Sequence[str]) -> bool:
    """Not if the user has made other plans for the kubelet's port or its share of the nodes."""
    given = settings_in(kubelet_flags)
    is_moved = given.keys() & {"node_ip", "node_port", "shard_count"}
    return not (is_moved or _mode(given).images_only) and given.get("metrics_api", True)


def provisions_volumes(kubelet_flags: Sequence[str]) -> bool:
    given = settings_in(kubelet_flags)
    return not _mode(given).images_only and given.get("provision_volumes", True)


def _mode(given: Mapping[str, Any]) -> Mode:
    return Mode.of(Settings(**given))


def chosen_ports(flags: Mapping[str, Sequence[str]]) -> dict[str, int]:
    """Return those that the user's flags set, which beat ours."""
    chosen: dict[str, int] = {}
    for program, own in flags.items():
        line = "\n".join(own)
        names = {"--secure-port": program, "--server-address": program, "--node-port": NODE_PORT}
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


def version_of(binary: str) -> tuple[int, ...]:
    try:
        return _version_of(binary, Path(binary).stat().st_mtime_ns)
    except OSError as error:
        raise StartupError(f"cannot run {binary}: {error}") from None


@functools.cache
def _version_of(binary: str, _modified: int) -> tuple[int, ...]:
    try:
        output = subprocess.run([binary, "--version"], capture_output=True, text=True, timeout=30)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise StartupError(f"cannot run {binary}: {error}") from None
    if not (match := re.search(r"(?:Version: |Kubernetes v)(\d+)\.(\d+)\.(\d+)", output.stdout)):
        raise StartupError(f"{binary} --version does not answer as etcd or Kubernetes does")
    return tuple(map(int, match.groups()))


def version_text(binary: str) -> str:
    return ".".join(map(str, version_of(binary)))


def read_scheduler_config(path: Path) -> dict[str, Any]:
    documents = read_documents(path)
    config = documents[0] if len(documents) == 1 else None
    if not isinstance(config, dict) or config.get("kind") != "KubeSchedulerConfiguration":
        raise ConfigError(f"{path}: expected one document of kind KubeSchedulerConfiguration")
    if not isinstance(config.get("clientConnection") or {}, dict):
        raise ConfigError(f"{path}: clientConnection: expected an object")
    return config


def _notifies_progress(etcd: tuple[int, ...]) -> bool:
    return etcd >= (3, 5, 13) or (3, 4, 31) <= etcd < (3, 5)


def _connected(
    config: dict[str, Any] | None, kubeconfig: Path, qps: int, burst: int
) -> dict[str, Any]:
    """With a configuration file, the scheduler takes its kubeconfig from there alone."""
    defaults = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "leaderElection": {"leaderElect": False},
    }
    config = defaults | (config or {})
    connection = {"qps": qps, "burst": burst} | (config.get("clientConnection") or {})
    return config | {"clientConnection": connection | {"kubeconfig": str(kubeconfig)}}
