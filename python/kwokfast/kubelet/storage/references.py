"""Knows which ConfigMaps, Secrets and device claims there are, once a pod has needed one.

Of the first two only names are kept, and with `reads_keys` those of their keys. Without it, only
their metadata is asked for.
"""

import asyncio
import functools

from kwokfast.clock import pause
from kwokfast.kube.client import JSON, METADATA_LIST, Client, Request
from kwokfast.kube.errors import ApiError
from kwokfast.kube.informer import ObjectSink, by_name
from kwokfast.kube.objects.fields import check
from kwokfast.kube.objects.schemas import DeviceClaimFields
from kwokfast.kube.objects.types import Object
from kwokfast.kube.pacing import backoff
from kwokfast.kube.reflector import Reflector
from kwokfast.kubelet.rules.spec.references import (
    CONFIG_MAP,
    RESOURCE_CLAIM,
    SECRET,
    ObjectReference,
)
from kwokfast.kubelet.state.waiters import WaitingPods
from kwokfast.kubelet.work.retrier import HandlerRetrier
from kwokfast.logs import log

_PATHS = {
    CONFIG_MAP: "/api/v1/configmaps",
    SECRET: "/api/v1/secrets",
    RESOURCE_CLAIM: "/apis/resource.k8s.io/v1/resourceclaims",
}
_ASK_AGAIN_SECONDS = 60.0
_NOBODY: frozenset[str] = frozenset()


class References:
    """A pod waits for the object that it names, or for the first list of that kind."""

    def __init__(
        self, client: Client, retrier: HandlerRetrier, waiters: WaitingPods, *, reads_keys: bool
    ) -> None:
        self._reads_keys = reads_keys
        self._client, self._retrier, self._waiters = client, retrier, waiters
        self._needed = {kind: asyncio.Event() for kind in _PATHS}
        self._is_watched: dict[str, bool] = {}  # false if we may not; absent until we know
        # Each one's keys, or the uids of the pods that a claim is reserved for.
        self._present: dict[ObjectReference, frozenset[str]] = {}

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            for kind in _PATHS:
                group.create_task(self._watch(kind))

    def need(self, kind: str) -> None:
        self._needed[kind].set()

    def offers(self, reference: ObjectReference, member: str) -> bool | None:
        """Return None while that is not known. What we may not look at is taken to be there."""
        if (is_watched := self._is_watched.get(reference.kind)) is None:
            return None
        if not is_watched:
            return True
        members = self._present.get(reference)
        return members is not None and (not member or member in members)

    async def _watch(self, kind: str) -> None:
        await self._needed[kind].wait()
        accept = JSON if kind == RESOURCE_CLAIM or self._reads_keys else METADATA_LIST
        while not await self._may_list(kind, accept):
            if kind not in self._is_watched:
                log.warning(
                    f"cannot list {kind}s, so no pod waits for one",
                    remedy=f"grant list and watch on {kind}s, if this server has them",
                )
            self._settle(kind, is_watched=False)
            await self._client.steady.sleep(_ASK_AGAIN_SECONDS)
        handle = self._retrier.guard(f"a {kind}", functools.partial(self._on_object, kind))
        sink = ObjectSink(by_name(handle), self._retrier.skip, {})
        reflector = Reflector(self._client, _PATHS[kind], sink, accept=accept)
        async with asyncio.TaskGroup() as group:
            group.create_task(reflector.run())
            await reflector.synced.wait()
            self._settle(kind, is_watched=True)

    async def _may_list(self, kind: str, accept: str) -> bool:
        request, failures = Request("GET", f"{_PATHS[kind]}?limit=1", f"{kind}s", accept=accept), 0
        while True:
            try:
                return (await self._client.send(request)).status == 200
            except ApiError as error:
                if error.status == 403:
                    return False
                error.report(f"list {kind}s")
                await pause(backoff(failures := failures + 1, error.retry_after))

    def _settle(self, kind: str, *, is_watched: bool) -> None:
        self._is_watched[kind] = is_watched
        self._waiters.call_all(kind)

    def _on_object(self, kind: str, namespace: str, name: str, resource: Object | None) -> None:
        reference = ObjectReference(kind, namespace, name)
        before = self._present.pop(reference, None)
        if resource is None:
            return
        members = _NOBODY
        if kind == RESOURCE_CLAIM:
            status = check(resource, DeviceClaimFields).get("status", {})
            members = frozenset(each["uid"] for each in status.get("reservedFor", ()))
        elif self._reads_keys:
            members = frozenset(
                [*(resource.get("data") or ()), *(resource.get("binaryData") or ())]
            )
        self._present[reference] = members
        if members != before:
            self._waiters.call_all(reference)
