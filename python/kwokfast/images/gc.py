"""Runs image garbage collection on its period, and reports disks that stay too full."""

import asyncio
import time
from collections.abc import Callable

from kwokfast.config.units import format_size
from kwokfast.logs import warn_sparingly
from kwokfast.rules.objects import Event
from kwokfast.state.services import Services


async def collect_images(services: Services, collect: Callable[[], None]) -> None:
    """`collect` hands on the store's changes."""
    failing: set[str] = set()
    announces = services.settings.enable_events and not services.settings.images_only
    while True:
        await asyncio.sleep(services.settings.image_gc_period)
        services.store.advance(time.time())
        shortfalls = services.store.collect_images()
        collect()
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
        for name, wanted, freed in shortfalls if announces else ():
            message = (
                "Failed to garbage collect required amount of images. "
                f"Attempted to free {wanted} bytes, but only found {freed} bytes eligible to free."
            )
            reasons = ("FreeDiskSpaceFailed", "ImageGCFailed")[: 1 + (name in failing)]
            for reason in reasons if services.roster.place(name).up else ():
                services.events.record_for_node(name, Event("Warning", reason, message))
        failing = {name for name, _, _ in shortfalls}
