"""Runs image garbage collection on its period, and reports disks that stay too full."""

from collections.abc import Callable

from kwokfast._core import Store
from kwokfast.clock import Clock
from kwokfast.config.units import format_size
from kwokfast.kubelet.rules.event import Event
from kwokfast.kubelet.state.node_table import NodeTable
from kwokfast.kubelet.work.events import EventRecorder
from kwokfast.logs import warn_sparingly


async def run_garbage_collection(
    period: float,
    store: Store,
    clock: Clock,
    nodes: NodeTable,
    events: EventRecorder | None,
    notify: Callable[[], None],
) -> None:
    """`notify` has the store's changes handed on. There are no `events` unless they are enabled."""
    failing: set[str] = set()
    while True:
        await clock.sleep(period)
        store.advance(clock.now())
        shortfalls = store.collect_images()
        notify()
        if shortfalls:
            name, wanted, freed = shortfalls[0]
            warn_sparingly(
                "collection",
                "cannot free enough of some disks, as their images are in use, pinned or new; "
                "raise --image-disk-capacity or the nodes' ephemeral-storage",
                nodes=len(shortfalls),
                node=name,
                short_by=format_size(wanted - freed),
            )
        for name, wanted, freed in shortfalls:
            message = (
                "Failed to garbage collect required amount of images. "
                f"Attempted to free {wanted} bytes, but only found {freed} bytes eligible to free."
            )
            reasons = ["FreeDiskSpaceFailed"]
            if name in failing:
                reasons.append("ImageGCFailed")
            if events and (node := nodes.nodes.get(name)) and node.up:
                for reason in reasons:
                    events.record_for_node(name, Event("Warning", reason, message))
        failing = {name for name, _, _ in shortfalls}
