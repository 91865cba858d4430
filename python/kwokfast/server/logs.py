"""`kubectl logs`."""

import asyncio
import contextlib
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

from aiohttp import web

from kwokfast._core import pod_key
from kwokfast.config.units import MAX_INT64, parse_bool
from kwokfast.config.values import one_of, whole_number
from kwokfast.kube.types import Object
from kwokfast.rules.container_log import Line, NoLog, chosen_run, same_run
from kwokfast.rules.times import parse_stamp, stamp
from kwokfast.server.lookup import Lookup
from kwokfast.server.replies import Refusal, begin, send

T = TypeVar("T")

MAX_FOLLOWERS = 128


class _Options:
    def __init__(self, query: Mapping[str, str], now: float) -> None:
        def given(name: str, parse: Callable[[str], T], default: T) -> T:
            try:
                return parse(query[name][:64]) if name in query else default
            except ValueError as error:
                raise Refusal(400, f"{name}: {error}") from None

        self.follow = given("follow", parse_bool, False)
        self.previous = given("previous", parse_bool, False)
        self.tail = given("tailLines", whole_number(0, MAX_INT64), MAX_INT64)
        self.bytes_left = given("limitBytes", whole_number(1, MAX_INT64), MAX_INT64)
        self._timestamps = given("timestamps", parse_bool, False)
        age = given("sinceSeconds", whole_number(1, MAX_INT64), MAX_INT64)
        self._since = max(given("sinceTime", parse_stamp, 0.0), now - age)
        if given("stream", one_of("All", "Stdout", "Stderr"), "All") == "Stderr":
            self._since = math.inf

    def render(self, lines: list[Line]) -> bytes:
        text = "".join(
            f"{stamp(at)[:-1]}.{round(at % 1 * 1000):03}000000Z {text}\n"
            if self._timestamps
            else f"{text}\n"
            for at, text in lines
            if at >= self._since
        )
        data = text.encode()[: self.bytes_left]
        self.bytes_left -= len(data)
        return data


@dataclass(eq=False)
class _Follower:
    """Holds only the latest of its pod, however slowly it reads."""

    name: tuple[str, str]
    key: int = 0
    pod: Object | None = None
    gone: bool = False
    changed: asyncio.Event = field(default_factory=asyncio.Event)


class Logs:
    def __init__(self, lookup: Lookup) -> None:
        self._lookup = lookup
        self._followers: set[_Follower] = set()
        route = "/containerLogs/{namespace}/{pod}/{container}"
        self.routes = [web.get(route, self._answer, allow_head=False)]

    @property
    def is_followed(self) -> bool:
        return bool(self._followers)

    def on_pod(self, key: int, pod: Object | None) -> None:
        for follower in self._followers:
            if pod and follower.name == (pod["metadata"]["namespace"], pod["metadata"]["name"]):
                follower.pod, follower.key = pod, follower.key or key
                follower.changed.set()
            elif not pod and key == follower.key:
                follower.gone = True
                follower.changed.set()

    async def _answer(self, request: web.Request) -> web.StreamResponse:
        options = _Options(request.query, self._lookup.clock.now())
        container = request.match_info["container"]
        follower = _Follower((request.match_info["namespace"], request.match_info["pod"]))
        # From before the lookup, so that no change falls between the two.
        with self._following(follower) if options.follow else contextlib.nullcontext():
            pod = await self._lookup.find_pod(*follower.name, container)
            follower.key = pod_key(pod["metadata"]["uid"])
            try:
                run = chosen_run(pod, container, previous=options.previous)
            except NoLog as reason:
                raise Refusal(400, str(reason)) from None
            response = await begin(request, "text/plain; charset=utf-8")
            skipped = max(len(run.lines) - options.tail, 0)
            await send(request, response, [options.render(run.lines[skipped:])])
            while options.follow and options.bytes_left and not run.ended:
                await follower.changed.wait()
                follower.changed.clear()
                if follower.pod and _version(follower.pod) > _version(pod):
                    if not (later := same_run(pod := follower.pod, container, run)):
                        break
                    await send(request, response, [options.render(later.lines[len(run.lines) :])])
                    run = later
                if follower.gone and not follower.changed.is_set():
                    break
        return response

    @contextlib.contextmanager
    def _following(self, follower: _Follower) -> Iterator[None]:
        if len(self._followers) >= MAX_FOLLOWERS:
            raise Refusal(429, f"{MAX_FOLLOWERS} logs are being followed, which is the limit")
        self._followers.add(follower)
        try:
            yield
        finally:
            self._followers.remove(follower)


def _version(pod: Object) -> int:
    return int(pod["metadata"]["resourceVersion"])
