"""Reads a node's pods again, for the rare times that pods which we let go of need work.

That happens when a node becomes ours after its pods were seen, and when it shuts down.
"""

from collections.abc import Callable
from urllib.parse import urlencode

from kwokfast.kube.client import Request, refusal
from kwokfast.state.services import Services


class PodRecall:
    def __init__(self, services: Services, deliver: Callable[[int, bytes], None]) -> None:
        self._services, self._deliver = services, deliver
        self._queue = services.status_lane.queue("pod lists", self._list)

    def request(self, node_name: str) -> None:
        self._queue.add(node_name)

    async def _list(self, node_name: str) -> None:
        services = self._services
        if (node := services.roster.nodes.get(node_name)) is None or not node.pods:
            return
        query: dict[str, object] = {"fieldSelector": f"spec.nodeName={node_name}"}
        # With a version, the server answers from its cache, which is indexed by node. It must be
        # a pod's own: on an old etcd that cache never learns of versions that other kinds made.
        if version := services.store.newest_pod_version():
            query |= {"resourceVersion": version, "resourceVersionMatch": "NotOlderThan"}
        response = await services.client.send(
            Request("GET", f"/api/v1/pods?{urlencode(query)}", "pods")
        )
        if response.status != 200:
            raise refusal(response)
        for key, body in services.store.peek_pods(response.body):
            self._deliver(key, body)
