"""kwok's ResourceUsage and ClusterResourceUsage documents."""

import re
from dataclasses import dataclass
from typing import Any, NamedTuple

from kwokfast._core import Expression
from kwokfast.config.files.schema import Model, NamespacedMetadata, convert
from kwokfast.config.kinds.stages import API_VERSION
from kwokfast.config.units import parse_amount
from kwokfast.errors import ConfigError

USAGE_KINDS = ("ResourceUsage", "ClusterResourceUsage")
_VARIABLES = ("pod", "container", "node")
_FIGURE_CALL = re.compile(r"\b((?:Cumulative)?Usage|[Ss]tartedContainersTotal)\s*\(")
_TEXT = re.compile(r""" "(?:[^"\\]|\\.)*" | '(?:[^'\\]|\\.)*' """, re.VERBOSE)


class Formula(NamedTuple):
    expression: Expression
    reads_node: bool
    varies: bool  # even while the pod does not change


class UsageEntry(NamedTuple):
    containers: frozenset[str]  # empty for the default
    amounts: dict[str, float | Formula]


@dataclass(frozen=True)
class UsageRule:
    place: str
    name: str
    namespace: str  # empty for a ClusterResourceUsage
    entries: tuple[UsageEntry, ...]
    match_namespaces: frozenset[str] = frozenset()
    match_names: frozenset[str] = frozenset()

    @property
    def reads_node(self) -> bool:
        amounts = (amount for entry in self.entries for amount in entry.amounts.values())
        return any(isinstance(amount, Formula) and amount.reads_node for amount in amounts)


class _Amount(Model, frozen=True):
    value: str | int | float | None = None
    expression: str | None = None


class _UsageFields(Model, frozen=True):
    containers: list[str] = []
    usage: dict[str, _Amount] = {}


class _UsageSelector(Model, frozen=True):
    match_namespaces: list[str] = []
    match_names: list[str] = []


class _UsageSpec(Model, frozen=True):
    usages: list[_UsageFields] = []
    selector: _UsageSelector | None = None


class _UsageDocument(Model, frozen=True):
    api_version: str
    kind: str
    metadata: NamespacedMetadata
    spec: _UsageSpec = _UsageSpec()
    status: dict[str, Any] = {}


def parse_usage(document: dict[str, Any], place: str) -> UsageRule:
    if document.get("apiVersion") != API_VERSION:
        raise ConfigError(f"{place}: apiVersion: expected {API_VERSION}")
    checked = convert(document, _UsageDocument, place)
    metadata, selector = checked.metadata, checked.spec.selector
    place = f"{place}: {checked.kind} {metadata.name!r}"
    of_one_pod = checked.kind == "ResourceUsage"
    if of_one_pod and selector:
        raise ConfigError(f"{place}: spec.selector: only a ClusterResourceUsage has one")
    entries = tuple(
        UsageEntry(
            frozenset(entry.containers),
            {
                name: _amount(amount, f"{place}: spec.usages[{number}].usage.{name}")
                for name, amount in entry.usage.items()
            },
        )
        for number, entry in enumerate(checked.spec.usages)
    )
    selector = selector or _UsageSelector()
    return UsageRule(
        place,
        metadata.name,
        metadata.namespace if of_one_pod else "",
        entries,
        frozenset(selector.match_namespaces),
        frozenset(selector.match_names),
    )


def _amount(amount: _Amount, place: str) -> float | Formula:
    try:
        if amount.value is not None:
            return float(parse_amount(str(amount.value)))
        if amount.expression is None:
            raise ValueError("give a value or an expression")
        expression = Expression.cel(amount.expression, True, _VARIABLES)
    except ValueError as error:
        raise ConfigError(f"{place}: {error}") from None
    code = _TEXT.sub("", amount.expression)
    if call := _FIGURE_CALL.search(code):
        raise ConfigError(f"{place}: {call[1]}() reads usage, so only a Metric may call it")
    names = set(re.findall(r"\w+", code))
    varies = not names.isdisjoint(("node", "Now", "now", "Rand", "SinceSecond"))
    return Formula(expression, "node" in names, varies)
