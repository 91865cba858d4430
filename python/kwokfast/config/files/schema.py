"""Checks a document against a model, with errors that name the field and the nearest known one."""

import difflib
import functools
import re
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import msgspec

from kwokfast.errors import ConfigError

T = TypeVar("T")

_type_info: Callable[[Any], Any] = functools.cache(msgspec.inspect.type_info)
_UNKNOWN_FIELD = re.compile(r"Object contains unknown field `(.*)`", re.DOTALL)


class Model(msgspec.Struct, frozen=True, rename="camel", forbid_unknown_fields=True, kw_only=True):
    """A part of a document in which every field is known."""


class Excerpt(msgspec.Struct, frozen=True, rename="camel", kw_only=True):
    """The few fields that we read from somebody else's format."""


def convert(document: object, model: type[T], place: str) -> T:
    """Return `document` as `model`. A null field counts as absent, as it does in Kubernetes."""
    try:
        return msgspec.convert(_without_nulls(document, _type_info(model)), model)
    except msgspec.ValidationError as error:
        problem, _, path = str(error).partition(" - at `$")
        path = path.strip(".`")
    if unknown := _UNKNOWN_FIELD.fullmatch(problem):
        known = _fields_at(_type_info(model), re.findall(r"\w+|\[.*?\]", path))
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


def _without_nulls(value: Any, node: Any) -> Any:
    """In a map of strings, such as a selector, a null is an empty string and keeps its key."""
    if not value or not isinstance(value, dict | list):
        return value
    options = getattr(node, "types", (node,))
    if isinstance(value, list):
        inner = next((each.item_type for each in options if hasattr(each, "item_type")), None)
        return [item and _without_nulls(item, inner) for item in value]
    inner = next((each.value_type for each in options if hasattr(each, "value_type")), None)
    if isinstance(inner, msgspec.inspect.StrType):
        return {key: "" if item is None else item for key, item in value.items()}
    if getattr(inner, "includes_none", False):
        return value
    fields = {it.encode_name: it.type for each in options for it in getattr(each, "fields", ())}
    # An unknown field must reach the check even if it has no value.
    is_closed = any(getattr(each, "forbid_unknown_fields", False) for each in options)
    return {
        key: _without_nulls(item, fields.get(key, inner))
        for key, item in value.items()
        if item is not None or (is_closed and key not in fields)
    }


def _fields_at(node: Any, path: list[str]) -> list[str]:
    if isinstance(node, msgspec.inspect.UnionType):
        return [name for option in node.types for name in _fields_at(option, path)]
    fields = {field.encode_name: field.type for field in getattr(node, "fields", ())}
    if not path:
        return list(fields)
    inner = getattr(node, "item_type", None) or getattr(node, "value_type", None)
    return _fields_at(fields.get(path[0], inner), path[1:])


class NamespacedMetadata(Excerpt, frozen=True):
    name: str
    namespace: str = "default"
