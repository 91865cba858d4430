"""The process that owns an embedded cluster's programs, and restarts any that dies.

It reads one line of JSON, the programs, and answers one line: an outcome, and why if that is not
`ready`. If its stdin closes before the line `detach` has come, its owner is gone, and it ends
everything. It inherits the directory's lock, which is free again when this process ends.
"""

import asyncio
import contextlib
import functools
import math
import os
import select
import signal
import ssl
import subprocess
import sys
import threading
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TypeVar

import msgspec
import orjson

from kwokfast.cluster.components.objects import Applier
from kwokfast.cluster.components.webhooks import WebhookRoutes
from kwokfast.cluster.runtime.probes import answers, listens
from kwokfast.cluster.runtime.processes import die_with_parent, end_all, log_tail
from kwokfast.cluster.runtime.programs import API_SERVER, CONTROLLER_MANAGER, ETCD, KUBELET, Program
from kwokfast.cluster.sizing.choice import Sizing, choose_sizing
from kwokfast.cluster.store.directory import ClusterDirectory
from kwokfast.errors import ComponentFailure, ConfigError, StartupError
from kwokfast.kube.client import Client
from kwokfast.kube.commands import connect
from kwokfast.kube.counting import count_objects
from kwokfast.kube.errors import ApiError

T = TypeVar("T")

_START_SECONDS = 120.0
_POLL_SECONDS, _RESTART_PAUSE = 0.1, 1.0
_UNPROBED_SECONDS = 0.5  # a component with no sign of being ready must at least last this long


