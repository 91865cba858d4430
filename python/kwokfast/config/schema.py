"""Checks a document against a model, with errors that name the field and the nearest known one."""

import difflib
import re
from collections.abc import Iterable
from typing import Any, TypeVar

import msgspec

from kwokfast.config.errors import ConfigError

T = TypeVar("T")

_UNKNOWN_FIELD = re.compile(r"Object contains unknown field `(.*)`", re.DOTALL)


class Model(msgspec.Struct, frozen=True, rename="camel", forbid_unknown_fields=True, kw_only=True):
    """A part of a document in which every field is known."""


class Excerpt(msgspec.Struct, frozen=True, rename="camel", kw_only=True):
    """The few fields that we read from somebody else's format."""


def convert(document: object, model: type[T], place: str) -> T:
    """Return `document` as `model`. A null field counts as absent, as it does in Kubernetes."""
    try:
        return msgspec.convert(_without_nulls(document), model)
    except msgspec.ValidationError as error:
        problem, _, path = str(error).partition(" - at `$")
        path = path.strip(".`")
    if unknown := _UNKNOWN_FIELD.fullmatch(problem):
        known = _fields_at(msgspec.inspect.type_info(model), re.findall(r"\w+|\[.*?\]", path))
        path = f"{path}.{unknown[1]}".lstrip(".")
        problem = f"unknown field; {suggestion(unknown[1], known)}"
    else:
        problem = problem[0].lower() + problem[1:].replace(" | null", "").replace("`", "")
    raise ConfigError(f"{place}: {path}: {problem}" if path else f"{place}: {problem}")


def suggestion(name: str, known: Iterable[str]) -> str:
    names = {each.lower(): each for each in known}
    if nearest := difflib.get_close_matches(name.lower(), names, n=1, cutoff=0.5):
        return f"did you mean {names[nearest[0]]!r}?"
    return f"expected one of {', '.join(names.values())}"


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_without_nulls(item) for item in value]
    return value


def _fields_at(node: Any, path: list[str]) -> list[str]:
    if isinstance(node, msgspec.inspect.UnionType):
        return [name for option in node.types for name in _fields_at(option, path)]
    fields = {field.encode_name: field.type for field in getattr(node, "fields", ())}
    if not path:
        return list(fields)
    inner = getattr(node, "item_type", None) or getattr(node, "value_type", None)
    return _fields_at(fields.get(path[0], inner), path[1:])
