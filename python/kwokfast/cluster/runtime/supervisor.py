"""Starts a cluster's programs in order, restarts any that dies, and ends them all."""

import asyncio
import contextlib
import signal
import ssl
import sys
import time
from collections.abc import AsyncIterator, Callable

from kwokfast.cluster.clock.timekeeper import Timekeeper
from kwokfast.cluster.clock.verification import RunningProgram
from kwokfast.cluster.components.objects import Applier
from kwokfast.cluster.components.webhooks import WebhookRoutes
from kwokfast.cluster.control import Overview, Sizing
from kwokfast.cluster.names import API_SERVER, CONTROLLER_MANAGER, ETCD, KUBELET
from kwokfast.cluster.processes import has_stopped, log_tail
from kwokfast.cluster.runtime.children import Child, Children
from kwokfast.cluster.runtime.probes import Probe, listens
from kwokfast.cluster.runtime.programs import Program
from kwokfast.cluster.sizing.choice import choose_sizing
from kwokfast.cluster.spec import ClusterSpec
from kwokfast.cluster.store.directory import ClusterDirectory
from kwokfast.errors import ClockUnavailable, ConfigError, ProgramFailure, StartupError
from kwokfast.kube.client import Client
from kwokfast.kube.counting import count_objects

_START_SECONDS = 120.0
_POLL_SECONDS, _RESTART_PAUSE = 0.025, 1.0
_POLL_SHARE = 0.025  # of the wait so far, so that a slow machine is asked less often
_UNPROBED_SECONDS = 0.5  # a component with no sign of being ready must at least last this long
_STOP_SECONDS = 8.0  # a kubelet may send its last Events for five, and then writes its report


