"""Holds each node through its lease, and keeps the lease fresh.

Leases are listed once and never watched: the echo of each renewal would cost more than it tells.
A deleted lease returns with the next PUT, and a conflict has the lease read again.
Somebody else's lease is never judged by its times, as their clock may differ from ours. It has run
out when we have seen it stay unchanged for its duration.
"""

import asyncio
import math
from collections.abc import Callable
from dataclasses import dataclass

from kwokfast._core import reply_version
from kwokfast.clock import Clocks, pause
from kwokfast.config.settings import Settings
from kwokfast.errors import MalformedObject
from kwokfast.kube.client import JSON, METADATA_ONLY, Client, Request
from kwokfast.kube.errors import ApiError
from kwokfast.kube.pacing import backoff
from kwokfast.kube.reflector import list_objects
from kwokfast.kubelet.nodes.lease_load import LeaseLoad
from kwokfast.kubelet.rules.node.lease import (
    NAMESPACE,
    RIVAL_WARNING,
    Holder,
    Inherited,
    Lease,
    LeaseTemplate,
)
from kwokfast.kubelet.rules.schedule import next_turn
from kwokfast.kubelet.state.node_table import NodeTable, TrackedNode, warn_of_real_node
from kwokfast.kubelet.work.pool import WorkerPool
from kwokfast.kubelet.work.stats import Stats
from kwokfast.logs import log, warn_sparingly

_PATH = f"/apis/coordination.k8s.io/v1/namespaces/{NAMESPACE}/leases"
# Successive multiples of the golden ratio fill a period evenly, for any number of nodes.
_GOLDEN = (math.sqrt(5) - 1) / 2
# Renewals that fall within this share of their interval, or this many seconds, go out together.
_GRAIN_SHARE, _COARSEST_GRAIN = 0.05, 0.5
# The server takes writes on one connection in turn, and pays less for those that come side by side.
_RENEWAL_RUNS = 16
_NEWCOMER_RUNS = 16
_MAX_WRITE_SECONDS = 30.0
_MAX_READ_GAP = 60.0


@dataclass(slots=True, eq=False)
class _LeaseState:
    """One node's lease. It is in a batch queue, or in the work queue, or paused, but never two."""

    node: TrackedNode
    phase: float
    version: str | None = None  # None until we know; empty if there is no lease
    due: float = 0.0
    paused: bool = False
    known_in: int = -1  # the leadership in which we last knew that we may renew it
    inherited: Inherited | None = None
    with_wrong_owner: Lease | None = None  # the lease, while its owner is not this node
    watched: tuple[str, float] | None = None  # somebody else's version, and since when
    is_real: bool = False  # a kubelet holds it, or did until it was switched off