class Supervisor:
    def __init__(self, directory: ClusterDirectory, programs: list[Program]) -> None:
        self._directory, self._programs = directory, {each.name: each for each in programs}
        self._processes: dict[str, subprocess.Popen[bytes]] = {}
        self._last_exits: dict[str, str] = {}
        self._sizing, self._attached = Sizing(), True
        self._signalled = _signal_pipe()
        self._tls = ssl.create_default_context(cafile=directory.pki / "ca.crt")
        self._tls.load_cert_chain(directory.pki / "admin.crt", directory.pki / "admin.key")
        services = {name: port for each in programs for name, port in each.services.items()}
        self._routes = WebhookRoutes(services, directory.pki / "ca.crt")

    def start(self) -> None:
        own = [each for each in self._programs.values() if not each.is_component]
        for program in own:
            self._spawn(program)
            if program.blocks_later_ones:
                self._await_ready(program)
                self._sizing = self._sized(
                    self._call(lambda it: count_objects(it, "/api/v1/nodes"))
                )
        for program in own:
            self._await_ready(program)
        if self._routes.services:
            threading.Thread(target=self._call, args=[self._routes.keep_led], daemon=True).start()
        for program in self._programs.values():
            if program.is_component:
                self._start_component(program)

    def supervise(self) -> None:
        restart_at: dict[str, float] = {}
        while True:
            self._pause(_POLL_SECONDS)
            if (wanted := self._directory.wanted_size).exists():
                with contextlib.suppress(OSError, ValueError):
                    for name in self._grow(int(wanted.read_text())):
                        restart_at.pop(name, None)
                wanted.unlink(missing_ok=True)
            for name, process in list(self._processes.items()):
                if name not in restart_at and process.poll() is not None:
                    self._end_children(name)
                    self._last_exits[name] = self._last_words(name)
                    restart_at[name] = time.monotonic() + _RESTART_PAUSE
                    self._note_state()
                elif time.monotonic() >= restart_at.get(name, math.inf):
                    del restart_at[name]
                    self._spawn(self._programs[name])

    def stop(self) -> None:
        components = [name for name in self._processes if self._programs[name].is_component]
        end_all((self._processes[name] for name in components), grace=2)
        for name in components:
            self._end_children(name)
        # The API server would wait a minute for watches to end, and has nothing to save.
        if server := self._processes.get(API_SERVER):
            server.kill()
        end_all((each for name, each in self._processes.items() if name != ETCD), grace=2)
        end_all(self._processes.values(), grace=5)

    def _sized(self, nodes: int) -> Sizing:
        programs = (self._programs.get(name) for name in (KUBELET, CONTROLLER_MANAGER))
        flags = {it.name: it.arguments for it in programs if it}
        return choose_sizing(nodes, flags, os.environ)

    def _grow(self, nodes: int) -> list[str]:
        """Restart the programs whose flags change, and return their names."""
        if nodes <= self._sizing.nodes:
            return []
        before, self._sizing = self._sizing, self._sized(nodes)
        # The grace period must grow before the leases do.
        names = (CONTROLLER_MANAGER, KUBELET)
        changed = [it for it in names if self._sizing.flags.get(it) != before.flags.get(it)]
        for name in changed:
            end_all([self._processes[name]], grace=5)
            self._spawn(self._programs[name])
        self._note_state()
        for name in changed:
            # One that fails is restarted like any other.
            with contextlib.suppress(StartupError):
                self._await_ready(self._programs[name])
        return changed

    def _start_component(self, program: Program) -> None:
        objects, services = list(program.objects), list(program.services)
        later = self._call(lambda it: Applier(it, self._routes).before_start(objects, services))
        if program.command:
            self._spawn(program)
            if not (program.ready_urls or program.services):
                self._pause(_UNPROBED_SECONDS)
            self._await_ready(program)
        self._call(lambda it: Applier(it, self._routes).once_ready(later))

    def _call(self, act: Callable[[Client], Awaitable[T]]) -> T:
        async def call() -> T:
            async with connect(str(self._directory.kubeconfig)) as client:
                return await act(client)

        return asyncio.run(call())

    def _spawn(self, program: Program) -> None:
        log = self._directory.log(program.name)
        log.parent.mkdir(exist_ok=True)
        inherited = {it: os.environ[it] for it in os.environ if it not in program.hidden_variables}
        try:
            for leftover in program.leftovers:
                Path(leftover).unlink(missing_ok=True)
            with log.open("ab") as output:
                self._processes[program.name] = subprocess.Popen(
                    [*program.command, *self._sizing.flags.get(program.name, ())],
                    cwd=program.directory if Path(program.directory).is_dir() else None,
                    env={**inherited, **program.environment},
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    # A component may be a script, whose children must end with it.
                    process_group=0 if program.is_component else None,
                    preexec_fn=die_with_parent,
                )
        except OSError as error:
            failure = ConfigError if program.is_component else StartupError
            raise failure(f"cannot run {program.command[0]}: {error.strerror}") from None
        self._note_state()

    def _end_children(self, name: str) -> None:
        if self._programs[name].is_component:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._processes[name].pid, signal.SIGKILL)

    def _note_state(self) -> None:
        # A full disk is no reason to end the programs that run.
        with contextlib.suppress(OSError):
            self._directory.write_state(
                pids={name: each.pid for name, each in self._processes.items()},
                exits=self._last_exits,
                sizing=msgspec.to_builtins(self._sizing),
                components={
                    name: each.ready_urls
                    for name, each in self._programs.items()
                    if each.is_component
                },
            )

    def _last_words(self, name: str) -> str:
        tail = ""
        with contextlib.suppress(OSError):
            tail = log_tail(self._directory.log(name))
        return f"{name} exited {self._processes[name].returncode}:\n{tail}"

    def _await_ready(self, program: Program) -> None:
        deadline = time.monotonic() + _START_SECONDS
        probe = functools.partial(answers, tls=None if program.is_component else self._tls)
        while True:
            is_up = all(map(probe, program.ready_urls)) and all(
                map(listens, program.services.values())
            )
            for name, process in self._processes.items():
                if process.poll() is not None:
                    raise self._failure(name, self._last_words(name))
            if is_up:
                return
            if time.monotonic() > deadline:
                tail = log_tail(self._directory.log(program.name))
                words = f"{program.name} is not ready after {_START_SECONDS:g} s:\n{tail}"
                raise self._failure(program.name, words)
            self._pause(_POLL_SECONDS / 4)

    def _failure(self, name: str, words: str) -> StartupError:
        return (ComponentFailure if self._programs[name].is_component else StartupError)(words)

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


def _answer(outcome: str, why: object = "") -> None:
    with contextlib.suppress(BrokenPipeError):
        os.write(sys.stdout.fileno(), orjson.dumps([outcome, str(why)]) + b"\n")


def main() -> None:
    directory = ClusterDirectory(Path(sys.argv[1]))
    programs = [Program(**fields) for fields in orjson.loads(sys.stdin.readline())]
    supervisor = Supervisor(directory, programs)
    try:
        supervisor.start()
        _answer("ready")
        supervisor.supervise()
    except (StartupError, ConfigError, ApiError) as error:
        _answer(type(error).__name__, error)
    finally:
        supervisor.stop()


if __name__ == "__main__":
    main()
