"""Runs pods by the built-in rules: decides, sends, and steps `transitions` with each outcome."""

import functools
import math
from collections.abc import Callable, Hashable

import orjson

from kwokfast.clock import Clock
from kwokfast.config.annotations import SHUTDOWN
from kwokfast.config.settings import Settings
from kwokfast.kube.client import Client
from kwokfast.kube.objects.accessors import is_terminal
from kwokfast.kube.objects.types import Object
from kwokfast.kube.writes import delete_now, patch_object, pod_path
from kwokfast.kubelet.pods import transitions
from kwokfast.kubelet.pods.fast_path.ender import FastEnder
from kwokfast.kubelet.pods.fast_path.starter import FastStarter
from kwokfast.kubelet.pods.fast_path.writer import FastPathParts, WriteMethod
from kwokfast.kubelet.pods.node_view import PodDependencies, TableView
from kwokfast.kubelet.pods.transitions import Action, Signal
from kwokfast.kubelet.rules.event import Event
from kwokfast.kubelet.rules.node_view import PodPlan, RangeFull
from kwokfast.kubelet.rules.pod.status import awaits_setup, is_admitted, plan_pod, predates_shutdown
from kwokfast.kubelet.state.node_table import TrackedNode
from kwokfast.kubelet.state.pod_table import PodTable, TrackedPod
from kwokfast.kubelet.state.waiters import (
    FOR_THE_LIST,
    WaitingPods,
    for_address,
    for_node,
    for_room,
)
from kwokfast.kubelet.work.events import EventRecorder
from kwokfast.kubelet.work.events_in_doubt import kubelets_part
from kwokfast.kubelet.work.pool import WorkerPool
from kwokfast.kubelet.work.queue import Write
from kwokfast.logs import warn_sparingly

# After a conflict the pod's next event says what to do. This is in case none comes.
_CONFLICT_SECONDS = 5.0


