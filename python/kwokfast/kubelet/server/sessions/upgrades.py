"""Turns a request into a session's streams, over SPDY or a WebSocket.

The API server speaks SPDY to a kubelet for kubectl. It passes the WebSockets of other clients on.
"""

import asyncio
import base64
import binascii
import contextlib
import functools
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import NamedTuple

from aiohttp import WSMsgType, web

from kwokfast.kubelet.server.followers import first_to_end
from kwokfast.kubelet.server.listener import take_over
from kwokfast.kubelet.server.replies import HttpError, unless_stalled
from kwokfast.kubelet.server.sessions.spdy import Spdy
from kwokfast.kubelet.server.sessions.streams import Stream

_WEBSOCKET_PROTOCOLS = tuple(
    f"{version}channel.k8s.io" for version in ("v5.", "v4.", "v4.base64.", "", "base64.")
)
_CLOSE_CHANNEL = 255
_LONGEST_MESSAGE = 4 << 20
_FAREWELL_SECONDS = 2.0


class Session(NamedTuple):
    protocol: str
    streams: asyncio.Queue[Stream]  # as they are opened
    is_websocket: bool = False


Serve = Callable[[Session], Awaitable[None]]


async def upgrade(
    request: web.Request,
    spdy_protocols: Sequence[str],
    channels: Mapping[int, Mapping[str, str]],
    serve: Serve,
) -> web.StreamResponse:
    """A WebSocket has no streams, so `channels` has the headers that each would have under SPDY."""
    wanted = request.headers.get("Upgrade", "").lower()
    if wanted == "websocket":
        return await _over_websocket(request, channels, serve)
    if wanted != "spdy/3.1":
        raise HttpError(400, "this needs an upgrade to SPDY/3.1 or to a WebSocket")
    offered = ",".join(request.headers.getall("X-Stream-Protocol-Version", ())).replace(" ", "")
    if not (agreed := [each for each in offered.split(",") if each in spdy_protocols]):
        raise HttpError(403, f"the protocols served here are {', '.join(spdy_protocols)}")
    reader, writer = take_over(request)
    writer.write(
        b"HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: SPDY/3.1\r\n"
        b"X-Stream-Protocol-Version: %b\r\n\r\n" % agreed[0].encode()
    )
    session = Session(agreed[0], asyncio.Queue())

    async def serve_and_linger() -> None:
        await serve(session)
        # Closing first could reset the connection before the client has read our last words.
        await asyncio.sleep(_FAREWELL_SECONDS)

    with contextlib.closing(writer), contextlib.suppress(ConnectionError):
        await first_to_end(
            Spdy(reader, writer, session.streams.put_nowait).run(), serve_and_linger()
        )
    # The connection speaks HTTP no more, so there must be no response.
    raise asyncio.CancelledError


async def _over_websocket(
    request: web.Request, channels: Mapping[int, Mapping[str, str]], serve: Serve
) -> web.StreamResponse:
    socket = web.WebSocketResponse(
        protocols=_WEBSOCKET_PROTOCOLS, compress=False, max_msg_size=_LONGEST_MESSAGE
    )
    await socket.prepare(request)
    session = Session(socket.ws_protocol or "", asyncio.Queue(), is_websocket=True)
    is_text = "base64" in session.protocol

    async def send(channel: int, data: bytes, is_last: bool) -> None:
        if is_text and not is_last:
            text = f"{channel}{base64.b64encode(data).decode()}"
            await unless_stalled(request.transport, socket.send_str(text))
        elif not is_last:
            await unless_stalled(request.transport, socket.send_bytes(bytes([channel]) + data))

    streams = {it: Stream(channels[it], functools.partial(send, it)) for it in channels}

    async def receive() -> None:
        async for message in socket:
            if message.type not in (WSMsgType.BINARY, WSMsgType.TEXT) or not message.data:
                continue
            frame = message.data if message.type is WSMsgType.BINARY else message.data.encode()
            channel, data = frame[0], frame[1:]
            if is_text:
                channel, data = channel - ord("0"), base64.b64decode(data)
            if channel == _CLOSE_CHANNEL and data and data[0] in streams:
                streams[data[0]].receive_end()
            elif channel in streams:
                await unless_stalled(request.transport, streams[channel].receive(data))

    for stream in streams.values():
        session.streams.put_nowait(stream)
    with contextlib.suppress(ConnectionError, binascii.Error):
        await first_to_end(receive(), serve(session))
    await socket.close()
    return socket
