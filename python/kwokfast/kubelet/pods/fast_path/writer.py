"""What the fast path's starts and ends share: a queue of pods, each written from a template.

The store keeps a pod's events back while its write is out. A pod for which anything goes
differently is handed to the pod runner, which uses the rules.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple, TypeGuard

from kwokfast._core import join_pod
from kwokfast.clock import Clock
from kwokfast.config.settings import Settings
from kwokfast.kube.client import JSON, METADATA_ONLY, STRATEGIC_PATCH, BatchOutcome, Client, Request
from kwokfast.kube.errors import ApiError
from kwokfast.kube.http import Response
from kwokfast.kubelet.pods import transitions
from kwokfast.kubelet.pods.fast_path.shapes import Shape, WriteTemplate, given_values
from kwokfast.kubelet.pods.node_view import PodDependencies
from kwokfast.kubelet.state.pod_table import PodTable, PodWork, TrackedPod
from kwokfast.kubelet.state.waiters import WaitingPods, for_node
from kwokfast.kubelet.work.batches import BatchQueue
from kwokfast.kubelet.work.events import EventRecorder
from kwokfast.kubelet.work.pool import WorkerPool
from kwokfast.kubelet.work.queue import WorkQueue
from kwokfast.logs import log

_MAX_WORKLOADS = 4096
# Each status that is out takes about 15 kB, with its copies in TLS and its echo.
_LONGEST_BATCH = 0.25
# An update that fails may have met a passing fault, so one is tried again after this long.
_PATCHING_SECONDS = 600.0


class WriteMethod:
    """Whether a status goes as an update, which costs the server less, or as a patch."""

    def __init__(self, settings: Settings, steady: Clock) -> None:
        self._steady = steady
        self._patch_until = -math.inf if settings.pod_start_write == "update" else math.inf

    @property
    def is_update(self) -> bool:
        return self._steady.now() >= self._patch_until

    def patch_for_a_while(self) -> None:
        if self._patch_until == -math.inf:
            log.info("pods/status may not be updated, so statuses go as patches")
        self._patch_until = self._steady.now() + _PATCHING_SECONDS


class FastPathParts(NamedTuple):
    """What the starter and the ender share with the pod runner."""

    client: Client
    pool: WorkerPool
    runners_queue: WorkQueue[int]
    clock: Clock
    table: PodTable
    waiters: WaitingPods
    dependencies: PodDependencies
    events: EventRecorder
    method: WriteMethod
    is_followed: Callable[[], bool]  # whether another part wants to see each event of each pod


class SharedByWorkload(NamedTuple):
    """What the pods of one workload share while they are on the fast path."""

    shape: Shape
    metadata: str
    queue: BatchQueue[int]


class FilledWrite(NamedTuple):
    """One pod's filled template."""

    key: int
    record: TrackedPod
    request: Request
    shape: Shape
    template: WriteTemplate
    own: bytes
    events_at: int


