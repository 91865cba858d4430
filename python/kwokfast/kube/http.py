"""One keep-alive HTTP/1.1 connection. A bare protocol costs a third of aiohttp per request."""

import asyncio
import threading
from collections.abc import Callable
from typing import cast

import httptools
from msgspec import Struct

from kwokfast.clock import Alarm, Clock
from kwokfast.kube.rounds import Muffler, Rounds

MAX_BODY_BYTES = 1 << 30
_PIECE_BYTES = 128 << 10


class _Buffers(threading.local):
    """All connections of a loop read into one. TLS would make a new one for each read."""

    def __init__(self) -> None:
        # More than one read from a socket can hold, or a busy watch would fall behind.
        self.view = memoryview(bytearray(320 << 10))


_BUFFERS = _Buffers()


class Response(Struct, frozen=True, gc=False):
    status: int
    body: bytes
    retry_after: bytes = b""
    location: bytes = b""


class Patience(Struct, frozen=True):
    """How the answer to one exchange may be left for a round."""

    rounds: Rounds
    urgent: bytes = b""  # a line of a watch that has these waits only under a backlog
    is_routine: bool = False  # even with no load
    reply_bytes: int = 0  # the least to expect of each. A batch is of no use until all have come


class Connection(asyncio.BufferedProtocol):
    """Carries one exchange or batch at a time. Any fault closes it and raises an OSError."""

    def __init__(self) -> None:
        self.transport: asyncio.Transport
        self.reusable = True
        self._headers: dict[bytes, bytes] = {}
        self._parts: list[bytes] = []
        # The parser calls these ten times for each reply, so they are no Python functions.
        self.on_header, self.on_body = self._headers.__setitem__, self._parts.append
        self._parser = httptools.HttpResponseParser(self)
        self._loop = asyncio.get_running_loop()
        self._reply: asyncio.Future[None] | None = None
        self._responses: list[Response] = []
        self._due = 0
        self._consume: Callable[[bytes], None] | None = None
        # One alarm serves all exchanges: as a rule it is set already, to an earlier time.
        self._alarm = Alarm(Clock(self._loop.time), self._check_time)
        self._timeout = self._last_read = 0.0
        self._patience: Patience | None = None
        self._muffler: Muffler | None = None
        self._unread: list[bytes] = []  # of a watch, with nothing urgent in it
        self._is_in_urgent_line, self._news = False, 0
        self._begin()

    async def exchange(
        self,
        parts: list[bytes],
        responses: list[Response],
        count: int,
        timeout: float,
        consume: Callable[[bytes], None] | None = None,
        patience: Patience | None = None,
    ) -> None:
        """Send the parts of `count` requests, and list each response within `timeout` of the last.

        With `consume`, the body of a 200 goes to it as it arrives, and `timeout` limits silence.
        """
        if not self.reusable:
            raise ConnectionResetError("the server closed the connection")
        self._consume, self._responses, self._due = consume, responses, count
        self._reply = self._loop.create_future()
        self._timeout, self._last_read = timeout, self._loop.time()
        self._alarm.set(self._last_read + timeout)
        self._patience = patience
        try:
            self._muffle()
            self.transport.write(b"".join(parts))
            await self._reply
        except BaseException:
            self.close()
            raise
        finally:
            self._unmuffle()
            self._reply = self._consume = self._patience = None
            self._responses = []
            self._parts.clear()

    def close(self) -> None:
        self.reusable = False
        self._unmuffle()
        if self._muffler:
            self._muffler.close()
        self._alarm.cancel()
        self.transport.abort()

    def _unmuffle(self) -> None:
        if self._patience and self._muffler:
            self._patience.rounds.release(self._muffler)

    def _muffle(self) -> None:
        if (patience := self._patience) and self.reusable:
            self._muffler = self._muffler or Muffler(self.transport)
            self._muffler.is_urgent = bool(patience.urgent)
            self._muffler.enough = (self._due - 1) * patience.reply_bytes + 1
            patience.rounds.muffle(self._muffler, is_routine=patience.is_routine)

    def _begin(self) -> None:
        self._status = self._size = 0
        self._headers.clear()
        self._parts.clear()

    def _header(self, name: bytes) -> bytes:
        return next((value for key, value in self._headers.items() if key.lower() == name), b"")

    def _check_time(self) -> None:
        if self._reply is None:
            return
        if self._patience and self._muffler and self._muffler.unread:
            self._last_read = self._loop.time()
            self._unmuffle()
        if self._loop.time() < (deadline := self._last_read + self._timeout):
            self._alarm.set(deadline)
        else:
            self._fail(TimeoutError(f"no answer for {self._timeout:g} s"))

    def _fail(self, error: Exception) -> None:
        self.close()
        if self._reply and not self._reply.done():
            self._reply.set_exception(error)

    def _end_response(self) -> None:
        body = b"".join(self._parts)
        advice = map(self._header, (b"retry-after", b"location")) if self._status >= 300 else ()
        self._responses.append(Response(self._status, body, *advice))
        self._due -= 1
        self._last_read = self._loop.time()
        self._begin()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def connection_lost(self, error: Exception | None) -> None:
        self._read_on()
        is_delimited = self._header(b"content-length") or self._header(b"transfer-encoding")
        if self._status and not is_delimited and error is None:
            self._end_response()
            if not self._due and self._reply and not self._reply.done():
                self._reply.set_result(None)
        self._fail(ConnectionResetError(str(error or "the server closed the connection")))

    def get_buffer(self, _size: int) -> memoryview:
        return _BUFFERS.view

    def buffer_updated(self, size: int) -> None:
        patience = self._patience
        if patience and patience.urgent and size < _PIECE_BYTES and patience.rounds.has_time:
            self._unread.append(data := bytes(_BUFFERS.view[:size]))
            if (news := data.count(patience.urgent)) or self._is_in_urgent_line:
                self._news += news
                self._is_in_urgent_line = not data.endswith(b"\n\r\n")
                self._read_on()
                if not self._is_in_urgent_line and self.reusable and self._muffler:
                    patience.rounds.rest_after(self._muffler, self._news)
                    self._news = 0
            elif len(self._unread) == 1:
                patience.rounds.put_off(self._read_on)
            return
        self._read_on()
        # The heap serves copies of this size. Larger ones would each get fresh pages.
        for start in range(0, size, _PIECE_BYTES):
            self.data_received(_BUFFERS.view[start : min(start + _PIECE_BYTES, size)])
        if self._due:
            self._muffle()

    def _read_on(self) -> None:
        if unread := self._unread:
            self._unread = []
            self.data_received(b"".join(unread))

    def data_received(self, data: bytes | memoryview) -> None:
        if (reply := self._reply) is None or reply.done():
            self.close()
            return
        self._size += len(data)
        try:
            self._parser.feed_data(data)
            if self._consume:
                self._pass_on(self._consume)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self._fail(ConnectionError("the answer is not HTTP"))
        except Exception as error:
            self._fail(error)
        if self._due < 0:
            self._fail(ConnectionError("there are more answers than requests"))
        elif self._size > MAX_BODY_BYTES:
            self._fail(ConnectionError("the answer is over 1 GiB"))
        elif not self._due and not reply.done():
            self.reusable = self.reusable and not self._status
            reply.set_result(None)

    def _pass_on(self, consume: Callable[[bytes], None]) -> None:
        body = b""
        if self._responses and self._responses[0].status == 200:
            body, self._responses[0] = self._responses[0].body, Response(200, b"")
        elif self._status == 200:
            body, self._size = b"".join(self._parts), 0
            self._parts.clear()
            self._last_read = self._loop.time()
        if body:
            consume(body)

    def on_headers_complete(self) -> None:
        self._status = self._parser.get_status_code()

    def on_message_complete(self) -> None:
        if self._status >= 200:
            self.reusable = self.reusable and self._parser.should_keep_alive()
            self._end_response()
