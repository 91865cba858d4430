"""One of the byte streams that share a session's connection."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping

_WAITING_CHUNKS = 8


class Stream:
    """`send` takes some bytes, and whether they are the last.

    A stream that is not read holds up its whole connection, which is what bounds its memory.
    Nothing then shows whether the client is still there, so the connection is soon dropped.
    """

    def __init__(
        self, headers: Mapping[str, str], send: Callable[[bytes, bool], Awaitable[None]]
    ) -> None:
        self.headers, self._send = headers, send
        self._chunks = asyncio.Queue[bytes](_WAITING_CHUNKS)
        self._has_ended = self.is_closed = False

    async def read(self) -> bytes:
        """Return nothing once the other side has finished."""
        return b"" if self._has_ended and self._chunks.empty() else await self._chunks.get()

    async def write(self, data: bytes) -> None:
        if self.is_closed:
            raise ConnectionResetError
        await self._send(data, False)

    async def close(self) -> None:
        """Finish our side, and drop whatever else the other sends."""
        was_closed, self.is_closed = self.is_closed, True
        self._drop_all()
        if not was_closed:
            await self._send(b"", True)

    async def receive(self, data: bytes) -> None:
        if data and not self._has_ended:
            await self._chunks.put(data)

    def receive_end(self) -> None:
        self._has_ended = True
        if self._chunks.empty():
            self._chunks.put_nowait(b"")

    def receive_reset(self) -> None:
        self.is_closed = True
        self.receive_end()

    def _drop_all(self) -> None:
        while not self._chunks.empty():
            self._chunks.get_nowait()
        self.receive_end()
