"""A sweep: a variant for each value of a setting, or of any other field by its path."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

from kwokfast.config.files.schema import suggestion
from kwokfast.errors import ConfigError
from kwokfast.study.design.fields import text_of
from kwokfast.study.design.overlays import checked_layer

_NAMED_LISTS = ("nodes", "stores", "components", "workloads", "events")
_MAPS = ("settings", "controlPlane")
_SCALARS = ("autoscaler", "timeout", "price")


class SweptValues(NamedTuple):
    words: list[str]  # such as nodes.gpu.count=4
    layers: list[dict[str, Any]]
    nodes: int | None  # if the size of one group is all that is swept


def sweep(given: dict[str, list[Any]], base: dict[str, Any], place: str) -> Iterator[SweptValues]:
    """Yield every combination of the values. There is one, which changes nothing, of no sweep."""
    for values in itertools.product(*given.values()):
        swept = dict(zip(given, values, strict=True))
        layers = [
            checked_layer(_layer(path, it, base, place), base, place) for path, it in swept.items()
        ]
        is_of_size = [(path.partition(".")[0], path.rpartition(".")[2]) for path in swept] == [
            ("nodes", "count")
        ]
        words = [f"{path}={_shown(value)}" for path, value in swept.items()]
        yield SweptValues(words, layers, values[0] if is_of_size else None)


def _layer(path: str, value: object, base: dict[str, Any], place: str) -> dict[str, Any]:
    first, _, rest = path.partition(".")
    if first in _SCALARS and not rest:
        return {first: value}
    if first in _MAPS and rest:
        return {first: _nested(rest, value)}
    if not rest:
        return {"settings": {path: value}}
    if first not in _NAMED_LISTS:
        raise ConfigError(f"{place}: {path[:64]}: {suggestion(first, (*_NAMED_LISTS, *_MAPS))}")
    names = [item["name"] for item in base.get(first) or () if "name" in item]
    name, _, field = rest.partition(".")
    if name not in names and len(names) == 1 and not field:
        name, field = names[0], rest
    if name not in names or not field:
        example = f"{first}.{names[0] if names else 'NAME'}.FIELD"
        raise ConfigError(
            f"{place}: {path[:64]}: name one of the {first} and its field, as in {example}"
        )
    return {first: [{"name": name} | _nested(field, value)]}


def _nested(path: str, value: object) -> dict[str, Any]:
    """The keys of the user's own maps, such as labels, may have dots in them."""
    field, _, rest = path.partition(".")
    if not rest:
        return {field: value}
    is_free = field in ("labels", "annotations", "nodeSelector", "resources", "images", "env")
    return {field: {rest: value} if is_free else _nested(rest, value)}


def _shown(value: object) -> str:
    if isinstance(value, list):
        return "+".join(map(_shown, value))
    return "default" if value is None else text_of(value)
