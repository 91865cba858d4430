"""Runs a cluster's simulated clock: by itself for a study, and on request for anybody else."""

import asyncio
import contextlib
import math
import socket
import time
from collections.abc import Callable, Iterable

from kwokfast.cluster.clock.advances import Advances
from kwokfast.cluster.clock.shared_clock import SharedClock
from kwokfast.cluster.clock.stepper import Stepper
from kwokfast.cluster.clock.store_changes import StoreChanges
from kwokfast.cluster.clock.verification import RunningProgram, verify
from kwokfast.cluster.names import API_SERVER
from kwokfast.cluster.spec import ClockSpec, ClusterSpec
from kwokfast.cluster.store.directory import ClusterDirectory
from kwokfast.errors import ClockUnavailable
from kwokfast.followed_clock import SOCKET
from kwokfast.unix_sockets import short_address

# A study's clock runs at a 64th of the real pace by itself, so that a busy machine hardly shows.
# Go's runtime needs it to move a little.
_STUDY_SHIFT = 6


class Timekeeper:
    def __init__(
        self,
        spec: ClusterSpec,
        clock: ClockSpec,
        directory: ClusterDirectory,
        programs: Callable[[], Iterable[RunningProgram]],
    ) -> None:
        self._spec, self._directory, self._programs = clock, directory, programs
        if clock.study_from is None:
            self.clock = SharedClock(time.time() + directory.state.clock_ahead, 0)
        else:
            self.clock = SharedClock(clock.study_from, _STUDY_SHIFT)
        changes = StoreChanges(directory.run, spec.flag(API_SERVER, "--etcd-prefix") or "/registry")
        self._stepper = Stepper(self.clock, changes, spec.shortest_refill)
        self.advances = Advances(self.clock.now, self._advance_to)
        self._is_followed = asyncio.Event()
        self.problem = ""  # why a study's time has stopped

    def start(self, tasks: asyncio.TaskGroup) -> None:
        """To be called before the first program starts."""
        listener = socket.socket(socket.AF_UNIX)
        with short_address(self._directory.path / SOCKET) as address:
            listener.bind(address)
        listener.listen()
        listener.setblocking(False)
        tasks.create_task(self._accept_followers(listener, tasks))
        is_study = self._spec.study_from is not None
        tasks.create_task(self._run_for_a_study() if is_study else self.advances.run())

    async def verify(self) -> None:
        """Raise ClockUnavailable unless every program has been seen to read the clock."""
        await self._stepper.come_to_rest()
        verify(self.clock, self._programs(), self._spec.alternative)

    async def _advance_to(self, end: Callable[[], float]) -> None:
        await self.verify()
        # Should the machine crash on the way, time must not go back at the next start.
        self._remember(max(end(), self.clock.now()))
        try:
            await self._stepper.move_to(end)
        finally:
            self._remember(self.clock.now())

    def _remember(self, date: float) -> None:
        with contextlib.suppress(OSError):
            self._directory.write_state(clock_ahead=round(date - time.time(), 3))

    async def _run_for_a_study(self) -> None:
        """Its own process is the only follower, and always has a timer set."""
        starting = asyncio.create_task(self._stepper.keep_the_real_pace())
        try:
            await self._is_followed.wait()
        finally:
            starting.cancel()
        try:
            await self._stepper.move_to(lambda: math.inf if self.clock.followers else -math.inf)
        except ClockUnavailable as error:
            self.problem = f"{error}; {self._spec.alternative}"

    async def _accept_followers(self, listener: socket.socket, tasks: asyncio.TaskGroup) -> None:
        loop = asyncio.get_running_loop()

        async def serve(connection: socket.socket) -> None:
            with self.clock.followed_over(connection), contextlib.suppress(OSError):
                self._is_followed.set()
                await loop.sock_recv(connection, 1)

        with listener:
            while True:
                tasks.create_task(serve((await loop.sock_accept(listener))[0]))
