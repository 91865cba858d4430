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
from kwokfast.clock import Clocks
from kwokfast.config.settings import Settings
from kwokfast.errors import OddObject
from kwokfast.kube.client import JSON, METADATA_ONLY, Client, Request, refusal
from kwokfast.kube.errors import ApiError, Unavailable
from kwokfast.kube.pacing import backoff
from kwokfast.kube.watch import list_objects
from kwokfast.kubelet.rules.node.lease import (
    NAMESPACE,
    RIVAL_WARNING,
    Holder,
    Inherited,
    Lease,
    Terms,
)
from kwokfast.kubelet.rules.schedule import next_turn
from kwokfast.kubelet.state.node_table import Node, NodeTable
from kwokfast.kubelet.work.lane import Lane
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
class _Tenure:
    """It is in a line of batches, or in the queue, or paused, and never in two places."""

    node: Node
    phase: float
    version: str | None = None  # None until we know; empty if there is no lease
    due: float = 0.0
    paused: bool = False
    known_in: int = -1  # the term in which we last knew the lease to be free for us to renew
    inherited: Inherited | None = None
    misowned: Lease | None = None  # the lease, while its owner is not this node
    watched: tuple[str, float] | None = None  # somebody else's version, and since when


class Leases:
    """With no duration, leases are only read, to keep off the nodes of real kubelets."""

    def __init__(
        self,
        settings: Settings,
        client: Client,
        lane: Lane,
        clocks: Clocks,
        nodes: NodeTable,
        stats: Stats,
        identity: str,
        hold_changed: Callable[[Node], None],
    ) -> None:
        self._client, self._lane, self._nodes, self._stats = client, lane, nodes, stats
        self._clock, self._date, self._hold_changed = clocks.steady, clocks.wall, hold_changed
        self._spares_kubelets, self._elected = settings.manage_all_nodes, settings.leader_elect
        self._duration = 0 if settings.images_only else settings.node_lease_duration_seconds
        self._interval = self._duration / 4
        self._terms = Terms(self._duration, identity, marks_renewals=self._spares_kubelets)
        self._queue = lane.queue("leases", self._sync)
        self._renewals = lane.batches(
            self._queue, self._renew_many, self._is_current, spread=_RENEWAL_RUNS
        )
        # New nodes have a line of their own, so that no renewal waits behind them.
        self._newcomers = lane.batches(
            self._queue, self._renew_many, self._is_current, most_runs=_NEWCOMER_RUNS
        )
        self._grain = min(self._interval * _GRAIN_SHARE, _COARSEST_GRAIN)
        self._tenures: dict[str, _Tenure] = {}
        self._listed: dict[str, Lease] = {}
        self._adopted = 0
        self._loaded = self._warned = False
        self._may_read = True

    async def run(self) -> None:
        # A standby's list would be stale by the time that it mattered.
        await self._client.term.wait()
        await self._load()
        await self._lane.run()

    async def _load(self) -> None:
        """List the leases once, after the nodes, to spare a request for each."""
        failures = 0
        while True:
            try:
                async for lease in list_objects(self._client, _PATH, exempt=True):
                    if (name := lease["metadata"]["name"]) in self._tenures:
                        self._listed[name] = Lease.read(lease)
            except Unavailable as error:
                if error.status == 403 and not self._duration:
                    log.warning(
                        "cannot read leases, so real nodes are not told from fake ones",
                        remedy=error.remedy,
                    )
                    self._may_read = False
                    return
                error.report("list leases")
                await asyncio.sleep(backoff(failures := failures + 1, error.retry_after))
                continue
            except (ApiError, OddObject):
                # Each lease is then read by itself, where need be.
                return
            for name in self._tenures.keys() - self._listed.keys():
                self._tenures[name].version = ""
            self._loaded = True
            return

    def on_node(self, node: Node) -> None:
        tenure = self._tenures.get(node.name)
        if not node.uid:
            self._tenures.pop(node.name, None)
            self._listed.pop(node.name, None)
            self._queue.forget(node.name)
            self._newcomers.note_unwanted()
            self._renewals.note_unwanted()
        elif tenure is None:
            self._adopted += 1
            # A new node has no lease as a rule, and creating one finds out as well as reading.
            unleased = self._loaded and self._duration and not node.facts.state
            tenure = _Tenure(node, self._adopted * _GOLDEN % 1, "" if unleased else None)
            self._tenures[node.name] = tenure
            self._newcomers.add(tenure)
        elif tenure.paused and not node.facts.state:
            tenure.paused, tenure.due = False, 0.0
            self._queue.add(node.name)

    def _is_current(self, tenure: _Tenure) -> bool:
        return self._tenures.get(tenure.node.name) is tenure

    async def _renew_many(self, tenures: list[_Tenure]) -> int:
        """Renew or create the leases that need nothing else. Any other goes to the queue."""
        now, date, term = self._clock.now(), self._date.now(), self._client.term.number
        usual, renewed = [], set()
        try:
            for tenure in filter(self._is_current, tenures):
                unusual = tenure.version is None or tenure.misowned or tenure.node.facts.state
                if self._duration and not unusual:
                    tenure.known_in = term
                    usual.append(tenure)
            requests = [self._request(tenure, date) for tenure in usual]
            outcomes = await self._client.send_batch(requests) if requests else []
            for tenure, outcome in zip(usual, outcomes, strict=True):
                if not self._is_current(tenure) or outcome is None:
                    continue
                if isinstance(outcome, Unavailable):
                    self._lane.back_off(self._queue, tenure.node.name, outcome)
                elif outcome.status >= 300:
                    tenure.version = None
                else:
                    self._note_renewal(tenure, outcome.body, now)
                    renewed.add(tenure)
        finally:
            for tenure in tenures:
                if tenure not in renewed and self._is_current(tenure):
                    self._queue.add(tenure.node.name)
        return len(renewed)

    async def _sync(self, name: str) -> bool:
        if (tenure := self._tenures.get(name)) is None:
            return False
        node = self._nodes.nodes[name]
        renewing = bool(self._duration) and not node.facts.state
        if tenure.version is None:
            lease = self._listed.pop(name, None) or await self._read(name)
            if self._tenures.get(name) is not tenure:
                return False
            if lease and self._must_wait(node, tenure, lease):
                self._set_held(node, False)
                return False
            self._adopt(node, tenure, lease)
        tenure.known_in = self._client.term.number
        if not renewing:
            tenure.paused = True
            self._set_held(node, True)
            return False
        now = self._clock.now()
        if now < tenure.due:
            self._set_held(node, True)
            self._renewals.add_at(tenure, tenure.due)
            return False
        return await self._renew(name, tenure, now)

    async def _read(self, name: str) -> Lease | None:
        if not self._may_read:
            return None
        try:
            async with asyncio.timeout(self._interval or None):
                lease = await self._client.call("GET", f"{_PATH}/{name}", "leases", exempt=True)
        except TimeoutError:
            raise Unavailable("a lease read hangs", "no answer", "check the API server") from None
        except ApiError as error:
            if error.status == 404:
                return None
            raise
        return Lease.read(lease)

    def _must_wait(self, node: Node, tenure: _Tenure, lease: Lease) -> bool:
        """Whether the lease is somebody else's. If it may yet run out, it is read again later."""
        if not (patience := self._patience(node, tenure, lease)):
            return False
        now, before = self._clock.now(), tenure.watched
        if before and before[0] == lease.version:
            since = before[1]
        elif before and lease.holder is Holder.KUBELET and self._spares_kubelets:
            # It lives. This is for good: a kubelet that falters must not be covered up for.
            return True
        else:
            tenure.watched = lease.version, (since := now)
        if now >= since + patience:
            return False
        gap = min(lease.duration / 4, _MAX_READ_GAP)
        self._queue.add_at(node.name, min(since + patience, now + gap))
        return True

    def _patience(self, node: Node, tenure: _Tenure, lease: Lease) -> float:
        """Return how long the lease must stay unchanged to be ours, and warn of its holder."""
        if lease.holder is Holder.KUBELET and self._spares_kubelets:
            message = "leaving a node alone: a real kubelet holds its lease"
            warn_sparingly("real", message, node=node.name)
            return lease.duration
        if lease.holder is Holder.NOBODY or not self._duration:
            return 0
        if lease.holder is Holder.KWOKFAST:
            # A lease that we merely find is our predecessor's. One that changes under us is not.
            contested = tenure.watched or tenure.known_in == self._client.term.number
            if not contested or lease.writer in ("", self._terms.writer):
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

    def _adopt(self, node: Node, tenure: _Tenure, lease: Lease | None) -> None:
        tenure.version, tenure.inherited = (lease.version, lease.inherited) if lease else ("", None)
        tenure.misowned = lease if lease and lease.owner_uid != node.uid else None
        tenure.due, tenure.watched = 0.0, None
        ours = lease and lease.holder is Holder.KWOKFAST and not tenure.misowned
        if lease and ours and lease.duration == self._duration:
            # A restart keeps the rhythm, and so sends no burst.
            now, age = self._clock.now(), max(self._date.now() - lease.renewed_at, 0)
            due = self._next_due(now - age, tenure)
            tenure.due = due if due > now else 0.0

    def _request(self, tenure: _Tenure, date: float) -> Request:
        node, version = tenure.node, tenure.version or ""
        body = self._terms.body(node.name, node.uid, version, tenure.inherited, date)
        method, path = ("PUT", f"{_PATH}/{node.name}") if version else ("POST", _PATH)
        timeout = min(0.9 * self._interval, _MAX_WRITE_SECONDS)
        return Request(method, path, "leases", body, JSON, METADATA_ONLY, timeout, "", True)

    async def _renew(self, name: str, tenure: _Tenure, now: float) -> bool:
        try:
            response = await self._client.send(self._request(tenure, self._date.now()))
        except Unavailable as error:
            if not (tenure.misowned and error.status == 403 and "ownerRef" in error.cause):
                raise
            # OwnerReferencesPermissionEnforcement. The garbage collector will remove the lease.
            tenure.inherited, tenure.misowned = tenure.misowned.with_its_owners(), None
            self._queue.add(name)
            return False
        if self._tenures.get(name) is not tenure:
            return False
        if response.status == 409:
            tenure.version = None
            self._queue.add_at(name, self._clock.now() + backoff(1))
            return False
        if response.status >= 300:
            tenure.version = None
            raise refusal(response)
        self._note_renewal(tenure, response.body, now)
        return True

    def _note_renewal(self, tenure: _Tenure, reply: bytes, sent_at: float) -> None:
        if tenure.due:
            self._stats.lease_lateness.observe(self._clock.now() - tenure.due)
        tenure.version, tenure.due = reply_version(reply), self._next_due(sent_at, tenure)
        tenure.misowned = None
        self._renewals.add_at(tenure, tenure.due)
        if not tenure.node.held:
            self._set_held(tenure.node, True)

    def _set_held(self, node: Node, held: bool) -> None:
        if self._nodes.set_held(node, held):
            self._hold_changed(node)

    def _next_due(self, last: float, tenure: _Tenure) -> float:
        return math.ceil(next_turn(last, self._interval, tenure.phase) / self._grain) * self._grain
