"""Creates and removes a group of nodes or pods until it has the wanted size."""

import asyncio
import contextlib
import functools
import itertools
import os
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from typing import NamedTuple, TypeVar

import orjson

from kwokfast.controller.requests import create_if_absent, delete_now
from kwokfast.kube.client import METADATA_ONLY, Client, Request, refusal
from kwokfast.kube.credentials import find_credentials
from kwokfast.kube.errors import Refused, Unavailable
from kwokfast.kube.pacing import backoff
from kwokfast.kube.watch import list_objects
from kwokfast.kubelet.objects import Object
from kwokfast.local.templates import GROUP_LABEL, Template

T = TypeVar("T")
R = TypeVar("R")

_CONCURRENCY = 16
_ATTEMPTS = 7


class Outcome(NamedTuple):
    created: int
    removed: int


@contextlib.asynccontextmanager
async def connect(kubeconfig: str, context: str = "", master: str = "") -> AsyncIterator[Client]:
    client = Client(await find_credentials(kubeconfig, context, master, os.environ))
    try:
        yield client
    finally:
        client.close()


async def patiently(attempt: Callable[[], Awaitable[R]]) -> R:
    """Retry for a few seconds. Somebody is waiting, so a lasting fault is theirs to see."""
    for failures in itertools.count(1):
        try:
            return await attempt()
        except Unavailable as error:
            if failures >= _ATTEMPTS and error.status != 429:
                raise
            await asyncio.sleep(backoff(failures, error.retry_after))
    raise AssertionError("unreachable")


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


async def find_members(client: Client, path: str, group: str) -> dict[int, str]:
    """Return the uid, by index, of each object with the group's label and a name GROUP-INDEX."""
    found = {}
    async for member in list_objects(client, path, {"labelSelector": f"{GROUP_LABEL}={group}"}):
        name = member["metadata"]["name"]
        if re.fullmatch(rf"{re.escape(group)}-(0|[1-9][0-9]*)", name):
            found[int(name.rpartition("-")[2])] = member["metadata"]["uid"]
    return found


async def scale(
    client: Client,
    path: str,
    group: str,
    count: int,
    template: Template,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> Outcome:
    resource = path.rpartition("/")[2]
    members = await patiently(lambda: find_members(client, path, group))
    surplus = sorted(members)[count:]
    free = (index for index in itertools.count() if index not in members)
    missing = list(itertools.islice(free, max(count - len(members), 0)))
    done, total = itertools.count(1), len(surplus) + len(missing)

    async def create(index: int) -> None:
        body = orjson.dumps(template.render(group, index))
        request = Request(
            "POST", f"{path}?fieldValidation=Strict", resource, body, accept=METADATA_ONLY
        )
        response = await client.send(request)
        if response.status == 409:
            # Ours, if an earlier attempt landed and only its answer was lost.
            existing = await client.call("GET", f"{path}/{group}-{index}", resource)
            if existing["metadata"].get("labels", {}).get(GROUP_LABEL) != group:
                raise Refused(409, f"{group}-{index} exists and is not ours; choose another --name")
        elif response.status >= 300:
            raise refusal(response)
        progress(next(done), total)

    async def remove(index: int) -> None:
        await delete_now(client, f"{path}/{group}-{index}", resource, members[index])
        progress(next(done), total)

    await for_each(reversed(surplus), remove)
    # One alone at first, so that a bad template fails once and makes nothing.
    await for_each(missing[:1], create)
    await for_each(missing[1:], create)
    return Outcome(len(missing), len(surplus))
