"""Writes node status. The kubelet's fields and the image list always go out together."""

import functools
import math
from collections.abc import Callable

import orjson

from kwokfast._core import Store
from kwokfast.clock import Clock
from kwokfast.config.annotations import CACHED_DOWNLOADS, DOWN, STARTUP
from kwokfast.config.settings import Settings
from kwokfast.config.values import stable_fraction
from kwokfast.kube.client import Client
from kwokfast.kube.objects.types import Object
from kwokfast.kube.pacing import TokenBucket
from kwokfast.kube.writes import patch_object
from kwokfast.kubelet.rules.node.status import NodePlan, NodeRules
from kwokfast.kubelet.rules.schedule import next_turn
from kwokfast.kubelet.state.node_table import NodeTable, TrackedNode
from kwokfast.kubelet.state.pressures import Pressures
from kwokfast.kubelet.state.setup_pods import SetupPods
from kwokfast.kubelet.storage.mounts import Mounts
from kwokfast.kubelet.work.events import EventRecorder
from kwokfast.kubelet.work.memory import PackedTable
from kwokfast.kubelet.work.pool import WorkerPool
from kwokfast.kubelet.work.queue import Write

# All of a node's annotations may have 256 KiB.
_MOST_DOWNLOADS_NOTED = 500
# A kubelet writes its node no more often than this. Ours do, but all together at a modest rate.
_KUBELETS_GAP, _EARLY_WRITES_A_SECOND, _EARLY_BURST = 10.0, 2.0, 100


