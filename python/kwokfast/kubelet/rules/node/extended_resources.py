"""Keeps an extended resource's allocatable amount in step with its capacity, as a kubelet does.

A node may be made with the two apart, as by Karpenter, and they then stay apart. Only a change of
capacity is followed, so both amounts are noted on the node as they were last seen.
"""

from kwokfast.config.kinds.node_groups import is_extended
from kwokfast.kube.objects.accessors import annotations
from kwokfast.kube.objects.types import Object

NOTED = "kwokfast.io/extended-resources"


def follow_capacity(node: Object) -> tuple[Object, str]:
    """Return the changes to allocatable, with None for a removal, and the note for the result."""
    status, note = node.get("status") or {}, annotations(node).get(NOTED, "")
    capacity, allocatable = status.get("capacity") or {}, status.get("allocatable") or {}
    noted = dict(entry.partition("=")[::2] for entry in note.split(","))
    changes: Object = {}
    entries = []
    for name in sorted(name for name in capacity | allocatable if is_extended(name)):
        whole, usable = capacity.get(name), allocatable.get(name)
        whole_before, _, usable_before = noted.get(name, "").partition("/")
        if name in noted and whole != whole_before and (whole is None or usable == usable_before):
            changes[name] = usable = whole
        if whole or usable:
            entries.append(f"{name}={whole or usable}/{usable or whole}")
    return changes, ",".join(entries)
