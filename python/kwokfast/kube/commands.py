"""Requests for commands, which somebody waits for: a lasting fault is shown, not retried."""

import asyncio
import contextlib
import functools
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from typing import TypeVar

from kwokfast.kube.auth.credentials import find_credentials
from kwokfast.kube.client import Client
from kwokfast.kube.objects.types import Object
from kwokfast.kube.pacing import patiently
from kwokfast.kube.writes import create_if_absent

T = TypeVar("T")

_CONCURRENCY = 16


@contextlib.asynccontextmanager
async def connect(kubeconfig: str, context: str = "", master: str = "") -> AsyncIterator[Client]:
    client = Client(await find_credentials(kubeconfig, context, master, os.environ))
    try:
        yield client
    finally:
        client.close()


async def for_each(items: Iterable[T], action: Callable[[T], Awaitable[object]]) -> None:
    """Run a few at a time, and stop at the first failure."""
    remaining = iter(items)

    async def work() -> None:
        for item in remaining:
            await patiently(functools.partial(action, item))

    try:
        async with asyncio.TaskGroup() as group:
            for _ in range(_CONCURRENCY):
                group.create_task(work())
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None


async def ensure(client: Client, path: str, resource: Object) -> bool:
    return await patiently(lambda: create_if_absent(client, path, resource))