class NodeStatus:
    """Without `rules`, only images are written. Without `mounts`, volumesInUse is left alone."""

    def __init__(
        self,
        settings: Settings,
        client: Client,
        pool: WorkerPool,
        clock: Clock,
        store: Store,
        nodes: NodeTable,
        pressures: Pressures,
        setup_pods: SetupPods,
        rules: NodeRules | None,
        mounts: Mounts | None,
        events: EventRecorder | None,
        is_left_to_a_stage: Callable[[str], bool],
    ) -> None:
        self._is_left_to_a_stage = is_left_to_a_stage
        self._client, self._clock, self._store, self._nodes = client, clock, store, nodes
        self._rules, self._mounts, self._events = rules, mounts, events
        self._pressures, self._setup_pods = pressures, setup_pods
        self._image_gap = settings.node_status_update_frequency
        self._early_writes = TokenBucket(clock, _EARLY_WRITES_A_SECOND, _EARLY_BURST)
        self._queue = pool.deciding_queue("nodes", self._decide, clock, client.group_size)
        self._unsettled = PackedTable()  # nodes whose status is not what the rules want
        self._written_at: dict[str, float] = {}

    def wake(self, name: str) -> None:
        """Look at a node whose downloads, volumes or set-up pods have changed."""
        if (node := self._nodes.nodes.get(name)) and node.held:
            self._queue.add(name)

    def on_images(self, name: str) -> None:
        if not self._throttled(name, self._clock.now()):
            self.wake(name)

    def on_node(self, node: TrackedNode, resource: Object | None, body: bytes) -> None:
        name = node.name
        if not node.uid:
            self._unsettled.discard(name)
            self._written_at.pop(name, None)
            self._queue.forget(name)
            if self._events:
                self._events.in_doubt.release(name)
            return
        if self._rules and resource:
            self._unsettled.discard(name)
            if not node.facts.disregarded and self._needs_work(self._rules, node, resource):
                self._unsettled.put(name, body)
        if node.held:
            self._queue.add(name)

    def _needs_work(self, rules: NodeRules, node: TrackedNode, resource: Object) -> bool:
        if not node.facts.heartbeat_at:
            return True
        plan = rules.plan(resource, node.facts, self._clock.now(), self._pressures.of(node))
        return bool(plan.status or plan.metadata or plan.awaits_pods) or plan.wake_at < math.inf

    def _decide(self, name: str) -> Write | None:
        node, now = self._nodes.nodes.get(name), self._clock.now()
        if (
            node is None
            or not node.held
            or node.facts.state == DOWN
            or self._is_left_to_a_stage(name)
        ):
            return None
        rules = None if node.facts.disregarded else self._rules
        plan = self._plan(rules, node, now) if rules else NodePlan({}, {})
        if self._events:
            self._events.in_doubt.review(name, plan.events)
        if plan.wake_at < math.inf:
            self._queue.add_at(name, plan.wake_at)
        if plan.taints is not None:
            return functools.partial(self._write_taints, name, self._unsettled.get(name), plan)
        if (
            not plan.status
            and not plan.metadata
            and (node.facts.state or self._throttled(name, now))
        ):
            return None
        status, metadata = (orjson.dumps(part).decode() if part else "" for part in plan[:2])
        prepared = self._store.node_patch(name, status, metadata)
        if prepared is None:
            return None
        if not (status or metadata) and now < self._written_at.get(name, -math.inf) + _KUBELETS_GAP:
            self._early_writes.try_take()
        return functools.partial(self._write, node, node.uid, plan, *prepared)

    async def _write(
        self, node: TrackedNode, uid: str, plan: NodePlan, patch: bytes, version: str
    ) -> bool:
        name, is_urgent = node.name, bool(plan.status)
        at = self._events.moment() if self._events and plan.events else 0

        def on_doubt() -> None:
            if self._events and node.uid == uid:
                # Until the write has landed, the node's plan has the same Events.
                record = functools.partial(self._events.record_for_node, name, at=at)
                self._events.in_doubt.keep(name, plan.events, plan.events, record)

        path = f"/api/v1/nodes/{name}/status"
        written = await patch_object(
            self._client, path, "nodes/status", patch, is_urgent=is_urgent, on_doubt=on_doubt
        )
        if written != version:
            self._store.spend_version(name, version)
        if written is None or node.uid != uid:
            return False
        if b'"images":' in patch:
            self._written_at[name] = self._clock.now()
        if self._events and plan.events:
            self._events.in_doubt.drop(name)
            self._events.record_for_node(name, *plan.events, at=at, is_owed=True)
        return True

    async def _write_taints(self, name: str, body: bytes, plan: NodePlan) -> bool:
        """The event of this write, or of the one that it lost to, brings the node back."""
        metadata = orjson.loads(body)["metadata"]
        guard = {field: metadata[field] for field in ("uid", "resourceVersion")}
        # A taint of ours is never there without the note that lets us lift it.
        if STARTUP not in metadata.get("annotations", ()):
            guard["annotations"] = {STARTUP: plan.metadata["annotations"][STARTUP]}
        patch = orjson.dumps({"metadata": guard, "spec": {"taints": plan.taints}})
        written = await patch_object(self._client, f"/api/v1/nodes/{name}", "nodes", patch)
        return written is not None

    def _plan(self, rules: NodeRules, node: TrackedNode, now: float) -> NodePlan:
        body = self._unsettled.get(node.name)
        pressures = self._pressures.of(node)
        if body:
            ready_pods = self._setup_pods.ready_on(node.name)
            plan = rules.plan(orjson.loads(body), node.facts, now, pressures, ready_pods)
        elif pressures != node.facts.pressures_shown and not node.facts.state:
            plan = rules.plan_pressures(node.name, node.facts, now, pressures)
        else:
            plan = NodePlan({}, {})
        in_use = self._mounts.in_use(node.name) if self._mounts and node.up else None
        if in_use is not None and in_use != sorted(node.facts.volumes_in_use):
            plan.status["volumesInUse"] = in_use or None
        cached = ",".join(self._store.cached_downloads(node.name)[:_MOST_DOWNLOADS_NOTED])
        if cached and cached != node.facts.cached_downloads and not node.facts.state:
            plan.metadata.setdefault("annotations", {})[CACHED_DOWNLOADS] = cached
        if node.facts.state or "conditions" in plan.status or not rules.heartbeats:
            return plan
        # The stamp is cut to the second, and the heartbeat may have been up to a second later.
        due = next_turn(
            node.facts.heartbeat_at + 1, rules.heartbeat_period, stable_fraction(node.name)
        )
        if now < due:
            return plan._replace(wake_at=min(plan.wake_at, due))
        return plan._replace(status=plan.status | {"conditions": rules.heartbeat(now)})

    def _throttled(self, name: str, now: float) -> bool:
        last = self._written_at.get(name, -math.inf)
        gap = max(self._image_gap, _KUBELETS_GAP if self._early_writes.delay() > 0 else 0)
        if throttled := last <= now < last + gap:
            self._queue.add_at(name, last + gap)
        return throttled
