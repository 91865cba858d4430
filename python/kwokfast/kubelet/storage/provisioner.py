"""Plays a CSI provisioner: a PersistentVolume for each of its claims, and no storage behind it."""

import asyncio

from kwokfast.config.annotations import VOLUME_DRIVER
from kwokfast.kube.client import Client, segment
from kwokfast.kube.informer import ObjectSink
from kwokfast.kube.objects.accessors import annotations
from kwokfast.kube.objects.fields import check
from kwokfast.kube.objects.schemas import ClaimFields, VolumeFields
from kwokfast.kube.objects.types import Object
from kwokfast.kube.reflector import Reflector
from kwokfast.kube.writes import create_if_absent, delete_now
from kwokfast.kubelet.work.pool import WorkerPool
from kwokfast.kubelet.work.retrier import HandlerRetrier

_VOLUMES = "/api/v1/persistentvolumes"
# The volume controller sets this once a claim is due, which covers WaitForFirstConsumer.
_ASKED_OF = "volume.kubernetes.io/storage-provisioner"
_MADE_BY = "pv.kubernetes.io/provisioned-by"


class Provisioner:
    def __init__(self, client: Client, pool: WorkerPool, retrier: HandlerRetrier) -> None:
        self._client, self._retrier = client, retrier
        self._unbound: dict[str, Object] = {}
        self._released: dict[str, str] = {}  # names, by uid
        self._to_make = pool.queue("claims", self._make)
        self._to_delete = pool.queue("volumes", self._delete)

    async def run(self) -> None:
        handlers = {"/api/v1/persistentvolumeclaims": self._on_claim, _VOLUMES: self._on_volume}
        async with asyncio.TaskGroup() as group:
            for path, handle in handlers.items():
                sink = ObjectSink(
                    self._retrier.guard("a claim or volume", handle), self._retrier.skip, {}
                )
                group.create_task(Reflector(self._client, path, sink).run())

    def _on_claim(self, uid: str, claim: Object | None) -> None:
        self._unbound.pop(uid, None)
        claim = claim and check(claim, ClaimFields)
        if not claim or claim["spec"].get("volumeName") or "deletionTimestamp" in claim["metadata"]:
            self._to_make.forget(uid)
        elif annotations(claim).get(_ASKED_OF) == VOLUME_DRIVER and claim["spec"].get(
            "storageClassName"
        ):
            self._unbound[uid] = claim
            self._to_make.add(uid)

    def _on_volume(self, uid: str, volume: Object | None) -> None:
        self._released.pop(uid, None)
        if not volume or "deletionTimestamp" in check(volume, VolumeFields)["metadata"]:
            self._to_delete.forget(uid)
        elif (
            annotations(volume).get(_MADE_BY) == VOLUME_DRIVER
            and volume.get("status", {}).get("phase") == "Released"
            and volume["spec"].get("persistentVolumeReclaimPolicy") == "Delete"
        ):
            self._released[uid] = volume["metadata"]["name"]
            self._to_delete.add(uid)

    async def _make(self, uid: str) -> bool:
        if (claim := self._unbound.get(uid)) is None:
            return False
        client, name = self._client, segment(claim["spec"]["storageClassName"])
        path = f"/apis/storage.k8s.io/v1/storageclasses/{name}"
        volume = _volume_for(claim, await client.call("GET", path, "storageclasses"))
        await create_if_absent(client, _VOLUMES, volume)
        self._unbound.pop(uid, None)
        return True

    async def _delete(self, uid: str) -> bool:
        if (name := self._released.get(uid)) is None:
            return False
        await delete_now(self._client, f"{_VOLUMES}/{name}", "persistentvolumes", uid)
        return True


def _volume_for(claim: Object, storage_class: Object) -> Object:
    metadata, spec = claim["metadata"], claim["spec"]
    name = f"pvc-{metadata['uid']}"
    reference = {part: metadata[part] for part in ("namespace", "name", "uid")}
    return {
        "apiVersion": "v1",
        "kind": "PersistentVolume",
        "metadata": {"name": name, "annotations": {_MADE_BY: VOLUME_DRIVER}},
        "spec": {
            "capacity": {"storage": spec["resources"]["requests"]["storage"]},
            "accessModes": spec["accessModes"],
            "volumeMode": spec.get("volumeMode"),
            "volumeAttributesClassName": spec.get("volumeAttributesClassName") or None,
            "storageClassName": spec["storageClassName"],
            "persistentVolumeReclaimPolicy": storage_class["reclaimPolicy"],
            "claimRef": {"apiVersion": "v1", "kind": "PersistentVolumeClaim", **reference},
            "csi": {"driver": VOLUME_DRIVER, "volumeHandle": name},
        },
    }
