"""Runs the controller until it is told to stop."""

import asyncio
import contextlib
import gc
import os
import signal

from kwokfast._core import VERSION
from kwokfast.config.load import Config
from kwokfast.config.settings import Settings
from kwokfast.controller.engine import Engine
from kwokfast.controller.memory import trim_heap
from kwokfast.controller.progress import report_progress
from kwokfast.kube.client import Client
from kwokfast.kube.credentials import find_credentials
from kwokfast.logs import log


async def run_controller(config: Config) -> None:
    work = asyncio.create_task(_run(config))
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, work.cancel)
    with contextlib.suppress(asyncio.CancelledError):
        await work
    log.info("stopped")


async def _run(config: Config) -> None:
    settings = config.settings
    credentials = await find_credentials(
        settings.kubeconfig, settings.context, settings.master, os.environ
    )
    client = Client(credentials, settings.kube_api_qps, settings.kube_api_burst)
    engine = Engine(config, client)
    async with contextlib.AsyncExitStack() as stack:
        stack.callback(client.close)
        if addresses := _listen_addresses(settings):
            from kwokfast.controller.health import serving

            await stack.enter_async_context(serving(engine, addresses))
        mode = "images-only" if settings.images_only else "kubelet"
        log.info("starting", version=VERSION, server=credentials.endpoint, mode=mode)
        for name in config.unimplemented:
            log.warning(f"{name} is not implemented, and has no effect")
        # Our many long-lived records hold no cycles; scanning them often would be pure cost.
        gc.freeze()
        gc.set_threshold(50_000, 20, 100)
        async with asyncio.TaskGroup() as group:
            group.create_task(engine.run())
            group.create_task(report_progress(engine))
            group.create_task(trim_heap())


def _listen_addresses(settings: Settings) -> dict[tuple[str, int], str]:
    addresses = {settings.server_address: "--server-address"} if settings.server_address else {}
    everywhere = settings.server_address in [(host, settings.node_port) for host in ("", "0.0.0.0")]
    if settings.node_port and not settings.images_only and not everywhere:
        addresses[settings.node_ip, settings.node_port] = "--node-ip and --node-port"
    return addresses