class FastWriter(ABC):
    """`spread` is over how many connections its pods go before any two share one."""

    def __init__(self, parts: FastPathParts, spread: float) -> None:
        self._parts, self._pods, self._store = parts, parts.table.pods, parts.dependencies.images
        self._workloads: dict[tuple[Shape, str], SharedByWorkload] = {}
        self._queue = parts.pool.batches(
            parts.runners_queue, self._write, self._is_queued, spread=spread, longest=_LONGEST_BATCH
        )

    def add(self, key: int, record: TrackedPod, shape: Shape, own: bytes, metadata: str) -> None:
        if (workload := self._workloads.get((shape, metadata))) is None:
            if len(self._workloads) >= _MAX_WORKLOADS:
                self._workloads.clear()
            workload = self._workloads[shape, metadata] = SharedByWorkload(
                shape, metadata, self._queue
            )
        transitions.step(record, "batched", own)
        assert record.work
        record.work.workload = workload
        self._queue.add(key)

    @abstractmethod
    def _prepare(
        self, key: int, record: TrackedPod, work: PodWork, now: float
    ) -> FilledWrite | None:
        """Return the pod's write, unless the rules must look at it."""

    @abstractmethod
    async def _send(self, writes: list[FilledWrite], now: float) -> int:
        """Send them and settle each pod, or hand it over. Return how many landed."""

    def _is_queued(self, key: int) -> bool:
        work = record.work if (record := self._pods.get(key)) else None
        return bool(work and work.state == "batched" and work.workload.queue is self._queue)

    async def _write(self, keys: list[int]) -> int:
        now, writes = self._parts.clock.now(), []
        try:
            for key in filter(self._is_queued, keys):
                record = self._pods[key]
                assert record.work
                if record.node.uid and not record.node.held:
                    self._parts.waiters.wait(key, [for_node(record.node)])
                elif record.node.up and (write := self._prepare(key, record, record.work, now)):
                    transitions.step(record, "send")
                    self._store.hold_pod(key)
                    writes.append(write)
                else:
                    self._hand_over(key, record)
            return await self._send(writes, now) if writes else 0
        except Exception:
            for key in filter(self._is_queued, keys):
                self._hand_over(key, self._pods[key])
            for key, record, *_ in writes:
                if record.work and record.work.state in ("batch out", "overtaken"):
                    self._hand_over(key, record)
            raise
        finally:
            self._parts.dependencies.notify()

    def _fill(
        self, key: int, record: TrackedPod, work: PodWork, now: float, pod_ips: list[str]
    ) -> FilledWrite | None:
        shape, metadata, _ = work.workload
        node, server = record.node, self._parts.dependencies.server_fields
        host_ips, is_update = node.facts.host_ips, self._parts.method.is_update
        fields = server.container_resources, server.observed_generation, server.version
        if template := shape.template((len(host_ips), len(pod_ips), *fields, is_update)):
            given = given_values(now, record.seen_at or now, metadata, host_ips, pod_ips)
            if filled := template.write.fill(self._store, node.name, work.body, given, now):
                method, kind = ("PUT", JSON) if is_update else ("PATCH", STRATEGIC_PATCH)
                request = Request(method, filled[0], "pods/status", filled[1], kind, METADATA_ONLY)
                events_at = self._parts.events.moment() if template.events else 0
                return FilledWrite(key, record, request, shape, template, work.body, events_at)
        return None

    def _announce(self, write: FilledWrite) -> None:
        """Record the Events of a status that has landed."""
        if write.template.events:
            metadata, events = write.template.events_for(write.own)
            host = write.record.node.name
            self._parts.events.record(
                "v1", "Pod", metadata, host, *events, at=write.events_at, is_owed=True
            )

    def _doubt(self, write: FilledWrite, outcome: BatchOutcome) -> None:
        """Keep the Events of a failed status, if it may have landed all the same."""
        is_unknown = outcome is None or (isinstance(outcome, ApiError) and outcome.may_have_landed)
        if is_unknown and write.template.events:
            self._parts.events.doubt_pod(
                join_pod(write.shape.text, write.own),
                write.record.node.name,
                write.template.events_for(write.own)[1],
                write.events_at,
                is_gone=self._pods.get(write.key) is not write.record,
            )

    def _give_up(self, write: FilledWrite, outcome: BatchOutcome) -> None:
        if self._pods.get(write.key) is not write.record:
            return
        self._hand_over(write.key, write.record)
        if write.request.method == "PUT" and _forbids_updates(outcome):
            self._parts.method.patch_for_a_while()
        elif isinstance(outcome, ApiError):
            self._parts.pool.back_off(self._parts.runners_queue, write.key, outcome)

    def _hand_over(self, key: int, record: TrackedPod) -> None:
        if self._pods.get(key) is not record:
            return
        self._store.release_pod(key)
        if work := record.work:
            body = join_pod(work.workload.shape.text, work.body) if work.workload else b""
            transitions.step(record, "hand over", body)
            self._parts.runners_queue.add(key)


def has_landed(outcome: BatchOutcome) -> TypeGuard[Response]:
    return isinstance(outcome, Response) and outcome.status < 300


def _forbids_updates(outcome: BatchOutcome) -> bool:
    """A role may lack the verb, and a policy or a webhook may fail on a pod without its spec."""
    if isinstance(outcome, Response):
        return outcome.status >= 400 and not ApiError.from_response(outcome).is_outdated
    return outcome is not None and (outcome.status == 403 or outcome.status >= 500)