class PodRunner:
    def __init__(
        self,
        settings: Settings,
        client: Client,
        pool: WorkerPool,
        clock: Clock,
        table: PodTable,
        waiters: WaitingPods,
        dependencies: PodDependencies,
        events: EventRecorder,
        is_followed: Callable[[], bool],
        is_staged: Callable[[Object], bool] | None,
    ) -> None:
        """`is_followed` says whether another part wants to see each event of each pod.

        `is_staged` says whether a pod is the Stages' to run.
        """
        self._settings, self._client, self._clock, self._events = settings, client, clock, events
        self._table, self._waiters, self._dependencies = table, waiters, dependencies
        self.is_followed, self._is_staged = is_followed, is_staged
        self._is_listing = False
        self._warned: dict[int, tuple[str, ...]] = {}
        self._overtaking: dict[int, Object] = {}  # as parsed, while the rules' write is out
        self._queue = pool.deciding_queue("pods", self._reconcile, clock, client.group_size)
        method = WriteMethod(settings, client.steady)
        parts = FastPathParts(
            client,
            pool,
            self._queue,
            clock,
            table,
            waiters,
            dependencies,
            events,
            method,
            is_followed,
        )
        self.starter, self.ender = FastStarter(parts), FastEnder(parts)

    def on_pod(self, key: int, record: TrackedPod, pod: Object, body: bytes) -> None:
        version = pod["metadata"]["resourceVersion"]
        if record.work and record.work.state in transitions.BUSY:
            if key in self._overtaking or record.work.state == "writing":
                self._overtaking[key] = pod
            self._step(key, record, "changed", body, version)
        elif transitions.is_echo(record, version) and not self._may_have_more_due(key, record):
            self._dependencies.server_fields.learn(pod)
            self._step(key, record, "echo")
        elif self._is_idle(key, record, pod):
            self._step(key, record, "idle")
        else:
            self._step(key, record, "changed", body)

    def on_pod_gone(self, key: int, record: TrackedPod) -> None:
        self._warned.pop(key, None)
        self._step(key, record, "gone")

    def on_node(self, node: TrackedNode) -> None:
        if not node.uid or node.up or (node.held and node.facts.shutdown_at):
            self._waiters.call_all(for_node(node))
            self._waiters.call_all(for_room(node))

    def after_list(self) -> None:
        self._is_listing = False
        self._waiters.call_all(FOR_THE_LIST)

    def before_relist(self) -> None:
        self._is_listing = True
        for key, record in self._table.pods.items():
            if record.work:
                self._step(key, record, "relist")

    def wake(self, key: int) -> None:
        if (record := self._table.pods.get(key)) and record.work:
            if record.work.state == "batched":
                record.work.workload.queue.add(key)
            elif record.work.state != "batch out":
                self._queue.add(key)

    def _step(
        self, key: int, record: TrackedPod, signal: Signal, body: bytes = b"", version: str = ""
    ) -> Action:
        workload = record.work.workload if record.work and record.work.state == "batched" else None
        action = transitions.step(record, signal, body, version)
        if workload and action:
            workload.queue.note_unwanted()
        if action == "queue":
            self._queue.add(key)
        elif action == "forget" or action == "reread":
            self._queue.forget(key)
            self._waiters.leave(key)
            if action == "reread":
                self._dependencies.images.reread_pod(key)
            else:
                self._dependencies.downloads.forget(key)
                if self._dependencies.pulls:
                    self._dependencies.pulls.forget(key)
        return action

    def _may_have_more_due(self, key: int, record: TrackedPod) -> bool:
        """Whether more may be due than the pod's last plan knew of."""
        return bool(record.node.facts.state) or key in self._dependencies.pressures.evictions

    def _is_idle(self, key: int, record: TrackedPod, pod: Object) -> bool:
        """Settled pods are let go as they come, so that a restart never holds them all."""
        deleting = "deletionTimestamp" in pod["metadata"]
        if not record.node.uid:
            return not (record.node.deleted and deleting)
        if not is_terminal(pod) and (deleting or not (pod.get("status") or {}).get("podIP")):
            return False
        plan = self._plan(key, record, pod)
        return not (plan.has_write or plan.waits or plan.alerts)

    def _reconcile(self, key: int) -> Write | None:
        record = self._table.pods.get(key)
        if not (record and record.work) or self._step(key, record, "taken") != "decide":
            return None
        pod = orjson.loads(body := record.work.body)
        if (plan := self._decide(key, record, pod)) is None:
            return None
        self._step(key, record, "send")
        return functools.partial(self._write, key, record, pod["metadata"], body, plan)

    async def _write(
        self, key: int, record: TrackedPod, metadata: Object, body: bytes, plan: PodPlan
    ) -> bool:
        store = self._dependencies.images
        # Without a finalizer the pod is about to go, and the events on its way tell nothing.
        if going := plan.delete and not metadata.get("finalizers") and not self.is_followed():
            store.hold_pod(key)
        outcome: tuple[Signal, str] = "failed", ""
        try:
            outcome = await self._send(key, record, metadata, body, plan)
        finally:
            self._overtaking.pop(key, None)
            if self._table.pods.get(key) is record:
                self._step(key, record, outcome[0], version=outcome[1])
            if going and outcome[0] != "deleted":
                store.release_pod(key)
                self._dependencies.notify()
        return outcome[0] in ("landed", "echo", "deleted")

    def _decide(self, key: int, record: TrackedPod, pod: Object) -> PodPlan | None:
        """Return a plan with something to send, or else settle the pod or have it wait."""
        node = record.node
        if not _may_act(node, pod) or self._dependencies.images.is_in_doubt(key):
            self._waiters.wait(key, [for_node(node)])
            self._step(key, record, "blocked" if node.uid else "idle")
            return None
        plan = self._plan(key, record, pod)
        if plan.takes_addresses:
            try:
                plan.show_addresses(self._dependencies.pod_ips.assign(key, record))
            except RangeFull as full:
                plan = self._plan(key, record, pod, full.with_traceback(None))
        admissions = self._dependencies.admissions
        if admissions and plan.rejection and self._is_listing:
            # The pods that seem to fill its node may have gone, which shows at the list's end.
            admissions.remove(key)
            self._waiters.wait(key, [FOR_THE_LIST])
            self._step(key, record, "blocked")
            return None
        self._take(key, record, pod, plan)
        self._await(key, record, pod, plan)
        # Until claims have been listed, a pod's own may only seem to be missing.
        unsure = plan.is_unsure or (plan.unmounted and self._dependencies.mounts.undecided(key))
        if plan.has_write and not unsure:
            return plan
        self._step(key, record, "blocked" if plan.waits else "idle")
        return None

    def _plan(
        self, key: int, record: TrackedPod, pod: Object, full: RangeFull | None = None
    ) -> PodPlan:
        if key in self._events.in_doubt:
            self._events.in_doubt.review(key, kubelets_part(pod))
        if self._is_staged and self._is_staged(pod):
            return PodPlan()
        now = self._clock.now()
        view = TableView(self._dependencies, key, record, now, full)
        plan = plan_pod(pod, view, self._settings, now)
        if plan.warnings:
            self._warn(key, record, pod, plan.warnings)
        return plan

    def _warn(self, key: int, record: TrackedPod, pod: Object, problems: list[str]) -> None:
        """Tell of each bad annotation once. The Event is recorded even when Events are off."""
        told, metadata = self._warned.get(key, ()), pod["metadata"]
        new = [problem for problem in problems if problem not in told]
        if new:
            self._warned[key] = tuple(problems)
        for problem in new:
            title = _title(metadata)
            warn_sparingly(problem[:60], "ignoring a bad annotation", pod=title, problem=problem)
            # A pod that ran before we started has been told.
            if not (self._is_listing and is_admitted(pod)):
                event = Event("Warning", "InvalidAnnotation", f"kwokfast ignores {problem}")
                self._announce(metadata, record.node, [event])

    def _take(self, key: int, record: TrackedPod, pod: Object, plan: PodPlan) -> None:
        """Give the pod what its plan takes, whatever becomes of its write."""
        dependencies, admissions = self._dependencies, self._dependencies.admissions
        if record.work:
            record.work.notes = plan.notes or None
        if plan.granted:
            dependencies.capacity.grant(record, plan.granted)
        if admissions and plan.has_ended:
            # The scheduler may bind another pod here before the reply to our write has come.
            admissions.remove(key)
        elif admissions and plan.rejection:
            admissions.reject(key, plan.rejection)
        elif admissions and plan.is_admitted:
            admissions.admit(key, record, pod)
        elif admissions and plan.granted:
            admissions.update(key, record, pod)
        if dependencies.pulls:
            for pull_key in plan.pulls:
                dependencies.pulls.start(key, pod["metadata"], record.node.name, pull_key)
        if plan.downloads or plan.stopped_downloads:
            dependencies.downloads.follow(key, record.node.name, plan)
        for kind in plan.missing:
            if isinstance(kind, str):
                dependencies.references.need(kind)

    def _await(self, key: int, record: TrackedPod, pod: Object, plan: PodPlan) -> None:
        """Note what the plan waits for, whatever becomes of its write."""
        if plan.wake_at < math.inf:
            self._queue.add_at(key, plan.wake_at)
        groups: list[Hashable] = [] if plan.deferred is None else [for_room(record.node)]
        groups += plan.missing
        self._announce(pod["metadata"], record.node, plan.alerts)
        if plan.full:
            groups += [for_address(pool.bounds) for pool in plan.full.ranges]
            warn_sparingly(
                "addresses",
                "no pod IP is free, so pods wait; widen --cidr or the node's podCIDRs",
                range=plan.full,
                pod=_title(pod["metadata"]),
            )
        self._waiters.wait(key, groups, plan.deferred or ())

    async def _send(
        self, key: int, record: TrackedPod, metadata: Object, body: bytes, plan: PodPlan
    ) -> tuple[Signal, str]:
        """Return the outcome, with the new version if nothing more is due after it."""
        path = pod_path(metadata["namespace"], metadata["name"])
        version = written = metadata["resourceVersion"]
        if plan.status or plan.annotations:
            # The version keeps a stale decision off a pod that somebody has ended meanwhile.
            guard = {"uid": metadata["uid"], "resourceVersion": version}
            if plan.annotations:
                guard["annotations"] = plan.annotations
            patch = orjson.dumps({"metadata": guard, "status": plan.status})
            at = self._events.moment() if plan.events else 0
            untold = [] if record.work and record.work.has_last_status else plan.events

            def on_doubt() -> None:
                is_gone = self._table.pods.get(key) is not record
                self._events.doubt_pod(body, record.node.name, untold, at, is_gone=is_gone)

            written = await patch_object(
                self._client,
                f"{path}/status",
                "pods/status",
                patch,
                is_urgent=not plan.has_ended,
                on_doubt=on_doubt,
            )
            if written is None:
                if record.work:
                    self._queue.add_at(key, self._clock.now() + _CONFLICT_SECONDS)
                return "held back", ""
            self._events.in_doubt.drop(key)
            if plan.events:
                host = record.node.name
                self._events.record("v1", "Pod", metadata, host, *plan.events, at=at, is_owed=True)
        if plan.delete:
            if record.work:
                record.work.has_last_status = True
            await delete_now(self._client, path, "pods", metadata["uid"])
            return "deleted", ""
        if written == version:
            return "held back" if plan.waits else "no effect", ""
        if self._may_have_more_due(key, record):
            return "landed", ""
        is_echoed = transitions.is_echo(record, written)
        if plan.waits:
            # A paced worker that pulls notices nothing, and the pull's end wakes it.
            is_deaf = plan.pulling and self._settings.simulate_sync_loop
            return "blocked" if is_echoed and is_deaf else "landed", ""
        if is_echoed:
            self._dependencies.server_fields.learn(self._overtaking[key])
        return "echo" if is_echoed else "landed", written

    def _announce(self, metadata: Object, node: TrackedNode, events: list[Event]) -> None:
        if events:
            self._events.record("v1", "Pod", metadata, node.name, *events)


def _may_act(node: TrackedNode, pod: Object) -> bool:
    if node.deleted:
        # Nobody else would finish these before the garbage collector's next round.
        return "deletionTimestamp" in pod["metadata"]
    if node.held and node.facts.state == SHUTDOWN:
        return predates_shutdown(pod, node.facts.shutdown_at)
    held_back = node.facts.held_back
    return node.up and not (held_back and awaits_setup(pod, held_back))


def _title(metadata: Object) -> str:
    return f"{metadata['namespace']}/{metadata['name']}"
