"""Watches the whole cluster."""

import asyncio
from collections.abc import Callable, Collection
from typing import NamedTuple

from kwokfast._core import pod_key
from kwokfast.clock import Clock
from kwokfast.kube.client import Client
from kwokfast.kube.informer import Handler, ObjectSink
from kwokfast.kube.objects.types import Object
from kwokfast.kube.reflector import Reflector
from kwokfast.study.play.jumps import JumpCheck
from kwokfast.study.play.lineage import Lineage
from kwokfast.study.play.nodes import NodeLog, SeenNode
from kwokfast.study.play.owners import PATHS, Owners
from kwokfast.study.play.participant import Participant
from kwokfast.study.play.pods import PodLog, SeenPod
from kwokfast.study.play.quiet import Quiet

# How long all must be still after a change, for the watches of every program to have brought it.
_AFTER_THE_KUBELET, _AFTER_THE_CONTROL_PLANE = 0.002, 0.025
# Where only the first step of the reaction will show that there is one.
_WITH_UNSCHEDULED_PODS, _AFTER_A_NODE = 0.05, 0.25


class Listeners(NamedTuple):
    """Those who follow the cluster through the observer. `PodLog` says what the first three get."""

    on_verdict: Callable[[SeenPod, bool], None]
    on_ended: Callable[[str], None]
    has_run_time: Callable[[Object], bool]
    on_pod: Handler
    on_node: Callable[[SeenNode], None]
    is_own_node: Callable[[str], bool]  # as opposed to one that a component has made


class Observer(Participant):
    def __init__(
        self,
        client: Client,
        clock: Clock,
        jumps: JumpCheck,
        quiet: Quiet,
        listeners: Listeners,
        own_schedulers: Collection[str],
    ) -> None:
        self.lineage, self.own_schedulers = Lineage(client), own_schedulers
        self._listeners, self.jumps, self.quiet = listeners, jumps, quiet
        self.unreadable: list[str] = []
        self.scheduling_changes = 0  # those after which a scheduler may try a pod again
        now, self._wait = clock.now, quiet.on_change
        self.pods = PodLog(now, self._on_change, *listeners[:3], jumps, own_schedulers)
        self.owners = Owners(self.pods, now, self._on_change, jumps)
        self.nodes = NodeLog(now, self._on_node_change)
        self._foreign_nodes: set[str] = set()
        self._made_at = -1.0  # how far ahead the clock was when the last of them came
        self.awaited: dict[str, int] = {}

        def watch(kind: str, path: str, handle: Handler) -> Reflector:
            return Reflector(
                client, path, ObjectSink(handle, self.unreadable.append, {"kind": kind})
            )

        self._reflectors = {
            "Pod": watch("Pod", "/api/v1/pods", self._on_pod),
            "Node": watch("Node", "/api/v1/nodes", self.nodes.on_node),
        } | {kind: watch(kind, path, self._on_owner) for kind, path in PATHS.items()}

    def await_version(self, kind: str, version: int, api_version: str = "") -> None:
        """A custom kind may have the name of a built-in one, as Volcano's Job has."""
        self.scheduling_changes += 1
        if is_watched := kind in self._reflectors and "." not in api_version:
            self.awaited[kind] = max(version, self.awaited.get(kind, 0))
        self._wait(_AFTER_THE_CONTROL_PLANE if is_watched else _AFTER_A_NODE)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            for reflector in self._reflectors.values():
                group.create_task(reflector.run())

    async def wait_until_ready(self) -> None:
        for reflector in self._reflectors.values():
            await reflector.synced.wait()

    def version_of(self, kind: str) -> int:
        return int(self._reflectors[kind].version or 0)

    def is_in_motion(self) -> bool:
        is_behind = any(self.version_of(kind) < version for kind, version in self.awaited.items())
        return is_behind or not self.quiet.is_over()

    def _on_pod(self, uid: str, pod: Object | None) -> None:
        if (
            pod
            and (owners := pod["metadata"].get("ownerReferences"))
            and (pod_key(uid) not in self.pods.pods or "deletionTimestamp" in pod["metadata"])
        ):
            self.quiet.on_write_by(owners[0]["kind"])
        if pod and pod_key(uid) not in self.pods.pods:
            self.lineage.on_object(pod, is_pod=True)
        self.pods.on_pod(uid, pod)
        self._listeners.on_pod(uid, pod)

    def _on_owner(self, uid: str, resource: Object | None) -> None:
        if resource:
            self.quiet.on_write_by(resource["kind"])
            self.lineage.on_object(resource)
        self.owners.on_object(uid, resource)

    def _on_node_change(self, node: SeenNode) -> None:
        self._listeners.on_node(node)
        if not self._listeners.is_own_node(node.name) and node.uid not in self._foreign_nodes:
            self._foreign_nodes.add(node.uid)
            self._made_at = self.jumps.ahead
            self.jumps.on_placement("a node was made")
        elif self._made_at == self.jumps.ahead:
            self.jumps.on_cause()  # the new node's own changes are no excuse for its lateness
        else:
            self.jumps.on_node_change()
        self.scheduling_changes += 1
        self._wait(_AFTER_A_NODE)

    def _on_change(self, by_control_plane: bool) -> None:
        self.scheduling_changes += by_control_plane
        if by_control_plane and self.pods.unbound:
            self._wait(_WITH_UNSCHEDULED_PODS)
        else:
            self._wait(_AFTER_THE_CONTROL_PLANE if by_control_plane else _AFTER_THE_KUBELET)