class Supervisor:
    def __init__(
        self,
        directory: ClusterDirectory,
        spec: ClusterSpec,
        programs: list[Program],
        client: Client,
    ) -> None:
        self._directory, self._spec, self._client = directory, spec, client
        self._programs = {each.name: each for each in programs}
        self._timekeeper: Timekeeper | None = None
        self._why_no_clock = "this cluster's clock is the real one; start it with a simulated one"
        if spec.clock:
            try:
                spec.clock.check_the_system()
                self._timekeeper = Timekeeper(spec, spec.clock, directory, self._running)
            except ClockUnavailable as error:
                self._why_no_clock = str(error)
        clock = self._timekeeper.clock if self._timekeeper else None
        self._children, self._runs = Children(directory.log, clock), dict[str, Child]()
        self._exits: dict[str, tuple[str, str]] = {}
        self._sizing, self._changing = choose_sizing(0, spec), asyncio.Lock()
        self._tls = ssl.create_default_context(cafile=directory.pki / "ca.crt")
        self._tls.load_cert_chain(directory.pki / "admin.crt", directory.pki / "admin.key")
        services = {name: port for each in programs for name, port in each.services.items()}
        self._routes = WebhookRoutes(services, directory.pki / "ca.crt")

    async def start(self, tasks: asyncio.TaskGroup) -> None:
        """Return once all are up. What keeps them so is left running in `tasks`."""
        if self._timekeeper:
            self._timekeeper.start(tasks)
        own = [each for each in self._programs.values() if not each.is_component]
        for program in own:
            await Applier(self._client, self._routes).once_ready(program.objects)
            self._spawn(program)
            if program.name == API_SERVER:
                await self._await_ready(program)
                nodes = await count_objects(self._client, "/api/v1/nodes")
                self._sizing = choose_sizing(nodes, self._spec)
        for program in own:
            await self._await_ready(program)
        if self._routes.services:
            tasks.create_task(self._routes.keep_led(self._client))
        for program in self._programs.values():
            if program.is_component:
                await self._start_component(program)
        if self._spec.clock and not self._spec.clock.is_optional:
            try:
                await self.timekeeper.verify()
            except ClockUnavailable:
                self._children.reap()
                self._raise_if_any_has_ended()
                raise
        for name in self._runs:
            tasks.create_task(self._keep_running(name))

    async def stop(self) -> None:
        runs, end = self._runs, self._children.end
        await end((it for it in runs.values() if it.program.is_component), grace=2)
        await end((it for name, it in runs.items() if name == KUBELET), grace=_STOP_SECONDS)
        # The API server would wait a minute for watches to end, and has nothing to save.
        if server := runs.get(API_SERVER):
            server.signal(signal.SIGKILL)
        await end((it for name, it in runs.items() if name != ETCD), grace=2)
        await end(runs.values(), grace=_STOP_SECONDS)
        self._children.kill_orphans()

    @property
    def timekeeper(self) -> Timekeeper:
        if not self._timekeeper:
            raise ClockUnavailable(self._why_no_clock)
        return self._timekeeper

    def overview(self) -> Overview:
        keeper = self._timekeeper
        return Overview(
            pids={program.name: program.pid for program in self._running()},
            exits=self._exits,
            ready_urls={
                name: it.ready_urls for name, it in self._programs.items() if it.is_component
            },
            sizing=self._sizing,
            simulated_date=keeper.clock.now() if keeper else None,
            clock_problem=keeper.problem if keeper else "",
        )

    async def resize(self, nodes: int) -> Sizing:
        """Restart the programs whose flags change for so many nodes."""
        async with self._changing:
            if nodes <= self._sizing.nodes:
                return self._sizing
            before, self._sizing = self._sizing, choose_sizing(nodes, self._spec)
            # The grace period must grow before the leases do.
            names = (CONTROLLER_MANAGER, KUBELET)
            changed = [it for it in names if self._sizing.flags.get(it) != before.flags.get(it)]
            # One that fails is restarted like any other.
            with contextlib.suppress(StartupError):
                for name in changed:
                    await self._children.end([self._runs[name]], grace=_STOP_SECONDS)
                    self._spawn(self._programs[name])
                for name in changed:
                    await self._await_ready(self._programs[name])
            return self._sizing

    @contextlib.asynccontextmanager
    async def etcd_paused(self) -> AsyncIterator[None]:
        async with self._changing:
            etcd = self._runs[ETCD]
            etcd.signal(signal.SIGSTOP)
            try:
                # Its threads stop one by one, each after the write that it is in.
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(_STOP_SECONDS):
                        while not (etcd.has_ended.is_set() or has_stopped(etcd.pid)):
                            await asyncio.sleep(0.001)
                yield
            finally:
                etcd.signal(signal.SIGCONT)

    def _running(self) -> list[RunningProgram]:
        return [
            RunningProgram(
                name, None if run.has_ended.is_set() else run.pid, run.program.has_timers
            )
            for name, run in self._runs.items()
        ]

    async def _keep_running(self, name: str) -> None:
        """A program that cannot be run just now, as during a rebuild, is tried until it can."""
        while True:
            await (run := self._runs[name]).has_ended.wait()
            async with self._changing:
                if self._runs[name] is not run:
                    continue
                failure = self._exit_of(run)
                self._exits[name] = failure.summary, failure.log
            self._tell(name, f"{name} {failure.summary}, and will be restarted")
            told = ""
            while self._runs[name] is run:
                await asyncio.sleep(_RESTART_PAUSE)
                try:
                    async with self._changing:
                        if self._runs[name] is run:
                            self._spawn(run.program)
                except (ConfigError, StartupError) as error:
                    if str(error) != told:
                        self._tell(name, f"{(told := str(error))}; trying again each second")

    def _tell(self, name: str, words: str) -> None:
        """Write to the program's log and to our own. A full disk is no reason to stop."""
        with contextlib.suppress(OSError), self._directory.log(name).open("a") as log:
            print(f"kwokfast: {words}", file=log)
            print(words, file=sys.stderr, flush=True)

    async def _start_component(self, program: Program) -> None:
        applier = Applier(self._client, self._routes)
        later = await applier.before_start(program.objects, list(program.services))
        if program.command:
            self._spawn(program)
            if not (program.ready_urls or program.services):
                await asyncio.sleep(_UNPROBED_SECONDS)
            await self._await_ready(program)
        await applier.once_ready(later)

    def _spawn(self, program: Program) -> None:
        try:
            chosen = self._sizing.flags.get(program.name, ())
            self._runs[program.name] = self._children.spawn(program, chosen)
        except OSError as error:
            failure = ConfigError if program.is_component else StartupError
            raise failure(f"cannot run {program.command[0]}: {error.strerror}") from None

    async def _await_ready(self, program: Program) -> None:
        tls, began = None if program.is_component else self._tls, time.monotonic()
        for url in program.ready_urls:
            with contextlib.closing(Probe(url, tls, program.ready_words.get(url, ""))) as probe:
                await self._await(program, probe.answers, began)
        await self._await(program, lambda: all(map(listens, program.services.values())), began)

    async def _await(self, program: Program, is_up: Callable[[], bool], began: float) -> None:
        while True:
            is_over = await asyncio.to_thread(is_up)
            self._raise_if_any_has_ended()
            if is_over:
                return
            if (waited := time.monotonic() - began) > _START_SECONDS:
                summary = f"is not ready after {_START_SECONDS:g} s"
                raise ProgramFailure(program.name, summary, self._log_tail(program.name))
            await asyncio.sleep(max(_POLL_SECONDS, waited * _POLL_SHARE))

    def _raise_if_any_has_ended(self) -> None:
        for run in self._runs.values():
            if run.has_ended.is_set():
                raise self._exit_of(run)

    def _exit_of(self, run: Child) -> ProgramFailure:
        name = run.program.name
        return ProgramFailure(name, f"exited {run.exit_code}", self._log_tail(name))

    def _log_tail(self, name: str) -> str:
        with contextlib.suppress(OSError):
            return log_tail(self._directory.log(name))
        return ""
