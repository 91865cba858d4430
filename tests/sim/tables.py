"""Finds every table that a controller holds, so that a new one is checked without being named."""

from collections import deque

from kwokfast.kubelet.controller.dispatch import Handlers

# Bounded by something other than the cluster's objects.
_LASTING = {
    "SharedParts.config", "Stats.write_latency", "Stats.pull_phases", "Parts.once_nodes_synced",
    "Parts.once_pods_synced", "WorkerPool.queues", "WorkerPool._idle",
    "EventRecorder._per_object",  # nodes, and pods that went during a write; 4,096 at most
    "EventRecorder._paid_off_at",  # the nodes of the last burst
    "AddressBook._freed", "AddressBook._sizes", "AddressBook._shares",  # one for each full range
    "StaticPods._manifests", "StaticPods._validated", "PodIps._default_ranges",
    "Shapes._shapes", "Shapes._seen_once", "FastWriter._workloads",  # 4,096 at most
    "References._needed", "References._is_watched", "StageScope._lifecycles",  # one for each kind
    "Access._rules", "Access._kinds",  # one for each kind
    "StoreSink.before_list", "StoreSink.after_list",
    "Election._seen",  # one for each shard
    "KubeletApi.routes", "Logs.routes", "Reflector._query", "StageAssigner._others", "Discovery._found",
    "StageRunner._lifecycle", "UsageKeeper._source", "UsageMeter.source",
    "Timers._heap",  # stale deadlines, each until its time
}  # fmt: skip
_OPAQUE = (
    "kwokfast.config",
    "kwokfast.clock",
    "kwokfast.timestamps",
    "kwokfast.followed_clock",
    "kwokfast.histogram",
    "kwokfast.kube.client",
    "kwokfast._core",
)


def filled_tables(parts):
    """Return the size of each table that is not empty, by its path."""
    filled, seen = {}, set()

    def visit(value, path, lasting=False):
        value = getattr(value, "__self__", value)
        if id(value) in seen:
            return
        seen.add(id(value))
        module = type(value).__module__
        for cell in getattr(value, "__closure__", None) or ():
            visit(cell.cell_contents, f"{path}.{type(cell.cell_contents).__name__}")
        if module.startswith("kwokfast") and not isinstance(value, dict):
            if not module.startswith(_OPAQUE):
                for name, member in _members(value):
                    owners = {f"{kind.__name__}.{name}" for kind in type(value).__mro__}
                    holds_parts = name in ("queues", "once_nodes_synced") or isinstance(
                        value, Handlers
                    )
                    if holds_parts or not owners & _LASTING:
                        visit(member, f"{path}.{name}", holds_parts)
        elif isinstance(value, dict | set | list | deque):
            if value and not lasting:
                filled[path] = len(value)
            for number, member in enumerate(value if lasting else ()):
                visit(member, f"{path}[{getattr(member, 'name', number)}]")

    visit(parts, "parts")
    counts = parts.shared.store.counts() | {
        "pulls": parts.shared.store.pulls_under_way(),
        "names": 0,
    }
    return filled | {f"store.{name}": count for name, count in counts.items() if count}


def _members(value):
    names = [*getattr(value, "_fields", ()), *getattr(value, "__dict__", ())]
    names += [name for kind in type(value).__mro__ for name in getattr(kind, "__slots__", ())]
    return [(name, getattr(value, name)) for name in names if not name.startswith("__")]
