"""`kubectl logs`: from the file that a Logs document names, or else from the container's status."""

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from aiohttp import web

from kwokfast._core import pod_key
from kwokfast.config.kinds.access import LOGS, LogEntry
from kwokfast.config.units import MAX_INT64, parse_bool
from kwokfast.config.values import one_of, whole_number
from kwokfast.errors import MalformedObject
from kwokfast.kube.objects.types import Object
from kwokfast.kubelet.rules.container.log import Line, NoLog, chosen_run, same_run
from kwokfast.kubelet.server import log_files
from kwokfast.kubelet.server.access import Access
from kwokfast.kubelet.server.auth import Authorizer
from kwokfast.kubelet.server.followers import Follower, Followers
from kwokfast.kubelet.server.log_files import Record
from kwokfast.kubelet.server.lookup import ObjectLookup
from kwokfast.kubelet.server.replies import HttpError, begin, send
from kwokfast.timestamps import parse_stamp, stamp_of

T = TypeVar("T")

_TEXT = "text/plain; charset=utf-8"


class _LogOptions:
    def __init__(self, query: Mapping[str, str], now: float) -> None:
        def given(name: str, parse: Callable[[str], T], default: T) -> T:
            try:
                return parse(query[name][:64]) if name in query else default
            except ValueError as error:
                raise HttpError(400, f"{name}: {error}") from None

        self.follow = given("follow", parse_bool, False)
        self.previous = given("previous", parse_bool, False)
        self.tail = given("tailLines", whole_number(0, MAX_INT64), MAX_INT64)
        self.bytes_left = given("limitBytes", whole_number(1, MAX_INT64), MAX_INT64)
        self._timestamps = given("timestamps", parse_bool, False)
        age = given("sinceSeconds", whole_number(1, MAX_INT64), MAX_INT64)
        self._since = max(given("sinceTime", parse_stamp, 0.0), now - age)
        self._stream = given("stream", one_of("All", "Stdout", "Stderr"), "All")
        self._is_mid_line = False

    def render(self, records: Iterable[Record]) -> bytes:
        parts = []
        for at, is_stderr, text in records:
            is_wanted = self._stream != ("Stdout" if is_stderr else "Stderr")
            if is_wanted and (not self._since or _time_of(at) >= self._since):
                is_stamped = self._timestamps and at and not self._is_mid_line
                parts.append(f"{at} ".encode() + text if is_stamped else text)
                self._is_mid_line = not text.endswith(b"\n")
        data = b"".join(parts)[: self.bytes_left]
        self.bytes_left -= len(data)
        return data


class Logs:
    def __init__(
        self,
        lookup: ObjectLookup,
        followers: Followers,
        access: Access,
        authorizer: Authorizer,
        directories: Sequence[Path],
    ) -> None:
        self._lookup, self._followers = lookup, followers
        self._access, self._authorizer = access, authorizer
        self._directories = directories
        route = "/containerLogs/{namespace}/{pod}/{container}"
        self.routes = [web.get(route, self._answer, allow_head=False)]

    async def _answer(self, request: web.Request) -> web.StreamResponse:
        options = _LogOptions(request.query, self._lookup.clock.now())
        container = request.match_info["container"]
        follower = Follower((request.match_info["namespace"], request.match_info["pod"]))
        with contextlib.ExitStack() as stack:
            if options.follow:
                # From before the lookup, so that no change falls between the two.
                is_admitted = await self._authorizer.would_admit(request)
                stack.enter_context(self._followers.following(follower, is_admitted=is_admitted))
            pod = await self._lookup.find_pod(*follower.name, container)
            follower.key = pod_key(pod["metadata"]["uid"])
            if found := self._access.find(LOGS, pod, container):
                await self._authorizer.admit(request)
                return await self._from_file(request, options, follower, found[1])
            return await _from_status(request, options, follower, pod)

    async def _from_file(
        self, request: web.Request, options: _LogOptions, follower: Follower, entry: LogEntry
    ) -> web.StreamResponse:
        async def copy(descriptor: int, response: web.StreamResponse) -> None:
            position = await log_files.start_of_last(descriptor, options.tail)
            follow = options.follow and not options.previous
            async for batch in log_files.records(descriptor, position, follow=follow):
                await send(request, response, [options.render(batch)])
                if not options.bytes_left:
                    break

        name = entry.previous_logs_file if options.previous else entry.logs_file
        with log_files.opened(name, self._directories) as descriptor:
            response = await begin(request, _TEXT)
            await follower.while_it_exists(copy(descriptor, response))
        return response


async def _from_status(
    request: web.Request, options: _LogOptions, follower: Follower, pod: Object
) -> web.StreamResponse:
    container = request.match_info["container"]
    try:
        run = chosen_run(pod, container, previous=options.previous)
    except NoLog as reason:
        raise HttpError(400, str(reason)) from None
    response = await begin(request, _TEXT)
    skipped = max(len(run.lines) - options.tail, 0)
    await send(request, response, [options.render(_records(run.lines[skipped:]))])
    while options.follow and options.bytes_left and not run.ended:
        await follower.changed.wait()
        follower.changed.clear()
        if follower.pod and _version(follower.pod) > _version(pod):
            if not (later := same_run(pod := follower.pod, container, run)):
                break
            new = _records(later.lines[len(run.lines) :])
            await send(request, response, [options.render(new)])
            run = later
        if follower.gone.is_set() and not follower.changed.is_set():
            break
    return response


def _records(lines: Iterable[Line]) -> Iterator[Record]:
    for line in lines:
        at = f"{stamp_of(line.at)[:-1]}.{round(line.at % 1 * 1000):03}000000Z"
        yield Record(at, False, f"{line.text}\n".encode())


def _time_of(text: str) -> float:
    """A line without a time is never too old."""
    try:
        return parse_stamp(text) or math.inf
    except MalformedObject:
        return math.inf


def _version(pod: Object) -> int:
    return int(pod["metadata"]["resourceVersion"])
