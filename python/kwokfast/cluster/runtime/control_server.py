"""The supervisor's end of `cluster.control`."""

import asyncio
import contextlib
from collections.abc import Coroutine
from typing import Any

import msgspec

from kwokfast.cluster.control import ControlReply, ControlRequest
from kwokfast.cluster.runtime.supervisor import Supervisor
from kwokfast.errors import ConfigError, StartupError


class ControlSession:
    """One caller's connection, and all that it holds."""

    def __init__(
        self, supervisor: Supervisor, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        self._supervisor, self._reader, self._writer = supervisor, reader, writer
        self._held = contextlib.AsyncExitStack()

    async def serve(self) -> None:
        with contextlib.closing(self._writer), contextlib.suppress(OSError, msgspec.DecodeError):
            async with self._held:
                async for line in self._reader:
                    request = msgspec.json.decode(line, type=ControlRequest)
                    try:
                        reply = ControlReply(await self._do(request))
                    except (ConfigError, StartupError) as error:
                        reply = ControlReply(error=(type(error).__name__, str(error)))
                    self._writer.write(msgspec.json.encode(reply) + b"\n")

    async def _do(self, request: ControlRequest) -> Any:
        match request.do:
            case "describe":
                return self._supervisor.overview()
            case "resize":
                return await self._supervisor.resize(int(request.amount))
            case "pause etcd":
                return await self._held.enter_async_context(self._supervisor.etcd_paused())
            case "hold the clock":
                advances = self._supervisor.timekeeper.advances
                return await self._held.enter_async_context(advances.held_by(request.pid))
            case "advance":
                keeper = self._supervisor.timekeeper
                await self._while_connected(keeper.advances.advance(request.amount, request.pid))
                return keeper.clock.now()
        raise StartupError(f"the supervisor cannot {request.do}; restart the cluster")

    async def _while_connected(self, work: Coroutine[Any, Any, None]) -> None:
        """A caller that is interrupted wants no more of what it has asked for."""
        doing, leaving = asyncio.create_task(work), asyncio.create_task(self._reader.read(1))
        try:
            await asyncio.wait([doing, leaving], return_when=asyncio.FIRST_COMPLETED)
        finally:
            doing.cancel()
            leaving.cancel()
        await asyncio.wait([doing, leaving])
        if not doing.cancelled():
            doing.result()
