"""Reads a node's pods again, for the rare times that pods which we let go of need work.

That happens when a node becomes ours after its pods were seen, shuts down or evicts one. The pods
come back through the store, as any event does.
"""

from collections.abc import Callable
from urllib.parse import urlencode

from kwokfast._core import Store
from kwokfast.kube.client import Client, Request
from kwokfast.kube.errors import ApiError
from kwokfast.kubelet.state.node_table import TrackedNode
from kwokfast.kubelet.work.pool import WorkerPool


class PodRelister:
    def __init__(
        self, client: Client, pool: WorkerPool, store: Store, notify: Callable[[], None]
    ) -> None:
        self._client, self._store, self._notify = client, store, notify
        self._queue = pool.queue("pod lists", self._list)
        self._shutdowns: dict[str, float] = {}  # our nodes, and the shutdown last acted on

    def on_node(self, node: TrackedNode) -> None:
        if not node.uid:
            self._shutdowns.pop(node.name, None)
            self._queue.forget(node.name)
            return
        before, shutdown_at = self._shutdowns.get(node.name), node.facts.shutdown_at
        if node.pods and (before is None or shutdown_at > before):
            self._queue.add(node.name)
        self._shutdowns[node.name] = shutdown_at

    def reread(self, node_name: str) -> None:
        self._queue.add(node_name)

    async def _list(self, node_name: str) -> None:
        query: dict[str, object] = {"fieldSelector": f"spec.nodeName={node_name}"}
        # With a version, the server answers from its cache, which is indexed by node. It must be
        # a pod's own: on an old etcd that cache never learns of versions that other kinds made.
        if version := self._store.newest_pod_version():
            query |= {"resourceVersion": version, "resourceVersionMatch": "NotOlderThan"}
        response = await self._client.send(
            Request("GET", f"/api/v1/pods?{urlencode(query)}", "pods")
        )
        if response.status != 200:
            raise ApiError.from_response(response)
        try:
            self._store.repeat_pods(response.body)
        except ValueError as error:
            raise self._client.not_kubernetes(f"its list cannot be read: {error}") from None
        self._notify()
