"""Gives a group's nodes devices for dynamic resource allocation: one ResourceSlice each."""

from kwokfast.cluster.populate.scale import find_members
from kwokfast.cluster.populate.templates import GROUP_LABEL
from kwokfast.kube.client import Client
from kwokfast.kube.commands import ensure, for_each
from kwokfast.kube.errors import ApiError
from kwokfast.kube.objects.types import Object
from kwokfast.kube.pacing import patiently
from kwokfast.kube.reflector import list_objects
from kwokfast.kube.writes import delete_now

MAX_DEVICES = 128  # in one slice
DRIVER = "devices.kwokfast.io"
_API = "/apis/resource.k8s.io/v1"
_SLICES = f"{_API}/resourceslices"


async def add_device_class(client: Client) -> None:
    selector = {"cel": {"expression": f"device.driver == '{DRIVER}'"}}
    device_class = {"metadata": {"name": DRIVER}, "spec": {"selectors": [selector]}}
    try:
        await ensure(client, f"{_API}/deviceclasses", device_class)
    except ApiError as error:
        if error.status != 404:
            raise
        raise ApiError(404, "--devices needs resource.k8s.io/v1, from Kubernetes 1.34 on") from None


async def set_devices(client: Client, group: str, count: int) -> None:
    """Bring every member to `count` devices, and finish what an interrupted run left."""
    members = await patiently(lambda: find_members(client, "/api/v1/nodes", group))
    wanted = {
        _slice_name(f"{group}-{index}", uid): (f"{group}-{index}", uid)
        for index, uid in members.items()
        if count
    }

    async def find_slices() -> dict[str, tuple[str, int, int]]:
        query = {"labelSelector": f"{GROUP_LABEL}={group}"}
        return {
            each["metadata"]["name"]: (
                each["metadata"]["uid"],
                len(each["spec"].get("devices", ())),
                each["spec"]["pool"]["generation"],
            )
            async for each in list_objects(client, _SLICES, query)
        }

    found = await patiently(find_slices)

    async def settle(name: str) -> None:
        if name not in wanted:
            await delete_now(client, f"{_SLICES}/{name}", "resourceslices", found[name][0])
        elif name not in found:
            await ensure(client, _SLICES, _slice(group, *wanted[name], count))
        elif found[name][1] != count:
            spec = {"devices": _devices(count), "pool": {"generation": found[name][2] + 1}}
            await client.call("PATCH", f"{_SLICES}/{name}", "resourceslices", {"spec": spec})

    # A slice of a node that has gone would share its pool with that of the node's namesake.
    await for_each(found.keys() - wanted.keys(), settle)
    await for_each(wanted, settle)


def _slice_name(node: str, uid: str) -> str:
    return f"{node}-{DRIVER}-{uid[:8]}"


def _devices(count: int) -> list[Object]:
    return [{"name": f"device-{n}", "attributes": {"index": {"int": n}}} for n in range(count)]


def _slice(group: str, node: str, uid: str, count: int) -> Object:
    owner = {"apiVersion": "v1", "kind": "Node", "name": node, "uid": uid, "controller": True}
    return {
        "metadata": {
            "name": _slice_name(node, uid),
            "labels": {GROUP_LABEL: group},
            "ownerReferences": [owner],
        },
        "spec": {
            "driver": DRIVER,
            "nodeName": node,
            "pool": {"name": node, "generation": 1, "resourceSliceCount": 1},
            "devices": _devices(count),
        },
    }
