"""What a kubelet says about its node when it registers. What the user has set stays."""

import hashlib

from kwokfast._core import VERSION
from kwokfast.config.annotations import CLUSTER_DNS, CLUSTER_DOMAIN, METRICS_PATH
from kwokfast.config.settings import Settings
from kwokfast.kube.objects.accessors import annotations
from kwokfast.kube.objects.types import Object
from kwokfast.kubelet.rules.node import extended_resources

# Marks an InternalIP as our listener's, so that the node follows us to another address.
_SERVED_AT = "kwokfast.io/served-at"
METRICS_ROUTE = "/metrics/nodes/{node}/metrics/resource"

# The same as kwok's, so that a scenario fits the same pods under either.
_DEFAULT_CAPACITY = {"cpu": "1k", "memory": "1Ti", "pods": "1M"}


def allocatable_of(status: Object) -> dict[str, str]:
    return {**_DEFAULT_CAPACITY, **status.get("capacity", {}), **status.get("allocatable", {})}


def own_labels(node: Object) -> dict[str, str]:
    system, architecture = _platform(node)
    return {
        "kubernetes.io/hostname": _hostname_label(node["metadata"]["name"]),
        "kubernetes.io/os": system,
        "kubernetes.io/arch": architecture,
    }


def missing_status(node: Object, settings: Settings, kubelet_version: str) -> Object:
    metadata, status = node["metadata"], node.get("status") or {}
    system, architecture = _platform(node)
    # Something in its nodeInfo must tell a fake node from a real one.
    mark = "+kwokfast" if (status.get("nodeInfo") or {}).get("osImage") else ""
    defaults = {
        "capacity": _DEFAULT_CAPACITY | (status.get("allocatable") or {}),
        "allocatable": _DEFAULT_CAPACITY | (status.get("capacity") or {}),
        "nodeInfo": {
            "machineID": hashlib.md5(metadata["uid"].encode(), usedforsecurity=False).hexdigest(),
            "systemUUID": metadata["uid"],
            "bootID": metadata["uid"],
            "kernelVersion": "6.12.0",
            "osImage": f"kwokfast {VERSION}",
            "containerRuntimeVersion": f"containerd://2.1.4{mark}",
            "kubeletVersion": kubelet_version,
            "operatingSystem": system,
            "architecture": architecture,
        },
    }
    patch: Object = {}
    for field, values in defaults.items():
        present = status.get(field) or {}
        if missing := {key: value for key, value in values.items() if not present.get(key)}:
            patch[field] = missing
    for name, amount in extended_resources.follow_capacity(node)[0].items():
        patch.setdefault("allocatable", {})[name] = amount
        patch.get("capacity", {}).pop(name, None)
    # Karpenter makes its nodes Pending. No kubelet sets a phase, but kwok's Stages end that one.
    if status.get("phase") == "Pending":
        patch["phase"] = "Running"
    addresses = _lasting_addresses(node, settings)
    kinds = {address["type"] for address in addresses}
    own = {"InternalIP": settings.node_ip}
    # The API server dials a Hostname before any other address, and a fake node's is in no DNS.
    if settings.node_name or not settings.node_port:
        own["Hostname"] = settings.node_name or metadata["name"]
    added = [{"type": kind, "address": own[kind]} for kind in own if kind not in kinds]
    if added or addresses != (status.get("addresses") or []):
        # Merging by type would fail on a dual-stack node's two InternalIPs.
        patch["addresses"] = [*addresses, *added, {"$patch": "replace"}]
    port = (status.get("daemonEndpoints") or {}).get("kubeletEndpoint", {}).get("Port")
    if settings.node_port not in (0, port):
        patch["daemonEndpoints"] = {"kubeletEndpoint": {"Port": settings.node_port}}
    return patch


def missing_metadata(node: Object, settings: Settings) -> Object:
    labels, shown = node["metadata"].get("labels") or {}, annotations(node)
    wanted = {
        CLUSTER_DNS: ",".join(settings.cluster_dns) or None,
        CLUSTER_DOMAIN: settings.cluster_domain or None,
        extended_resources.NOTED: extended_resources.follow_capacity(node)[1] or None,
    }
    # A kubelet replaces a wrong hostname label. A copy that kept its template's would defeat
    # every spreading rule.
    fixed = ["kubernetes.io/hostname"] if _is_copy(node) else []
    if settings.node_port:
        route = METRICS_ROUTE.format(node=node["metadata"]["name"])
        wanted[METRICS_PATH] = route if _is_copy(node) else shown.get(METRICS_PATH, route)
        if all(each["type"] != "InternalIP" for each in _lasting_addresses(node, settings)):
            wanted[_SERVED_AT] = settings.node_ip
    changes = {
        "labels": {
            key: value
            for key, value in own_labels(node).items()
            if key not in labels or (key in fixed and labels[key] != value)
        },
        "annotations": {key: value for key, value in wanted.items() if shown.get(key) != value},
    }
    return {part: changed for part, changed in changes.items() if changed}


def _lasting_addresses(node: Object, settings: Settings) -> list[Object]:
    """Return the node's addresses, less those of ours that would keep callers from our port."""
    addresses: list[Object] = (node.get("status") or {}).get("addresses") or []
    if not settings.node_port:
        return addresses
    served_at = annotations(node).get(_SERVED_AT, settings.node_ip)
    listener = {"type": "InternalIP", "address": served_at}
    hostname = {"type": "Hostname", "address": node["metadata"]["name"]}
    if listener in addresses and addresses[-1] == hostname and not settings.node_name:
        addresses = addresses[:-1]
    return [each for each in addresses if each != listener or served_at == settings.node_ip]


def _is_copy(node: Object) -> bool:
    """cluster-autoscaler's kwok provider copies a template node whole, and gives it this ID."""
    return bool((node.get("spec") or {}).get("providerID") == f"kwok:{node['metadata']['name']}")


def _platform(node: Object) -> tuple[str, str]:
    info = (node.get("status") or {}).get("nodeInfo") or {}
    labels = node["metadata"].get("labels") or {}
    return (
        info.get("operatingSystem") or labels.get("kubernetes.io/os") or "linux",
        info.get("architecture") or labels.get("kubernetes.io/arch") or "amd64",
    )


def _hostname_label(name: str) -> str:
    """A node's name may be longer than a label's value, which must still tell nodes apart."""
    if len(name) <= 63:
        return name
    return f"{name[:54]}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"
