"""The protocol of port-forward, in which each connection is a data stream and an error stream."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Sequence

from aiohttp import web

from kwokfast.config.allowances import Destination
from kwokfast.config.kinds.access import ForwardTarget
from kwokfast.config.values import whole_number
from kwokfast.kubelet.server.followers import Follower, first_to_end
from kwokfast.kubelet.server.replies import HttpError, quoted
from kwokfast.kubelet.server.sessions.streams import Stream
from kwokfast.kubelet.server.sessions.upgrades import Session, upgrade

# Takes a port and its data stream, and raises Refusal or OSError if it cannot serve them.
Connect = Callable[[int, Stream], Awaitable[None]]

_PROTOCOLS = ("portforward.k8s.io",)
_MOST_PORTS, _MOST_UNPAIRED = 64, 256
_CHUNK, _DIAL_SECONDS = 1 << 15, 10.0
_port = whole_number(1, 65535)


async def serve_forwards(
    request: web.Request, follower: Follower, connect: Connect
) -> web.StreamResponse:
    """A WebSocket names its ports beforehand, and has one connection to each."""
    try:
        ports = [_port(it) for each in request.query.getall("port", ()) for it in each.split(",")]
    except ValueError as error:
        raise HttpError(400, f"port: {error}") from None
    if len(ports) > _MOST_PORTS:
        raise HttpError(400, f"one session may forward {_MOST_PORTS} ports")
    channels = {
        2 * number + offset: {"streamtype": kind, "port": str(port), "requestid": str(number)}
        for number, port in enumerate(ports)
        for offset, kind in enumerate(("data", "error"))
    }

    async def pair_up(session: Session) -> None:
        unpaired: dict[str, Stream] = {}
        async with asyncio.TaskGroup() as group:
            while len(unpaired) <= _MOST_UNPAIRED:
                if session.is_websocket and session.streams.empty():
                    break
                stream = await session.streams.get()
                if session.is_websocket:
                    await stream.write(int(stream.headers["port"]).to_bytes(2, "little"))
                if other := unpaired.pop(name := stream.headers.get("requestid", ""), None):
                    pair = sorted((stream, other), key=lambda it: it.headers.get("streamtype", ""))
                    group.create_task(_forward(pair[0], pair[1], connect))
                else:
                    unpaired[name] = stream

    async def serve(session: Session) -> None:
        with contextlib.suppress(ConnectionError):
            await follower.while_it_exists(pair_up(session))

    return await upgrade(request, _PROTOCOLS, channels, serve)


async def dial(target: ForwardTarget, allowed: Sequence[Destination], stream: Stream) -> None:
    if not any(each.covers(target.address, target.port) for each in allowed):
        where = quoted(f"{target.address}:{target.port}")
        raise HttpError(403, f"{where} is outside --allow-port-forward")
    async with asyncio.timeout(_DIAL_SECONDS):
        reader, writer = await asyncio.open_connection(target.address, target.port)

    async def upstream() -> None:
        while data := await stream.read():
            writer.write(data)
            await writer.drain()
        if not stream.is_closed:
            # The target may yet answer.
            writer.write_eof()
            await asyncio.Future()

    async def downstream() -> None:
        while data := await reader.read(_CHUNK):
            await stream.write(data)

    # uvloop raises RuntimeError for a write to a connection that has just been lost.
    with contextlib.closing(writer), contextlib.suppress(ConnectionError, RuntimeError):
        await first_to_end(upstream(), downstream())


async def _forward(data: Stream, errors: Stream, connect: Connect) -> None:
    port, problem = data.headers.get("port", "")[:8], ""
    try:
        await connect(_port(port), data)
    except HttpError as refusal:
        problem = refusal.message
    except (OSError, ValueError) as error:
        is_callers = isinstance(error, ConnectionResetError)
        problem = "" if is_callers else str(error) or "timed out"
    with contextlib.suppress(ConnectionError):
        if problem:
            await errors.write(f"cannot forward port {port}: {problem}".encode())
        await data.close()
        await errors.close()
