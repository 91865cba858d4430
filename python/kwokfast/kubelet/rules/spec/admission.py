"""Whether a new pod fits its node, by the kubelet's checks and in their order."""

import functools
from collections import Counter
from typing import NamedTuple

from kwokfast._core import selects
from kwokfast.config.selectors import Requirement
from kwokfast.kube.objects.resources import Requests, amounts_of
from kwokfast.kube.objects.types import Object
from kwokfast.kubelet.rules.node.pressure import CRITICAL_PRIORITY, Pressures, turns_away
from kwokfast.kubelet.rules.node.registration import allocatable_of, own_labels

_ANY_ADDRESS = "0.0.0.0"
# Each host port is also counted under this, so that a clash is a few look-ups.
_SOME_ADDRESS = ""
_CHECKED_FIRST = ("pods", "cpu", "memory", "ephemeral-storage")
_MEMORY_PRESSURE = {"key": "node.kubernetes.io/memory-pressure", "effect": "NoSchedule"}
_OPERATORS = {
    "In": "in",
    "NotIn": "notin",
    "Exists": "exists",
    "DoesNotExist": "!",
    "Gt": ">",
    "Lt": "<",
}

HostPort = tuple[str, int, str]  # a protocol, a port and an address


class Rejection(NamedTuple):
    reason: str
    message: str


class Demand(NamedTuple):
    """What pods take from a node. CPU is in millicores."""

    resources: Counter[str]
    ports: Counter[HostPort]


class Offer(NamedTuple):
    """What a node has for its pods."""

    name: str
    resources: Counter[str]
    labels: dict[str, str]
    taints: list[Object]  # a kubelet minds only those that evict


def offer_of(node: Object) -> Offer:
    taints = (node.get("spec") or {}).get("taints") or ()
    return Offer(
        node["metadata"]["name"],
        amounts_of(allocatable_of(node.get("status") or {}).items()),
        own_labels(node) | (node["metadata"].get("labels") or {}),
        [taint for taint in taints if taint["effect"] == "NoExecute"],
    )


def demand_of(spec: Object, requests: Requests) -> Demand:
    """Pods that ask for the same share one, so it is never changed."""
    sidecars = [
        each for each in spec.get("initContainers", ()) if each.get("restartPolicy") == "Always"
    ]
    ports = [
        (port.get("protocol", "TCP"), port["hostPort"], port.get("hostIP") or _ANY_ADDRESS)
        for container in (*sidecars, *spec["containers"])
        for port in container.get("ports") or ()
        if port.get("hostPort")
    ]
    return _demand(tuple(requests.amounts.items()), tuple(ports))


@functools.lru_cache(maxsize=4096)
def _demand(amounts: tuple[tuple[str, int], ...], given: tuple[HostPort, ...]) -> Demand:
    ports = Counter(given)
    ports.update((protocol, port, _SOME_ADDRESS) for protocol, port, _ in list(ports))
    return Demand(Counter(dict(amounts, pods=1)), ports)


def rejection_under_pressure(pod: Object, pressures: Pressures) -> Rejection | None:
    if not pressures:
        return None
    tolerations = pod["spec"].get("tolerations") or ()
    tolerates = any(_tolerates(each, _MEMORY_PRESSURE) for each in tolerations)
    message = turns_away(pod, pressures, tolerates)
    return Rejection("Evicted", message) if message else None


def rejection(spec: Object, wanted: Demand, others: Demand, offer: Offer) -> Rejection | None:
    system = (spec.get("os") or {}).get("name")
    if system and system != offer.labels["kubernetes.io/os"]:
        message = "Failed to admit pod as the OS field doesn't match node OS"
        return Rejection("PodOSNotSupported", message)
    # A critical pod would preempt others until it fits.
    critical = spec.get("priority", 0) >= CRITICAL_PRIORITY
    if not critical and (shortage := _shortage(wanted, others, offer)):
        return shortage
    if not _selects(spec, offer):
        return _failed("NodeAffinity", "didn't match Pod's node affinity/selector")
    if any(_clashes(port, others.ports) for port in wanted.ports):
        return _failed("NodePorts", "didn't have free ports for the requested pod ports")
    for taint in offer.taints:
        if not any(_tolerates(each, taint) for each in spec.get("tolerations") or ()):
            return _failed("TaintToleration", "had taints that the pod didn't tolerate")
    return None


def _shortage(wanted: Demand, others: Demand, offer: Offer) -> Rejection | None:
    for name in (*_CHECKED_FIRST, *sorted(wanted.resources.keys() - _CHECKED_FIRST)):
        # A kubelet passes over an extended resource that its node lacks, and always has a disk.
        if name not in offer.resources and not name.startswith("hugepages-"):
            continue
        asked, used, room = wanted.resources[name], others.resources[name], offer.resources[name]
        if asked and asked + used > room:
            figures = f"{name}, requested: {asked}, used: {used}, capacity: {room}"
            return Rejection(f"OutOf{name}", f"Node didn't have enough resource: {figures}")
    return None


def _failed(predicate: str, why: str) -> Rejection:
    return Rejection(predicate, f"Predicate {predicate} failed: node(s) {why}")


def _selects(spec: Object, offer: Offer) -> bool:
    if not (spec.get("nodeSelector") or {}).items() <= offer.labels.items():
        return False
    affinity = (spec.get("affinity") or {}).get("nodeAffinity") or {}
    required = affinity.get("requiredDuringSchedulingIgnoredDuringExecution")
    return not required or any(_meets(term, offer) for term in required["nodeSelectorTerms"])


def _meets(term: Object, offer: Offer) -> bool:
    facts = {"matchExpressions": offer.labels, "matchFields": {"metadata.name": offer.name}}
    parts = [(tests, known) for part, known in facts.items() if (tests := term.get(part))]
    return bool(parts) and all(selects(list(map(_term, tests)), known) for tests, known in parts)


def _term(test: Object) -> Requirement:
    if test["operator"] not in _OPERATORS:
        return Requirement(test["key"], "in")  # which nothing matches
    return Requirement(test["key"], _OPERATORS[test["operator"]], tuple(test.get("values") or ()))


def _clashes(wanted: HostPort, taken: Counter[HostPort]) -> bool:
    protocol, port, address = wanted
    if address == _SOME_ADDRESS:
        return False
    rivals = (_SOME_ADDRESS,) if address == _ANY_ADDRESS else (address, _ANY_ADDRESS)
    return any((protocol, port, rival) in taken for rival in rivals)


def _tolerates(toleration: Object, taint: Object) -> bool:
    if any(toleration.get(part) not in (None, "", taint[part]) for part in ("key", "effect")):
        return False
    same_value = toleration.get("value", "") == taint.get("value", "")
    return bool(same_value or toleration.get("operator") == "Exists")
