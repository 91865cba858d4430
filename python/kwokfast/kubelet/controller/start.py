"""Starts the parts in order, and lets them send their last Events at a stop."""

import asyncio
import contextlib
import itertools
from typing import Any

from kwokfast.clock import pause
from kwokfast.kube.errors import ApiError
from kwokfast.kube.pacing import backoff
from kwokfast.kubelet.controller.parts import SharedParts
from kwokfast.kubelet.controller.wiring import Parts
from kwokfast.logs import log

_VERSION_SECONDS = _LAST_EVENTS_SECONDS = 5.0


async def run_parts(parts: Parts) -> None:
    """Start the parts in order, and run them until this task is cancelled."""

    def on_loop_error(_loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        error = context.get("exception")
        if error is None or isinstance(error, OSError):
            log.debug(context["message"], cause=error)
        else:
            parts.shared.stats.fault("run a callback", error)

    asyncio.get_running_loop().set_exception_handler(on_loop_error)
    running = asyncio.create_task(_start_and_run(parts))
    try:
        await asyncio.wait([running])  # which passes no cancellation on
    except asyncio.CancelledError:
        await _send_last_events(parts.shared)
        raise
    finally:
        running.cancel()
        await running


async def _send_last_events(shared: SharedParts) -> None:
    """Wait for the writes that are under way, whose replies bring Events, and send all Events."""
    if shared.kubelet_events or shared.scope:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_LAST_EVENTS_SECONDS):
                await shared.status_pool.drain()
                await shared.events.send_the_rest()


async def _start_and_run(parts: Parts) -> None:
    async with asyncio.TaskGroup() as group:
        group.create_task(parts.dispatcher.run())
        group.create_task(parts.node_reflector.run())
        # Nodes go first: a new entry's size depends on what all of them already list.
        await parts.node_reflector.synced.wait()
        for task in (parts.pod_reflector.run, *parts.once_nodes_synced):
            group.create_task(task())
        if not parts.shared.mode.images_only:
            # Nodes keep the version that they are first given, so it is worth a short wait.
            learning = group.create_task(_learn_version(parts))
            await asyncio.wait([learning], timeout=_VERSION_SECONDS)
        await parts.pod_reflector.synced.wait()
        for task in parts.once_pods_synced:
            group.create_task(task())
        parts.shared.synced.set()


async def _learn_version(parts: Parts) -> None:
    for failures in itertools.count(1):
        try:
            version = await parts.shared.client.server_version()
        except ApiError as error:
            error.report("ask for the server's version")
            await pause(backoff(failures, error.retry_after))
        else:
            if version:
                parts.shared.server_fields.assume_version(version)
            return
