"""Whose a node's lease is, and what ours looks like."""

import enum
from typing import NamedTuple

import orjson

from kwokfast.kube.fields import check
from kwokfast.kube.types import Object
from kwokfast.rules.objects import annotations
from kwokfast.rules.reading import LeaseFields
from kwokfast.rules.times import micro_stamp, parse_stamp

HOLDER = "kwokfast"
NAMESPACE = "kube-node-lease"
RIVAL_WARNING = (
    "another kwokfast serves the same nodes; stop one, give them different nodes or shards, "
    "or run both with --leader-elect"
)
_WRITER_ANNOTATION = "kwokfast.io/writer"


class Holder(enum.Enum):
    OURS = enum.auto()
    FREE = enum.auto()
    KUBELET = enum.auto()  # fresh, and held in the node's own name
    OTHER = enum.auto()


class Lease(NamedTuple):
    version: str
    holder: str
    renewed_at: float
    duration: int
    owner_uid: str
    writer: str = ""  # which of our processes renewed it last

    @classmethod
    def read(cls, lease: Object) -> "Lease":
        metadata, spec = check(lease, LeaseFields)["metadata"], lease.get("spec") or {}
        owners = metadata.get("ownerReferences") or [{}]
        return cls(
            metadata["resourceVersion"],
            spec.get("holderIdentity") or "",
            parse_stamp(spec.get("renewTime")),
            spec.get("leaseDurationSeconds") or 0,
            owners[0].get("uid", ""),
            annotations(lease).get(_WRITER_ANNOTATION, ""),
        )

    @property
    def expires_at(self) -> float:
        return self.renewed_at + self.duration

    def holder_kind(self, node_name: str, now: float) -> Holder:
        if self.holder == HOLDER:
            return Holder.OURS
        if not self.holder or self.expires_at <= now:
            return Holder.FREE
        return Holder.KUBELET if self.holder == node_name else Holder.OTHER


def lease_body(
    node_name: str, node_uid: str, version: str, duration: int, writer: str, now: float
) -> bytes:
    """Return the whole lease. It carries no uid of its own, so a PUT re-creates a deleted one."""
    metadata: Object = {
        "name": node_name,
        "annotations": {_WRITER_ANNOTATION: writer},
        "ownerReferences": [
            {"apiVersion": "v1", "kind": "Node", "name": node_name, "uid": node_uid}
        ],
    }
    if version:
        # Clearing managedFields makes each renewal two fifths cheaper for the server.
        metadata["resourceVersion"], metadata["managedFields"] = version, [{}]
    spec = {
        "holderIdentity": HOLDER,
        "leaseDurationSeconds": duration,
        "renewTime": micro_stamp(now),
    }
    return orjson.dumps(
        {
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": metadata,
            "spec": spec,
        }
    )
