"""A shard's Lease. With an election it decides who writes; without, it only exposes rivals.

The client library's election is not used: a network error there leaves the old leader running.
"""

import asyncio
import contextlib
import hashlib
import random

from kwokfast.clock import Clocks
from kwokfast.config.settings import Settings
from kwokfast.kube.client import Client
from kwokfast.kube.errors import ApiError
from kwokfast.kube.objects.accessors import annotations
from kwokfast.kube.objects.types import Object
from kwokfast.kube.reflector import list_objects
from kwokfast.kubelet.rules.node.lease import RIVAL_WARNING
from kwokfast.logs import log, warn_sparingly
from kwokfast.timestamps import micro_stamp

LEASE_SECONDS, DEADLINE_SECONDS, RETRY_SECONDS = 15, 10.0, 2.0

_GROUP_LABEL, _COUNT_ANNOTATION = "kwokfast.io/nodes", "kwokfast.io/shard-count"


class Election:
    """Freshness is judged by when a lease was seen to change here, never by another's clock."""

    def __init__(self, settings: Settings, client: Client, clocks: Clocks, identity: str) -> None:
        self._client, self._clocks, self._identity = client, clocks, identity
        self._elects, self._shard_count = settings.leader_elect, settings.shard_count
        if self._elects:
            client.fence.close()
        namespace = settings.leader_elect_resource_namespace or client.credentials.own_namespace
        self._path = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"
        # Processes that choose other nodes are no rivals, and get leases of their own.
        self._group = hashlib.sha256(settings.selection.fingerprint.encode()).hexdigest()[:10]
        self._name = f"kwokfast-{self._group}-{settings.shard_index}"
        self._seen: dict[str, tuple[str, float]] = {}  # each lease's version, and since when
        self._holder: str | None = None
        self._may_hold = False  # since a claim was sent, whether or not its answer came

    async def run(self) -> None:
        fence, leading = self._client.fence, False
        try:
            while True:
                started = self._client.steady.now()
                try:
                    async with asyncio.timeout(DEADLINE_SECONDS / 2):
                        await self._try_once(started)
                except ApiError as error:
                    if error.status != 409:
                        error.report("renew the shard's lease")
                except TimeoutError:
                    message = "cannot renew the shard's lease; retrying"
                    warn_sparingly("election", message, cause="timed out")
                if self._elects and fence.open != leading:
                    leading = fence.open
                    log.info("leading" if leading else "standing by", lease=self._name)
                await asyncio.sleep(
                    started + RETRY_SECONDS * random.uniform(0.8, 1) - self._client.steady.now()
                )
        finally:
            await self._release()

    async def _try_once(self, started: float) -> None:
        client, now = self._client, self._client.steady.now()
        query = {"labelSelector": f"{_GROUP_LABEL}={self._group}"}
        leases = {
            each["metadata"]["name"]: each
            async for each in list_objects(client, self._path, query, exempt=True)
        }
        if self._name not in leases and (unlabelled := await self._read_own()):
            # Somebody has taken its label off. The next write puts that back.
            leases[self._name] = unlabelled
        for name, lease in leases.items():
            version = lease["metadata"]["resourceVersion"]
            if (before := self._seen.get(name)) is None or before[0] != version:
                self._seen[name] = (version, self._client.steady.now())
                if before and lease["spec"].get("holderIdentity") not in (
                    None,
                    "",
                    self._identity,
                ):
                    self._check_rival(name, lease)
        current = leases.get(self._name)
        # If the lease has been deleted, its last holder may still be writing.
        holder = self._holder = current["spec"].get("holderIdentity") if current else self._holder
        if self._elects and holder and holder != self._identity:
            client.fence.close()
            if self._may_hold:
                client.fence.replaced.set()
            self._may_hold = False
            duration = current and current["spec"].get("leaseDurationSeconds")
            if now < self._seen[self._name][1] + (duration or LEASE_SECONDS):
                return
        self._may_hold = True
        await self._write(current, self._identity)
        if self._elects:
            client.fence.extend(started + DEADLINE_SECONDS)

    async def _read_own(self) -> Object | None:
        path = f"{self._path}/{self._name}"
        try:
            lease: Object = await self._client.call("GET", path, "leases", exempt=True)
        except ApiError as error:
            if error.status != 404:
                raise
            return None
        return lease

    def _check_rival(self, name: str, lease: Object) -> None:
        ours = self._shard_count
        theirs = annotations(lease).get(_COUNT_ANNOTATION)
        other = lease["spec"]["holderIdentity"]
        if theirs != str(ours):
            warn_sparingly(
                "count",
                "another kwokfast disagrees on --shard-count; make them equal",
                ours=ours,
                theirs=theirs,
                other=other,
            )
        elif name == self._name and not self._elects:
            warn_sparingly("rival", RIVAL_WARNING, other=other)

    async def _write(self, current: Object | None, holder: str) -> None:
        """With no `holder`, release the lease. As in client-go, that counts as no transition."""
        now = micro_stamp(self._clocks.date.now())
        metadata, spec = (current["metadata"], current["spec"]) if current else ({}, {})
        if spec.get("holderIdentity") != holder:
            transitions = spec.get("leaseTransitions", 0) + bool(current and holder)
            spec = spec | {"acquireTime": now, "leaseTransitions": transitions}
        duration = LEASE_SECONDS if holder else 1
        own = {
            "labels": {_GROUP_LABEL: self._group},
            "annotations": {_COUNT_ANNOTATION: str(self._shard_count)},
        }
        own = {part: metadata.get(part, {}) | values for part, values in own.items()}
        body = {
            "metadata": metadata | own | {"name": self._name},
            "spec": spec
            | {"holderIdentity": holder, "leaseDurationSeconds": duration, "renewTime": now},
        }
        method, path = ("PUT", f"{self._path}/{self._name}") if current else ("POST", self._path)
        await self._client.call(method, path, "leases", body, exempt=True, fenced=False)
        self._holder = holder

    async def _release(self) -> None:
        """Stop writing first, then let a standby in without waiting for the lease to run out."""
        if self._elects:
            self._client.fence.close()
        if not self._may_hold:
            return
        with contextlib.suppress(ApiError, TimeoutError):
            async with asyncio.timeout(DEADLINE_SECONDS / 2):
                while not await self._try_to_release():
                    pass

    async def _try_to_release(self) -> bool:
        """A renewal that the exit cut off may still reach the server, and get in between."""
        current = await self._read_own()
        try:
            if current and current["spec"].get("holderIdentity") == self._identity:
                await self._write(current, "")
        except ApiError as error:
            return error.status != 409
        return True
