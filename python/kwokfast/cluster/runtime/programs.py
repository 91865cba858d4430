"""The command line of each of a local cluster's own programs."""

import os
import sys
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec
import orjson
from msgspec import Struct

from kwokfast.cluster import boot_guard
from kwokfast.cluster.names import (
    API_SERVER,
    CONTROLLER_MANAGER,
    ETCD,
    ETCD_METRICS,
    KUBELET,
    NODE_PORT,
    SCHEDULER,
)
from kwokfast.cluster.runtime.binaries import version_of
from kwokfast.cluster.runtime.flag_paths import with_absolute_paths
from kwokfast.cluster.runtime.go_memory import go_settings
from kwokfast.cluster.runtime.identities import KUBELET_BINDING, write_own_kubeconfig
from kwokfast.cluster.spec import ClusterSpec
from kwokfast.cluster.store import etcd
from kwokfast.cluster.store.directory import ClusterDirectory

# Each with the minor versions of Kubernetes that have it and leave it off.
_GATES = {"ImageVolume": range(31, 35), "ContainerRestartRules": range(34, 35)}
_MEMORY_SHARES = {API_SERVER: 0.35, ETCD: 0.1, SCHEDULER: 0.15, CONTROLLER_MANAGER: 0.15}
_COMPONENT_SHARE = 0.15
# Who asked for what and when, without any body, and so without any Secret.
_AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [{"level": "Metadata"}],
}


class Program(Struct, frozen=True):
    name: str
    command: list[str]
    directory: str = ""
    ready_urls: list[str] = []  # it is up once each of these answers 200
    leftovers: list[str] = []  # files that a crash leaves, and that would stop the next start
    environment: dict[str, str] = {}
    ready_words: dict[str, str] = {}  # by URL, what its answer must say too
    objects: list[tuple[str, dict[str, Any]]] = []  # that it needs
    # The rest is for one of the user's own. Without a command, it is only its objects.
    is_component: bool = False
    services: dict[str, int] = {}
    has_timers: bool = True  # that matter, and so must be on any simulated clock


