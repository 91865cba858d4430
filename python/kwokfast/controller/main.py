"""Runs the controller until it is told to stop."""

import asyncio
import contextlib
import ctypes
import gc
import os
import signal

from kwokfast._core import VERSION
from kwokfast.config.load import Config
from kwokfast.controller.progress import report_progress
from kwokfast.controller.wiring import Engine
from kwokfast.kube.client import Client
from kwokfast.kube.credentials import find_credentials
from kwokfast.logs import log
from kwokfast.rules.registration import METRICS_ROUTE

_TRIM_SECONDS = 10.0
_INSTEAD = {"Metric": f"; --node-port serves usage at {METRICS_ROUTE.format(node='NAME')}"}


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
    with contextlib.closing(client):
        servers = []
        if settings.server_address or settings.serves_kubelet:
            from kwokfast.controller.ports import open_ports

            servers = open_ports(config, engine)
        mode = "images-only" if settings.images_only else "kubelet"
        log.info("starting", version=VERSION, server=credentials.endpoint, mode=mode)
        for name in config.unimplemented:
            log.warning(f"{name} is not implemented, and has no effect{_INSTEAD.get(name, '')}")
        # Our many long-lived records hold no cycles; scanning them often would be pure cost.
        gc.freeze()
        gc.set_threshold(50_000, 20, 100)
        async with asyncio.TaskGroup() as group:
            for work in (*servers, engine.run(), report_progress(engine), trim_heap()):
                group.create_task(work)


async def trim_heap() -> None:
    """glibc keeps what a burst has freed until it is asked."""
    trim = getattr(ctypes.CDLL(None), "malloc_trim", None)
    while trim:
        await asyncio.sleep(_TRIM_SECONDS)
        trim(0)
