"""The supervisor's process, which owns a local cluster's programs.

It reads a `SupervisorOrder` and answers a `StartOutcome`, each a line of JSON. If its stdin closes
before it has been detached, its owner is gone, and it ends everything. It inherits the directory's
lock, which is free again when this process ends.
"""

import asyncio
import contextlib
import os
import signal
import sys
from collections.abc import Callable
from pathlib import Path

import msgspec

from kwokfast.cluster.runtime.control_server import ControlSession
from kwokfast.cluster.runtime.orders import DETACH, StartOutcome, SupervisorOrder
from kwokfast.cluster.runtime.supervisor import Supervisor
from kwokfast.cluster.store.directory import ClusterDirectory
from kwokfast.errors import ConfigError, ProgramFailure, StartupError
from kwokfast.kube.commands import connect
from kwokfast.kube.errors import ApiError
from kwokfast.leftovers import remove_if_abandoned
from kwokfast.unix_sockets import short_address


async def _run(directory: ClusterDirectory, order: SupervisorOrder) -> None:
    async with connect(str(directory.kubeconfig)) as client:
        supervisor = Supervisor(directory, order.spec, order.programs, client)
        work = asyncio.create_task(_supervise(directory, supervisor))
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, work.cancel)
        _watch_the_owner(work.cancel)
        try:
            await asyncio.wait([work])
        finally:
            await supervisor.stop()
        if not work.cancelled():
            work.result()


async def _supervise(directory: ClusterDirectory, supervisor: Supervisor) -> None:
    try:
        async with asyncio.TaskGroup() as tasks:

            def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
                tasks.create_task(ControlSession(supervisor, reader, writer).serve())

            with short_address(directory.control) as address:
                server = await asyncio.start_unix_server(accept, address)
            with contextlib.closing(server):
                await supervisor.start(tasks)
                _answer(StartOutcome())
                await asyncio.Event().wait()
    except* (StartupError, ConfigError, ApiError) as errors:
        error = errors.exceptions[0]
        arguments = error.args if isinstance(error, ProgramFailure) else [str(error)]
        _answer(StartOutcome(type(error).__name__, list(arguments)))


def _watch_the_owner(on_gone: Callable[[], object]) -> None:
    loop, owner = asyncio.get_running_loop(), sys.stdin.fileno()

    def read() -> None:
        loop.remove_reader(owner)
        if os.read(owner, len(DETACH)) != DETACH:
            on_gone()

    loop.add_reader(owner, read)


def _answer(outcome: StartOutcome) -> None:
    with contextlib.suppress(BrokenPipeError):
        os.write(sys.stdout.fileno(), msgspec.json.encode(outcome) + b"\n")


def main() -> None:
    order = msgspec.json.decode(sys.stdin.buffer.readline(), type=SupervisorOrder)
    asyncio.run(_run(directory := ClusterDirectory(Path(sys.argv[1])), order))
    remove_if_abandoned(directory.path.parent)


if __name__ == "__main__":
    main()
