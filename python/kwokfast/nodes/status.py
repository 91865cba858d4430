"""Writes node status. The kubelet's fields and the image list always go out together."""

import math
import time

import orjson

from kwokfast.config.values import stable_fraction
from kwokfast.kube.types import Object
from kwokfast.kube.writes import patch_status
from kwokfast.rules.node import DOWN, NodePlan, NodeRules
from kwokfast.rules.schedule import next_turn
from kwokfast.state.node_table import Node
from kwokfast.state.services import Services
from kwokfast.storage.mounts import VolumeDesk


class NodeStatus:
    """Without `rules`, only images are written. Without `volumes`, volumesInUse is left alone."""

    def __init__(
        self, services: Services, rules: NodeRules | None, volumes: VolumeDesk | None
    ) -> None:
        self._services, self._rules, self._volumes = services, rules, volumes
        self._queue = services.status_lane.queue("nodes", self._sync)
        self._unsettled: dict[str, bytes] = {}  # nodes whose status is not what the rules want
        self._written_at: dict[str, float] = {}
        services.roster.observers.append(self._observe)
        if rules and volumes:
            volumes.on_node_changed = self._queue.add

    def images_changed(self, name: str) -> None:
        self._queue.add(name)

    def _observe(self, node: Node, resource: Object | None, body: bytes) -> None:
        name = node.name
        if not node.uid:
            self._unsettled.pop(name, None)
            self._written_at.pop(name, None)
            self._queue.forget(name)
            return
        if self._rules and resource:
            self._unsettled.pop(name, None)
            if self._needs_work(self._rules, node, resource):
                self._unsettled[name] = body
        if node.claimed:
            self._queue.add(name)

    def _needs_work(self, rules: NodeRules, node: Node, resource: Object) -> bool:
        if not node.facts.heartbeat_at:
            return True
        plan = rules.plan(resource, node.facts, time.time())
        return bool(plan.status or plan.metadata) or plan.wake_at < math.inf

    async def _sync(self, name: str) -> bool:
        services, now = self._services, time.time()
        node = services.roster.nodes.get(name)
        if node is None or not node.claimed or node.facts.state == DOWN:
            return False
        plan = self._plan(self._rules, node, now) if self._rules else NodePlan({}, {})
        if plan.wake_at < math.inf:
            self._queue.add_after(name, plan.wake_at - now)
        if not plan.status and not plan.metadata and (node.facts.state or self._throttled(name)):
            return False
        status, metadata = (orjson.dumps(part).decode() if part else "" for part in plan[:2])
        prepared = services.store.node_patch(name, status, metadata)
        if prepared is None:
            return False
        patch, version = prepared
        uid = node.uid
        written = await patch_status(
            services.client, f"/api/v1/nodes/{name}", "nodes/status", patch
        )
        if written != version:
            services.store.spend_version(name, version)
        if written is None or node.uid != uid:
            return False
        if b'"images":' in patch:
            self._written_at[name] = time.monotonic()
        if services.settings.enable_events:
            for event in plan.events:
                services.events.record_for_node(name, event)
        return True

    def _plan(self, rules: NodeRules, node: Node, now: float) -> NodePlan:
        body = self._unsettled.get(node.name)
        plan = rules.plan(orjson.loads(body), node.facts, now) if body else NodePlan({}, {})
        in_use = self._volumes.in_use(node.name) if self._volumes and node.up else None
        if in_use is not None and in_use != sorted(node.facts.volumes_in_use):
            plan.status["volumesInUse"] = in_use or None
        if node.facts.state or "conditions" in plan.status:
            return plan
        # The stamp is cut to the second, and the heartbeat may have been up to a second later.
        due = next_turn(
            node.facts.heartbeat_at + 1, rules.heartbeat_period, stable_fraction(node.name)
        )
        if now < due:
            return plan._replace(wake_at=min(plan.wake_at, due))
        return plan._replace(status=plan.status | {"conditions": rules.heartbeat(now)})

    def _throttled(self, name: str) -> bool:
        gap = self._services.settings.node_status_update_frequency
        wait = self._written_at.get(name, -math.inf) + gap - time.monotonic()
        if wait > 0:
            self._queue.add_after(name, wait)
        return wait > 0
