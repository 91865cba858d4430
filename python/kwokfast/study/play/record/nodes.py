"""Follows every node through its life: its creation, its boot, its set-up and its end."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from kwokfast.cluster.populate.templates import GPU
from kwokfast.config.annotations import DOWN, SHUTDOWN, STATE
from kwokfast.kube.objects.accessors import annotations, is_ready
from kwokfast.kube.objects.notes import startup_note
from kwokfast.kube.objects.resources import amount_of
from kwokfast.kube.objects.types import Object
from kwokfast.study.figures.stretches import stretches
from kwokfast.study.play.changes import NodeChange

NOT_READY_TAINTS = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")


@dataclass(slots=True)
class SeenNode:
    uid: str
    name: str
    labels: dict[str, str]
    created: float
    gpus: int = 0
    booted: float | None = None  # it was Ready, and the node controller had opened it
    set_up: float | None = None
    deleted: float | None = None
    outages: list[float] = field(default_factory=list)  # when it went down, came back, and so on
    cordons: list[float] = field(default_factory=list)  # likewise

    @property
    def is_down(self) -> bool:
        return len(self.outages) % 2 == 1

    def down_stretches(self) -> Iterator[tuple[float, float]]:
        """Yield those in which nothing ran on it, with the one after its deletion."""
        yield from stretches(self.outages)
        if self.deleted is not None:
            yield self.deleted, math.inf


class NodeLog:
    def __init__(self) -> None:
        self.present: dict[str, SeenNode] = {}  # by uid
        self.by_name: defaultdict[str, list[SeenNode]] = defaultdict(list)  # all that ever were
        self.ready: set[str] = set()
        # Those that are Ready, but still tainted, each with the taints that it is to keep.
        self.closed: dict[str, list[Object]] = {}
        self.fallen: set[str] = set()  # the names of those that were Ready and then were not

    def on_change(self, change: NodeChange) -> None:
        uid, node, now = change.uid, change.resource, change.at
        self.closed.pop(uid, None)
        if node is None:
            self.ready.discard(uid)
            if gone := self.present.pop(uid, None):
                gone.deleted = now
            return
        metadata = node["metadata"]
        if (seen := self.present.get(uid)) is None:
            seen = self.present[uid] = SeenNode(
                uid, metadata["name"], metadata.get("labels", {}), now
            )
            self.by_name[seen.name].append(seen)
        seen.labels = metadata.get("labels", {})
        if seen.is_down != (annotations(node).get(STATE) in (DOWN, SHUTDOWN)):
            seen.outages.append(now)
        if len(seen.cordons) % 2 != bool(node["spec"].get("unschedulable")):
            seen.cordons.append(now)
        allocatable, note = node["status"].get("allocatable") or {}, startup_note(node)
        held_back = note.resources.get(GPU, ("0", "0"))[1] if note else "0"
        seen.gpus = max(seen.gpus, amount_of(GPU, allocatable.get(GPU, held_back)))
        ready, taints = is_ready(node), node["spec"].get("taints") or []
        effects = {taint["effect"] for taint in taints if taint["key"] in NOT_READY_TAINTS}
        if note and note.ready_at:
            # A copy of a node is created Ready, and only then begins to boot.
            seen.booted = seen.set_up = None
        elif uid in self.ready and not ready:
            self.fallen.add(seen.name)
        # The NoExecute taint stays until the node controller's next pass, but pods tolerate it.
        if ready and "NoSchedule" not in effects and seen.booted is None:
            seen.booted = now
        if note and note.waits_for:
            seen.set_up = None
        elif seen.booted is not None and seen.set_up is None:
            seen.set_up = now
        (self.ready.add if ready else self.ready.discard)(uid)
        if ready and effects:
            self.closed[uid] = [taint for taint in taints if taint["key"] not in NOT_READY_TAINTS]

    def named(self, name: str, at: float) -> SeenNode | None:
        """Return the node that had this name at that time."""
        namesakes = self.by_name.get(name, ())
        return next((it for it in namesakes if it.deleted is None or it.deleted >= at), None)
