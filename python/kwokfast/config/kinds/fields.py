"""Reads the values that several parts of a catalog have, with errors that name the field."""

from collections.abc import Callable
from typing import Annotated, TypeVar

import msgspec

from kwokfast.config import values
from kwokfast.config.selectors import Requirement, Selection, check_label, parse_selector
from kwokfast.errors import ConfigError

T = TypeVar("T")

Rate = str | int | float | None
Selector = str | dict[str, str | None]
Share = Annotated[float, msgspec.Meta(ge=0, le=1)]


def parsed(parse: Callable[[str], T], text: str, place: str) -> T:
    try:
        return parse(text)
    except ValueError as error:
        raise ConfigError(f"{place}: {error}") from None


def rate_of(value: Rate, place: str) -> float | None:
    return None if value is None else parsed(values.bandwidth, str(value), place)


def selection_of(selector: Selector, place: str) -> Selection:
    if isinstance(selector, str):
        return Selection(parsed(parse_selector, selector, place))
    return Selection(tuple(_label_term(key, value, place) for key, value in selector.items()))


def _label_term(key: str, value: str | None, place: str) -> Requirement:
    if value is None:
        raise ConfigError(f"{place}: {key[:64]!r} has no value; for an empty one, write ''")
    parsed(lambda text: check_label(key, text), value, place)
    return Requirement(key, "in", (value,))
