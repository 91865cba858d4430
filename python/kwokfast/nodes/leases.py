"""Claims each node through its lease, and keeps the lease fresh.

Leases are listed once and never watched: the echo of each renewal would cost more than it tells.
A deleted lease returns with the next PUT, and a conflict has the lease read again.
"""

import asyncio
import math
import time
from dataclasses import dataclass

from kwokfast._core import reply_version
from kwokfast.kube.client import METADATA_ONLY, Request, refusal
from kwokfast.kube.errors import Refused, Unavailable
from kwokfast.kube.pacing import backoff
from kwokfast.kube.types import Object
from kwokfast.kube.watch import list_objects
from kwokfast.logs import log, warn_sparingly
from kwokfast.rules.lease import NAMESPACE, RIVAL_WARNING, Claim, Lease, lease_body
from kwokfast.rules.schedule import next_turn
from kwokfast.state.node_table import Node
from kwokfast.state.services import Services

_PATH = f"/apis/coordination.k8s.io/v1/namespaces/{NAMESPACE}/leases"
# Successive multiples of the golden ratio fill a period evenly, for any number of nodes.
_GOLDEN = (math.sqrt(5) - 1) / 2
# Renewals share wake-ups at this grain, which costs less than a timer for each.
_TICK = 0.05
_MAX_WRITE_SECONDS = 30.0


@dataclass(slots=True)
class _Tenure:
    phase: float
    version: str | None = None  # None until we know; empty if there is no lease
    due: float = 0.0
    paused: bool = False
    written_in: int = -1  # the term of our last renewal


class Leases:
    """With no duration, leases are only read, to keep off the nodes of real kubelets."""

    def __init__(self, services: Services, duration: int) -> None:
        self._services, self._duration = services, duration
        self._interval = duration / 4
        self._queue = services.lease_lane.queue("leases", self._sync)
        self._tenures: dict[str, _Tenure] = {}
        self._listed: dict[str, Lease] = {}
        self._adopted = 0
        self._loaded = self._warned = False
        self._may_read = True
        services.roster.observers.append(self._observe)

    async def load(self) -> None:
        """List the leases once, after the nodes, to spare a request for each."""
        failures = 0
        while True:
            try:
                async for lease in list_objects(self._services.client, _PATH, exempt=True):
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
            except Refused:
                # Each lease is then read by itself, where need be.
                return
            for name in self._tenures.keys() - self._listed.keys():
                self._tenures[name].version = ""
            self._loaded = True
            return

    def _observe(self, node: Node, _resource: Object | None, _body: bytes) -> None:
        tenure = self._tenures.get(node.name)
        if not node.uid:
            self._tenures.pop(node.name, None)
            self._listed.pop(node.name, None)
            self._queue.forget(node.name)
        elif tenure is None:
            self._adopted += 1
            # A new node has no lease as a rule, and creating one finds out as well as reading.
            unleased = self._loaded and self._duration and not node.facts.state
            self._tenures[node.name] = _Tenure(
                self._adopted * _GOLDEN % 1, "" if unleased else None
            )
            self._queue.add(node.name)
        elif tenure.paused and not node.facts.state:
            tenure.paused, tenure.due = False, 0.0
            self._queue.add(node.name)

    async def _sync(self, name: str) -> bool:
        if (tenure := self._tenures.get(name)) is None:
            return False
        node = self._services.roster.nodes[name]
        renewing = bool(self._duration) and not node.facts.state
        if tenure.version is None:
            lease = self._listed.pop(name, None) or await self._read(name)
            if self._tenures.get(name) is not tenure or not self._may_take(node, tenure, lease):
                return False
        if not renewing:
            tenure.paused = True
            self._services.roster.set_claimed(node, True)
            return False
        now = time.time()
        if now < tenure.due:
            self._services.roster.set_claimed(node, True)
            self._queue.add_after(name, tenure.due - now)
            return False
        return await self._renew(node, tenure, now)

    async def _read(self, name: str) -> Lease | None:
        if not self._may_read:
            return None
        try:
            async with asyncio.timeout(self._interval or None):
                lease = await self._services.client.call(
                    "GET", f"{_PATH}/{name}", "leases", exempt=True
                )
        except TimeoutError:
            raise Unavailable("a lease read hangs", "no answer", "check the API server") from None
        except Refused as error:
            if error.status == 404:
                return None
            raise
        return Lease.read(lease)

    def _may_take(self, node: Node, tenure: _Tenure, lease: Lease | None) -> bool:
        services, now = self._services, time.time()
        claim = lease.claim(node.name, now) if lease else Claim.FREE
        if claim is Claim.KUBELET and services.settings.manage_all_nodes:
            # For good: a real kubelet that falters must not be covered up for.
            warn_sparingly(
                "real", "leaving a node alone: a real kubelet holds its lease", node=node.name
            )
            services.roster.set_claimed(node, False)
            return False
        if lease and claim in (Claim.KUBELET, Claim.OTHER) and self._duration:
            if not self._warned:
                log.warning(
                    "somebody else holds node leases, so those nodes wait until the leases expire; "
                    "to run beside kwok, use --images-only",
                    node=node.name,
                    holder=lease.holder,
                )
            self._warned = True
            services.roster.set_claimed(node, False)
            self._queue.add_after(node.name, min(lease.expires_at - now, 60.0))
            return False
        ours_last = tenure.written_in == services.client.term.number
        if lease and ours_last and lease.writer not in ("", services.identity):
            warn_sparingly("rival", RIVAL_WARNING, other=lease.writer)
        tenure.version, tenure.due = lease.version if lease else "", 0.0
        current = lease and (lease.owner_uid, lease.duration) == (node.uid, self._duration)
        if lease and current and claim is Claim.OURS:
            due = self._next_due(min(lease.renewed_at, now), tenure)
            tenure.due = due if due > now else 0.0
        return True

    async def _renew(self, node: Node, tenure: _Tenure, now: float) -> bool:
        services, name, version = self._services, node.name, tenure.version or ""
        body = lease_body(name, node.uid, version, self._duration, services.identity, now)
        method, path = ("PUT", f"{_PATH}/{name}") if version else ("POST", _PATH)
        timeout = min(0.9 * self._interval, _MAX_WRITE_SECONDS)
        response = await services.client.send(
            Request(
                method, path, "leases", body, accept=METADATA_ONLY, timeout=timeout, exempt=True
            )
        )
        if self._tenures.get(name) is not tenure:
            return False
        if response.status == 409:
            tenure.version = None
            self._queue.add_after(name, backoff(1))
            return False
        if response.status >= 300:
            tenure.version = None
            raise refusal(response)
        tenure.written_in = services.client.term.number
        if tenure.due:
            services.stats.lease_lateness.observe(time.time() - tenure.due)
        tenure.version, tenure.due = reply_version(response.body), self._next_due(now, tenure)
        self._queue.add_after(name, tenure.due - time.time())
        services.roster.set_claimed(node, True)
        return True

    def _next_due(self, last: float, tenure: _Tenure) -> float:
        return math.ceil(next_turn(last, self._interval, tenure.phase) / _TICK) * _TICK
