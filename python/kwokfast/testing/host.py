"""Owns a test run's cluster, and tells xdist's workers where it is."""

import contextlib
import json
import socket
import threading
from pathlib import Path

import msgspec

from kwokfast.errors import ConfigError, StartupError
from kwokfast.leftovers import scratch_directory

# A test must not wait ten seconds for a restart, or a minute for a silent node to be noticed.
_KUBELET = ("--max-container-restart-period=200ms", "--node-lease-duration-seconds=8")
_CONTROLLERS = ("--node-monitor-period=1s", "--node-monitor-grace-period=12s")
# This has each namespace's pods land on the nodes that it names.
_API_SERVER = ("--enable-admission-plugins=PodNodeSelector",)


class Host:
    """Relative paths begin at `folder`. The cluster ends with this process, even by `kill -9`."""

    def __init__(self, flags: list[str], components: str, folder: Path) -> None:
        self._flags, self._components, self._folder = flags, components, folder
        self._lock, self._stack = threading.Lock(), contextlib.ExitStack()
        self._answer: tuple[str, str] | None = None
        self._address = ""

    def answer(self) -> tuple[str, str]:
        """Return the kubeconfig's path, or else why there is none. It is tried only once."""
        from kwokfast.cluster.launch import Launch
        from kwokfast.cluster.spec import ClockSpec, resolve_spec

        flags = {
            "kwokfast": [*_KUBELET, *self._flags],
            "kube-controller-manager": _CONTROLLERS,
            "kube-apiserver": _API_SERVER,
        }
        with self._lock:
            if self._answer is None:
                try:
                    with contextlib.chdir(self._folder):
                        spec = resolve_spec(
                            kubelet=True, flags=flags, components=self._components or ()
                        )
                    # Tests that never advance it must run wherever a cluster does.
                    clock = ClockSpec(is_optional=True, alternative="wait in real time")
                    launch = Launch(msgspec.structs.replace(spec, clock=clock), None)
                    self._answer = str(self._stack.enter_context(launch).directory.kubeconfig), ""
                except (ConfigError, StartupError) as error:
                    self._answer = "", str(error)
            return self._answer

    def listen(self) -> str:
        """Return the path of a socket, in a directory that only this user can enter."""
        if not self._address:
            self._address = f"{self._stack.enter_context(scratch_directory())}/host"
            listener = self._stack.enter_context(socket.socket(socket.AF_UNIX))
            listener.bind(self._address)
            listener.listen()
            threading.Thread(target=self._serve, args=[listener], daemon=True).start()
        return self._address

    def close(self) -> None:
        with self._lock:
            self._stack.close()

    def _serve(self, listener: socket.socket) -> None:
        while listener.fileno() >= 0:
            with contextlib.suppress(OSError), listener.accept()[0] as worker:
                worker.sendall(json.dumps(self.answer()).encode())


def ask(address: str) -> tuple[str, str]:
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(address)
        with connection.makefile("rb") as reply:
            kubeconfig, problem = json.load(reply)
    return kubeconfig, problem
