"""Whose a node's lease is, and what ours looks like."""

import enum
from typing import NamedTuple

import orjson

from kwokfast.kube.objects.accessors import annotations
from kwokfast.kube.objects.fields import check
from kwokfast.kube.objects.schemas import LeaseFields
from kwokfast.kube.objects.types import Object
from kwokfast.timestamps import micro_stamp, parse_stamp

HOLDER = "kwokfast"
NAMESPACE = "kube-node-lease"
RIVAL_WARNING = (
    "another kwokfast serves the same nodes; stop one, give them different nodes or shards, "
    "or run both with --leader-elect"
)
_WRITER = "kwokfast.io/writer"
# A kubelet renews whatever lease it finds, and leaves the holder as it is. Only this shows it.
_RENEWED = "kwokfast.io/renewed"


class Holder(enum.Enum):
    NOBODY = enum.auto()
    KWOKFAST = enum.auto()
    KUBELET = enum.auto()
    OTHER = enum.auto()


class Inherited(NamedTuple):
    """The fields of a lease that are not ours to set, and that each renewal carries on."""

    metadata: Object
    spec: Object


class Lease(NamedTuple):
    version: str
    holder: Holder
    holder_name: str
    writer: str  # which kwokfast process renewed it last
    renewed_at: float  # by its writer's clock
    duration: int
    owner_uid: str
    inherited: Inherited | None  # once we hold it
    uid: str
    owners: list[Object]

    @classmethod
    def read(cls, lease: Object) -> "Lease":
        metadata, spec = check(lease, LeaseFields)["metadata"], lease.get("spec") or {}
        owners, name = metadata.get("ownerReferences") or [], spec.get("holderIdentity") or ""
        return cls(
            metadata["resourceVersion"],
            _holder(lease, spec),
            name,
            annotations(lease).get(_WRITER, ""),
            parse_stamp(spec.get("renewTime")),
            spec.get("leaseDurationSeconds") or 0,
            owners[0].get("uid", "") if owners else "",
            _inherited(metadata, spec, changes_hands=name != HOLDER),
            metadata["uid"],
            owners,
        )

    def with_its_owners(self) -> Inherited:
        """For when we may not change them. The uid fails a renewal once the lease has gone."""
        metadata, spec = self.inherited or ({}, {})
        return Inherited(metadata | {"uid": self.uid, "ownerReferences": self.owners}, spec)


class LeaseTemplate(NamedTuple):
    """What all of one process's leases have in common."""

    duration: int
    writer: str
    marks_renewals: bool

    def body(
        self, node_name: str, node_uid: str, version: str, inherited: Inherited | None, now: float
    ) -> bytes:
        """Return the whole lease. It carries no uid, so a PUT re-creates a deleted one."""
        notes, renewed = {_WRITER: self.writer}, micro_stamp(now)
        if self.marks_renewals:
            notes[_RENEWED] = renewed
        owner = {"apiVersion": "v1", "kind": "Node", "name": node_name, "uid": node_uid}
        metadata: Object = {"name": node_name, "annotations": notes, "ownerReferences": [owner]}
        spec = {
            "holderIdentity": HOLDER,
            "leaseDurationSeconds": self.duration,
            "renewTime": renewed,
        }
        if version:
            # Clearing managedFields makes each renewal two fifths cheaper for the server.
            metadata["resourceVersion"], metadata["managedFields"] = version, [{}]
        if inherited:
            notes |= inherited.metadata.get("annotations", {})
            metadata = metadata | inherited.metadata | {"annotations": notes}
            spec = spec | inherited.spec
        kind = {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease"}
        return orjson.dumps({**kind, "metadata": metadata, "spec": spec})


def _holder(lease: Object, spec: Object) -> Holder:
    name, renewed = spec.get("holderIdentity"), spec.get("renewTime")
    if name == HOLDER:
        by_us = annotations(lease).get(_RENEWED, renewed) == renewed
        return Holder.KWOKFAST if by_us else Holder.KUBELET
    if not name or not spec.get("leaseDurationSeconds"):
        return Holder.NOBODY
    return Holder.KUBELET if name == lease["metadata"]["name"] else Holder.OTHER


def _inherited(metadata: Object, spec: Object, *, changes_hands: bool) -> Inherited | None:
    notes = (metadata.get("annotations") or {}).items()
    theirs = {
        "annotations": {key: value for key, value in notes if key not in (_WRITER, _RENEWED)},
        "labels": metadata.get("labels"),
        "finalizers": metadata.get("finalizers"),
    }
    history = {
        "acquireTime": spec.get("acquireTime"),
        "leaseTransitions": (spec.get("leaseTransitions") or 0) + changes_hands,
    }
    parts = [{name: value for name, value in part.items() if value} for part in (theirs, history)]
    return Inherited(*parts) if any(parts) else None
