"""One start of a local cluster: its directory, its ports and keys, and its supervisor."""

import contextlib
import fcntl
import shutil
import subprocess
import sys
from typing import IO, Self

import msgspec

from kwokfast.cluster.addons import install_addons
from kwokfast.cluster.names import API_SERVER, ETCD, ETCD_METRICS, KUBELET, NODE_PORT, SUPERVISOR
from kwokfast.cluster.processes import end_all, log_tail
from kwokfast.cluster.runtime.binaries import find_binaries, version_of, version_text
from kwokfast.cluster.runtime.component_programs import find_program, install, port_names
from kwokfast.cluster.runtime.orders import DETACH, StartOutcome, SupervisorOrder
from kwokfast.cluster.runtime.ports import chosen_ports, free_ports
from kwokfast.cluster.runtime.programs import ProgramPlanner
from kwokfast.cluster.spec import ClusterSpec
from kwokfast.cluster.store.directory import STOP_SECONDS, ClusterDirectory
from kwokfast.config.files import durable
from kwokfast.config.units import format_span
from kwokfast.errors import ClockUnavailable, ConfigError, ProgramFailure, StartupError
from kwokfast.followed_clock import SOCKET
from kwokfast.leftovers import scratch_directory

_PORT_ATTEMPTS = 3
_FAILURES = {each.__name__: each for each in (ClockUnavailable, ConfigError, ProgramFailure)}


class Launch:
    """A context manager, in whose block the cluster is up.

    Without a `directory`, nothing is left behind. With `is_data_locked`, the caller has that lock.
    """

    def __init__(
        self, spec: ClusterSpec, directory: ClusterDirectory | None, *, is_data_locked: bool = False
    ) -> None:
        if spec.clock and not spec.clock.is_optional:
            spec.clock.check_the_system()
        self._spec = spec if directory else msgspec.structs.replace(spec, is_durable=False)
        self._kept_in, self._is_data_locked = directory, is_data_locked
        self._supervisor: subprocess.Popen[bytes] | None = None
        self._scratch = contextlib.ExitStack()
        self.directory: ClusterDirectory

    def __enter__(self) -> Self:
        self.directory = directory = self._kept_in or ClusterDirectory(
            self._scratch.enter_context(scratch_directory()) / "cluster"
        )
        is_new, lock = directory.read_state() is None, None
        try:
            with contextlib.ExitStack() as stack:
                directory.path.mkdir(parents=True, exist_ok=True)
                if not self._is_data_locked:
                    stack.enter_context(directory.data_locked())
                lock = stack.enter_context(self._take_lock())
                self._start(lock)
        except BaseException as error:
            with self._scratch, contextlib.suppress(OSError):
                self._stop()
                # Without the lock, the directory may be that of a cluster which has just started.
                if is_new and (lock is not None or isinstance(error, OSError)):
                    directory.remove()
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
                self._stop()
                if self._kept_in:
                    self._kept_in.keep()

    def detach(self) -> None:
        """Leave the cluster running after the block, for `kwokfast cluster down`."""
        assert self._supervisor and self._supervisor.stdin
        self._supervisor.stdin.write(DETACH)
        self._supervisor.stdin.close()
        self._supervisor = None

    def _take_lock(self) -> IO[str]:
        directory = self.directory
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
        spec, directory = self._spec, self.directory
        directory.write_state()
        if not spec.clock and (ahead := directory.state.clock_ahead):
            raise ConfigError(
                f"this cluster's clock has been advanced by {format_span(round(ahead))}, and its "
                "objects would seem to be from the future; start it with a simulated clock"
            )
        self._make_keys()
        names = (it for it in spec.flags if it != KUBELET)
        binaries = find_binaries(names, spec.kubernetes_version, spec.binaries)
        for component in spec.components:
            if component.command:
                find_program(component, binaries.values())
        port_owners = [
            *(it for it in spec.flags if it != ETCD),
            NODE_PORT,
            ETCD_METRICS,
            *port_names(spec.components),
        ]
        for attempts_left in reversed(range(_PORT_ATTEMPTS)):
            ports = free_ports(port_owners, directory.state.ports) | chosen_ports(spec.flags)
            directory.write_state(ports=ports)
            (directory.path / SOCKET).unlink(missing_ok=True)
            directory.write_kubeconfig(f"https://127.0.0.1:{ports[API_SERVER]}")
            components = (
                install(it, directory, ports, binaries.values()) for it in spec.components
            )
            programs = ProgramPlanner(spec, directory, ports, binaries).programs(components)
            outcome = self._run_supervisor(SupervisorOrder(spec, programs), lock)
            if not outcome.error:
                break
            self._stop()
            failure = _FAILURES.get(outcome.error, StartupError)(*outcome.arguments)
            # Another process can take a port between our look and the program's start.
            if "address already in use" not in str(failure).lower() or not attempts_left:
                raise failure
        versioned = {"kubernetes": binaries[API_SERVER], ETCD: binaries[ETCD]}
        directory.write_state(versions={name: version_text(it) for name, it in versioned.items()})
        install_addons(
            directory.kubeconfig, spec, ports[NODE_PORT], version_of(binaries[API_SERVER])[1]
        )

    def _make_keys(self) -> None:
        from kwokfast.cluster.store.pki import write_pki

        if not ((pki := self.directory.pki) / "service-account.key").exists():
            # Whole or not at all, so that a full disk leaves no half of a key.
            write_pki(unfinished := pki.with_suffix(".new"))
            shutil.rmtree(pki, ignore_errors=True)
            durable.move(unfinished, pki)

    def _run_supervisor(self, order: SupervisorOrder, lock: IO[str]) -> StartOutcome:
        (path := self.directory.log(SUPERVISOR)).parent.mkdir(exist_ok=True)
        with path.open("ab") as log:
            self._supervisor = supervisor = subprocess.Popen(
                [sys.executable, "-P", "-m", "kwokfast.cluster.runtime.main", self.directory.path],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                pass_fds=[lock.fileno()],
                start_new_session=True,
            )
        self.directory.lock.write_text(str(supervisor.pid))
        assert supervisor.stdin and supervisor.stdout
        supervisor.stdin.write(msgspec.json.encode(order) + b"\n")
        supervisor.stdin.flush()
        with supervisor.stdout as output:
            if line := output.readline():
                return msgspec.json.decode(line, type=StartOutcome)
        return StartOutcome("StartupError", [f"the supervisor failed:\n{log_tail(path)}"])

    def _stop(self) -> None:
        supervisor, self._supervisor = self._supervisor, None
        if supervisor:
            end_all([supervisor], grace=STOP_SECONDS)
            assert supervisor.stdin
            supervisor.stdin.close()
