"""Reads a node's pods again, for the rare times that pods which we let go of need work.

That happens when a node becomes ours after its pods were seen, shuts down or evicts one, and when
its pods may have gone before it came. The pods come back through the store, as any event does.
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
        # Of each of our nodes, its uid and the shutdown that was last acted on.
        self._known: dict[str, tuple[str, float]] = {}

    def on_node(self, node: TrackedNode) -> None:
        if not node.uid:
            self._known.pop(node.name, None)
            self._queue.forget(node.name)
            return
        before, shutdown_at = self._known.get(node.name), node.facts.shutdown_at
        if node.pods and (before is None or shutdown_at > before[1]):
            self._queue.add(node.name)
        self._known[node.name] = node.uid, shutdown_at

    def reread(self, node_name: str) -> None:
        self._queue.add(node_name)

    def settle_doubts(self) -> None:
        for name in self._store.take_nodes_to_list():
            self._queue.add(name)

    def _uid_of(self, node_name: str) -> str:
        return self._known.get(node_name, ("", 0))[0]

    async def _list(self, node_name: str) -> None:
        uid, is_fresh = self._uid_of(node_name), self._store.is_ahead_of_pods(node_name)
        query: dict[str, object] = {"fieldSelector": f"spec.nodeName={node_name}"}
        # With a version, the server answers from its cache, which is indexed by node. It must be
        # a pod's own: on an old etcd that cache never learns of versions that other kinds made.
        if not is_fresh and (version := self._store.newest_pod_version()):
            query |= {"resourceVersion": version, "resourceVersionMatch": "NotOlderThan"}
        response = await self._client.send(
            Request("GET", f"/api/v1/pods?{urlencode(query)}", "pods")
        )
        if response.status != 200:
            raise ApiError.from_response(response)
        fresh_for = node_name if is_fresh and uid == self._uid_of(node_name) else None
        try:
            self._store.repeat_pods(response.body, fresh_for)
        except ValueError as error:
            raise self._client.not_kubernetes(f"its list cannot be read: {error}") from None
        self._notify()
