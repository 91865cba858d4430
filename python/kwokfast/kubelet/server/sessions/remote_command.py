"""The protocol that exec and attach share: standard streams, and a last word on how it went."""

import asyncio
from collections.abc import Awaitable, Callable

import orjson
from aiohttp import web

from kwokfast.kube.objects.types import Object
from kwokfast.kubelet.server.followers import Follower
from kwokfast.kubelet.server.replies import HttpError
from kwokfast.kubelet.server.sessions.processes import ProcessStreams
from kwokfast.kubelet.server.sessions.streams import Stream
from kwokfast.kubelet.server.sessions.upgrades import Session, upgrade

_PROTOCOLS = tuple(f"v{version}.channel.k8s.io" for version in (5, 4, 3))
_CHANNELS = ("stdin", "stdout", "stderr", "error", "resize")
_OPENING_SECONDS = 30.0


async def serve_command(
    request: web.Request, follower: Follower, work: Callable[[ProcessStreams], Awaitable[int]]
) -> web.StreamResponse:
    """`work` returns an exit code, or raises OSError."""
    stdin, stdout, stderr, tty = (
        request.query.get(name) == "1" for name in ("input", "output", "error", "tty")
    )
    if not (stdin or stdout or stderr):
        raise HttpError(400, "ask for at least one of input, output and error")
    is_used = dict(zip(_CHANNELS, (stdin, stdout, stderr and not tty, True, tty), strict=True))
    channels = {n: {"streamtype": name} for n, name in enumerate(_CHANNELS) if is_used[name]}

    async def serve(session: Session) -> None:
        streams: dict[str, Stream] = {}
        try:
            async with asyncio.timeout(_OPENING_SECONDS):
                while len(streams) < len(channels):
                    stream = await session.streams.get()
                    if is_used.get(kind := stream.headers.get("streamtype", "")):
                        streams[kind] = stream
        except TimeoutError:
            return
        if session.is_websocket:
            # An empty message tells such a client that the session has begun.
            await (streams.get("stdout") or streams.get("stderr") or streams["error"]).write(b"")
        outcome = _failure("the pod was deleted")

        async def run() -> None:
            nonlocal outcome
            get = streams.get
            ends = ProcessStreams(
                get("stdin"), get("stdout"), get("stderr"), get("resize"), is_terminal=tty
            )
            try:
                outcome = _outcome(await work(ends))
            except ConnectionError:
                raise
            except OSError as error:
                outcome = _failure(f"cannot run the command: {error.strerror}: {error.filename}")

        await follower.while_it_exists(run())
        if session.protocol.startswith(("v4.", "v5.")):
            await streams["error"].write(orjson.dumps({"metadata": {}} | outcome))
        elif "message" in outcome:
            await streams["error"].write(outcome["message"].encode())
        for stream in streams.values():
            await stream.close()

    return await upgrade(request, _PROTOCOLS, channels, serve)


def _outcome(exit_code: int) -> Object:
    if not exit_code:
        return {"status": "Success"}
    details = {"causes": [{"reason": "ExitCode", "message": str(exit_code)}]}
    failure = _failure(f"command terminated with exit code {exit_code}")
    return failure | {"reason": "NonZeroExitCode", "details": details}


def _failure(message: str) -> Object:
    return {"status": "Failure", "reason": "InternalError", "message": message}
