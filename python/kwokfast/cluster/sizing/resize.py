"""Has a running local cluster prepare for more nodes."""

import asyncio
import os

import msgspec

from kwokfast.cluster.populate.scale import find_members
from kwokfast.cluster.runtime.programs import API_SERVER
from kwokfast.cluster.sizing.choice import Sizing
from kwokfast.cluster.store.directory import ClusterDirectory, named_directories
from kwokfast.errors import ConfigError, StartupError
from kwokfast.kube.auth.kubeconfig import find_target
from kwokfast.kube.client import Client
from kwokfast.kube.counting import count_objects
from kwokfast.kube.endpoint import Endpoint
from kwokfast.kube.pacing import patiently

NODES = "/api/v1/nodes"


def sizing_of(directory: ClusterDirectory) -> Sizing | None:
    """Return None for a cluster that an earlier release runs, which cannot change its size."""
    try:
        return msgspec.convert((directory.read_state() or {}).get("sizing"), Sizing)
    except (ConfigError, msgspec.ValidationError):
        return None


def local_cluster_at(server: Endpoint, kubeconfig: str, context: str) -> ClusterDirectory | None:
    """Look beside the kubeconfig, and among the named clusters, in case that is a copy."""
    if server.host != "127.0.0.1":
        return None
    target = find_target(kubeconfig, context, os.environ)
    beside = [ClusterDirectory(file.resolve().parent) for file in (target.files if target else ())]
    for directory in (*beside, *named_directories()):
        if sizing_of(directory) and directory.running():
            ports = (directory.read_state() or {}).get("ports", {})
            if ports.get(API_SERVER) == server.port:
                return directory
    return None


async def prepare_for(client: Client, directory: ClusterDirectory, group: str, count: int) -> str:
    """Return once the group may have that many nodes, with what to tell the user, if anything."""
    nodes = count + await count_objects(client, NODES)
    if (before := sizing_of(directory)) is None or nodes <= before.nodes:
        return ""
    nodes -= len(await patiently(lambda: find_members(client, NODES, group)))
    request = directory.wanted_size
    # Another command's request may take the place of ours.
    while (after := sizing_of(directory) or before).nodes < nodes or request.exists():
        if not directory.running():
            raise StartupError("the cluster stopped while it prepared for more nodes")
        if not request.exists() and (sizing_of(directory) or before).nodes < nodes:
            (scratch := request.with_suffix(f".{os.getpid()}")).write_text(str(nodes))
            scratch.replace(request)
        await asyncio.sleep(0.1)
    if after.flags == before.flags:
        return ""
    return f"{after.words()}\nThose programs have been restarted."
