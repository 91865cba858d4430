"""Nodes with the pods that they have or are promised, and kube-scheduler's filters over them."""

from collections import Counter
from collections.abc import Callable, Iterable

from kwokfast.kube.objects.types import Object
from kwokfast.kubelet import Demand, Offer, rejection
from kwokfast.study.play.fit.needs import Affinity, PodNeeds, SpreadRule
from kwokfast.study.play.fit.volumes import NodeTerms, Volumes

_NOTHING = Demand(Counter(), Counter())

Test = Callable[["Room"], bool]


class Room:
    """One node. Pods on one that is not `is_open` still count as their neighbours' neighbours."""

    def __init__(self, offer: Offer, *, is_open: bool = True) -> None:
        self.offer, self.is_open = offer, is_open
        self.taken, self.pods = Demand(Counter(), Counter()), list[PodNeeds]()

    def add(self, pod: PodNeeds) -> None:
        self.taken.resources.update(pod.demand.resources)
        self.taken.ports.update(pod.demand.ports)
        self.pods.append(pod)

    def remove(self, pod: PodNeeds) -> None:
        self.taken.resources.subtract(pod.demand.resources)
        self.taken.ports.subtract(pod.demand.ports)
        self.pods.remove(pod)

    def has_room_for(self, pod: PodNeeds) -> bool:
        """By the node alone: its resources, labels, taints and ports."""
        asked = (name for name, amount in pod.demand.resources.items() if amount)
        has_all = all(name in self.offer.resources for name in asked)
        return has_all and not rejection(pod.spec, pod.demand, self.taken, self.offer)

    def add_daemons(self, daemons: Iterable[PodNeeds]) -> "Room":
        for daemon in daemons:
            if self.has_room_for(daemon):
                self.add(daemon)
        return self


class Fleet:
    def __init__(self, rooms: Iterable[Room], volumes: Volumes) -> None:
        self.rooms, self._volumes = {room.offer.name: room for room in rooms}, volumes
        # The pods that keep others away.
        self._shunning = {
            pod: room for room in self.rooms.values() for pod in room.pods if pod.apart
        }

    def place(self, pod: PodNeeds, room: Room) -> None:
        """The room may be a new one."""
        self.rooms[room.offer.name] = room
        room.add(pod)
        if pod.apart:
            self._shunning[pod] = room

    def take_out(self, pod: PodNeeds, room: Room) -> None:
        room.remove(pod)
        self._shunning.pop(pod, None)

    def minds_neighbours(self, pod: PodNeeds) -> bool:
        """If it does not, a room that it does not fit can never come to fit it by filling up."""
        return bool(pod.together or pod.apart or pod.spread or self._shunning)

    def test_for(self, pod: PodNeeds) -> Test:
        """Return whether it would fit a room, which may be a new one, as the fleet is now."""
        if (limits := self._volumes.limits_of(pod)) is None:
            return lambda _: False
        tests = [
            *map(_reaching, limits),
            *(self._spreading(pod, spread) for spread in pod.spread),
            *([self._together(pod)] if pod.together else ()),
            self._apart(pod),
        ]
        return lambda room: (
            room.is_open and room.has_room_for(pod) and all(it(room) for it in tests)
        )

    def _domains_with(self, affinity: Affinity) -> set[str]:
        selector, key = affinity
        return {
            room.offer.labels[key]
            for room in self.rooms.values()
            if key in room.offer.labels and any(map(selector.picks, room.pods))
        }

    def _apart(self, pod: PodNeeds) -> Test:
        shunned = {
            (it.topology_key, domain) for it in pod.apart for domain in self._domains_with(it)
        }
        for other, room in self._shunning.items():
            for selector, key in other.apart:
                if key in room.offer.labels and selector.picks(pod):
                    shunned.add((key, room.offer.labels[key]))
        return lambda room: not shunned or shunned.isdisjoint(room.offer.labels.items())

    def _together(self, pod: PodNeeds) -> Test:
        wanted = [(it.topology_key, self._domains_with(it)) for it in pod.together]
        # The first of a kind that seeks its own kind may go anywhere.
        if not any(found for _, found in wanted) and all(it.pods.picks(pod) for it in pod.together):
            return lambda room: all(key in room.offer.labels for key, _ in wanted)
        return lambda room: all(room.offer.labels.get(key) in found for key, found in wanted)

    def _spreading(self, pod: PodNeeds, spread: SpreadRule) -> Test:
        counts, key = dict[str, int](), spread.topology_key
        for room in self.rooms.values():
            offer = room.offer if spread.minds_taints else room.offer._replace(taints=[])
            has_keys = all(other.topology_key in offer.labels for other in pod.spread)
            if has_keys and not rejection(spread.counted_nodes, _NOTHING, _NOTHING, offer):
                domain = offer.labels[key]
                staying = (other for other in room.pods if not other.is_leaving)
                counts[domain] = counts.get(domain, 0) + sum(map(spread.pods.picks, staying))
        least = min(counts.values(), default=0) if len(counts) >= spread.min_domains else 0
        most = least + spread.max_skew - (1 if spread.pods.picks(pod) else 0)
        return lambda room: (
            key in room.offer.labels and counts.get(room.offer.labels[key], 0) <= most
        )


def _reaching(terms: NodeTerms) -> Test:
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    spec: Object = {"affinity": {"nodeAffinity": required}}
    return lambda room: not rejection(spec, _NOTHING, _NOTHING, room.offer._replace(taints=[]))
