"""Creates and removes a group of nodes or pods until it has the wanted size."""

import itertools
import re
from collections.abc import Callable
from typing import NamedTuple

import orjson

from kwokfast.cluster.populate.templates import GROUP_LABEL, ObjectTemplate
from kwokfast.kube.client import METADATA_LIST, METADATA_ONLY, Client, Request
from kwokfast.kube.commands import for_each
from kwokfast.kube.errors import ApiError
from kwokfast.kube.pacing import patiently
from kwokfast.kube.reflector import list_objects
from kwokfast.kube.writes import delete_now

ShowProgress = Callable[[int, int], None]  # is given how many are done, and of how many


class ScaleResult(NamedTuple):
    created: int
    removed: int


async def find_members(client: Client, path: str, group: str) -> dict[int, str]:
    """Return the uid, by index, of each object with the group's label and a name GROUP-INDEX."""
    found = {}
    selector = {"labelSelector": f"{GROUP_LABEL}={group}"}
    async for member in list_objects(client, path, selector, accept=METADATA_LIST):
        name = member["metadata"]["name"]
        if re.fullmatch(rf"{re.escape(group)}-(0|[1-9][0-9]*)", name):
            found[int(name.rpartition("-")[2])] = member["metadata"]["uid"]
    return found


async def scale(
    client: Client,
    path: str,
    group: str,
    count: int,
    template: ObjectTemplate,
    progress: ShowProgress = lambda done, total: None,
) -> ScaleResult:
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
                raise ApiError(
                    409, f"{group}-{index} exists and is not ours; choose another --name"
                )
        elif response.status >= 300:
            raise ApiError.from_response(response)
        progress(next(done), total)

    async def remove(index: int) -> None:
        await delete_now(client, f"{path}/{group}-{index}", resource, members[index])
        progress(next(done), total)

    await for_each(reversed(surplus), remove)
    # One alone at first, so that a bad template fails once and makes nothing.
    await for_each(missing[:1], create)
    await for_each(missing[1:], create)
    return ScaleResult(len(missing), len(surplus))
