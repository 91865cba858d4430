"""Which nodes to buy for pods that have none, as cluster-autoscaler would choose them."""

import functools
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from kwokfast.cluster.populate.templates import GROUP_LABEL
from kwokfast.study.design.plan import PlannedNodeGroup
from kwokfast.study.play.fit.fleet import Fleet, Room
from kwokfast.study.play.fit.needs import PodNeeds

# Returns a new node of a group, in the zone at that position. Each has a name of its own.
NewRoom = Callable[[PlannedNodeGroup, int], Room]


def promise_rooms(fleet: Fleet, pods: Iterable[PodNeeds]) -> dict[PodNeeds, Room]:
    """Place those that fit a node that is there or on its way, the highest priority first."""
    packing = _Packing(fleet, list(fleet.rooms.values()))
    ordered = sorted(pods, key=lambda pod: -pod.priority)
    return {pod: room for pod in ordered if (room := packing.place(pod, lambda: ()))}


def choose_purchase(
    fleet: Fleet,
    pods: Iterable[PodNeeds],
    by_price: Sequence[PlannedNodeGroup],
    new_room: NewRoom,
    zones_of: Callable[[PlannedNodeGroup], Iterable[int]],
) -> list[tuple[PlannedNodeGroup, int]]:
    """Return the group and the zone of each node that one scan buys.

    It takes the cheapest group that any of the pods fits. The nodes are counted in one zone, and
    then dealt out over all the zones that would do as well. `zones_of` gives those in which
    a group may grow, in the order that settles a tie.
    """
    ordered = sorted(
        pods, key=lambda pod: (-pod.demand.resources["cpu"], -pod.demand.resources["memory"])
    )
    tests = {pod: fleet.test_for(pod) for pod in ordered}
    for group in by_price:
        sizes, free = zone_sizes(fleet, group), free_places(fleet, group)
        free = {zone: free[zone] for zone in zones_of(group) if zone in free}
        fitting = {
            zone: [pod for pod in ordered if tests[pod](room)]
            for zone in free
            for room in [new_room(group, zone)]
        }
        if (first := min(filter(fitting.get, free), key=sizes.__getitem__, default=None)) is None:
            continue
        similar = {zone: free[zone] for zone in free if set(fitting[first]) <= set(fitting[zone])}
        count = _pack(
            fleet, fitting[first], functools.partial(new_room, group, first), sum(similar.values())
        )
        places = sorted(
            (sizes[zone] + more, zone != first, rank, zone)
            for rank, zone in enumerate(similar)
            for more in range(min(similar[zone], count))
        )
        return [(group, zone) for *_, zone in places[:count]]
    return []


def zone_sizes(fleet: Fleet, group: PlannedNodeGroup) -> Counter[int]:
    labels = (room.offer.labels for room in fleet.rooms.values())
    return Counter(group.zone_of(own) for own in labels if own.get(GROUP_LABEL) == group.name)


def free_places(fleet: Fleet, group: PlannedNodeGroup) -> dict[int, int]:
    """Return by how many nodes each of its zones can still grow, if by any."""
    sizes, zones = zone_sizes(fleet, group), range(len(group.zones) or 1)
    return +Counter({zone: group.share_of(group.most, zone) - sizes[zone] for zone in zones})


def _pack(fleet: Fleet, pods: list[PodNeeds], new_room: Callable[[], Room], most: int) -> int:
    """Return how many new nodes the pods fill. The fleet has them afterwards."""
    rooms: list[Room] = []
    packing = _Packing(fleet, rooms)
    for pod in pods:
        packing.place(pod, lambda: [new_room()] if len(rooms) < most else [])
    return len(rooms)


class _Packing:
    """Gives each pod the first of some rooms that it fits."""

    def __init__(self, fleet: Fleet, rooms: list[Room]) -> None:
        self._fleet, self._rooms = fleet, rooms
        self._full_before: dict[bytes, int] = {}  # no earlier room has anything for this shape
        self._unwanted: set[bytes] = set()  # no new room has anything for these

    def place(self, pod: PodNeeds, more: Callable[[], Iterable[Room]]) -> Room | None:
        if self._fleet.minds_neighbours(pod):
            self._full_before.pop(pod.shape, None)
            self._unwanted.discard(pod.shape)
        fits, rooms = self._fleet.test_for(pod), self._rooms
        turns = range(self._full_before.get(pod.shape, 0), len(rooms))
        at = next((turn for turn in turns if fits(rooms[turn])), len(rooms))
        if not pod.spread:  # which is no part of its shape
            self._full_before[pod.shape] = at
        if at == len(rooms):
            if pod.shape in self._unwanted or not (new := next(filter(fits, more()), None)):
                self._unwanted.update(() if pod.spread else [pod.shape])
                return None
            rooms.append(new)
        self._fleet.place(pod, rooms[at])
        return rooms[at]
