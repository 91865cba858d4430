"""Starts new pods a batch at a time, by filling in their shapes' status templates.

The watch event that such a write causes (its echo) would show nothing new, so the store drops it.
A pod for which anything goes differently is handed to the pod runner, which uses the rules.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeGuard

from kwokfast._core import join_pod, reply_version
from kwokfast.clock import Clock
from kwokfast.config.settings import Settings
from kwokfast.kube.client import JSON, METADATA_ONLY, STRATEGIC_PATCH, BatchOutcome, Client, Request
from kwokfast.kube.errors import ApiError
from kwokfast.kube.http import Response
from kwokfast.kubelet.pods import transitions
from kwokfast.kubelet.pods.fast_path.shapes import Shape, StartTemplate, given_values
from kwokfast.kubelet.pods.node_view import PodDependencies
from kwokfast.kubelet.rules.node_view import RangeFull
from kwokfast.kubelet.state.pod_table import PodTable, PodWork, TrackedPod
from kwokfast.kubelet.state.waiters import WaitingPods, for_node
from kwokfast.kubelet.work.events import EventRecorder
from kwokfast.kubelet.work.pool import WorkerPool
from kwokfast.kubelet.work.queue import WorkQueue
from kwokfast.logs import log

_MAX_WORKLOADS = 4096
# An update that fails may have met a passing fault, so one is tried again after this long.
_PATCHING_SECONDS = 600.0


class _Workload(NamedTuple):
    """What the pods of one workload share while they are new."""

    shape: Shape
    metadata: str


class _Start(NamedTuple):
    key: int
    record: TrackedPod
    request: Request
    template: StartTemplate
    own: bytes


class FastStarter:
    """`queue` is the runner's. `is_followed` says whether another part wants each pod's events."""

    def __init__(
        self,
        settings: Settings,
        client: Client,
        pool: WorkerPool,
        queue: WorkQueue[int],
        clock: Clock,
        table: PodTable,
        waiters: WaitingPods,
        dependencies: PodDependencies,
        events: EventRecorder,
        is_followed: Callable[[], bool],
    ) -> None:
        self._client, self._pool, self._queue, self._clock = client, pool, queue, clock
        self._table, self._waiters, self._dependencies = table, waiters, dependencies
        self._events, self._is_followed = events, is_followed
        self._patch_until = -math.inf if settings.pod_start_write == "update" else math.inf
        self._workloads: dict[tuple[Shape, str], _Workload] = {}
        self.batch_queue = pool.batches(queue, self._start, self._is_new, spread=math.inf)

    def add(self, key: int, record: TrackedPod, shape: Shape, own: bytes, metadata: str) -> None:
        if (workload := self._workloads.get((shape, metadata))) is None:
            if len(self._workloads) >= _MAX_WORKLOADS:
                self._workloads.clear()
            workload = self._workloads[shape, metadata] = _Workload(shape, metadata)
        transitions.step(record, "new", own)
        assert record.work
        record.work.workload = workload
        self.batch_queue.add(key)

    def _is_new(self, key: int) -> bool:
        record = self._table.pods.get(key)
        return bool(record and record.work and record.work.state == "new")

    async def _start(self, keys: list[int]) -> int:
        store, pods, now = self._dependencies.images, self._table.pods, self._clock.now()
        sent: list[_Start] = []
        started = done = 0
        as_update = self._client.steady.now() >= self._patch_until
        try:
            for key in keys:
                record = pods.get(key)
                if not (record and (work := record.work) and work.state == "new"):
                    continue
                if record.node.uid and not record.node.held:
                    self._waiters.wait(key, [for_node(record.node)])
                elif start := self._prepare(key, record, work, now, as_update):
                    transitions.step(record, "send")
                    store.hold_pod(key)
                    sent.append(start)
                else:
                    self._hand_over(key, record)
            outcomes = await self._client.send_batch([it.request for it in sent]) if sent else []
            quietly = not self._is_followed()
            for start, outcome in zip(sent, outcomes, strict=True):
                if start.template.events and _has_landed(outcome):
                    metadata, events = start.template.events_for(start.own)
                    self._events.record("v1", "Pod", metadata, start.record.node.name, *events)
                if pods.get(start.key) is start.record:
                    started += self._finish(start, outcome, now, quietly)
                done += 1
        except Exception:
            unsent = [(key, pods[key]) for key in keys if self._is_new(key)]
            for key, record in unsent + [(it.key, it.record) for it in sent[done:]]:
                if pods.get(key) is record:
                    self._hand_over(key, record)
            raise
        finally:
            self._dependencies.notify()
        return started

    def _prepare(
        self, key: int, record: TrackedPod, work: PodWork, now: float, as_update: bool
    ) -> _Start | None:
        node, (shape, metadata) = record.node, work.workload
        facts = node.facts
        dependencies = self._dependencies
        server = dependencies.server_fields
        if not node.up or facts.ready_at > now or record.seen_at > now:
            return None
        try:
            # The rules too give an address at once to any pod that has come this far.
            ips = dependencies.pod_ips.assign(key, record) if shape.needs_address else []
        except RangeFull:
            return None
        fields = server.container_resources, server.observed_generation, server.version
        template = shape.template((len(facts.host_ips), len(ips), *fields, as_update))
        given = given_values(now, record.seen_at, metadata, facts.host_ips, ips)
        if template is None:
            return None
        if not (
            filled := template.write.fill(dependencies.images, node.name, work.body, given, now)
        ):
            return None
        method, content_type = ("PUT", JSON) if as_update else ("PATCH", STRATEGIC_PATCH)
        request = Request(method, filled[0], "pods/status", filled[1], content_type, METADATA_ONLY)
        return _Start(key, record, request, template, work.body)

    def _finish(self, start: _Start, outcome: BatchOutcome, now: float, quietly: bool) -> bool:
        key, record, request, *_ = start
        written = _has_landed(outcome) and reply_version(outcome.body)
        if written and record.work and record.work.state == "starting":
            if quietly and not record.node.facts.state:
                transitions.step(record, "echo")
                self._dependencies.images.release_pod(key, written)
                self._table.note_running(record, now)
            else:
                transitions.step(record, "landed")
                self._dependencies.images.release_pod(key)
            return True
        self._hand_over(key, record)
        if request.method == "PUT" and _forbids_updates(outcome):
            if self._patch_until == -math.inf:
                log.info("pods/status may not be updated, so pods are started by patches")
            self._patch_until = self._client.steady.now() + _PATCHING_SECONDS
        elif isinstance(outcome, ApiError):
            self._pool.back_off(self._queue, key, outcome)
        return _has_landed(outcome)

    def _hand_over(self, key: int, record: TrackedPod) -> None:
        self._dependencies.images.release_pod(key)
        if work := record.work:
            body = join_pod(work.workload.shape.text, work.body) if work.workload else b""
            transitions.step(record, "hand over", body)
            self._queue.add(key)


def _has_landed(outcome: BatchOutcome) -> TypeGuard[Response]:
    return isinstance(outcome, Response) and outcome.status < 300


def _forbids_updates(outcome: BatchOutcome) -> bool:
    """A role may lack the verb, and a policy or a webhook may fail on a pod without its spec."""
    if isinstance(outcome, Response):
        return outcome.status >= 400 and not ApiError.from_response(outcome).is_outdated
    return outcome is not None and (outcome.status == 403 or outcome.status >= 500)
