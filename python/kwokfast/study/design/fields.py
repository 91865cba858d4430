"""Reads the values that several parts of a study have, with errors that name the field."""

import datetime
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import msgspec

from kwokfast.cluster.control import LONGEST_SPAN
from kwokfast.cluster.populate.options import parse_label, parse_request, resources_of
from kwokfast.cluster.populate.templates import read_template
from kwokfast.config.units import parse_span
from kwokfast.errors import ConfigError
from kwokfast.kube.objects.types import Object
from kwokfast.study.design import cells
from kwokfast.study.design.schema import NodeGroupFields, WorkloadFields

T = TypeVar("T")


@contextmanager
def located(place: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, ConfigError) as error:
        raise ConfigError(f"{place}: {error}") from None


def text_of(value: object) -> str:
    """Return a YAML scalar as it would stand on a command line."""
    return str(value).lower() if isinstance(value, bool) else str(value)


def parsed(parse: Callable[[str], T], value: object, place: str) -> T:
    with located(place):
        return parse(text_of(value))


def seconds(value: object, place: str) -> float | None:
    return None if value is None else check_span(parsed(parse_span, value, place), place)


def check_span(seconds: float, place: str) -> float:
    if seconds > LONGEST_SPAN:
        days = f"{seconds / 86400:,.0f} days"
        raise ConfigError(f"{place}: {days} is more than a study can span, which is 366 days")
    return seconds


def date(value: str, place: str) -> float:
    """Return a date's seconds since the epoch. Without a zone, it is in UTC."""
    try:
        moment = datetime.datetime.fromisoformat(value)
    except ValueError:
        raise ConfigError(
            f"{place}: write a date like 2026-03-02 or 2026-03-02T08:00:00Z"
        ) from None
    if not 2000 <= moment.year < 2100:
        raise ConfigError(f"{place}: its year must be from 2000 to 2099")
    return moment.replace(tzinfo=moment.tzinfo or datetime.UTC).timestamp()


def beside(folder: Path, name: str) -> Path:
    return folder / Path(name).expanduser()


def checked_labels(labels: Mapping[str, object], place: str) -> dict[str, str]:
    return dict(parsed(parse_label, f"{key}={text_of(it)}", place) for key, it in labels.items())


def labels_of(group: NodeGroupFields | WorkloadFields, place: str) -> dict[str, str]:
    pairs = [group.label] if isinstance(group.label, str) else group.label
    listed = dict(parsed(parse_label, each, f"{place}.label") for each in pairs)
    return listed | checked_labels(group.labels, f"{place}.labels")


def requests_of(group: NodeGroupFields | WorkloadFields, place: str) -> dict[str, str]:
    given = {"cpu": group.cpu, "memory": group.memory, "ephemeralStorage": group.ephemeral_storage}
    for name, value in given.items():
        if value is not None:
            given[name] = parsed(
                parse_request if name == "cpu" else cells.memory, value, f"{place}.{name}"
            )
    sizes = {"memory": given["memory"], "ephemeral_storage": given["ephemeralStorage"]}
    return resources_of(msgspec.structs.asdict(group) | sizes)


def template_of(
    group: NodeGroupFields | WorkloadFields, kind: str, folder: Path, place: str
) -> Object:
    if not group.template:
        return {}
    with located(f"{place}.template"):
        return read_template(beside(folder, group.template), kind, group.template_object)
