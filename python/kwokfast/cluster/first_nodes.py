"""Gives a new cluster its nodes."""

import asyncio
from pathlib import Path

from kwokfast.cluster.populate.scale import scale
from kwokfast.cluster.populate.templates import GROUP_LABEL, node_template
from kwokfast.config.annotations import STATE
from kwokfast.errors import StartupError
from kwokfast.kube.client import Client
from kwokfast.kube.commands import connect
from kwokfast.kube.objects.accessors import annotations, is_ready
from kwokfast.kube.objects.notes import startup_note
from kwokfast.kube.pacing import patiently
from kwokfast.kube.reflector import list_objects

_GROUP = "node"  # that of `kwokfast scale nodes`
_STALL_SECONDS = 60.0


def add_nodes(kubeconfig: Path, count: int, *, wait: bool) -> None:
    """With `wait`, return once all are Ready and open to pods."""

    async def add() -> None:
        async with connect(str(kubeconfig)) as client:
            await scale(client, "/api/v1/nodes", _GROUP, count, node_template({}, {}, {}))
            loop, least = asyncio.get_running_loop(), count + 1
            while wait and (left := await patiently(lambda: _count_closed(client))):
                if left < least:
                    least, deadline = left, loop.time() + _STALL_SECONDS
                if loop.time() > deadline:
                    raise StartupError(
                        f"the cluster is up, but {left} of its nodes are not Ready; "
                        "see `kwokfast cluster logs`"
                    )
                await asyncio.sleep(0.05 + count / 2000)

    asyncio.run(add())


async def _count_closed(client: Client) -> int:
    count = 0
    async for node in list_objects(
        client, "/api/v1/nodes", {"labelSelector": f"{GROUP_LABEL}={_GROUP}"}
    ):
        keys = (each["key"] for each in node["spec"].get("taints", ()))
        note = startup_note(node)
        is_kept_down = STATE in annotations(node) or (note and note.ready_at)  # or it is to boot
        count += not is_kept_down and (not is_ready(node) or "node.kubernetes.io/not-ready" in keys)
    return count
