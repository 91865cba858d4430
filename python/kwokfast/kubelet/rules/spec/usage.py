"""What a container uses. This stands where a kubelet has cAdvisor."""

import functools
from collections.abc import Iterable, Iterator
from typing import NamedTuple, Protocol

import orjson

from kwokfast._core import Subject
from kwokfast.config.kinds.usage import Formula, UsageEntry, UsageRule
from kwokfast.config.units import MAX_INT64, parse_amount
from kwokfast.config.values import stable_fraction
from kwokfast.kube.objects.accessors import annotations, by_container
from kwokfast.kube.objects.resources import load_of
from kwokfast.kube.objects.types import Object

ANNOTATION_PREFIX = "kwok.x-k8s.io/usage-"
# For a container that requests nothing. The same as kwok's.
_IDLE = {"cpu": 0.001, "memory": float(1 << 20)}

RECHECK_SECONDS = 10.0  # how often a kubelet looks at what is used

_annotated = functools.lru_cache(maxsize=1024)(parse_amount)


class Usage(NamedTuple):
    cpu: float = 0.0  # cores
    memory: float = 0.0  # bytes
    varies: bool = False  # it may differ the next time, even if the pod does not
    problems: tuple[str, ...] = ()  # with each rule or annotation that was passed over


class RunningContainer(NamedTuple):
    """A running container, with all that its usage may depend on."""

    pod: Object
    spec: Object
    status: Object
    node: Object


class UsageSource(Protocol):
    def usage(self, container: RunningContainer, now: float) -> Usage: ...


def running_containers(pod: Object) -> Iterator[tuple[Object, Object]]:
    """Yield the spec and the status of each."""
    specs = by_container(pod["spec"])
    for name, status in by_container(pod.get("status"), "Statuses").items():
        if name in specs and "running" in (status.get("state") or {}):
            yield specs[name], status


class SimulatedUsage:
    """Each resource comes from a rule, else from an annotation, else from the request."""

    def __init__(self, rules: Iterable[UsageRule], fraction: float, seed: int | None) -> None:
        self._fraction, self._seed = fraction, seed
        rules = list(rules)
        self._by_pod = {(rule.namespace, rule.name): rule for rule in rules[::-1] if rule.namespace}
        self._general = [rule for rule in rules if not rule.namespace]
        self.reads_node = any(rule.reads_node for rule in rules)

    def usage(self, container: RunningContainer, now: float) -> Usage:
        place, entry = self._entry(container.pod["metadata"], container.spec["name"])
        amounts, varies, problems = [], False, []
        for resource in ("cpu", "memory"):
            amount = entry.amounts.get(resource) if entry else None
            if isinstance(amount, Formula):
                varies |= amount.varies
                try:
                    amount = self._evaluate(amount, container, now)
                except ValueError as error:
                    amount = None
                    problems.append(f"{place}: {resource}: {error}")
            name = ANNOTATION_PREFIX + resource
            if amount is None and (text := annotations(container.pod).get(name)) is not None:
                try:
                    amount = float(_annotated(text[:65]))
                except ValueError as error:
                    problems.append(f"{name}: {error}")
            amounts.append(self._of_request(resource, container) if amount is None else amount)
        return Usage(amounts[0], amounts[1], varies, tuple(problems))

    def _entry(self, metadata: Object, container: str) -> tuple[str, UsageEntry | None]:
        namespace, name = metadata["namespace"], metadata["name"]
        own = self._by_pod.get((namespace, name))
        for rule in [own] if own else self._general:
            if rule.match_namespaces and namespace not in rule.match_namespaces:
                continue
            if rule.match_names and name not in rule.match_names:
                continue
            named = [entry for entry in rule.entries if container in entry.containers]
            if found := named or [entry for entry in rule.entries if not entry.containers]:
                return rule.place, found[0]
        return "", None

    def _evaluate(self, formula: Formula, container: RunningContainer, now: float) -> float:
        pod, spec, _, node = container
        subject = Subject(orjson.dumps({"pod": pod, "container": spec, "node": node}))
        draw = stable_fraction(f"{self._seed}/{pod['metadata']['uid']}/{spec['name']}/{now}")
        amount = formula.expression.number(subject, now, int(draw * 2**48))
        if not amount <= MAX_INT64:
            raise ValueError(f"the result is {amount}")
        return max(amount, 0.0)

    def _of_request(self, resource: str, container: RunningContainer) -> float:
        # The status has what is in force, which lags the spec in a resize.
        resources = container.status.get("resources", container.spec.get("resources")) or {}
        load = load_of(resources.get("requests"))
        requested = load.cpu / 1000 if resource == "cpu" else load.memory
        return requested * self._fraction if requested else _IDLE[resource]
