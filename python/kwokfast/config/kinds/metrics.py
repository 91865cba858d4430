"""kwok's Metric documents."""

import re
from dataclasses import dataclass
from typing import Annotated, Any, Literal, NamedTuple

import msgspec

from kwokfast._core import Expression
from kwokfast.config.files.schema import Excerpt, Model, convert
from kwokfast.config.kinds.stages import API_VERSION
from kwokfast.errors import ConfigError

METRIC, NODE_NAME = "Metric", "{nodeName}"
_VARIABLES = ("pod", "container", "node")

Dimension = Literal["node", "pod", "container"]


class _Label(Model, frozen=True):
    name: Annotated[str, msgspec.Meta(pattern=r"\A[A-Za-z_][A-Za-z0-9_]*\Z")]
    value: str


class _Bucket(Model, frozen=True):
    le: float
    value: str | float
    hidden: bool = False


class _MetricSeries(Model, frozen=True):
    name: Annotated[str, msgspec.Meta(pattern=r"\A[A-Za-z_:][A-Za-z0-9_:]*\Z")]
    kind: Literal["counter", "gauge", "histogram"]
    help: str = ""
    labels: Annotated[list[_Label], msgspec.Meta(max_length=64)] = []
    value: str | float = ""
    buckets: Annotated[list[_Bucket], msgspec.Meta(max_length=256)] = []
    dimension: Dimension = "node"


class _MetricSpec(Model, frozen=True):
    path: str
    metrics: Annotated[list[_MetricSeries], msgspec.Meta(max_length=1024)] = []


class _MetricMetadata(Excerpt, frozen=True):
    name: str


class _MetricDocument(Model, frozen=True):
    api_version: str
    kind: str
    metadata: _MetricMetadata
    spec: _MetricSpec
    status: dict[str, Any] = {}


class Series(NamedTuple):
    name: str
    kind: str
    help: str
    dimension: Dimension
    labels: list[str]
    buckets: list[tuple[float, bool]]  # each upper bound, and whether it is hidden
    expressions: list[Expression]  # the labels', and then the value's or the buckets'


@dataclass(frozen=True)
class MetricPage:
    name: str
    path: str
    series: list[Series]

    def node_at(self, path: str) -> str | None:
        """Return None for another path. As in kwok, a page without {nodeName} is its namesake's."""
        before, placeholder, after = map(re.escape, self.path.partition(NODE_NAME))
        match = re.fullmatch(before + ("([^/]+)" if placeholder else "") + after, path)
        return match and (match[1] if placeholder else self.name)


def parse_metric(document: dict[str, Any], place: str) -> MetricPage:
    if document.get("apiVersion") != API_VERSION:
        raise ConfigError(f"{place}: apiVersion: expected {API_VERSION}")
    checked = convert(document, _MetricDocument, place)
    place, spec = f"{place}: Metric {checked.metadata.name!r}: spec", checked.spec
    if not re.fullmatch(r"/metrics/.+", spec.path) or spec.path.count(NODE_NAME) > 1:
        raise ConfigError(f"{place}.path: expected one like /metrics/nodes/{NODE_NAME}/mine")
    series, kinds = [], dict[str, str]()
    for number, each in enumerate(spec.metrics):
        series.append(_series(each, where := f"{place}.metrics[{number}]"))
        if kinds.setdefault(each.name, each.kind) != each.kind:
            raise ConfigError(f"{where}.kind: {each.name} is a {kinds[each.name]} above")
    return MetricPage(checked.metadata.name, spec.path, series)


def _series(given: _MetricSeries, place: str) -> Series:
    def compiled(source: str | float, field: str) -> Expression:
        try:
            return Expression.cel(str(source), True, _VARIABLES)
        except ValueError as error:
            raise ConfigError(f"{place}.{field}: {error}") from None

    labels = {
        it.name: compiled(it.value, f"labels[{n}].value") for n, it in enumerate(given.labels)
    }
    buckets = sorted(given.buckets, key=lambda each: each.le) if given.kind == "histogram" else []
    values = [compiled(each.value, "buckets") for each in buckets]
    if given.kind != "histogram":
        values = [compiled(given.value, "value")]
    bounds = [(each.le, each.hidden) for each in buckets]
    head = given.name, given.kind, given.help.strip(), given.dimension
    return Series(*head, list(labels), bounds, [*labels.values(), *values])
