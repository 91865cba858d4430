"""Which nodes to buy for pods that have none, as cluster-autoscaler would choose them."""

from collections.abc import Callable, Iterable, Sequence

from kwokfast.study.design.plan import PlannedNodeGroup
from kwokfast.study.play.fit.fleet import Fleet, Room
from kwokfast.study.play.fit.needs import PodNeeds

# Yields the next node that a group could add in each of its zones, the preferred one first.
NextRooms = Callable[[PlannedNodeGroup], Iterable[Room]]


def promise_rooms(fleet: Fleet, pods: Iterable[PodNeeds]) -> dict[PodNeeds, Room]:
    """Place those that fit a node that is there or on its way, the highest priority first."""
    packing = _Packing(fleet, list(fleet.rooms.values()))
    ordered = sorted(pods, key=lambda pod: -pod.priority)
    return {pod: room for pod in ordered if (room := packing.place(pod, lambda: ()))}


def buy_rooms(
    fleet: Fleet,
    pods: Iterable[PodNeeds],
    by_price: Sequence[PlannedNodeGroup],
    next_rooms: NextRooms,
) -> None:
    """Add nodes to the fleet. The cheapest group takes all that it can, and then the next one.

    One group's nodes can make room in another's, as when pods are spread over zones.
    """
    left = sorted(
        pods, key=lambda pod: (-pod.demand.resources["cpu"], -pod.demand.resources["memory"])
    )
    before = len(left) + 1
    while 0 < len(left) < before:
        before = len(left)
        for group in by_price:
            packing = _Packing(fleet, [])
            rest = [pod for pod in left if not packing.place(pod, lambda: next_rooms(group))]  # noqa: B023
            if len(rest) < len(left):
                promised = promise_rooms(fleet, rest)
                left = [pod for pod in rest if pod not in promised]
                break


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
