"""Which pods are on which nodes just now, and which have found none."""

from dataclasses import dataclass

from kwokfast.cluster.populate.templates import GROUP_LABEL, ObjectTemplate
from kwokfast.kube.objects.accessors import conditions_by_type, is_terminal
from kwokfast.kube.objects.types import Object
from kwokfast.kubelet import Offer, offer_of
from kwokfast.study.design.plan import PlannedNodeGroup
from kwokfast.study.play.changes import NodeChange, PodChange, StorageChange
from kwokfast.study.play.fit.fleet import Fleet, Room
from kwokfast.study.play.fit.needs import PodNeeds, needs_of
from kwokfast.study.play.fit.volumes import Volumes
from kwokfast.study.play.record.nodes import NodeLog, SeenNode

LONGEST_START = 900.0  # cluster-autoscaler's


@dataclass(slots=True)
class LivePod:
    uid: str
    name: str
    needs: PodNeeds
    node: str = ""  # or the one that it has preempted others on
    is_unschedulable: bool = False


@dataclass(slots=True)
class LiveNode:
    seen: SeenNode
    resource: Object
    group: PlannedNodeGroup | None
    offer: Offer  # once it has been set up

    def has_failed_to_start(self, now: float) -> bool:
        """Whether an autoscaler has stopped counting on a node that was down from its creation."""
        seen = self.seen
        return seen.is_down and seen.booted is None and now >= seen.created + LONGEST_START


class Layout:
    def __init__(self, groups: list[PlannedNodeGroup], nodes: NodeLog) -> None:
        self._groups, self._log = {group.name: group for group in groups}, nodes
        self.pods: dict[str, LivePod] = {}  # by uid
        self.nodes: dict[str, LiveNode] = {}  # by uid
        self.volumes = Volumes()
        self.daemons: dict[str, PodNeeds] = {}  # the pod of each DaemonSet, by that one's uid
        self.version = 0  # rises with each change that can matter to an autoscaler

    def on_pod(self, change: PodChange) -> None:
        if (pod := change.resource) is None or is_terminal(pod):
            if self.pods.pop(change.uid, None):
                self.version += 1
            return
        if (live := self.pods.get(change.uid)) is None:
            live = self.pods[change.uid] = LivePod(
                change.uid, pod["metadata"]["name"], needs_of(pod)
            )
        status, before = pod.get("status") or {}, (live.node, live.is_unschedulable)
        live.node = pod["spec"].get("nodeName") or status.get("nominatedNodeName", "")
        verdict = conditions_by_type(status).get("PodScheduled", {}).get("reason")
        is_leaving = "deletionTimestamp" in pod["metadata"]
        live.is_unschedulable = verdict == "Unschedulable" and not (live.node or is_leaving)
        if (live.node, live.is_unschedulable) != before or is_leaving != live.needs.is_leaving:
            live.needs = needs_of(pod)  # a queue may have added to it while it was gated
            self.version += 1

    def on_node(self, change: NodeChange) -> None:
        self.version += 1
        if (node := change.resource) is None:
            self.nodes.pop(change.uid, None)
            return
        seen, labels = self._log.present[change.uid], node["metadata"].get("labels") or {}
        group, offer = self._groups.get(labels.get(GROUP_LABEL, "")), _offer(node)
        if seen.set_up is None and group:
            planned = planned_offer(group, 0)
            offer = offer._replace(resources=planned.resources, taints=planned.taints)
        self.nodes[change.uid] = LiveNode(seen, node, group, offer)

    def on_storage(self, change: StorageChange) -> None:
        self.version += 1
        self.volumes.note(change.uid, change.resource)

    def unschedulable(self) -> list[LivePod]:
        return [pod for pod in self.pods.values() if pod.is_unschedulable]

    def fleet(self, now: float) -> Fleet:
        """A node that is still starting counts as it will be, with its DaemonSets' pods."""
        rooms, starting = dict[str, Room](), set[str]()
        for uid, node in self.nodes.items():
            name = node.seen.name
            is_starting = node.seen.set_up is None and not node.has_failed_to_start(now)
            is_open = (is_starting or uid in self._log.ready) and not node.resource["spec"].get(
                "unschedulable"
            )
            rooms[name] = Room(node.offer, is_open=is_open)
            if is_starting:
                starting.add(name)
                rooms[name].add_daemons(self.daemons.values())
        for pod in self.pods.values():
            is_counted = pod.needs.is_expendable or (pod.needs.is_daemon and pod.node in starting)
            if pod.node in rooms and not is_counted:
                rooms[pod.node].add(pod.needs)
        return Fleet(rooms.values(), self.volumes)

    def new_room(self, group: PlannedNodeGroup, index: int) -> Room:
        return Room(planned_offer(group, index)).add_daemons(self.daemons.values())


def planned_node(group: PlannedNodeGroup, index: int) -> Object:
    """Return a node as it is bought, with none of the images that its template may list."""
    node = ObjectTemplate(group.template, group.zones).render(group.name, index)
    node["status"].pop("images", None)
    return node


def planned_offer(group: PlannedNodeGroup, index: int) -> Offer:
    offer = _offer(planned_node(group, index))
    return offer._replace(
        taints=[it for it in offer.taints if it["key"] not in group.startup_taints]
    )


def _offer(node: Object) -> Offer:
    taints = [it for it in node["spec"].get("taints") or () if it["effect"] != "PreferNoSchedule"]
    return offer_of(node)._replace(taints=taints)
