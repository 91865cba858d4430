"""A new node's start: its boot, and then what it holds back until certain pods are Ready on it.

The node's own note says how far it has come, so a restart of kwokfast goes on from there.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from kwokfast.config.kinds.node_groups import SetupStep, Taint
from kwokfast.kube.objects.accessors import NOT_YET_READY, conditions_by_type
from kwokfast.kube.objects.notes import StartupNote, note_text, startup_note
from kwokfast.kube.objects.types import Object
from kwokfast.timestamps import parse_stamp

_AMOUNTS = ("capacity", "allocatable")


class StartupPlan(NamedTuple):
    amounts: dict[str, dict[str, str | None]]  # changes to capacity and allocatable
    note: str  # empty if it stays as it is
    taints: list[Object] | None  # all of them, if they change

    def applied_to(self, node: Object) -> Object:
        status = dict(node.get("status") or {})
        for part, changes in self.amounts.items():
            merged = (status.get(part) or {}) | changes
            status[part] = {name: amount for name, amount in merged.items() if amount}
        return node | {"status": status}


NOTHING_TO_START = StartupPlan({}, "", None)


def has_never_reported(ready: Object) -> bool:
    if ready.get("reason") == "NodeStatusNeverUpdated":
        return True
    return ready.get("status") != "True" and not ready.get("lastHeartbeatTime")


def is_booting(node: Object) -> bool:
    """Whether the node has yet to be shown as Ready for the first time."""
    note = _own_note(node)
    return bool(note.ready_at) if note else _is_new(node)


def created_at(node: Object, seen_at: float) -> float:
    """A node is seen as it is created, unless kwokfast was away. The stamp is cut to the second."""
    stamp = parse_stamp(node["metadata"].get("creationTimestamp"))
    return seen_at - max(seen_at - stamp - 1, 0) if stamp else seen_at


def steps_left(node: Object, steps: Sequence[SetupStep]) -> list[SetupStep]:
    if note := _own_note(node):
        # A step whose selector has changed is known by what it holds back.
        held = set[str]()
        if set(note.waits_for) - {step.title for step in steps}:
            held = {*note.resources, *(each["key"] for each in _taints_of(node))}
        return [
            step
            for step in steps
            if step.title in note.waits_for
            or any(name in held for name in (*step.resources, *_keys_of([step])))
        ]
    if not _is_new(node):
        return []
    has = _amounts(node).keys()
    return [step for step in steps if step.taints or has & set(step.resources)]


def plan_startup(
    node: Object, steps: Sequence[SetupStep], ready_at: str, ready_pods: Collection[str]
) -> StartupPlan:
    """`ready_at` is set while it boots. `ready_pods` has the selectors that a Ready pod matches."""
    before, status = _own_note(node), node.get("status") or {}
    if before is None and not _is_new(node):
        return NOTHING_TO_START
    left = steps_left(node, steps)
    waiting = [step for step in left if ready_at or step.title not in ready_pods]
    names = {name for step in waiting for name in step.resources}
    amounts, copied = _amounts(node), startup_note(node)
    changes: dict[str, dict[str, str | None]] = {}
    for position, part in enumerate(_AMOUNTS):
        shown = status.get(part) or {}
        released = (copied.resources.keys() if copied else set()) - names - shown.keys()
        own: dict[str, str | None] = dict.fromkeys(names & shown.keys())
        if own := own | {name: amounts[name][position] for name in released}:
            changes[part] = own
    note = StartupNote(
        node["metadata"]["uid"],
        # The time is only for people to read, and a restart would move it by a fraction.
        ready_at and ((before and before.ready_at) or ready_at),
        tuple(step.title for step in waiting),
        {name: amounts[name] for name in names & amounts.keys()},
        tuple(_keys_of(waiting)),
    )
    text = "" if note == before else note_text(note)
    ours = {*_keys_of(left), *(copied.taints if copied else ())}
    return StartupPlan(changes, text, _taints(node, ours, waiting))


def _keys_of(steps: Sequence[SetupStep]) -> list[str]:
    return sorted({taint.key for step in steps for taint in step.taints})


def _taints_of(node: Object) -> list[Object]:
    return (node.get("spec") or {}).get("taints") or []


def _taints(node: Object, ours: set[str], waiting: list[SetupStep]) -> list[Object] | None:
    """A taint that the node was created with stays as it was made, whatever its value."""
    shown = _taints_of(node)
    wanted: dict[str, Taint] = {it.key: it for step in waiting for it in step.taints}
    lifted = ours - wanted.keys()
    taints = [each for each in shown if each["key"] not in lifted]
    has = {each["key"] for each in shown}
    taints += [taint._asdict() for key, taint in wanted.items() if key not in has]
    return None if taints == shown else taints


def _amounts(node: Object) -> dict[str, tuple[str, str]]:
    """Return the capacity and the allocatable amount of each resource, held back or not."""
    status, note = node.get("status") or {}, startup_note(node)
    whole, usable = (status.get(part) or {} for part in _AMOUNTS)
    shown = {name: ((usable | whole)[name], (whole | usable)[name]) for name in whole | usable}
    return (note.resources if note else {}) | shown


def _own_note(node: Object) -> StartupNote | None:
    note = startup_note(node)
    return note if note and note.uid == node["metadata"]["uid"] else None


def _is_new(node: Object) -> bool:
    ready = conditions_by_type(node.get("status") or {}).get("Ready", {})
    if has_never_reported(ready) or ready.get("message") == NOT_YET_READY["message"]:
        return True
    return has_a_copied_heartbeat(node)


def has_a_copied_heartbeat(node: Object) -> bool:
    """An autoscaler may copy a node whole, with a heartbeat from before the copy was made."""
    ready = conditions_by_type(node.get("status") or {}).get("Ready", {})
    created = parse_stamp(node["metadata"].get("creationTimestamp"))
    return parse_stamp(ready.get("lastHeartbeatTime")) < created
