"""Has the nodes that a run begins with Ready and open to pods, before time 0."""

from kwokfast.errors import StartupError
from kwokfast.kube.client import Client
from kwokfast.kube.commands import for_each
from kwokfast.study.design.plan import PlannedNodeGroup
from kwokfast.study.play.changes import Changes
from kwokfast.study.play.record.nodes import NodeLog


async def open_first_nodes(
    groups: list[PlannedNodeGroup],
    client: Client,
    changes: Changes,
    nodes: NodeLog,
    deadline: float,
) -> None:
    """The node controller would open only 20 a second."""
    first = (group for group in groups if group.at is None)
    names = {f"{group.name}-{index}" for group in first for index in range(group.count)}

    def ready() -> set[str]:
        return names.intersection(nodes.present[uid].name for uid in nodes.ready)

    def are_ready() -> bool:
        return len(nodes.ready) >= len(names) and ready() == names

    async def untaint(uid: str) -> None:
        if uid in nodes.closed:
            path = f"/api/v1/nodes/{nodes.present[uid].name}"
            await client.call("PATCH", path, "nodes", {"spec": {"taints": nodes.closed[uid]}})

    while nodes.closed or not are_ready():
        if not await changes.wait_until(lambda: bool(nodes.closed) or are_ready(), deadline):
            raise StartupError(
                f"only {len(ready())} of {len(names)} nodes became Ready; "
                "do the settings leave some of them out?"
            )
        await for_each(list(nodes.closed), untaint)