class Leases:
    """With no duration, leases are only read, to keep off the nodes of real kubelets."""

    def __init__(
        self,
        settings: Settings,
        duration: int,
        client: Client,
        pool: WorkerPool,
        clocks: Clocks,
        nodes: NodeTable,
        stats: Stats,
        identity: str,
        hold_changed: Callable[[TrackedNode], None],
    ) -> None:
        self._client, self._pool, self._nodes, self._stats = client, pool, nodes, stats
        self._clock, self._date, self._hold_changed = clocks.steady, clocks.date, hold_changed
        self._elected, self._duration = settings.leader_elect, duration
        self._interval = self._duration / 4
        self._template = LeaseTemplate(
            self._duration, identity, marks_renewals=settings.may_select_real_nodes
        )
        self._queue = pool.queue("leases", self._reconcile)
        self._renewals = pool.batches(
            self._queue, self._renew_many, self._is_current, spread=_RENEWAL_RUNS
        )
        # New nodes have a queue of their own, so that no renewal waits behind them.
        self._newcomers = pool.batches(
            self._queue, self._renew_many, self._is_current, most_runs=_NEWCOMER_RUNS
        )
        self._grain = min(self._interval * _GRAIN_SHARE, _COARSEST_GRAIN)
        self._states: dict[str, _LeaseState] = {}
        self._load_on_server = LeaseLoad(duration, self._count_ours)
        self._listed: dict[str, Lease] = {}
        self._adopted = 0
        self._loaded = self._warned = False
        self._may_read = True

    async def run(self) -> None:
        # A standby's list would be stale by the time that it mattered.
        await self._client.fence.wait()
        await self._load()
        await self._pool.run()

    async def _load(self) -> None:
        """List the leases once, after the nodes, to spare a request for each."""
        failures = 0
        while True:
            try:
                async for lease in list_objects(self._client, _PATH, exempt=True):
                    if (name := lease["metadata"]["name"]) in self._states:
                        self._listed[name] = Lease.read(lease)
            except ApiError as error:
                if not error.is_retryable:
                    # Each lease is then read by itself, where need be.
                    return
                if error.status == 403 and not self._duration:
                    log.warning(
                        "cannot read leases, so real nodes are told only by their nodeInfo",
                        remedy=error.remedy,
                    )
                    self._may_read = False
                    return
                error.report("list leases")
                await pause(backoff(failures := failures + 1, error.retry_after))
                continue
            except MalformedObject:
                return
            for name in self._states.keys() - self._listed.keys():
                self._states[name].version = ""
            self._loaded = True
            return

    def on_node(self, node: TrackedNode) -> None:
        state = self._states.get(node.name)
        if not node.uid:
            self._states.pop(node.name, None)
            self._listed.pop(node.name, None)
            self._queue.forget(node.name)
            self._newcomers.note_unwanted()
            self._renewals.note_unwanted()
        elif state is None:
            self._adopted += 1
            # A new node has no lease as a rule, and creating one finds out as well as reading.
            unleased = self._loaded and self._duration and not node.facts.state
            state = _LeaseState(node, self._adopted * _GOLDEN % 1, "" if unleased else None)
            self._states[node.name] = state
            self._newcomers.add(state)
        elif state.is_real and node.facts.is_annotated_fake:
            self._queue.add(node.name)
        elif state.paused and not node.facts.state:
            state.paused, state.due = False, 0.0
            self._queue.add(node.name)

    def _count_ours(self) -> int:
        return sum(
            not (it.node.facts.state or it.watched or it.is_real) for it in self._states.values()
        )

    def _is_current(self, state: _LeaseState) -> bool:
        return self._states.get(state.node.name) is state

    async def _renew_many(self, states: list[_LeaseState]) -> int:
        """Renew or create the leases that need nothing else. Any other goes to the queue."""
        now, date, fence = self._clock.now(), self._date.now(), self._client.fence.number
        usual, renewed = [], set()
        try:
            for state in filter(self._is_current, states):
                unusual = state.version is None or state.with_wrong_owner or state.node.facts.state
                if self._duration and not unusual:
                    state.known_in = fence
                    usual.append(state)
            requests = [self._request(state, date) for state in usual]
            outcomes = await self._client.send_batch(requests) if requests else []
            for state, outcome in zip(usual, outcomes, strict=True):
                if not self._is_current(state) or outcome is None:
                    continue
                if isinstance(outcome, ApiError):
                    self._pool.back_off(self._queue, state.node.name, outcome)
                elif outcome.status >= 300:
                    state.version = None
                else:
                    self._note_renewal(state, outcome.body, now)
                    renewed.add(state)
        finally:
            for state in states:
                if state not in renewed and self._is_current(state):
                    self._queue.add(state.node.name)
        return len(renewed)

    async def _reconcile(self, name: str) -> bool:
        if (state := self._states.get(name)) is None:
            return False
        node = self._nodes.nodes[name]
        renewing = bool(self._duration) and not node.facts.state
        if state.version is None:
            lease = self._listed.pop(name, None) or await self._read(name)
            if self._states.get(name) is not state:
                return False
            if lease and self._must_wait(node, state, lease):
                self._set_held(node, False)
                return False
            self._adopt(node, state, lease)
        state.known_in = self._client.fence.number
        if not renewing:
            state.paused = True
            self._set_held(node, True)
            return False
        now = self._clock.now()
        if now < state.due:
            self._set_held(node, True)
            self._renewals.add_at(state, state.due)
            return False
        return await self._renew(name, state, now)

    async def _read(self, name: str) -> Lease | None:
        if not self._may_read:
            return None
        try:
            async with asyncio.timeout(self._interval or None):
                lease = await self._client.call("GET", f"{_PATH}/{name}", "leases", exempt=True)
        except TimeoutError:
            problem, remedy = "a lease read hangs", "check the API server"
            raise ApiError(0, "no answer", problem=problem, remedy=remedy) from None
        except ApiError as error:
            if error.status == 404:
                return None
            raise
        return Lease.read(lease)

    def _must_wait(self, node: TrackedNode, state: _LeaseState, lease: Lease) -> bool:
        """Whether the lease is somebody else's. If it may yet run out, it is read again later."""
        state.is_real = lease.holder is Holder.KUBELET and not node.facts.is_annotated_fake
        if state.is_real:
            warn_of_real_node(node.name)
            return True
        if not (delay := self._takeover_delay(node, state, lease)):
            return False
        now, before = self._clock.now(), state.watched
        if before and before[0] == lease.version:
            since = before[1]
        else:
            state.watched = lease.version, (since := now)
        if now >= since + delay:
            return False
        gap = min(lease.duration / 4, _MAX_READ_GAP)
        self._queue.add_at(node.name, min(since + delay, now + gap))
        return True

    def _takeover_delay(self, node: TrackedNode, state: _LeaseState, lease: Lease) -> float:
        """Return how long the lease must stay unchanged to be ours, and warn of its holder."""
        if lease.holder is Holder.NOBODY or not self._duration:
            return 0
        if lease.holder is Holder.KWOKFAST:
            # A lease that we merely find is our predecessor's. One that changes under us is not.
            contested = state.watched or state.known_in == self._client.fence.number
            if not contested or lease.writer in ("", self._template.writer):
                return 0
            warn_sparingly("rival", RIVAL_WARNING, other=lease.writer)
            return 0 if self._elected else lease.duration / 2
        if not self._warned:
            self._warned = True
            log.warning(
                "somebody else holds node leases, so those nodes wait until the leases expire; "
                "to run beside kwok, use --images-only",
                node=node.name,
                holder=lease.holder_name,
            )
        return lease.duration

    def _adopt(self, node: TrackedNode, state: _LeaseState, lease: Lease | None) -> None:
        state.version, state.inherited = (lease.version, lease.inherited) if lease else ("", None)
        state.with_wrong_owner = lease if lease and lease.owner_uid != node.uid else None
        state.due, state.watched, state.is_real = 0.0, None, False
        ours = lease and lease.holder is Holder.KWOKFAST and not state.with_wrong_owner
        if lease and ours and lease.duration == self._duration:
            # A restart keeps the rhythm, and so sends no burst.
            now, age = self._clock.now(), max(self._date.now() - lease.renewed_at, 0)
            due = self._next_due(now - age, state)
            state.due = due if due > now else 0.0

    def _request(self, state: _LeaseState, date: float) -> Request:
        node, version = state.node, state.version or ""
        body = self._template.body(node.name, node.uid, version, state.inherited, date)
        method, path = ("PUT", f"{_PATH}/{node.name}") if version else ("POST", _PATH)
        timeout = min(0.9 * self._interval, _MAX_WRITE_SECONDS)
        return Request(method, path, "leases", body, JSON, METADATA_ONLY, timeout, "", True)

    async def _renew(self, name: str, state: _LeaseState, now: float) -> bool:
        try:
            response = await self._client.send(self._request(state, self._date.now()))
        except ApiError as error:
            if not (state.with_wrong_owner and error.forbids_owner_change):
                raise
            # OwnerReferencesPermissionEnforcement. The garbage collector will remove the lease.
            state.inherited, state.with_wrong_owner = state.with_wrong_owner.with_its_owners(), None
            self._queue.add(name)
            return False
        if self._states.get(name) is not state:
            return False
        if response.status == 409:
            state.version = None
            self._queue.add_at(name, self._clock.now() + backoff(1))
            return False
        if response.status >= 300:
            state.version = None
            raise ApiError.from_response(response)
        self._note_renewal(state, response.body, now)
        return True

    def _note_renewal(self, state: _LeaseState, reply: bytes, sent_at: float) -> None:
        if state.due:
            now = self._clock.now()
            lateness = now - max(state.due, self._clock.moved_to)
            self._stats.lease_lateness.observe(lateness)
            self._load_on_server.note_renewal(now, lateness)
        state.version, state.due = reply_version(reply), self._next_due(sent_at, state)
        state.with_wrong_owner = None
        self._renewals.add_at(state, state.due)
        if not state.node.held:
            self._set_held(state.node, True)

    def _set_held(self, node: TrackedNode, held: bool) -> None:
        if self._nodes.set_held(node, held):
            self._hold_changed(node)

    def _next_due(self, last: float, state: _LeaseState) -> float:
        return math.ceil(next_turn(last, self._interval, state.phase) / self._grain) * self._grain
