"""Has a running local cluster prepare for more nodes."""

from kwokfast.cluster import control
from kwokfast.cluster.populate.scale import find_members
from kwokfast.cluster.store.directory import ClusterDirectory
from kwokfast.kube.client import Client
from kwokfast.kube.counting import count_objects
from kwokfast.kube.pacing import patiently

NODES = "/api/v1/nodes"


async def prepare_for(client: Client, directory: ClusterDirectory, group: str, count: int) -> str:
    """Return once the group may have that many nodes, with what to tell the user, if anything."""
    nodes = count + await count_objects(client, NODES)
    if nodes <= (before := control.overview(directory.control).sizing).nodes:
        return ""
    nodes -= len(await patiently(lambda: find_members(client, NODES, group)))
    if (after := control.prepare_for(directory.control, nodes)).flags == before.flags:
        return ""
    return f"{after.words()}\nThose programs have been restarted."
