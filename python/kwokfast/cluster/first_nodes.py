"""Gives a new cluster its nodes."""

import asyncio
import dataclasses
import os
import time
import uuid
from collections.abc import Awaitable, Callable, Mapping

import msgspec

from kwokfast import kubelet
from kwokfast.cluster.launch import Launch
from kwokfast.cluster.names import API_SERVER, ETCD, KUBELET, NODE_PORT
from kwokfast.cluster.populate.scale import ShowProgress, scale
from kwokfast.cluster.populate.templates import GROUP_LABEL, ObjectTemplate, node_template
from kwokfast.cluster.sizing.resize import NODES
from kwokfast.cluster.spec import ClusterSpec
from kwokfast.cluster.store.directory import ClusterDirectory
from kwokfast.config.annotations import STATE
from kwokfast.config.command_line import config_in
from kwokfast.config.settings import Settings
from kwokfast.errors import StartupError
from kwokfast.kube.client import Client
from kwokfast.kube.commands import connect
from kwokfast.kube.counting import count_objects
from kwokfast.kube.objects.accessors import annotations, is_ready
from kwokfast.kube.objects.notes import startup_note
from kwokfast.kube.objects.types import Object
from kwokfast.kube.pacing import patiently
from kwokfast.kube.reflector import list_objects

GROUP = "node"  # that of `kwokfast scale nodes`
_LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"
_STALL_SECONDS = 60.0


@dataclasses.dataclass(frozen=True, kw_only=True)
class _RegisteredNodes(ObjectTemplate):
    """A kubelet too registers its node in one write, with its whole status."""

    settings: Settings
    version: str

    def render(self, group: str, index: int) -> Object:
        node = super().render(group, index)
        node["metadata"]["uid"] = str(uuid.uuid4())  # the machine's IDs are made of it
        node = kubelet.registered(node, self.settings, self.version, time.time())
        del node["metadata"]["uid"]
        labels = node["metadata"]["labels"]
        # Without these, the node controller would write each node again.
        labels |= {f"beta.{it}": labels[it] for it in ("kubernetes.io/os", "kubernetes.io/arch")}
        return node


def store_ready_nodes(
    directory: ClusterDirectory,
    spec: ClusterSpec,
    count: int,
    labels: Mapping[str, str],
    progress: ShowProgress,
) -> None:
    """Fill a new cluster while it is only etcd and an API server, and stop it again.

    Nothing then watches the nodes or taints them, so each costs one write in place of five.
    """

    async def store() -> None:
        port = directory.state.ports[NODE_PORT]
        config = config_in([f"--node-port={port}", *spec.flags[KUBELET]], os.environ)
        assert config
        async with connect(str(directory.kubeconfig)) as client:
            version = await patiently(client.server_version) or ""
            plain = node_template({}, labels, {}).resource
            template = _RegisteredNodes(plain, settings=config.settings, version=version)
            await scale(client, NODES, GROUP, count, template, progress)

    bare = msgspec.structs.replace(
        spec,
        flags={name: spec.flags[name] for name in (ETCD, API_SERVER)},
        kubelet=None,
        components=[],
        is_durable=False,
    )
    with Launch(bare, directory):
        asyncio.run(store())


async def add_nodes(
    client: Client, count: int, labels: Mapping[str, str], progress: ShowProgress
) -> None:
    await scale(client, NODES, GROUP, count, node_template({}, labels, {}), progress)


async def await_leases(client: Client, count: int, progress: ShowProgress) -> None:
    async def count_unheld() -> int:
        return max(count - await count_objects(client, _LEASES), 0)

    await _await_none(count_unheld, count, 0.5, progress)


async def await_ready(client: Client, count: int, progress: ShowProgress) -> None:
    """Return once all are Ready and open to pods."""

    async def count_closed() -> int:
        nodes = list_objects(client, NODES, {"labelSelector": f"{GROUP_LABEL}={GROUP}"})
        return sum([_is_closed(node) async for node in nodes])

    await _await_none(lambda: patiently(count_closed), count, 0.05 + count / 2000, progress)


async def _await_none(
    count_left: Callable[[], Awaitable[int]], count: int, pause: float, progress: ShowProgress
) -> None:
    loop, least = asyncio.get_running_loop(), count + 1
    while left := await count_left():
        progress(count - left, count)
        if left < least:
            least, deadline = left, loop.time() + _STALL_SECONDS
        if loop.time() > deadline:
            raise StartupError(
                f"the cluster is up, but {left} of its nodes are not Ready; "
                "see `kwokfast cluster logs`"
            )
        await asyncio.sleep(pause)


def _is_closed(node: Object) -> bool:
    keys = (each["key"] for each in node["spec"].get("taints", ()))
    note = startup_note(node)
    is_kept_down = STATE in annotations(node) or (note and note.ready_at)  # or it is to boot
    return not is_kept_down and (not is_ready(node) or "node.kubernetes.io/not-ready" in keys)
