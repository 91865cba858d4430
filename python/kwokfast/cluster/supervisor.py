"""The process that owns an embedded cluster's programs, and restarts any that dies.

It reads one line of JSON, the programs, and answers one line: `ready`, or why not. If its stdin
closes before the line `detach` has come, its owner is gone, and it ends everything.
It inherits the directory's lock, which is free again when this process ends.
"""

import contextlib
import http.client
import os
import select
import signal
import ssl
import subprocess
import sys
import time
from pathlib import Path
from urllib.parse import urlsplit

import orjson

from kwokfast.cluster.directory import ClusterDirectory
from kwokfast.cluster.processes import die_with_parent, end_all, log_tail
from kwokfast.cluster.programs import API_SERVER, ETCD, Program
from kwokfast.errors import StartupError

_START_SECONDS = 120.0
_RESTART_PAUSE = 1.0


class Supervisor:
    def __init__(self, directory: ClusterDirectory, programs: list[Program]) -> None:
        self._directory, self._programs = directory, programs
        self._processes: dict[str, subprocess.Popen[bytes]] = {}
        self._attached = True
        self._signalled = _signal_pipe()
        self._tls = ssl.create_default_context(cafile=directory.pki / "ca.crt")
        self._tls.load_cert_chain(directory.pki / "admin.crt", directory.pki / "admin.key")

    def start(self) -> None:
        for program in self._programs:
            self._spawn(program)
            if program.blocks_later_ones:
                self._await_ready(program)
        for program in self._programs:
            self._await_ready(program)

    def supervise(self) -> None:
        while True:
            self._pause(_RESTART_PAUSE)
            for program in self._programs:
                if self._processes[program.name].poll() is not None:
                    self._spawn(program)

    def stop(self) -> None:
        # The API server would wait a minute for watches to end, and has nothing to save.
        if server := self._processes.get(API_SERVER):
            server.kill()
        end_all((each for name, each in self._processes.items() if name != ETCD), grace=2)
        end_all(self._processes.values(), grace=5)

    def _spawn(self, program: Program) -> None:
        log = self._directory.log(program.name)
        log.parent.mkdir(exist_ok=True)
        try:
            for leftover in program.leftovers:
                Path(leftover).unlink(missing_ok=True)
            with log.open("ab") as output:
                self._processes[program.name] = subprocess.Popen(
                    program.command,
                    cwd=program.directory if Path(program.directory).is_dir() else None,
                    env={**os.environ, **program.environment},
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    preexec_fn=die_with_parent,
                )
        except OSError as error:
            raise StartupError(f"cannot run {program.command[0]}: {error.strerror}") from None
        # A full disk is no reason to end the programs that run.
        with contextlib.suppress(OSError):
            pids = {name: each.pid for name, each in self._processes.items()}
            self._directory.write_state(pids=pids)

    def _await_ready(self, program: Program) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while not all(map(self._answers, program.ready_urls)):
            for name, process in self._processes.items():
                if (code := process.poll()) is not None:
                    raise StartupError(
                        f"{name} exited {code}:\n{log_tail(self._directory.log(name))}"
                    )
            if time.monotonic() > deadline:
                tail = log_tail(self._directory.log(program.name))
                raise StartupError(
                    f"{program.name} is not ready after {_START_SECONDS:g} s:\n{tail}"
                )
            self._pause(0.1)

    def _answers(self, url: str) -> bool:
        parts = urlsplit(url)
        connection = (
            http.client.HTTPSConnection(parts.netloc, timeout=2, context=self._tls)
            if parts.scheme == "https"
            else http.client.HTTPConnection(parts.netloc, timeout=2)
        )
        with (
            contextlib.suppress(OSError, http.client.HTTPException),
            contextlib.closing(connection),
        ):
            connection.request("GET", parts.path)
            return connection.getresponse().status == 200
        return False

    def _pause(self, seconds: float) -> None:
        owner = [sys.stdin.fileno()] if self._attached else []
        if ready := select.select([self._signalled, *owner], [], [], seconds)[0]:
            if self._signalled in ready or sys.stdin.readline() != "detach\n":
                raise SystemExit
            self._attached = False


def _signal_pipe() -> int:
    """Return a descriptor that SIGTERM makes readable.

    A handler that raised would not do: Python drops an exception that meets a fork hook.
    """
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    signal.set_wakeup_fd(writer)
    signal.signal(signal.SIGTERM, lambda *_: None)
    return reader


def _answer(text: str) -> None:
    with contextlib.suppress(BrokenPipeError):
        os.write(sys.stdout.fileno(), orjson.dumps(text) + b"\n")


def main() -> None:
    directory = ClusterDirectory(Path(sys.argv[1]))
    programs = [Program(**fields) for fields in orjson.loads(sys.stdin.readline())]
    supervisor = Supervisor(directory, programs)
    try:
        supervisor.start()
        _answer("ready")
        supervisor.supervise()
    except StartupError as error:
        _answer(str(error))
    finally:
        supervisor.stop()


if __name__ == "__main__":
    main()
