"""As much of SPDY/3.1 as Kubernetes uses between its API server and a kubelet.

No maintained library serves it. Like Go's, this has no flow control but TCP's.
"""

import asyncio
import contextlib
import functools
import struct
import zlib
from collections.abc import Callable

from kwokfast.kubelet.server.replies import unless_stalled
from kwokfast.kubelet.server.sessions.streams import Stream

_SYN_STREAM, _SYN_REPLY, _RST_STREAM, _PING, _GO_AWAY, _HEADERS = 1, 2, 3, 6, 7, 8
_CONTROL, _FIN, _REFUSED = 0x8003, 1, 3
_PIECE, _LONGEST_HEADERS, _MOST_STREAMS = 1 << 16, 1 << 16, 256

# The protocol presets zlib with these bytes (draft-mbelshe-httpbis-spdy-00, section 2.6.10.1).
_WORDS = (
    "options,head,post,put,delete,trace,accept,accept-charset,accept-encoding,accept-language,"
    "accept-ranges,age,allow,authorization,cache-control,connection,content-base,content-encoding,"
    "content-language,content-length,content-location,content-md5,content-range,content-type,date,"
    "etag,expect,expires,from,host,if-match,if-modified-since,if-none-match,if-range,"
    "if-unmodified-since,last-modified,location,max-forwards,pragma,proxy-authenticate,"
    "proxy-authorization,range,referer,retry-after,server,te,trailer,transfer-encoding,upgrade,"
    "user-agent,vary,via,warning,www-authenticate,method,get,status,200 OK,version,HTTP/1.1,url,"
    "public,set-cookie,keep-alive,origin"
)
DICTIONARY = b"".join(len(it).to_bytes(4) + it.encode() for it in _WORDS.split(",")) + (
    b"100101201202205206300302303304305306307402405406407408409410411412413414415416417502504505"
    b"203 Non-Authoritative Information204 No Content301 Moved Permanently400 Bad Request"
    b"401 Unauthorized403 Forbidden404 Not Found500 Internal Server Error501 Not Implemented"
    b"503 Service UnavailableJan Feb Mar Apr May Jun Jul Aug Sept Oct Nov Dec 00:00:00 "
    b"Mon, Tue, Wed, Thu, Fri, Sat, Sun, GMTchunked,text/html,image/png,image/jpg,image/gif,"
    b"application/xml,application/xhtml+xml,text/plain,text/javascript,publicprivatemax-age="
    b"gzip,deflate,sdchcharset=utf-8charset=iso-8859-1,utf-,*,enq=0."
)


class _Malformed(Exception):
    pass


class Spdy:
    """`opened` gets each stream that the client opens."""

    def __init__(
        self,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
        opened: Callable[[Stream], None],
    ) -> None:
        self._reader, self._writer, self._opened = reader, writer, opened
        self._streams: dict[int, Stream] = {}
        self._inflate = zlib.decompressobj(zdict=DICTIONARY)
        self._deflate = zlib.compressobj(zdict=DICTIONARY)

    async def run(self) -> None:
        """Return when the client goes, or says something that is not SPDY."""
        with contextlib.suppress(OSError, EOFError, _Malformed, zlib.error, struct.error):
            while True:
                head, tail = struct.unpack(">II", await self._reader.readexactly(8))
                flags, length = tail >> 24, tail & 0xFFFFFF
                if not head >> 31:
                    await self._take_data(head, flags, length)
                elif head >> 16 != _CONTROL or length > _LONGEST_HEADERS:
                    return
                else:
                    body = await self._reader.readexactly(length)
                    await self._take_control(head & 0xFFFF, flags, body)
                # Frames that are already buffered would otherwise never let others run.
                await asyncio.sleep(0)

    async def _take_data(self, number: int, flags: int, length: int) -> None:
        stream = self._streams.get(number)
        while length:
            length -= len(piece := await self._reader.readexactly(min(length, _PIECE)))
            if stream:
                await unless_stalled(self._writer.transport, stream.receive(piece))
        if stream and flags & _FIN:
            stream.receive_end()

    async def _take_control(self, kind: int, flags: int, body: bytes) -> None:
        number = int.from_bytes(body[:4]) & 0x7FFFFFFF
        if kind == _SYN_STREAM:
            await self._open(number, flags, self._headers(body[10:]))
        elif kind == _HEADERS:
            self._headers(body[4:])  # to keep zlib in step
        elif kind == _RST_STREAM and (stream := self._streams.pop(number, None)):
            stream.receive_reset()
        elif kind == _PING:
            await self._send_control(_PING, body[:4])
        elif kind == _GO_AWAY:
            raise EOFError

    async def _open(self, number: int, flags: int, headers: dict[str, str]) -> None:
        if number in self._streams:
            raise _Malformed
        if len(self._streams) >= _MOST_STREAMS:
            await self._send_control(_RST_STREAM, struct.pack(">II", number, _REFUSED))
            return
        stream = self._streams[number] = Stream(headers, functools.partial(self._send, number))
        if flags & _FIN:
            stream.receive_end()
        no_headers = self._deflate.compress(bytes(4)) + self._deflate.flush(zlib.Z_SYNC_FLUSH)
        await self._send_control(_SYN_REPLY, number.to_bytes(4) + no_headers)
        self._opened(stream)

    def _headers(self, compressed: bytes) -> dict[str, str]:
        block, texts, at = self._inflate.decompress(compressed, _LONGEST_HEADERS), [], 4
        if self._inflate.unconsumed_tail or self._inflate.eof:
            raise _Malformed
        for _ in range(2 * struct.unpack_from(">I", block)[0]):
            (length,) = struct.unpack_from(">I", block, at)
            texts.append(block[at + 4 : (at := at + 4 + length)].decode(errors="replace"))
        return {name.lower(): value for name, value in zip(texts[::2], texts[1::2], strict=True)}

    async def _send(self, number: int, data: bytes, is_last: bool) -> None:
        if is_last:
            self._streams.pop(number, None)
        await self._write(struct.pack(">II", number, is_last << 24 | len(data)) + data)

    async def _send_control(self, kind: int, body: bytes) -> None:
        await self._write(struct.pack(">HHI", _CONTROL, kind, len(body)) + body)

    async def _write(self, frame: bytes) -> None:
        if self._writer.is_closing():
            raise ConnectionResetError
        self._writer.write(frame)
        await unless_stalled(self._writer.transport, self._writer.drain())
