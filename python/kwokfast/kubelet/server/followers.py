"""Tells the requests that stay open, such as a followed log, what becomes of their pods."""

import asyncio
import contextlib
from collections.abc import Awaitable, Iterator
from dataclasses import dataclass, field

from kwokfast.kube.objects.types import Object
from kwokfast.kubelet.server.listener import connection_limit
from kwokfast.kubelet.server.replies import HttpError

MAX_FOLLOWERS = 128


@dataclass(eq=False)
class Follower:
    """Holds only the latest of its pod, however slowly it reads."""

    name: tuple[str, str]
    key: int = 0
    pod: Object | None = None
    gone: asyncio.Event = field(default_factory=asyncio.Event)
    changed: asyncio.Event = field(default_factory=asyncio.Event)

    async def while_it_exists(self, work: Awaitable[None]) -> None:
        await first_to_end(work, self.gone.wait())


class Followers:
    def __init__(self) -> None:
        self._all: dict[Follower, bool] = {}  # whether each one's caller was admitted

    def __bool__(self) -> bool:
        return bool(self._all)

    def on_pod(self, key: int, pod: Object | None) -> None:
        for follower in self._all:
            if pod and follower.name == (pod["metadata"]["namespace"], pod["metadata"]["name"]):
                follower.pod, follower.key = pod, follower.key or key
                follower.changed.set()
            elif not pod and key == follower.key:
                follower.gone.set()
                follower.changed.set()

    @contextlib.contextmanager
    def following(self, follower: Follower, *, is_admitted: bool) -> Iterator[None]:
        """Anonymous callers have places of their own, so that they cannot shut out the others."""
        limit = MAX_FOLLOWERS if is_admitted else min(MAX_FOLLOWERS, connection_limit() // 2)
        if list(self._all.values()).count(is_admitted) >= limit:
            raise HttpError(429, f"{limit} logs and sessions are open, which is the limit")
        self._all[follower] = is_admitted
        try:
            yield
        finally:
            del self._all[follower]


async def first_to_end(*works: Awaitable[object]) -> None:
    """Cancel the others, and wait until they have cleaned up."""
    tasks = [asyncio.ensure_future(each) for each in works]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    for task in done:
        task.result()
