"""Works out which pods fit which nodes, for a group that decides whether to grow.

It minds requests, node selectors and affinity, taints, host ports, and anti-affinity by hostname.
"""

from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

import orjson

from kwokfast._core import selects
from kwokfast.config.selectors import Requirement
from kwokfast.kube.objects.resources import wanted_requests
from kwokfast.kube.objects.types import Object
from kwokfast.kubelet import Demand, Offer, demand_of, offer_of, rejection

_PLACING_FIELDS = ("nodeSelector", "affinity", "tolerations")
_OPERATORS = {"In": "in", "NotIn": "notin", "Exists": "exists", "DoesNotExist": "!"}


class PodNeeds(NamedTuple):
    spec: Object  # only what places it
    demand: Demand
    labels: dict[str, str]
    shuns: list[list[Requirement]]  # it shares no node with a pod that one of these selects
    shape: bytes  # the same for pods that fit the same nodes


def needs_of(pod: Object) -> PodNeeds:
    spec = {name: pod["spec"][name] for name in _PLACING_FIELDS if name in pod["spec"]}
    demand, labels = demand_of(pod["spec"], wanted_requests(pod)), pod["metadata"].get("labels", {})
    apart = (spec.get("affinity") or {}).get("podAntiAffinity") or {}
    shuns = [
        _terms(each["labelSelector"])
        for each in apart.get("requiredDuringSchedulingIgnoredDuringExecution") or ()
        if each["topologyKey"] == "kubernetes.io/hostname" and "labelSelector" in each
    ]
    shape = orjson.dumps([spec, demand.resources, list(demand.ports), bool(shuns) and labels])
    return PodNeeds(spec, demand, labels, shuns, shape)


def offer_once_set_up(node: Object, startup_taints: Collection[str]) -> Offer:
    taints = [
        each
        for each in node["spec"].get("taints") or ()
        if each["effect"] != "PreferNoSchedule" and each["key"] not in startup_taints
    ]
    return offer_of(node)._replace(taints=taints)


class NodeRoom:
    """One node, and the pods that it has or has been promised."""

    def __init__(self, offer: Offer) -> None:
        self._offer, self._taken, self._pods = offer, Demand(Counter(), Counter()), list[PodNeeds]()

    def fits(self, pod: PodNeeds) -> bool:
        if not pod.demand.resources.keys() <= self._offer.resources.keys():
            return False
        return not rejection(pod.spec, pod.demand, self._taken, self._offer) and not any(
            _shuns(pod, other) or _shuns(other, pod) for other in self._pods
        )

    def add(self, pod: PodNeeds) -> None:
        self._taken.resources.update(pod.demand.resources)
        self._taken.ports.update(pod.demand.ports)
        self._pods.append(pod)


def _shuns(one: PodNeeds, other: PodNeeds) -> bool:
    return any(selects(terms, other.labels) for terms in one.shuns)


def _terms(selector: Object) -> list[Requirement]:
    return [
        *(Requirement(key, "in", (it,)) for key, it in selector.get("matchLabels", {}).items()),
        *(
            Requirement(it["key"], _OPERATORS[it["operator"]], tuple(it.get("values", ())))
            for it in selector.get("matchExpressions", ())
        ),
    ]


def room_of(offer: Offer, daemons: list[PodNeeds], pods: dict[str, PodNeeds]) -> NodeRoom:
    room = NodeRoom(offer)
    for daemon in daemons:
        if room.fits(daemon):
            room.add(daemon)
    for pod in pods.values():
        room.add(pod)
    return room


def needs_of_template(template: Object) -> PodNeeds:
    """The API server takes a limit for a missing request, but only in a pod."""

    def defaulted(container: Object) -> Object:
        given = container.get("resources") or {}
        return container | {
            "resources": {"requests": given.get("limits", {}) | given.get("requests", {})}
        }

    spec = template["spec"]
    lists = {it: list(map(defaulted, spec.get(it, ()))) for it in ("initContainers", "containers")}
    return needs_of(template | {"spec": spec | lists})
