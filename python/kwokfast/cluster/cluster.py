"""The embedded cluster."""

import contextlib
import fcntl
import os
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, Self

import orjson

from kwokfast.cluster.components.spec import ComponentList, components_of
from kwokfast.cluster.runtime.binaries import find_binaries, parse_version
from kwokfast.cluster.runtime.component_programs import find_program, install, port_names
from kwokfast.cluster.runtime.processes import end_all, log_tail
from kwokfast.cluster.runtime.programs import (
    API_SERVER,
    CLIENT_RATES,
    CONTROLLER_MANAGER,
    ETCD,
    KUBELET,
    NODE_PORT,
    SCHEDULER,
    chosen_ports,
    free_ports,
    plan_programs,
    provisions_volumes,
    read_scheduler_config,
    serves_metrics,
    version_text,
)
from kwokfast.cluster.store.directory import STOP_SECONDS, ClusterDirectory
from kwokfast.config import values
from kwokfast.config.files.schema import suggestion
from kwokfast.errors import ComponentFailure, ConfigError, StartupError
from kwokfast.leftovers import scratch_directory

_PORT_ATTEMPTS = 3
_FAILURES = {each.__name__: each for each in (ConfigError, ComponentFailure)}


class Cluster:
    """A real etcd, kube-apiserver, kube-scheduler and kube-controller-manager on loopback.

    Use it as a context manager. Its processes end with the block, or with this process.

    `directory` keeps the cluster's data for a later start; without it, nothing is left behind.
    `kubelet` also runs kwokfast for all nodes, with metrics and a StorageClass. `flags` adds flags
    by program name, as in `{"kube-apiserver": ["--feature-gates=ImageVolume=true"]}`.
    `kubernetes_version`, such as "1.33", is installed from conda-forge. With `client_rates` of
    "default", the scheduler and the controllers send no more than Kubernetes ships them to.
    `components` are your own programs, as a list of dicts or as a file that has one.
    """

    def __init__(
        self,
        directory: str | os.PathLike[str] | None = None,
        *,
        scheduler: bool = True,
        controller_manager: bool = True,
        kubelet: bool = False,
        scheduler_config: str | os.PathLike[str] | None = None,
        flags: Mapping[str, Sequence[str]] | None = None,
        kubernetes_version: str | None = None,
        client_rates: str = "raised",
        components: ComponentList = (),
    ) -> None:
        try:
            self._version = parse_version(kubernetes_version) if kubernetes_version else None
            self._client_rates = values.one_of(*CLIENT_RATES)(client_rates)
        except ValueError as error:
            raise ConfigError(str(error)) from None
        wanted = {
            ETCD: True,
            API_SERVER: True,
            SCHEDULER: scheduler,
            CONTROLLER_MANAGER: controller_manager,
            KUBELET: kubelet,
        }
        self._names = [name for name, on in wanted.items() if on]
        self._flags = {
            name: [each] if isinstance(each, str) else list(each)
            for name, each in (flags or {}).items()
        }
        for name in self._flags.keys() - self._names:
            raise ConfigError(
                f"flags for {name!r}, which does not run; {suggestion(name, self._names)}"
            )
        if scheduler_config and not scheduler:
            raise ConfigError("a scheduler configuration was given, but the scheduler is left out")
        self._scheduler_config = (
            read_scheduler_config(Path(scheduler_config)) if scheduler_config else None
        )
        self._components = components_of(components)
        self._temporary, self._scratch = directory is None, contextlib.ExitStack()
        self._directory = ClusterDirectory(Path(directory or "").expanduser().absolute())
        self._supervisor: subprocess.Popen[bytes] | None = None

    @property
    def kubeconfig(self) -> Path:
        """An administrator's kubeconfig for the running cluster."""
        self._require_running()
        return self._directory.kubeconfig

    @property
    def pids(self) -> dict[str, int]:
        """Each program's process id, for measuring it. One that dies is restarted."""
        self._require_running()
        return dict((self._directory.read_state() or {}).get("pids", {}))

    def __enter__(self) -> Self:
        return self._enter(is_data_locked=False)

    def _enter(self, *, is_data_locked: bool) -> Self:
        if self._supervisor:
            raise StartupError("this cluster is already running")
        if self._temporary:
            self._directory = ClusterDirectory(
                self._scratch.enter_context(scratch_directory()) / "cluster"
            )
        directory = self._directory
        new = directory.read_state() is None
        lock = None
        try:
            with contextlib.ExitStack() as stack:
                directory.path.mkdir(parents=True, exist_ok=True)
                if not is_data_locked:
                    stack.enter_context(directory.data_locked())
                lock = stack.enter_context(self._take_lock())
                self._start(lock)
        except BaseException as error:
            # Without the lock, the directory may be that of a cluster which has just started.
            with contextlib.suppress(OSError):
                self._stop(remove=new and (lock is not None or isinstance(error, OSError)))
            self._scratch.close()
            if isinstance(error, OSError):
                cause = error.strerror or error
                raise ConfigError(
                    f"{directory.path}: cannot keep a cluster here: {cause}"
                ) from None
            raise
        return self

    def __exit__(self, *_exception: object) -> None:
        with self._scratch:
            if self._supervisor:
                self._stop(remove=False)

    def _detach(self) -> None:
        """Leave the cluster running for `kwokfast cluster down`."""
        if self._supervisor:
            assert self._supervisor.stdin
            self._supervisor.stdin.write(b"detach\n")
            self._supervisor.stdin.close()
            self._supervisor = None

    def _require_running(self) -> None:
        if self._supervisor is None:
            raise StartupError("the cluster is not running; use it in a `with` block")

    def _take_lock(self) -> IO[str]:
        directory = self._directory
        directory.path.chmod(0o700)
        if directory.read_state() is None:
            directory.write_state()
        lock = directory.lock.open("a")
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            lock.close()
            raise StartupError(
                f"a cluster is already running in {directory.path}; `kwokfast cluster down` ends it"
            ) from None
        lock.truncate(0)
        return lock

    def _start(self, lock: IO[str]) -> None:
        from kwokfast.cluster.addons import install_addons
        from kwokfast.cluster.store.pki import write_pki

        directory = self._directory
        if not (directory.pki / "service-account.key").exists():
            # Whole or not at all, so that a full disk leaves no half of a key.
            write_pki(unfinished := directory.pki.with_suffix(".new"))
            shutil.rmtree(directory.pki, ignore_errors=True)
            unfinished.rename(directory.pki)
        binaries = find_binaries((name for name in self._names if name != KUBELET), self._version)
        for each in self._components:
            if each.command:
                find_program(each, binaries.values())
        directory.wanted_size.unlink(missing_ok=True)
        port_owners = [*self._names[1:], NODE_PORT, *port_names(self._components)]
        for attempts_left in reversed(range(_PORT_ATTEMPTS)):
            earlier = (directory.read_state() or {}).get("ports", {})
            ports = free_ports(port_owners, earlier) | chosen_ports(self._flags)
            directory.write_state(ports=ports)
            directory.write_kubeconfig(f"https://127.0.0.1:{ports[API_SERVER]}")
            programs = plan_programs(
                directory,
                self._names,
                self._flags,
                self._scheduler_config,
                ports,
                binaries,
                self._client_rates,
            )
            programs += (
                install(it, directory, ports, binaries.values()) for it in self._components
            )
            outcome, why = self._launch(orjson.dumps(programs), lock)
            if outcome == "ready":
                break
            self._stop(remove=False)
            # Another process can take a port between our look and the program's start.
            if "address already in use" not in why.lower() or not attempts_left:
                raise _FAILURES.get(outcome, StartupError)(why)
        versioned = {"kubernetes": API_SERVER, ETCD: ETCD}
        directory.write_state(
            versions={it: version_text(binaries[versioned[it]]) for it in versioned}
        )
        flags, kubelet = self._flags.get(KUBELET, ()), KUBELET in self._names
        install_addons(
            directory.kubeconfig,
            ports[NODE_PORT] if kubelet and serves_metrics(flags) else None,
            storage=kubelet and provisions_volumes(flags),
        )

    def _launch(self, programs: bytes, lock: IO[str]) -> list[str]:
        path = self._directory.log("supervisor")
        path.parent.mkdir(exist_ok=True)
        with path.open("ab") as log:
            self._supervisor = supervisor = subprocess.Popen(
                [
                    sys.executable,
                    "-P",
                    "-m",
                    "kwokfast.cluster.runtime.supervisor",
                    self._directory.path,
                ],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                pass_fds=[lock.fileno()],
                start_new_session=True,
            )
        self._directory.lock.write_text(str(supervisor.pid))
        assert supervisor.stdin and supervisor.stdout
        supervisor.stdin.write(programs + b"\n")
        supervisor.stdin.flush()
        with supervisor.stdout as output:
            line = output.readline()
        return orjson.loads(line) if line else ["", f"the supervisor failed:\n{log_tail(path)}"]

    def _stop(self, *, remove: bool) -> None:
        supervisor, self._supervisor = self._supervisor, None
        if supervisor:
            end_all([supervisor], grace=STOP_SECONDS)
            assert supervisor.stdin
            supervisor.stdin.close()
        if remove:
            self._directory.remove()
