"""Groups a cluster's nodes, and sees to it that every pod which ran can run again."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from kwokfast.study.record.cluster import Amounts, RecordedNode, RecordedPod

GONE = "gone"
_LEAST_ROOM = {"cpu": 1000, "memory": 1 << 30, "pods": 110}


class RecordedGroup(NamedTuple):
    name: str
    room: Amounts
    disk: int
    nodes: list[str]
    is_tight: bool  # a scheduler that chose otherwise could leave one of its pods without a node


class Placement(NamedTuple):
    groups: list[RecordedGroup]
    pods: list[RecordedPod]
    unfit: int  # the pods that are left out, as their nodes cannot have held them too


def place(nodes: Mapping[str, RecordedNode], pods: Iterable[RecordedPod]) -> Placement:
    by_node, shapes = defaultdict(list), defaultdict(list)
    for pod in sorted(pods, key=lambda pod: pod.created):
        by_node[pod.node].append(pod)
    for name, node in nodes.items():
        # Nodes of one type differ by a few pages of memory and disk.
        sizes = {it: round(node.room.get(it, 0) / 2**30) for it in ("memory", "ephemeral-storage")}
        shapes[node.pool, tuple(sorted((dict(node.room) | sizes).items()))].append(name)
    groups, kept = [], []
    for shape, name in unique_names({it: it[0] or "node" for it in shapes}, [GONE]).items():
        members = shapes[shape]
        room, own = _most(nodes[it].room for it in members), []
        for member in members:
            own += _those_that_fit(by_node[member], room)
        disk = max(nodes[it].disk for it in members)
        groups.append(RecordedGroup(name, room, disk, members, _is_tight(own, room, len(members))))
        kept += own
    if gone := [name for name in by_node if name not in nodes]:
        room = _most([_LEAST_ROOM, *(_peak(by_node[name]) for name in gone)])
        groups.append(RecordedGroup(GONE, room, 0, gone, is_tight=True))
        kept += [pod for name in gone for pod in by_node[name]]
    unfit = sum(map(len, by_node.values())) - len(kept)
    return Placement(groups, sorted(kept, key=lambda pod: pod.created), unfit)


def unique_names(wishes: dict[Any, str], taken: Iterable[str] = ()) -> dict[Any, str]:
    names, used = {}, set(taken)
    for key, wish in wishes.items():
        stem = re.sub(r"[^a-z0-9]+", "-", wish.lower())[:40].strip("-") or "unnamed"
        numbered = (f"{stem}-v{number}" for number in range(2, len(used) + 3))
        names[key] = next(it for it in (stem, *numbered) if it not in used)
        used.add(names[key])
    return names


def _demand(pod: RecordedPod) -> Counter[str]:
    return Counter({**pod.requests, "pods": 1})


def _most(all_amounts: Iterable[Amounts]) -> Amounts:
    most = Counter[str]()
    for amounts in all_amounts:
        most |= Counter(amounts)
    return most


def _those_that_fit(pods: list[RecordedPod], room: Amounts) -> list[RecordedPod]:
    """An older dump shows pods as running that have gone since, so the newest go first."""
    taken, kept = Counter[str](), []
    for pod in reversed(pods):
        wanted = _demand(pod) + taken if pod.duration is None else _demand(pod)
        if all(amount <= room.get(name, 0) for name, amount in wanted.items()):
            kept.append(pod)
            taken = wanted if pod.duration is None else taken
    return kept


def _peak(pods: list[RecordedPod]) -> Amounts:
    ends = (math.inf if it.duration is None else it.created + it.duration for it in pods)
    changes = [(it.created, False, it) for it in pods]
    changes += [(end, True, it) for end, it in zip(ends, pods, strict=True)]
    taken, peak = Counter[str](), Counter[str]()
    for _, is_end, pod in sorted(changes, key=lambda change: change[:2]):
        taken = taken - _demand(pod) if is_end else taken + _demand(pod)
        peak |= taken
    return peak


def _is_tight(pods: list[RecordedPod], room: Amounts, nodes: int) -> bool:
    """Pods that never end could shut one out for good only by blocking every node at once."""
    if nodes == 1:
        return False
    lasting = Counter[str]()
    for pod in pods:
        lasting.update(_demand(pod) if pod.duration is None else ())
    for requests in {id(pod.requests): pod.requests for pod in pods}.values():
        wanted = {**requests, "pods": 1}
        if sum(lasting[it] // (room[it] - amount + 1) for it, amount in wanted.items()) >= nodes:
            return True
    return False
