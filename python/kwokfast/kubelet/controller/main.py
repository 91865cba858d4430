"""Runs a kubelet as this process, until it is told to stop."""

import asyncio
import os
import signal

from kwokfast._core import VERSION
from kwokfast.config.load import Config
from kwokfast.followed_clock import clocks_beside
from kwokfast.kube.auth.credentials import find_credentials
from kwokfast.kubelet.controller.kubelet import Kubelet, ReportLost
from kwokfast.logs import log, log_fault


async def run_until_stopped(config: Config) -> None:
    work = asyncio.create_task(_serve(config))
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, work.cancel)
    try:
        await work
    except asyncio.CancelledError:
        log.info("stopped")
    except ReportLost as error:
        log.error("stopped, and the report is lost or out of date", cause=error)
        raise SystemExit(1) from None
    except ExceptionGroup as error:
        # No key can be retried for a task that has died, so the process must begin again.
        log_fault("run", error)
        raise SystemExit(1) from None


async def _serve(config: Config) -> None:
    settings = config.settings
    credentials = await find_credentials(
        settings.kubeconfig, settings.context, settings.master, os.environ
    )
    mode = "images-only" if config.mode.images_only else "kubelet"
    log.info("starting", version=VERSION, server=credentials.endpoint, mode=mode)
    with clocks_beside(settings.kubeconfig, os.environ) as clocks:
        await Kubelet(config, credentials, clocks).run(owns_process=True)
