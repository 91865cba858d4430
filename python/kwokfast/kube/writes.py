"""The guarded writes that several parts of the controller send."""

from collections.abc import Callable

import orjson

from kwokfast._core import reply_version
from kwokfast.kube.client import JSON, METADATA_ONLY, STRATEGIC_PATCH, Client, Request
from kwokfast.kube.errors import ApiError
from kwokfast.kube.objects.types import Object


def pod_path(namespace: str, name: str) -> str:
    # The server allows nothing in a pod's or namespace's name that a path would need escaped.
    return f"/api/v1/namespaces/{namespace}/pods/{name}"


async def patch_object(
    client: Client,
    path: str,
    resource: str,
    patch: bytes,
    *,
    is_urgent: bool = True,
    on_doubt: Callable[[], None] = lambda: None,
) -> str | None:
    """Return the object's new version, or None if the patch was outdated."""
    request = Request("PATCH", path, resource, patch, STRATEGIC_PATCH, METADATA_ONLY)
    response = await client.send_repeatable(request, is_urgent=is_urgent, on_doubt=on_doubt)
    if response.status < 300:
        return reply_version(response.body) or ""
    if (error := ApiError.from_response(response)).is_outdated:
        return None
    raise error


async def create_if_absent(client: Client, path: str, resource: Object) -> bool:
    """Create an object unless its name is taken. Return whether it is new."""
    try:
        await client.call("POST", path, path.rpartition("/")[2], resource)
    except ApiError as error:
        if error.status != 409:
            raise
        return False
    return True


def deletion(path: str, resource: str, uid: str) -> Request:
    """A delete with no grace period. The uid keeps a slow request from hitting a namesake."""
    options = orjson.dumps({"gracePeriodSeconds": 0, "preconditions": {"uid": uid}})
    return Request("DELETE", path, resource, options, JSON, METADATA_ONLY)


async def delete_now(client: Client, path: str, resource: str, uid: str) -> None:
    response = await client.send_repeatable(deletion(path, resource, uid), is_urgent=False)
    if response.status >= 300 and not (error := ApiError.from_response(response)).is_outdated:
        raise error
