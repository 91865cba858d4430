"""Lets the unhurried writes of one round share a connection, where the server takes them in turn.

That costs one system call for them all, and leaves the server's other cores to urgent writes.
"""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from typing import Generic, TypeVar

R = TypeVar("R")
A = TypeVar("A")


class Gathering(Generic[R, A]):
    """The first caller of a kind sends for all who come in the same turn of the event loop."""

    def __init__(
        self,
        send_one: Callable[[R], Awaitable[A]],
        send_all: Callable[[list[R]], Awaitable[list[A | None]]],
    ) -> None:
        self._send_one, self._send_all = send_one, send_all
        self._open: dict[Hashable, list[tuple[R, asyncio.Future[A | None]]]] = {}

    async def send(self, kind: Hashable, request: R, most: int) -> A | None:
        """Return None if nobody knows what came of it, so that it must be sent again."""
        entry: tuple[R, asyncio.Future[A | None]] = request, asyncio.Future()
        if (others := self._open.get(kind)) and len(others) < most:
            others.append(entry)
            return await entry[1]
        batch = self._open[kind] = [entry]
        answers: list[A | None] = []
        try:
            try:
                await asyncio.sleep(0)
            finally:
                if self._open.get(kind) is batch:
                    del self._open[kind]
            if len(batch) == 1:
                return await self._send_one(request)
            answers = await self._send_all([request for request, _ in batch])
        finally:
            for position, (_, answer) in enumerate(batch):
                if not answer.done():
                    answer.set_result(answers[position] if answers else None)
        return entry[1].result()
