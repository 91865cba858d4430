"""The options that describe a group of nodes or pods. Each parser raises ValueError."""

import re
from collections.abc import Mapping

from kwokfast.cluster.populate.templates import GPU
from kwokfast.config.selectors import check_label
from kwokfast.config.units import parse_quantity

_RESOURCES = {
    "cpu": "cpu",
    "memory": "memory",
    GPU: "gpus",
    "pods": "max_pods",
    "ephemeral-storage": "ephemeral_storage",
}


def parse_label(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals:
        raise ValueError(f"{text!r} is not KEY=VALUE")
    check_label(key, value)
    return key, value


def parse_request(text: str) -> str:
    if parse_quantity(text) < 0:
        raise ValueError(f"{text!r} is negative")
    return text


def parse_zones(text: str) -> list[str]:
    if re.fullmatch(r"[0-9]{1,4}", text):
        return [f"zone-{number}" for number in range(int(text))]
    return [parse_label(f"zone={zone}")[1] for zone in text.split(",")]


def resources_of(options: Mapping[str, object]) -> dict[str, str]:
    return {
        name: str(options[option])
        for name, option in _RESOURCES.items()
        if options.get(option) is not None
    }
