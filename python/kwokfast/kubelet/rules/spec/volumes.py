"""Whether a pod's volumes can be mounted, and which of them a node attaches. None really is."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from kwokfast.kube.objects.types import Object

ClaimName = tuple[str, str]  # a namespace and a name


class Claim(NamedTuple):
    volume: str  # empty until the claim is bound
    owner: str = ""  # its controller's uid


class Disk(NamedTuple):
    attachment: str = ""  # its name in volumesInUse, if its kind is attachable
    driver: str = ""


@dataclass
class Storage:
    """The cluster's claims and PersistentVolumes, and the CSI drivers that attach nothing."""

    claims: dict[ClaimName, Claim] = field(default_factory=dict)
    disks: dict[str, Disk] = field(default_factory=dict)
    unattached_drivers: set[str] = field(default_factory=set)


class Mount(NamedTuple):
    """What one of a pod's volumes comes to."""

    name: str
    problem: str = ""  # why the pod must wait
    attachment: str = ""
    claim: ClaimName | None = None  # the answer can change only with this claim or its disk


# Takes a volume's name, its source and the pod's metadata.
VolumeKind = Callable[[str, Object, Object, Storage], Mount]


def _claimed(name: str, source: Object, metadata: Object, storage: Storage) -> Mount:
    key = (metadata["namespace"], source["claimName"])
    claim = storage.claims.get(key)
    if claim and (disk := storage.disks.get(claim.volume)):
        attached = disk.driver not in storage.unattached_drivers
        return Mount(name, "", disk.attachment if attached else "", key)
    if claim is None:
        why = f'persistentvolumeclaims "{key[1]}" not found'
    else:
        why = (
            f'persistentvolumes "{claim.volume}" not found' if claim.volume else "PVC is not bound"
        )
    return Mount(name, f"error processing PVC {key[0]}/{key[1]}: {why}", claim=key)


def _ephemeral(name: str, _source: Object, metadata: Object, storage: Storage) -> Mount:
    key = namespace, claim_name = metadata["namespace"], f"{metadata['name']}-{name}"
    if (claim := storage.claims.get(key)) and claim.owner != metadata["uid"]:
        problem = f"PVC {namespace}/{claim_name} was not created for pod {namespace}/"
        return Mount(name, f"{problem}{metadata['name']} (pod is not owner)", claim=key)
    return _claimed(name, {"claimName": claim_name}, metadata, storage)


def _inline(kind: str) -> VolumeKind:
    return lambda name, source, *_: Mount(name, attachment=disk_of({kind: source}).attachment)


# Any other kind is mounted at once.
_KINDS: dict[str, VolumeKind] = {
    "persistentVolumeClaim": _claimed,
    "ephemeral": _ephemeral,
    "iscsi": _inline("iscsi"),
    "fc": _inline("fc"),
}


def mounts_of(pod: Object, storage: Storage) -> list[Mount]:
    return [
        mount(volume["name"], volume[kind], pod["metadata"], storage)
        for volume in pod["spec"].get("volumes") or ()
        for kind, mount in _KINDS.items()
        if kind in volume
    ]


def image_volumes(pod: Object) -> list[Object]:
    """Return the sources of the pod's image volumes."""
    return [volume["image"] for volume in pod["spec"].get("volumes", ()) if "image" in volume]


def claim_of(resource: Object) -> Claim:
    bound = (resource.get("status") or {}).get("phase") == "Bound"
    owners = resource["metadata"].get("ownerReferences") or ()
    return Claim(
        resource["spec"].get("volumeName", "") if bound else "",
        next((owner.get("uid", "") for owner in owners if owner.get("controller")), ""),
    )


def disk_of(spec: Object) -> Disk:
    """Take a PersistentVolume's spec."""
    if csi := spec.get("csi"):
        return Disk(f"kubernetes.io/csi/{csi['driver']}^{csi['volumeHandle']}", csi["driver"])
    if iscsi := spec.get("iscsi"):
        return Disk(f"kubernetes.io/iscsi/{iscsi['targetPortal']}:{iscsi['iqn']}:{iscsi['lun']}")
    if fibre := spec.get("fc"):
        if targets := fibre.get("targetWWNs"):
            return Disk(f"kubernetes.io/fc/[{' '.join(targets)}]:{fibre.get('lun', 0)}")
        return Disk(f"kubernetes.io/fc/[{' '.join(fibre.get('wwids', ()))}]")
    return Disk()
