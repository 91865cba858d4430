"""Downloads that are not images, such as a model's weights, and the stores that they come from."""

import math
import re
from dataclasses import dataclass
from typing import Annotated, Literal

import msgspec

from kwokfast.config import values
from kwokfast.config.files.schema import Model
from kwokfast.config.kinds.fields import Rate, parsed, rate_of
from kwokfast.config.units import parse_duration
from kwokfast.errors import ConfigError

_MAX_CONNECTIONS = 1024


@dataclass(frozen=True)
class ObjectStore:
    name: str
    bandwidth: float = math.inf
    connection_bandwidth: float = math.inf
    latency: float = 0.0


@dataclass(frozen=True)
class Download:
    name: str
    size: int
    store: str = ""  # none sets no limit
    connections: int = 1
    is_cached: bool = False


class StoreFields(Model, frozen=True):
    name: str
    bandwidth: Rate = None
    connection_bandwidth: Rate = None
    latency: str | int | float = "0s"


class DownloadFields(Model, frozen=True):
    size: str | int | float
    name: str = ""
    store: str = msgspec.field(default="", name="from")
    connections: Annotated[int, msgspec.Meta(ge=1, le=_MAX_CONNECTIONS)] = 1
    cache: Literal["node", "none"] = "none"


def read_store(given: StoreFields, place: str) -> ObjectStore:
    return ObjectStore(
        parsed(download_name, given.name, f"{place}.name"),
        rate_of(given.bandwidth, f"{place}.bandwidth") or math.inf,
        rate_of(given.connection_bandwidth, f"{place}.connectionBandwidth") or math.inf,
        parsed(parse_duration, str(given.latency), f"{place}.latency"),
    )


def read_download(given: DownloadFields, place: str) -> Download:
    if given.cache == "node" and not given.name:
        raise ConfigError(f"{place}.name: a download that is cached needs a name")
    return Download(
        given.name and parsed(download_name, given.name, f"{place}.name"),
        parsed(values.positive_size, str(given.size), f"{place}.size"),
        given.store,
        given.connections,
        given.cache == "node",
    )


def download_name(text: str) -> str:
    """A node's annotation lists such names, with commas between them."""
    if not re.fullmatch(r"[A-Za-z0-9][-\w./:@]{0,127}", text, re.ASCII):
        raise ValueError(f"{text[:64]!r} is not a name of up to 128 letters, digits and -_./:@")
    return text
