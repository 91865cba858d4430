"""Which nodes cluster-autoscaler would find unneeded."""

from collections.abc import Iterable

from kwokfast.cluster.populate.templates import GPU
from kwokfast.study.play.fit.fleet import Fleet, Room
from kwokfast.study.play.fit.needs import PodNeeds

_MOST_UTILISATION = 0.5


def unneeded_rooms(fleet: Fleet, candidates: Iterable[Room]) -> list[Room]:
    """Return those that are under half full, and whose pods all fit elsewhere. They are emptied."""
    unneeded = []
    for room in sorted(candidates, key=_utilisation):
        if _utilisation(room) < _MOST_UTILISATION and _empty(fleet, room):
            unneeded.append(room)
    return unneeded


def _utilisation(room: Room) -> float:
    has, taken = room.offer.resources, room.taken.resources
    counted = (GPU,) if has[GPU] else ("cpu", "memory")
    return max((taken[name] / has[name] for name in counted if has[name]), default=0.0)


def _empty(fleet: Fleet, room: Room) -> bool:
    """Move its pods and take it out of the fleet, or else change nothing."""
    pods = [pod for pod in room.pods if not (pod.is_daemon or pod.is_leaving)]
    if not all(pod.is_movable and not pod.beyond_the_model for pod in pods):
        return False
    del fleet.rooms[room.offer.name]
    moved: dict[PodNeeds, Room] = {}
    for pod in pods:
        fleet.take_out(pod, room)
    for pod in pods:
        fitting = filter(fleet.test_for(pod), fleet.rooms.values())
        # The fullest, so that a node which could go itself is not filled.
        if (other := max(fitting, key=_utilisation, default=None)) is None:
            for each, there in moved.items():
                fleet.take_out(each, there)
            for each in pods:
                fleet.place(each, room)
            return False
        fleet.place(pod, moved.setdefault(pod, other))
    return True
