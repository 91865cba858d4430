"""Fits the nodes of groups that grow to the real cluster-autoscaler, whoever has made them.

Its provider knows a group's nodes by their annotations. Those that it makes come with room that
they must not keep, and with a taint until that has been taken back.
"""

import asyncio

from kwokfast.kube.client import Client
from kwokfast.kube.commands import for_each
from kwokfast.kube.errors import ApiError
from kwokfast.kube.objects.accessors import annotations
from kwokfast.study.design.autoscaler import POOL, UNADOPTED, marks_of
from kwokfast.study.play.changes import NodeChange
from kwokfast.study.play.record.layout import Layout


class Adoption:
    def __init__(self, client: Client, layout: Layout) -> None:
        self._client, self._nodes = client, layout.nodes
        self._changed: set[str] = set()
        self._has_news = asyncio.Event()

    def on_node(self, change: NodeChange) -> None:
        self._changed.add(change.uid)
        self._has_news.set()

    async def run(self) -> None:
        while True:
            await self._has_news.wait()
            self._has_news.clear()
            changed, self._changed = self._changed, set()
            await for_each(changed, self._adopt)

    async def _adopt(self, uid: str) -> None:
        """It makes one write, whose event brings the node back for the next."""
        if not ((node := self._nodes.get(uid)) and (group := node.group) and group.most):
            return
        resource, path = node.resource, f"/api/v1/nodes/{node.seen.name}"
        taints = resource["spec"].get("taints") or []
        if POOL not in annotations(resource):
            metadata = marks_of(group, group.zone_of(node.offer.labels))
            patch = {"metadata": metadata, "spec": {"providerID": f"kwok:{node.seen.name}"}}
        elif UNADOPTED not in taints or node.seen.is_down:
            return
        elif (
            resource["status"]["allocatable"]["pods"]
            != (own := group.template["status"])["allocatable"]["pods"]
        ):
            parts = ("capacity", "allocatable")
            patch = {
                "status": {it: {name: own[it][name] for name in ("cpu", "pods")} for it in parts}
            }
            path += "/status"
        else:
            guard = {"resourceVersion": resource["metadata"]["resourceVersion"]}
            patch = {
                "metadata": guard,
                "spec": {"taints": [it for it in taints if it != UNADOPTED]},
            }
        try:
            await self._client.call("PATCH", path, "nodes", patch)
        except ApiError as error:
            if not error.is_outdated:
                raise
