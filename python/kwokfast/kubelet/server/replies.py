"""Refusals that name their cause, and bodies that go no faster than they are read."""

import asyncio
import http
from collections.abc import Awaitable, Iterable

import orjson
from aiohttp import typedefs, web

from kwokfast.errors import MalformedObject
from kwokfast.kube.errors import ApiError
from kwokfast.kubelet.server.listener import STALL_SECONDS, take_turn
from kwokfast.kubelet.work.stats import Stats

_CHUNK_BYTES = 1 << 15


class HttpError(Exception):
    def __init__(self, status: int, message: str) -> None:
        self.status, self.message = status, message


def explaining(stats: Stats) -> typedefs.Middleware:
    @web.middleware
    async def explain(request: web.Request, handler: typedefs.Handler) -> web.StreamResponse:
        return await _explained(request, handler, stats)

    return explain


async def _explained(
    request: web.Request, handler: typedefs.Handler, stats: Stats
) -> web.StreamResponse:
    try:
        return await handler(request)
    except HttpError as refusal:
        status, message = refusal.status, refusal.message
    except web.HTTPException as error:
        status, message = error.status, f"{request.method} {quoted(request.path)} is not served"
    except ApiError as error:
        status, message = error.status, error.message
        if error.is_retryable:
            error.report("answer a request")
            status, message = 503, error.problem
    except MalformedObject as error:
        status, message = 500, f"an object cannot be read: {error}"
    except ConnectionError:
        raise
    except Exception as error:
        stats.fault("answer a request", error)
        status, message = 500, "kwokfast failed; its log has the cause"
    headers = {"X-Content-Type-Options": "nosniff"}
    if not request.path.startswith(("/apis/", "/exec/", "/attach/", "/portForward/")):
        return web.Response(status=status, text=message, headers=headers)
    # On these routes kubectl shows a Status's message, and garbles or drops any other body.
    reason = http.HTTPStatus(status).phrase.replace(" ", "")
    body = {"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": status}
    return json_reply(body | {"reason": reason, "message": message}, status)


def quoted(text: str) -> str:
    return orjson.dumps(text[:300].encode(errors="replace").decode()).decode()


def json_reply(body: object, status: int = 200) -> web.Response:
    return web.Response(status=status, body=orjson.dumps(body), content_type="application/json")


async def begin(request: web.Request, content_type: str) -> web.StreamResponse:
    headers = {"Content-Type": content_type, "X-Content-Type-Options": "nosniff"}
    response = web.StreamResponse(headers=headers)
    await response.prepare(request)
    return response


async def send(request: web.Request, response: web.StreamResponse, parts: Iterable[bytes]) -> None:
    chunk = bytearray()
    for part in parts:
        chunk += part
        if len(chunk) >= _CHUNK_BYTES:
            await unless_stalled(request.transport, response.write(bytes(chunk)))
            await take_turn(request)
            chunk.clear()
    if chunk:
        await unless_stalled(request.transport, response.write(bytes(chunk)))


async def unless_stalled(transport: asyncio.WriteTransport | None, step: Awaitable[None]) -> None:
    """Drop the connection if one step of moving its bytes takes too long."""
    try:
        async with asyncio.timeout(STALL_SECONDS):
            await step
    except TimeoutError:
        if transport:
            transport.abort()
        raise ConnectionAbortedError from None
