"""Runs the controller until it is told to stop."""

import asyncio
import contextlib
import itertools
import os
import secrets
import signal
import socket
from collections.abc import Coroutine, Iterator
from typing import Any

from kwokfast._core import VERSION
from kwokfast.clock import Clocks
from kwokfast.config.load import Config
from kwokfast.errors import ConfigError
from kwokfast.kube.auth.credentials import find_credentials
from kwokfast.kube.client import Client
from kwokfast.kube.errors import ApiError
from kwokfast.kube.pacing import backoff
from kwokfast.kube.ticks import Ticks
from kwokfast.kubelet.controller import heap
from kwokfast.kubelet.controller.progress import report_progress
from kwokfast.kubelet.controller.report_writer import ReportWriter
from kwokfast.kubelet.controller.wiring import Parts, wire
from kwokfast.logs import log, log_fault
from kwokfast.report.file import own_report_file

_VERSION_SECONDS = 5.0


class _Unreported(Exception):
    """The run's last figures could not be saved."""


async def run_until_stopped(config: Config) -> None:
    work = asyncio.create_task(_serve(config))
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, work.cancel)
    try:
        await work
    except asyncio.CancelledError:
        log.info("stopped")
    except _Unreported as error:
        log.error("stopped, and the report is lost or out of date", cause=error)
        raise SystemExit(1) from None
    except ExceptionGroup as error:
        # No key can be retried for a task that has died, so the process must begin again.
        log_fault("run", error)
        raise SystemExit(1) from None


async def run(parts: Parts) -> None:
    """Start the parts in order, and run them until this task is cancelled."""

    def on_loop_error(_loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        error = context.get("exception")
        if error is None or isinstance(error, OSError):
            log.debug(context["message"], cause=error)
        else:
            parts.stats.fault("run a callback", error)

    asyncio.get_running_loop().set_exception_handler(on_loop_error)
    async with asyncio.TaskGroup() as group:
        group.create_task(parts.dispatcher.run())
        group.create_task(parts.node_reflector.run())
        # Nodes go first: a new entry's size depends on what all of them already list.
        await parts.node_reflector.synced.wait()
        for task in (parts.pod_reflector.run, *parts.once_nodes_synced):
            group.create_task(task())
        if not parts.settings.images_only:
            # Nodes keep the version that they are first given, so it is worth a short wait.
            learning = group.create_task(_learn_version(parts))
            await asyncio.wait([learning], timeout=_VERSION_SECONDS)
        await parts.pod_reflector.synced.wait()
        for task in parts.once_pods_synced:
            group.create_task(task())
        parts.synced.set()


async def _learn_version(parts: Parts) -> None:
    for failures in itertools.count(1):
        try:
            version = await parts.client.server_version()
        except ApiError as error:
            error.report("ask for the server's version")
            await asyncio.sleep(backoff(failures, error.retry_after))
        else:
            if version:
                parts.server_fields.assume_version(version)
            return


async def _serve(config: Config) -> None:
    settings = config.settings
    credentials = await find_credentials(
        settings.kubeconfig, settings.context, settings.master, os.environ
    )
    client = Client(
        credentials, settings.kube_api_qps, settings.kube_api_burst, dry_run=settings.dry_run
    )
    parts = wire(config, client, Clocks(), f"{socket.gethostname()}_{secrets.token_hex(4)}")
    with contextlib.closing(client), outputs(parts) as others:
        mode = "images-only" if settings.images_only else "kubelet"
        log.info("starting", version=VERSION, server=credentials.endpoint, mode=mode)
        warn_of_unimplemented(config)
        heap.tune()
        async with asyncio.TaskGroup() as group:
            group.create_task(Ticks(client, lambda: parts.status_pool.is_full).run())
            for work in (*others, run(parts), report_progress(parts), heap.trim()):
                group.create_task(work)


@contextlib.contextmanager
def outputs(parts: Parts) -> Iterator[list[Coroutine[Any, Any, None]]]:
    """Open the ports and the report that the settings ask for, and yield the work to run."""
    settings, work = parts.settings, []
    with contextlib.ExitStack() as at_exit:
        if settings.server_address or settings.serves_kubelet:
            from kwokfast.kubelet.controller.ports import open_ports

            work += open_ports(parts)
        if settings.report:
            path = at_exit.enter_context(own_report_file(settings.report))
            writer = ReportWriter(
                path, parts.store, parts.dispatcher.pods, parts.stats, parts.clocks
            )
            at_exit.callback(_finish_report, writer)
            work.append(writer.run(parts.synced))
        yield work


def warn_of_unimplemented(config: Config) -> None:
    for name in config.unimplemented:
        log.warning(f"{name} is not implemented, and has no effect")
    for kind, remedy in config.inert:
        log.warning(f"{kind} documents have no effect without {remedy}")


def _finish_report(writer: ReportWriter) -> None:
    try:
        writer.finish()
    except ConfigError as error:
        raise _Unreported(error) from None
