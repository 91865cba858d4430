"""Decides whether a session may open, and joins it to what its document names."""

import asyncio
import functools
import os
from collections.abc import Awaitable, Callable
from typing import Any

from aiohttp import web

from kwokfast._core import pod_key
from kwokfast.config.kinds.access import ALLOWED_BY, ATTACH, EXEC, PORT_FORWARD, AccessRule, Local
from kwokfast.config.settings import Settings, flag_name
from kwokfast.kube.objects.accessors import by_container
from kwokfast.kube.objects.types import Object
from kwokfast.kubelet.server import log_files
from kwokfast.kubelet.server.access import Access
from kwokfast.kubelet.server.auth import Authorizer
from kwokfast.kubelet.server.followers import Follower, Followers, first_to_end
from kwokfast.kubelet.server.lookup import ObjectLookup
from kwokfast.kubelet.server.replies import HttpError, quoted
from kwokfast.kubelet.server.sessions.port_forward import dial, serve_forwards
from kwokfast.kubelet.server.sessions.processes import ProcessStreams, permitted, run_process
from kwokfast.kubelet.server.sessions.remote_command import serve_command
from kwokfast.kubelet.server.sessions.streams import Stream
from kwokfast.logs import log

_Open = Callable[[web.Request, Object, Follower], Awaitable[web.StreamResponse]]

_LACKS = {
    EXEC: "there is no container to run a command in",
    ATTACH: "there is no process to attach to",
    PORT_FORWARD: "there is no port to forward",
}


class Sessions:
    def __init__(
        self,
        settings: Settings,
        lookup: ObjectLookup,
        followers: Followers,
        access: Access,
        authorizer: Authorizer,
    ) -> None:
        self._settings, self._lookup, self._followers = settings, lookup, followers
        self._access, self._authorizer = access, authorizer

    def routes(self) -> list[web.RouteDef]:
        paths: dict[str, tuple[str, _Open]] = {
            "/exec/{namespace}/{pod}/{container}": (EXEC, self._exec),
            "/attach/{namespace}/{pod}/{container}": (ATTACH, self._attach),
            "/portForward/{namespace}/{pod}": (PORT_FORWARD, self._forward),
        }
        return [
            web.route(method, path, functools.partial(self._answer, *how))
            for path, how in paths.items()
            for method in ("GET", "POST")
        ]

    async def _answer(self, family: str, begin: _Open, request: web.Request) -> web.StreamResponse:
        names, setting = request.match_info, ALLOWED_BY[family]
        follower, container = Follower((names["namespace"], names["pod"])), names.get("container")
        if not getattr(self._settings, setting):
            await self._lookup.find_pod(*follower.name, container)
            remedy = f"{flag_name(setting)} and a Cluster{family} document can stand in"
            raise HttpError(
                400, f"this node is simulated by kwokfast, so {_LACKS[family]}; {remedy}"
            )
        user = await self._authorizer.admit(request)
        with self._followers.following(follower, is_admitted=True):
            pod = await self._lookup.find_pod(*follower.name, container)
            follower.key = pod_key(pod["metadata"]["uid"])
            # A pod that Stages run may show nothing of its containers.
            status = by_container(pod.get("status"), "Statuses").get(container or "")
            if status and "running" not in (status.get("state") or {}):
                raise HttpError(400, f"container {quoted(status['name'])} is not running")
            log.info("a session was asked for", kind=family, user=user, pod="/".join(follower.name))
            return await begin(request, pod, follower)

    def _entry(self, family: str, pod: Object, wanted: str | int) -> tuple[AccessRule, Any]:
        if found := self._access.find(family, pod, wanted):
            return found
        what = f"port {wanted}" if isinstance(wanted, int) else f"container {quoted(wanted)}"
        raise HttpError(400, f"no {family} or Cluster{family} document covers {what} of this pod")

    async def _exec(
        self, request: web.Request, pod: Object, follower: Follower
    ) -> web.StreamResponse:
        rule, entry = self._entry(EXEC, pod, request.match_info["container"])
        if entry.local is None:
            raise HttpError(
                400, f"the document {quoted(rule.name)} has no `local` for this container"
            )
        words = request.query.getall("command", [])
        command = permitted(words, entry.local, self._settings, is_live=rule.is_live)
        return await serve_command(request, follower, functools.partial(run_process, command))

    async def _attach(
        self, request: web.Request, pod: Object, follower: Follower
    ) -> web.StreamResponse:
        _, entry = self._entry(ATTACH, pod, request.match_info["container"])

        async def copy(ends: ProcessStreams) -> None:
            async for batch in log_files.records(descriptor, position, follow=True):
                for _, is_stderr, text in batch:
                    if stream := ends.stderr if is_stderr and not ends.is_terminal else ends.stdout:
                        await stream.write(text)

        async def work(ends: ProcessStreams) -> int:
            await first_to_end(copy(ends), _discard(ends.stdin), _discard(ends.resize))
            return 0

        with log_files.opened(entry.logs_file, self._settings.allow_log_files) as descriptor:
            position = os.fstat(descriptor).st_size
            return await serve_command(request, follower, work)

    async def _forward(
        self, request: web.Request, pod: Object, follower: Follower
    ) -> web.StreamResponse:
        async def connect(port: int, stream: Stream) -> None:
            rule, entry = self._entry(PORT_FORWARD, pod, port)
            if entry.command:
                command = permitted(entry.command, Local(), self._settings, is_live=rule.is_live)
                await run_process(command, ProcessStreams(stream, stream))
            elif entry.target:
                await dial(entry.target, self._settings.allow_port_forward, stream)
            else:
                raise HttpError(400, f"the document {quoted(rule.name)} has no target or command")

        return await serve_forwards(request, follower, connect)


async def _discard(stream: Stream | None) -> None:
    """Never returns. Input that nobody read would hold the connection up."""
    while stream and await stream.read():
        pass
    await asyncio.Future()
