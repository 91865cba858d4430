"""Reads a study's groups of nodes. What a catalog could say of them becomes a catalog."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from kwokfast._core import selects
from kwokfast.cluster.populate.options import parse_zones
from kwokfast.cluster.populate.templates import GROUP_LABEL, ObjectTemplate, node_template
from kwokfast.config import values
from kwokfast.config.index import IndexOptions
from kwokfast.config.kinds.node_groups import MachineFields, life_of, read_node_group, read_taints
from kwokfast.config.selectors import Selection
from kwokfast.errors import ConfigError
from kwokfast.study.design import cells, fields
from kwokfast.study.design.fields import parsed
from kwokfast.study.design.plan import PlannedNodeGroup
from kwokfast.study.design.schema import NodeGroupFields

_IDLE_TIMEOUT = "10m"  # cluster-autoscaler's
_RATES = ("bandwidth", "unpack_rate", "disk_write_rate")


def read_group(given: NodeGroupFields, folder: Path, place: str) -> PlannedNodeGroup:
    if given.count is None and given.max is None:
        raise ConfigError(f"{place}.count: say how many nodes the group has")
    if given.max is None and given.idle_timeout is not None:
        raise ConfigError(f"{place}.idleTimeout: only a group with `max` shrinks")
    if given.max is not None and (given.count or 0) > given.max:
        raise ConfigError(f"{place}.max: it is below count, which the group never shrinks under")
    if given.max is not None and given.devices:
        raise ConfigError(f"{place}.max: a group does not grow for claims of devices; use gpus")
    zones = ",".join(given.zones) if isinstance(given.zones, list) else given.zones
    others = " ".join(f"{name}={amount}" for name, amount in given.resources.items())
    template = node_template(
        fields.template_of(given, "Node", folder, place),
        fields.labels_of(given, place),
        fields.requests_of(given, place) | parsed(cells.resources, others, f"{place}.resources"),
        taint=given.taint,
    )
    for key, value, effect in read_taints(given.taints, f"{place}.taints"):
        taint = {"key": key, "effect": effect} | ({"value": value} if value else {})
        template.resource["spec"].setdefault("taints", []).append(taint)
    idle_timeout = _IDLE_TIMEOUT if given.idle_timeout is None else given.idle_timeout
    return PlannedNodeGroup(
        name=parsed(values.plain_name, given.name, f"{place}.name"),
        count=given.count or 0,
        at=fields.seconds(given.at, f"{place}.at"),
        template=template.resource,
        zones=parsed(parse_zones, zones, f"{place}.zones") if zones else [],
        devices=given.devices,
        most=given.max or 0,
        idle_timeout=fields.seconds(idle_timeout, f"{place}.idleTimeout") or 0.0,
    )


def catalog_entry(
    given: NodeGroupFields, group: PlannedNodeGroup, below: IndexOptions, place: str
) -> dict[str, Any] | None:
    """A rate that the group leaves out stays as the study's catalogs have it for such a node."""
    own = MachineFields(**{name: getattr(given, name) for name in MachineFields.__struct_fields__})
    if own == MachineFields():
        return None
    list(read_node_group(own, Selection(), place))
    labels = next(_labels_of(group))
    matching = (it for it in reversed(below.node_groups) if selects(it.nodes.labels, labels))
    if any(getattr(own, name) is not None for name in _RATES) and (rates := next(matching, None)):
        inherited = {
            name: 0 if rate == math.inf else int(rate)
            for name in _RATES
            if getattr(own, name) is None and (rate := getattr(rates, name)) is not None
        }
        own = msgspec.structs.replace(own, **inherited)
    entry: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(own))
    return entry | {"nodeSelector": f"{GROUP_LABEL}={group.name}"}


def with_life(group: PlannedNodeGroup, index: IndexOptions) -> PlannedNodeGroup:
    """Add what all catalogs together say of its nodes."""
    lives = [life_of(index.node_lives, labels) for labels in _labels_of(group)]
    prices = [life.price for life in lives]
    taints = (it.key for life in lives for step in life.setup or () for it in step.taints)
    price = min(it or 0.0 for it in prices) if any(it is not None for it in prices) else None
    return msgspec.structs.replace(
        group,
        price=price,
        startup_taints=sorted(set(taints)),
        has_set_up=any(life.setup for life in lives),
    )


def _labels_of(group: PlannedNodeGroup) -> Iterator[dict[str, str]]:
    """Yield those of one node in each zone."""
    template = ObjectTemplate(group.template, group.zones)
    for index in range(len(group.zones) or 1):
        yield template.render(group.name, index)["metadata"]["labels"]
