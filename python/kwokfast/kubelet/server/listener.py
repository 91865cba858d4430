"""Accepts connections, and bounds what callers can hold: sockets, time and the event loop."""

import asyncio
import contextlib
import logging
import math
import resource
import socket
import ssl
from collections.abc import AsyncIterator, Iterable

from aiohttp import typedefs, web

from kwokfast.clock import STEADY
from kwokfast.logs import warn_sparingly

MAX_CONNECTIONS = 512
STALL_SECONDS = 10.0
_IDLE_SECONDS = 30.0
_EVICTABLE_AFTER = 1.0
_TLS_HANDSHAKE = b"\x16"
_TURNS = web.AppKey("turns", asyncio.Lock)


class _Connection(asyncio.Protocol):
    """Stands before aiohttp's protocol, to know when the socket has really gone."""

    def __init__(self, inner: asyncio.Protocol) -> None:
        self.idle_since = STEADY.now()  # infinite while a handler has it
        self.closed: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._http = self._inner = inner

    def switch_to(self, protocol: asyncio.Protocol) -> None:
        self._inner = protocol

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._inner.connection_made(transport)

    def data_received(self, data: bytes) -> None:
        self._inner.data_received(data)

    def pause_writing(self) -> None:
        self._inner.pause_writing()

    def resume_writing(self) -> None:
        self._inner.resume_writing()

    def connection_lost(self, exc: Exception | None) -> None:
        self._http.connection_lost(exc)
        if self._inner is not self._http:
            self._inner.connection_lost(exc)
        if not self.closed.done():
            self.closed.set_result(None)


class _Listener:
    def __init__(self, server: web.Server, tls: ssl.SSLContext | None) -> None:
        self._server, self._tls = server, tls
        self._loop = asyncio.get_running_loop()
        self._open: dict[_Connection, asyncio.Task[None]] = {}
        self._most = connection_limit()

    async def accept(self, listening: socket.socket) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(self._close_idle())
            while True:
                await self._readable(listening)
                while len(self._open) >= self._most:
                    self._close_idle_for(_EVICTABLE_AFTER)
                    await asyncio.sleep(0.05)
                try:
                    accepted, _ = listening.accept()
                except (BlockingIOError, ConnectionError):
                    continue
                except OSError as error:
                    warn_sparingly("accept", "cannot accept a connection", cause=error)
                    await asyncio.sleep(1)
                    continue
                connection = _Connection(self._server())
                self._open[connection] = task = group.create_task(self._serve(accepted, connection))
                task.add_done_callback(lambda _, it=connection: self._open.pop(it))  # type: ignore[misc]

    async def _serve(self, accepted: socket.socket, connection: _Connection) -> None:
        # uvloop raises RuntimeError for a connection that was cut as it was being set up.
        with contextlib.suppress(OSError, RuntimeError), contextlib.closing(accepted):
            accepted.setblocking(False)
            await self._readable(accepted)
            # As with kwok, probes speak HTTP and the API server TLS, to the same port.
            secure = accepted.recv(1, socket.MSG_PEEK) == _TLS_HANDSHAKE
            transport, _ = await self._loop.connect_accepted_socket(
                lambda: connection, accepted, ssl=self._tls if secure else None
            )
            try:
                await connection.closed
            finally:
                transport.abort()

    async def _readable(self, source: socket.socket) -> None:
        ready = asyncio.Event()
        self._loop.add_reader(source.fileno(), ready.set)
        try:
            await ready.wait()
        finally:
            self._loop.remove_reader(source.fileno())

    async def _close_idle(self) -> None:
        while True:
            await asyncio.sleep(_IDLE_SECONDS / 6)
            self._close_idle_for(_IDLE_SECONDS)

    def _close_idle_for(self, seconds: float) -> None:
        before = STEADY.now() - seconds
        for connection, task in self._open.items():
            if connection.idle_since < before:
                task.cancel()


def connection_limit() -> int:
    """Leases need sockets too."""
    return min(MAX_CONNECTIONS, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 4)


async def take_turn(request: web.Request) -> None:
    """Let one handler go on in each round of the event loop, so that leases always get theirs."""
    async with request.app[_TURNS]:
        await asyncio.sleep(0)


def take_over(request: web.Request) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    """Return a request's connection, for a protocol that aiohttp does not know."""
    transport = request.transport
    if transport is None or not isinstance(connection := transport.get_protocol(), _Connection):
        raise asyncio.CancelledError
    protocol = asyncio.StreamReaderProtocol(reader := asyncio.StreamReader())
    protocol.connection_made(transport)
    connection.switch_to(protocol)
    return reader, asyncio.StreamWriter(transport, protocol, reader, asyncio.get_running_loop())


@web.middleware
async def _holding(request: web.Request, handler: typedefs.Handler) -> web.StreamResponse:
    connection = request.transport and request.transport.get_protocol()
    if not isinstance(connection, _Connection):
        raise asyncio.CancelledError
    connection.idle_since = math.inf
    try:
        await take_turn(request)
        return await handler(request)
    finally:
        connection.idle_since = STEADY.now()


def bind(host: str, port: int) -> socket.socket:
    """An empty host is every address of both families."""
    both = not host and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both or ":" in host else socket.AF_INET
    listening = socket.create_server((host, port), family=family, backlog=4096, dualstack_ipv6=both)
    listening.setblocking(False)
    return listening


@contextlib.asynccontextmanager
async def _running(app: web.Application) -> AsyncIterator[web.Server]:
    # aiohttp would log a traceback for each malformed request.
    silent = logging.Logger("aiohttp", logging.CRITICAL + 1)
    runner = web.AppRunner(
        app,
        access_log=None,
        logger=silent,
        handler_cancellation=True,
        auto_decompress=False,
        read_bufsize=1 << 14,
        max_headers=64,
        shutdown_timeout=0.1,
    )
    await runner.setup()
    assert runner.server
    try:
        yield runner.server
    finally:
        await runner.cleanup()


async def serve(
    listening: socket.socket,
    routes: Iterable[web.RouteDef],
    middlewares: Iterable[typedefs.Middleware],
    tls: ssl.SSLContext | None = None,
) -> None:
    app = web.Application(middlewares=[_holding, *middlewares])
    app[_TURNS] = asyncio.Lock()
    app.add_routes(routes)
    async with _running(app) as server:
        await _Listener(server, tls).accept(listening)
