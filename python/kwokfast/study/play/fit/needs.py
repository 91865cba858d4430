"""What a pod asks of its node and of its neighbours, as far as an autoscaler minds it."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import orjson

from kwokfast._core import selects
from kwokfast.config.selectors import Requirement
from kwokfast.kube.objects.accessors import annotations
from kwokfast.kube.objects.resources import wanted_requests
from kwokfast.kube.objects.types import Object
from kwokfast.kubelet import Demand, demand_of

_PLACING_FIELDS = ("nodeSelector", "affinity", "tolerations")
_OPERATORS = {"In": "in", "NotIn": "notin", "Exists": "exists", "DoesNotExist": "!"}
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
# These are cluster-autoscaler's.
_SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
_REPLICATING_KINDS = ("ReplicaSet", "StatefulSet", "Job", "ReplicationController")
_LOWEST_PRIORITY = -10


class NeighbourSelector:
    """Picks pods by their labels, within `namespaces`, or in all if that is None."""

    def __init__(self, selector: Object | None, namespaces: list[str] | None) -> None:
        self._terms = None if selector is None else _terms(selector)
        self._namespaces, self._known = namespaces, dict[bytes, bool]()

    def picks(self, pod: "PodNeeds") -> bool:
        if (is_picked := self._known.get(pod.identity)) is None:
            is_there = self._namespaces is None or pod.namespace in self._namespaces
            is_picked = is_there and self._terms is not None and selects(self._terms, pod.labels)
            self._known[pod.identity] = is_picked
        return is_picked


class Affinity(NamedTuple):
    pods: NeighbourSelector
    topology_key: str


class SpreadRule(NamedTuple):
    pods: NeighbourSelector
    topology_key: str
    max_skew: int
    min_domains: int
    counted_nodes: Object  # the part of the pod's spec that a node must suit, to count
    minds_taints: bool


@dataclass(frozen=True, eq=False)
class PodNeeds:
    namespace: str
    labels: dict[str, str]
    identity: bytes  # the same for pods that the same selectors pick
    spec: Object  # only what places it
    demand: Demand
    together: list[Affinity]
    apart: list[Affinity]
    spread: list[SpreadRule]
    claims: list[str]
    shape: bytes  # the same for pods that fit the same nodes
    priority: int
    is_daemon: bool
    is_leaving: bool  # it is being deleted, and so counts towards no spread
    is_movable: bool  # an autoscaler may evict it, to empty its node
    beyond_the_model: str  # what it has that cannot be judged here

    @property
    def is_expendable(self) -> bool:
        """Whether it neither buys a node nor keeps one."""
        return self.priority < _LOWEST_PRIORITY


def needs_of(pod: Object) -> PodNeeds:
    metadata, whole = pod["metadata"], pod["spec"]
    namespace, labels = metadata["namespace"], metadata.get("labels") or {}
    spec = {name: whole[name] for name in _PLACING_FIELDS if name in whole}
    demand, claims = demand_of(whole, wanted_requests(pod)), _claims(pod)
    together, apart = (
        ((spec.get("affinity") or {}).get(kind) or {}).get(_REQUIRED) or []
        for kind in ("podAffinity", "podAntiAffinity")
    )
    constraints = whole.get("topologySpreadConstraints") or ()
    spread = [it for it in constraints if it["whenUnsatisfiable"] == "DoNotSchedule"]
    beyond = "claims of devices" if whole.get("resourceClaims") else ""
    if any(term.get("namespaceSelector") for term in (*together, *apart)):
        beyond = "an affinity that selects namespaces by their labels"
    owners = [
        owner["kind"] for owner in metadata.get("ownerReferences") or () if owner.get("controller")
    ]
    return PodNeeds(
        namespace=namespace,
        labels=labels,
        identity=orjson.dumps([namespace, labels]),
        spec=spec,
        demand=demand,
        together=[_affinity(term, namespace) for term in together],
        apart=[_affinity(term, namespace) for term in apart],
        spread=[_spread(constraint, namespace, labels, spec) for constraint in spread],
        claims=claims,
        shape=orjson.dumps([spec, demand.resources, list(demand.ports), claims]),
        priority=whole.get("priority", 0),
        is_daemon=owners == ["DaemonSet"],
        is_leaving="deletionTimestamp" in metadata,
        is_movable=_is_movable(pod, owners),
        beyond_the_model=beyond,
    )


def _claims(pod: Object) -> list[str]:
    claims = []
    for volume in pod["spec"].get("volumes") or ():
        if "persistentVolumeClaim" in volume:
            claims.append(volume["persistentVolumeClaim"]["claimName"])
        elif "ephemeral" in volume:
            claims.append(f"{pod['metadata']['name']}-{volume['name']}")
    return claims


def _is_movable(pod: Object, owners: list[str]) -> bool:
    if said := annotations(pod).get(_SAFE_TO_EVICT):
        return said == "true"
    has_local_data = any(
        "hostPath" in volume
        or volume.get("emptyDir", {"medium": "Memory"}).get("medium") != "Memory"
        for volume in pod["spec"].get("volumes") or ()
    )
    is_replicated = any(kind in _REPLICATING_KINDS for kind in owners)
    return is_replicated and not has_local_data and pod["metadata"]["namespace"] != "kube-system"


def _affinity(term: Object, namespace: str) -> Affinity:
    """The API server has already merged its `matchLabelKeys` into its selector."""
    namespaces = None if "namespaceSelector" in term else term.get("namespaces") or [namespace]
    return Affinity(
        _selector(orjson.dumps([term.get("labelSelector"), namespaces])), term["topologyKey"]
    )


def _spread(constraint: Object, namespace: str, labels: dict[str, str], spec: Object) -> SpreadRule:
    if (selector := constraint.get("labelSelector")) is not None:
        own = {key: labels[key] for key in constraint.get("matchLabelKeys") or () if key in labels}
        selector = selector | {"matchLabels": selector.get("matchLabels", {}) | own}
    minds_affinity = constraint.get("nodeAffinityPolicy") != "Ignore"
    return SpreadRule(
        _selector(orjson.dumps([selector, [namespace]])),
        constraint["topologyKey"],
        constraint["maxSkew"],
        constraint.get("minDomains") or 1,
        spec if minds_affinity else {"tolerations": spec.get("tolerations")},
        constraint.get("nodeTaintsPolicy") == "Honor",
    )


@functools.lru_cache(maxsize=1024)
def _selector(arguments: bytes) -> NeighbourSelector:
    """Pods of one kind share it, and so what it has found."""
    return NeighbourSelector(*orjson.loads(arguments))


def _terms(selector: Object) -> list[Requirement]:
    return [
        *(Requirement(key, "in", (it,)) for key, it in selector.get("matchLabels", {}).items()),
        *(
            Requirement(it["key"], _OPERATORS[it["operator"]], tuple(it.get("values", ())))
            for it in selector.get("matchExpressions", ())
        ),
    ]
