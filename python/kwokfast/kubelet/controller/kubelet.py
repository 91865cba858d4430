"""The kubelet as the tools round it see it."""

import asyncio
import contextlib
import secrets
import socket
import sys
from collections.abc import Coroutine, Iterator
from typing import Any

from kwokfast.clock import REAL_WAITS, WALL, Clocks
from kwokfast.config.kinds.behaviour import ImageOverrides
from kwokfast.config.load import Config
from kwokfast.errors import ConfigError
from kwokfast.kube.auth.credentials import Credentials
from kwokfast.kube.client import Client
from kwokfast.kube.objects.types import Object
from kwokfast.kube.rounds import RoundedClock, Rounds
from kwokfast.kubelet.controller import heap
from kwokfast.kubelet.controller.progress import report_progress
from kwokfast.kubelet.controller.report_writer import ReportWriter
from kwokfast.kubelet.controller.start import run_parts
from kwokfast.kubelet.controller.wiring import Parts, TransferListener, wire
from kwokfast.kubelet.rules.spec.behaviour import Behaviours, Role
from kwokfast.kubelet.state.usage_meter import CoresOf
from kwokfast.logs import log
from kwokfast.report.file import own_report_file


class Kubelet:
    """All fake nodes of one process. Without `heartbeats`, a settled node is left alone."""

    def __init__(
        self,
        config: Config,
        credentials: Credentials,
        clocks: Clocks,
        *,
        listener: TransferListener | None = None,
        heartbeats: bool = True,
        cores_of: CoresOf | None = None,
    ) -> None:
        settings, identity = config.settings, f"{socket.gethostname()}_{secrets.token_hex(4)}"
        client = Client(
            credentials,
            settings.kube_api_qps,
            settings.kube_api_burst,
            dry_run=settings.dry_run,
            paced_by=None if clocks.date is WALL else clocks.date,
        )
        if clocks.date is WALL:
            clocks = clocks._replace(date=RoundedClock(WALL, lambda: client.rounds))
        self._parts = wire(
            config, client, clocks, identity, listener, heartbeats=heartbeats, cores_of=cores_of
        )
        self._shared = self._parts.shared
        self._overrides = ImageOverrides(config.index.overrides, config.index.stores)

    async def run(self, *, owns_process: bool = False) -> None:
        """Run until cancelled. With `owns_process` it also tends the heap and logs progress."""
        parts, client = self._parts, self._shared.client
        with contextlib.closing(client), _outputs(parts) as work:
            _warn_of_unimplemented(self._shared.config)
            if owns_process:
                heap.tune()
                work += [report_progress(parts), heap.trim()]
                # A simulated clock would take a process with unread news for one at rest.
                if sys.platform == "linux" and not REAL_WAITS.are_heeded:
                    pool, is_paced = (
                        self._shared.status_pool,
                        self._shared.settings.simulate_sync_loop,
                    )
                    client.rounds = Rounds(client.steady, lambda: pool.is_full, is_patient=is_paced)
            async with asyncio.TaskGroup() as group:
                for each in (*work, run_parts(parts)):
                    group.create_task(each)

    async def wait_until_synced(self) -> None:
        await self._shared.synced.wait()

    def longest_pod_wait(self) -> float:
        """Return for how many seconds the oldest queued write of a pod has been due."""
        queues = self._shared.status_pool.queues
        return max(
            (it.oldest_wait() for it in queues if it.name not in ("nodes", "events")), default=0.0
        )

    @property
    def faults(self) -> int:
        """How many errors of its own it has met."""
        return self._shared.stats.faults

    def run_time_of(self, pod: Object) -> float:
        """Return for how long the pod's longest container runs, which may be for ever."""
        behaviours = Behaviours(pod, self._shared.settings, self._overrides, [])
        return max(behaviours.of(Role.REGULAR, it, 0).run_time for it in pod["spec"]["containers"])

    @property
    def has_transfers(self) -> bool:
        """Whether a pull or a download has yet to end."""
        store = self._shared.store
        return bool(store.pulls_under_way() or store.counts()["downloads"])

    def finish_background_bytes(self) -> list[tuple[int, tuple[int, int]]]:
        """Play lazy pulls to their ends, and return what each fetched after its container began."""
        return self._shared.store.finish_background_bytes()


class ReportLost(Exception):
    """The run's last figures could not be saved."""


@contextlib.contextmanager
def _outputs(parts: Parts) -> Iterator[list[Coroutine[Any, Any, None]]]:
    """Open the ports and the report that the settings ask for, and yield the work to run."""
    settings, work = parts.shared.settings, []
    with contextlib.ExitStack() as at_exit:
        if settings.server_address or parts.shared.mode.serves_kubelet_port:
            from kwokfast.kubelet.controller.ports import open_ports

            work += open_ports(parts)
        if settings.report:
            path = at_exit.enter_context(own_report_file(settings.report))
            writer = ReportWriter(
                path, parts.shared.store, parts.shared.pods, parts.shared.stats, parts.shared.clocks
            )
            at_exit.callback(_finish_report, writer)
            work.append(writer.run(parts.shared.synced))
        yield work


def _warn_of_unimplemented(config: Config) -> None:
    for name in config.unimplemented:
        log.warning(f"{name} is not implemented, and has no effect")
    for kind, remedy in config.inert:
        log.warning(f"{kind} documents have no effect without {remedy}")


def _finish_report(writer: ReportWriter) -> None:
    try:
        writer.finish()
    except ConfigError as error:
        raise ReportLost(error) from None