class ProgramPlanner:
    def __init__(
        self,
        spec: ClusterSpec,
        directory: ClusterDirectory,
        ports: Mapping[str, int],
        binaries: Mapping[str, str],
    ) -> None:
        self._spec, self._directory, self._ports, self._binaries = spec, directory, ports, binaries
        self._pki = directory.pki
        # A simulated clock stands still while a request queues, so fairness could show nothing.
        self._has_identities = not spec.clock

    def programs(self, components: Iterable[Program] = ()) -> list[Program]:
        """Return them in the order of their starts, with the user's flags after ours."""
        plans = {
            ETCD: self._etcd,
            API_SERVER: self._api_server,
            SCHEDULER: self._scheduler,
            CONTROLLER_MANAGER: self._controller_manager,
            KUBELET: self._kubelet,
        }
        self._directory.run.mkdir(exist_ok=True)
        return [self._completed(plans[name]()) for name in self._spec.flags] + [
            msgspec.structs.replace(it, environment=self._on_the_clock(it) | it.environment)
            for it in components
        ]

    def _on_the_clock(self, program: Program) -> dict[str, str]:
        """Return the variables for a program whose timers a study moves."""
        if not (clock := self._spec.clock) or clock.study_from is None:
            return {}
        share = _MEMORY_SHARES.get(program.name, _COMPONENT_SHARE)
        plenty = 2 * clock.heap_bytes if program.is_component else clock.heap_bytes
        return {"TZ": "UTC"} | go_settings(share, os.environ | program.environment, plenty)

    def _completed(self, program: Program) -> Program:
        share = _MEMORY_SHARES.get(program.name)
        environment = go_settings(share, os.environ) if share else {}
        if program.name in (SCHEDULER, CONTROLLER_MANAGER):
            environment |= self._on_the_clock(program)
        flags = self._spec.flags[program.name]
        if program.directory:
            flags = list(with_absolute_paths(flags, self._spec.folder))
        return msgspec.structs.replace(
            program,
            command=program.command + flags,
            directory=program.directory or self._spec.folder,
            environment=environment,
        )

    def _etcd(self) -> Program:
        binary, run = self._binaries[ETCD], self._directory.run
        command = etcd.etcd_command(binary, self._directory.data)
        command.append(f"--listen-metrics-urls=http://127.0.0.1:{self._ports[ETCD_METRICS]}")
        # Before this release the flag also kept writes from the file, so a kill would lose them.
        if not self._spec.is_durable and version_of(binary) >= (3, 4, 16):
            command.append("--unsafe-no-fsync")
        if self._spec.clock:
            # The API server's timers can run ahead of etcd's, which would then take it for rude.
            command.append("--grpc-keepalive-min-time=1ms")
        return Program(ETCD, command, str(run), leftovers=[str(run / etcd.SOCKET)])

    def _api_server(self) -> Program:
        pki, minor = self._pki, version_of(self._binaries[API_SERVER])[1]
        command = [
            *self._serving(API_SERVER),
            f"--etcd-servers={etcd.CLIENT_URL}",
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
            # Without these the server drops fields that the kubelet acts on, and says nothing.
            *(f"--feature-gates={gate}=true" for gate in _GATES if minor in _GATES[gate]),
        ]
        if self._spec.flag(API_SERVER, "--audit-log-path"):
            (policy := self._directory.run / "audit.json").write_bytes(orjson.dumps(_AUDIT_POLICY))
            # It would begin another file after every 100 MB.
            command += [f"--audit-policy-file={policy}", "--audit-log-maxsize=1000000"]
        if self._spec.guards_boots:
            command += boot_guard.server_flags(minor)
        if not self._spec.runs(CONTROLLER_MANAGER):
            # Only that program makes service accounts and lifts the not-ready taint.
            command.append("--disable-admission-plugins=ServiceAccount,TaintNodesByCondition")
        if not _notifies_progress(version_of(self._binaries[ETCD])):
            # On such an etcd, every watch of a recent client-go would fail.
            command.append("--feature-gates=WatchList=false")
        paths = ("/readyz", "/api/v1/namespaces/kube-node-lease", "/api/v1/namespaces/default")
        ready = [self._url(API_SERVER, path) for path in paths]
        # It finds etcd's socket by a relative path, which is never too long.
        return Program(API_SERVER, command, str(self._directory.run), ready)

    def _scheduler(self) -> Program:
        """With a configuration file, the scheduler takes its kubeconfig from there alone."""
        config: dict[str, Any] = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "leaderElection": {"leaderElect": False},
        } | self._spec.scheduler_config
        rate = dict(zip(("qps", "burst"), self._spec.rate_of(SCHEDULER), strict=True))
        own = {"kubeconfig": (kubeconfig := self._kubeconfig(SCHEDULER))}
        config["clientConnection"] = rate | (config.get("clientConnection") or {}) | own
        (file := self._directory.run / "scheduler.json").write_bytes(orjson.dumps(config))
        path = "/readyz" if version_of(self._binaries[SCHEDULER]) >= (1, 31) else "/healthz"
        command = [*self._serving(SCHEDULER), *_delegated(kubeconfig), f"--config={file}"]
        return Program(SCHEDULER, command, ready_urls=[self._url(SCHEDULER, path)])

    def _controller_manager(self) -> Program:
        qps, burst = self._spec.rate_of(CONTROLLER_MANAGER)
        kubeconfig = self._kubeconfig(CONTROLLER_MANAGER)
        command = [
            *self._serving(CONTROLLER_MANAGER),
            *_delegated(kubeconfig),
            f"--kubeconfig={kubeconfig}",
            *(["--use-service-account-credentials"] if self._has_identities else []),
            f"--service-account-private-key-file={self._pki}/service-account.key",
            f"--root-ca-file={self._pki}/ca.crt",
            f"--flex-volume-plugin-dir={self._directory.run}/volume-plugins",
            "--leader-elect=false",
            f"--kube-api-qps={qps}",
            f"--kube-api-burst={burst}",
        ]
        ready = [health := self._url(CONTROLLER_MANAGER, "/healthz?verbose")]
        if self._spec.flag(CONTROLLER_MANAGER, "--controllers") is None:
            ready.append(
                self._url(API_SERVER, "/api/v1/namespaces/default/serviceaccounts/default")
            )
        # It is healthy at once, and lists its controllers when the last has started, seconds later.
        # A study's simulated clock waits for them anyway.
        is_waited_for = self._spec.clock and self._spec.clock.study_from is not None
        words = {} if is_waited_for else {health: "-controller ok"}
        return Program(CONTROLLER_MANAGER, command, ready_urls=ready, ready_words=words)

    def _kubelet(self) -> Program:
        traits = self._spec.kubelet
        assert traits
        address = f"127.0.0.1:{self._ports[KUBELET]}"
        switches = {
            "--anonymous-auth=false": "anonymous_auth" not in traits.chosen,
            "--manage-all-nodes": traits.has_all_nodes,
            "--metrics-api": traits.serves_metrics,
            "--provision-volumes": traits.provisions_volumes,
            "--enable-events": traits.sends_events,
        }
        command = [
            *(sys.executable, "-P", "-m", "kwokfast"),
            f"--kubeconfig={self._kubeconfig(KUBELET)}",
            f"--server-address={address}",
            f"--node-port={self._ports[NODE_PORT]}",
            f"--client-ca-file={self._pki}/ca.crt",
            "--authentication-token-webhook",
            *filter(switches.get, switches),
        ]
        objects = [("the kubelet's rights", KUBELET_BINDING)] if self._has_identities else []
        return Program(KUBELET, command, ready_urls=[f"http://{address}/readyz"], objects=objects)

    def _kubeconfig(self, name: str) -> str:
        if not self._has_identities:
            return str(self._directory.kubeconfig)
        return str(write_own_kubeconfig(name, self._directory, self._url(API_SERVER, "")))

    def _url(self, name: str, path: str) -> str:
        return f"https://127.0.0.1:{self._ports[name]}{path}"

    def _serving(self, name: str) -> list[str]:
        return [
            self._binaries[name],
            "--bind-address=127.0.0.1",
            f"--secure-port={self._ports[name]}",
            f"--tls-cert-file={self._pki}/server.crt",
            f"--tls-private-key-file={self._pki}/server.key",
            f"--client-ca-file={self._pki}/ca.crt",
        ]


def _delegated(kubeconfig: str) -> list[str]:
    return [
        f"--authentication-kubeconfig={kubeconfig}",
        f"--authorization-kubeconfig={kubeconfig}",
        "--authentication-skip-lookup=true",
    ]


def _notifies_progress(etcd_version: tuple[int, ...]) -> bool:
    return etcd_version >= (3, 5, 13) or (3, 4, 31) <= etcd_version < (3, 5)
