"""What is particular to nodes and pods under Stages: they play only while their node is up."""

import orjson

from kwokfast.config.stages import NODE, POD
from kwokfast.kube.types import Object
from kwokfast.logs import log
from kwokfast.pods.refetch import PodRecall
from kwokfast.rules.node_view import RangeFull
from kwokfast.stages.runner import StageRunner
from kwokfast.stages.steps import Outdated, Player
from kwokfast.state.node_table import Node
from kwokfast.state.pod_table import Ledger, Pod
from kwokfast.state.services import Services
from kwokfast.state.waiters import WaitingRoom


class NodeStages(StageRunner[str]):
    def __init__(self, services: Services, player: Player, seed: int) -> None:
        super().__init__(services, player, NODE, seed)
        services.roster.observers.append(self._observe)

    def _observe(self, node: Node, resource: Object | None, body: bytes) -> None:
        if not node.uid:
            self.discard(node.name)
        elif resource:
            self.put(node.name, resource, body)
        else:
            self._queue.add(node.name)

    def _may_act(self, key: str) -> bool:
        return self._services.roster.nodes[key].up

    def _node_name(self, key: str) -> str:
        return key


class PodStages(StageRunner[int]):
    def __init__(self, services: Services, player: Player, seed: int, ledger: Ledger) -> None:
        super().__init__(services, player, POD, seed)
        self._ledger = ledger
        self._recall = PodRecall(services, self._recalled)
        self._parked: WaitingRoom[Node] = WaitingRoom()
        self._ours: set[str] = set()
        self._overflowed = False
        services.roster.observers.append(self._observe)

    def update(self, key: int, record: Pod, pod: Object, body: bytes) -> None:
        node = record.node
        if node.uid or (node.deleted and "deletionTimestamp" in pod["metadata"]):
            self.put(key, pod, body)
        else:
            self.remove(key)

    def remove(self, key: int) -> None:
        self.discard(key)
        self._parked.leave(key)

    def _observe(self, node: Node, _resource: Object | None, _body: bytes) -> None:
        if not node.uid:
            self._ours.discard(node.name)
        elif node.name not in self._ours:
            self._ours.add(node.name)
            if node.pods:
                self._recall.request(node.name)
        if node.up or node.deleted:
            for key in self._parked.call_all(node):
                self._queue.add(key)

    def _recalled(self, key: int, body: bytes) -> None:
        if record := self._ledger.pods.get(key):
            self.update(key, record, orjson.loads(body), body)

    def _may_act(self, key: int) -> bool:
        node = self._ledger.pods[key].node
        if node.up or (
            node.deleted
            and "deletionTimestamp" in orjson.loads(self._objects[key].body)["metadata"]
        ):
            return True
        self._parked.enter(key, node)
        return False

    def _node_name(self, key: int) -> str:
        return self._ledger.pods[key].node.name

    def _pod_ips(self, key: int) -> list[str]:
        if (record := self._ledger.pods.get(key)) is None:
            raise Outdated
        try:
            return self._ledger.assign_addresses(key, record)
        except RangeFull as full:
            if not self._overflowed:
                log.warning(
                    "no pod IP is free, so addresses run on past the range, as kwok's do",
                    range=full,
                )
            self._overflowed = True
            return self._ledger.assign_addresses(key, record, overflow=True)
