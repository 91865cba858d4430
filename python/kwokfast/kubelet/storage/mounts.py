"""Follows claims for the pods that use them. Nothing is watched until one of ours does."""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple

from kwokfast.kube.client import Client
from kwokfast.kube.informer import watch_named
from kwokfast.kube.objects.accessors import is_terminal
from kwokfast.kube.objects.fields import check
from kwokfast.kube.objects.schemas import ClaimFields, DriverFields, VolumeFields
from kwokfast.kube.objects.types import Object
from kwokfast.kubelet.rules.spec.volumes import (
    ClaimName,
    Mount,
    Storage,
    claim_of,
    disk_of,
    mounts_of,
)
from kwokfast.kubelet.state.node_table import TrackedNode
from kwokfast.kubelet.work.retrier import HandlerRetrier


class _MountingPod(NamedTuple):
    node: TrackedNode
    pod: Object  # just enough for `mounts_of`
    mounts: list[Mount]


class Mounts:
    def __init__(
        self,
        client: Client,
        retrier: HandlerRetrier,
        wake_pod: Callable[[int], None],
        wake_node: Callable[[str], None],
    ) -> None:
        self.storage = Storage()
        self._client, self._retrier = client, retrier
        self._wake_pod, self._wake_node = wake_pod, wake_node
        self._needed, self._synced = asyncio.Event(), False
        self._users: dict[int, _MountingPod] = {}
        self._users_of: dict[ClaimName, set[int]] = {}
        self._claim_of_disk: dict[str, ClaimName] = {}
        self._attached: dict[str, Counter[str]] = {}  # by node; "" counts the other mounts

    async def run(self) -> None:
        await self._needed.wait()
        kinds = [
            ("a PersistentVolumeClaim", "/api/v1/persistentvolumeclaims", self._on_claim),
            ("a PersistentVolume", "/api/v1/persistentvolumes", self._on_disk),
            ("a CSIDriver", "/apis/storage.k8s.io/v1/csidrivers", self._on_driver),
        ]
        reflectors = [
            watch_named(self._client, path, self._retrier.guard(what, handle), self._retrier.skip)
            for what, path, handle in kinds
        ]
        async with asyncio.TaskGroup() as group:
            for reflector in reflectors:
                group.create_task(reflector.run())
            for reflector in reflectors:
                await reflector.synced.wait()
            self._synced = True
            for key, user in self._users.items():
                self._wake_pod(key)
                self._wake_node(user.node.name)

    def update(self, key: int, node: TrackedNode, pod: Object) -> None:
        if is_terminal(pod):
            self.remove(key)
        elif mounts := mounts_of(pod, self.storage):
            metadata = {part: pod["metadata"][part] for part in ("namespace", "name", "uid")}
            names = {mount.name for mount in mounts}
            volumes = [each for each in pod["spec"]["volumes"] if each["name"] in names]
            self._set(
                key,
                _MountingPod(node, {"metadata": metadata, "spec": {"volumes": volumes}}, mounts),
            )
            if node.uid and any(mount.claim for mount in mounts):
                self._needed.set()

    def remove(self, key: int) -> None:
        if user := self._users.pop(key, None):
            for claim in {mount.claim for mount in user.mounts if mount.claim}:
                self._users_of[claim].discard(key)
                if not self._users_of[claim]:
                    del self._users_of[claim]
            attached = self._attached[user.node.name]
            for mount in user.mounts:
                attached[mount.attachment] -= 1
                if not attached[mount.attachment]:
                    del attached[mount.attachment]
            if not attached:
                del self._attached[user.node.name]
            self._wake_node(user.node.name)

    def undecided(self, key: int) -> bool:
        """Whether the pod has claims, and those are still being listed."""
        user = None if self._synced else self._users.get(key)
        return user is not None and any(mount.claim for mount in user.mounts)

    def in_use(self, node: str) -> list[str] | None:
        """Return None while that is not known."""
        attached = self._attached.get(node, ())
        return None if "" in attached and not self._synced else sorted(filter(None, attached))

    def _set(self, key: int, user: _MountingPod) -> None:
        if (before := self._users.get(key)) and before.mounts == user.mounts:
            return
        self.remove(key)
        self._users[key] = user
        self._attached.setdefault(user.node.name, Counter()).update(
            mount.attachment for mount in user.mounts
        )
        for claim in filter(None, (mount.claim for mount in user.mounts)):
            self._users_of.setdefault(claim, set()).add(key)
        self._wake_node(user.node.name)
        if before:
            self._wake_pod(key)

    def _review(self, keys: Iterable[int]) -> None:
        for key in list(keys):
            user = self._users[key]
            self._set(key, user._replace(mounts=mounts_of(user.pod, self.storage)))

    def _on_claim(self, namespace: str, name: str, resource: Object | None) -> None:
        key = namespace, name
        if before := self.storage.claims.pop(key, None):
            self._claim_of_disk.pop(before.volume, None)
        if resource:
            claim = self.storage.claims[key] = claim_of(check(resource, ClaimFields))
            self._claim_of_disk[claim.volume] = key
        self._review(self._users_of.get(key, ()))

    def _on_disk(self, _namespace: str, name: str, resource: Object | None) -> None:
        self.storage.disks.pop(name, None)
        if resource:
            self.storage.disks[name] = disk_of(check(resource, VolumeFields)["spec"])
        if claim := self._claim_of_disk.get(name):
            self._review(self._users_of.get(claim, ()))

    def _on_driver(self, _namespace: str, name: str, resource: Object | None) -> None:
        self.storage.unattached_drivers.discard(name)
        if resource and check(resource, DriverFields)["spec"].get("attachRequired") is False:
            self.storage.unattached_drivers.add(name)
        self._review(self._users)
