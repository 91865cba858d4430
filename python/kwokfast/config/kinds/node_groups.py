"""What a catalog says of groups of nodes: their rates, stragglers, boot, set-up and price."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Literal, NamedTuple

import msgspec

from kwokfast._core import selects
from kwokfast.config import values
from kwokfast.config.files.schema import Model
from kwokfast.config.kinds.fields import Rate, Selector, Share, parsed, rate_of, selection_of
from kwokfast.config.selectors import Requirement, Selection, check_label
from kwokfast.errors import ConfigError

_MAX_SLOWDOWN = 1000
Price = Annotated[float, msgspec.Meta(ge=0, le=1e12)]
_Effect = Literal["NoSchedule", "PreferNoSchedule", "NoExecute"]


@dataclass(frozen=True)
class NodeGroup:
    """Its rates. What is None is as the flags have it."""

    nodes: Selection
    bandwidth: float | None = None
    unpack_rate: float | None = None
    disk_write_rate: float | None = None


@dataclass(frozen=True)
class Stragglers:
    nodes: Selection
    share: float
    slowdown: tuple[float, float]


class Taint(NamedTuple):
    key: str
    value: str = ""
    effect: str = "NoSchedule"


class SetupStep(NamedTuple):
    """What a new node holds back until one of these pods is Ready on it."""

    title: str  # the selector, as text
    pods: tuple[Requirement, ...]
    resources: tuple[str, ...] = ()
    taints: tuple[Taint, ...] = ()


@dataclass(frozen=True)
class NodeLife:
    """What is None is left to earlier entries."""

    nodes: Selection
    boot: values.Delay | None = None
    setup: tuple[SetupStep, ...] | None = None
    price: float | None = None  # of a node-hour


class TaintFields(Model, frozen=True):
    key: str
    value: str = ""
    effect: _Effect = "NoSchedule"


class SetupFields(Model, frozen=True):
    pod_selector: Selector
    resources: tuple[str, ...] = ()
    taints: tuple[str | TaintFields, ...] = ()


SetupList = Annotated[list[SetupFields], msgspec.Meta(max_length=16)]


class StragglerFields(Model, frozen=True):
    share: Share
    slowdown: str | float


class MachineFields(Model, frozen=True, kw_only=True):
    """A study's groups of nodes have these too."""

    bandwidth: Rate = None
    unpack_rate: Rate = None
    disk_write_rate: Rate = None
    boot: str | int | float | None = None
    setup: SetupList | None = None
    stragglers: StragglerFields | None = None
    price: Price | None = None


class CatalogGroupFields(MachineFields, frozen=True, kw_only=True):
    node_selector: Selector = ""


def read_node_group(
    given: MachineFields, nodes: Selection, place: str
) -> Iterator[NodeGroup | Stragglers | NodeLife]:
    rates = NodeGroup(
        nodes,
        rate_of(given.bandwidth, f"{place}.bandwidth"),
        rate_of(given.unpack_rate, f"{place}.unpackRate"),
        rate_of(given.disk_write_rate, f"{place}.diskWriteRate"),
    )
    steps = (_step(it, f"{place}.setup[{n}]") for n, it in enumerate(given.setup or ()))
    life = NodeLife(
        nodes,
        None if given.boot is None else parsed(values.delay, str(given.boot), f"{place}.boot"),
        None if given.setup is None else tuple(steps),
        given.price,
    )
    # An entry that is about other things leaves the rates to earlier ones.
    if rates != NodeGroup(nodes) or (life == NodeLife(nodes) and not given.stragglers):
        yield rates
    if life != NodeLife(nodes):
        yield life
    if rule := given.stragglers:
        slowdown = parsed(_slowdown, str(rule.slowdown), f"{place}.stragglers.slowdown")
        yield Stragglers(nodes, rule.share, slowdown)


def life_of(entries: Sequence[NodeLife], labels: Mapping[str, str]) -> NodeLife:
    """Each field is that of the last entry for such a node that has it."""
    own = [each for each in reversed(entries) if selects(each.nodes.labels, labels)]
    return NodeLife(
        Selection(),
        next((each.boot for each in own if each.boot is not None), None),
        next((each.setup for each in own if each.setup is not None), None),
        next((each.price for each in own if each.price is not None), None),
    )


def _step(given: SetupFields, place: str) -> SetupStep:
    selector = given.pod_selector
    if not (pods := selection_of(selector, f"{place}.podSelector").labels):
        raise ConfigError(
            f"{place}.podSelector: say which pod the node waits for, as in app=driver"
        )
    if not given.resources and not given.taints:
        raise ConfigError(f"{place}: give the resources or the taints that wait for this pod")
    if not isinstance(selector, str):
        selector = ",".join(f"{key}={value}" for key, value in selector.items())
    return SetupStep(
        selector.strip(),
        pods,
        tuple(parsed(_extended_resource, it, f"{place}.resources") for it in given.resources),
        read_taints(given.taints, f"{place}.taints"),
    )


def read_taints(given: Sequence[str | TaintFields], place: str) -> tuple[Taint, ...]:
    texts = (it if isinstance(it, str) else f"{it.key}={it.value}:{it.effect}" for it in given)
    return tuple(parsed(_taint, text, place) for text in texts)


def is_extended(resource: str) -> bool:
    return "/" in resource and "kubernetes.io/" not in resource


def _extended_resource(text: str) -> str:
    check_label(text)
    if not is_extended(text):
        raise ValueError(f"{text!r} is not an extended resource, such as nvidia.com/gpu")
    return text


def _taint(text: str) -> Taint:
    """It is written as kubectl takes it, and its effect may be left out."""
    pair, _, effect = text.partition(":")
    key, _, value = pair.partition("=")
    check_label(key, value)
    if key.startswith("node.kubernetes.io/"):
        raise ValueError(f"{key} belongs to Kubernetes' own node controller")
    effects = values.one_of("NoSchedule", "PreferNoSchedule", "NoExecute")
    return Taint(key, value, effects(effect or "NoSchedule"))


def _slowdown(text: str) -> tuple[float, float]:
    number = r"\s*([0-9]{1,4}(?:\.[0-9]*)?)x?\s*"
    if match := re.fullmatch(f"{number}(?:-{number})?", text):
        low, high = float(match[1]), float(match[2] or match[1])
        if 1 <= low <= high <= _MAX_SLOWDOWN:
            return low, high
    raise ValueError(
        f"{text[:64]!r} is not a factor from 1 to {_MAX_SLOWDOWN}, or a range like 1.5-4"
    )
