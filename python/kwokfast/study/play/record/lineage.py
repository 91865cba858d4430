"""Follows pods up through owners of any kind. Those that nobody watches are asked for once."""

import asyncio
from collections.abc import Iterator

from kwokfast.kube.client import Client
from kwokfast.kube.commands import for_each
from kwokfast.kube.discovery import Discovery
from kwokfast.kube.errors import ApiError
from kwokfast.kube.objects.types import Object
from kwokfast.study.play.changes import OWNER_PATHS, OwnerChange, PodChange
from kwokfast.study.play.record.pods import parent_of


class Lineage:
    def __init__(self, client: Client) -> None:
        self._client, self._discovery = client, Discovery(client)
        self._parents: dict[str, str] = {}
        self.with_children: set[str] = set()  # that are pods or watched owners, at any depth
        self._unknown: list[tuple[str, Object]] = []  # a namespace, and a reference to an owner
        self._has_unknown = asyncio.Event()

    def of(self, uid: str) -> Iterator[str]:
        """Yield this uid and those of its owners, the nearest first."""
        seen: set[str] = set()
        while uid and uid not in seen:
            seen.add(uid)
            yield uid
            uid = self._parents.get(uid, "")

    def on_change(self, change: PodChange | OwnerChange) -> None:
        if change.resource:
            self._note(change.resource, is_pod=isinstance(change, PodChange))

    def _note(self, resource: Object, *, is_pod: bool = False) -> None:
        metadata, parent = resource["metadata"], parent_of(resource)
        if not (uid := parent.get("uid")):
            return
        if not is_pod:
            self._parents[metadata["uid"]] = uid
        is_watched = parent["kind"] in OWNER_PATHS and "." not in parent["apiVersion"]
        if uid not in self._parents and not is_watched:
            self._parents[uid] = ""
            self._unknown.append((metadata.get("namespace", ""), parent))
            self._has_unknown.set()
        self.with_children.update(self.of(uid))

    async def run(self) -> None:
        while True:
            await self._has_unknown.wait()
            self._has_unknown.clear()
            unknown, self._unknown = self._unknown, []
            await for_each(unknown, lambda each: self._look_up(*each))

    async def _look_up(self, namespace: str, reference: Object) -> None:
        try:
            kind = await self._discovery.find(reference["apiVersion"], reference["kind"])
            owner = await self._client.call(
                "GET", kind.path(namespace, reference["name"]), "owners"
            )
        except ApiError as error:
            if error.is_retryable:
                raise
            return
        self._note(owner)
