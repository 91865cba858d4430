"""A study's options, and the variants that their combinations make."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from kwokfast.errors import ConfigError
from kwokfast.study.design.overlays import checked_layer, is_named, overlaid
from kwokfast.study.design.plan import Variant
from kwokfast.study.design.variants import read_variant

Combination = tuple[str, ...]  # of names, in order

# Each of these lists files that add up, so two options that each name one more get both.
_ADDING_UP = ("image-catalog", "config")


def name_of(combination: Combination) -> str:
    return "+".join(combination)


class Options:
    def __init__(
        self, given: dict[str, dict[str, Any]], base: dict[str, Any], folder: Path, place: str
    ) -> None:
        self._base, self._folder, self._place = base, folder, place
        self._layers: dict[str, dict[str, Any]] = {}
        self._variants: dict[Combination, Variant] = {}
        for name, own in sorted(given.items()):
            if not re.fullmatch(r"[A-Za-z0-9][-\w.=]{0,39}", name, re.ASCII):
                raise ConfigError(
                    f"{place}: options: {name[:64]!r} is not a name of up to 40 letters, "
                    "digits and -_.="
                )
            if not own.keys() - {"price"}:
                raise ConfigError(f"{place}: options.{name}: it changes nothing")
            self._layers[name] = checked_layer(own, base, f"{place}: options.{name}")
        # Two options that give one field different values are alternatives.
        self.rivals: dict[Combination, str] = {
            (one, other): field
            for one, other in itertools.combinations(self._layers, 2)
            if (field := next(_clashes(self._own(one), self._own(other), ""), ""))
        }

    def __iter__(self) -> Iterator[str]:
        return iter(self._layers)

    def combinations(self) -> Iterator[Combination]:
        """Yield all but the empty one, the smaller first."""
        for size in range(1, len(self._layers) + 1):
            for names in itertools.combinations(self._layers, size):
                if self.rivals.keys().isdisjoint(itertools.combinations(names, 2)):
                    yield names

    def variant(self, combination: Combination) -> Variant:
        if combination not in self._variants:
            name, merged = name_of(combination), self._base
            layers = [self._layers[each] for each in combination]
            for layer in layers:
                merged = overlaid(merged, layer)
            lists = {key: files for key in _ADDING_UP if (files := _files_of(layers, key))}
            price = sum(layer.get("price") or 0 for layer in layers)
            merged = overlaid(merged, {"settings": lists, "price": price})
            made = read_variant(name, merged, self._folder, f"{self._place}: option {name!r}")
            self._variants[combination] = msgspec.structs.replace(made, options=list(combination))
        return self._variants[combination]

    def _own(self, name: str) -> dict[str, Any]:
        layer = {key: value for key, value in self._layers[name].items() if key != "price"}
        settings = layer.get("settings") or {}
        return layer | {"settings": {it: settings[it] for it in settings if it not in _ADDING_UP}}


def _files_of(layers: list[dict[str, Any]], setting: str) -> list[Any]:
    given = ((layer.get("settings") or {}).get(setting) or [] for layer in layers)
    files: list[Any] = []
    for each in given:
        files += [it for it in (each if isinstance(each, list) else [each]) if it not in files]
    return files


def _clashes(one: Any, other: Any, path: str) -> Iterator[str]:
    if is_named(one) and is_named(other):
        one, other = ({item["name"]: item for item in items} for items in (one, other))
    if not (isinstance(one, dict) and isinstance(other, dict)):
        yield from [path.removeprefix(".")] * (one != other)
        return
    if bool(one.get("omit")) != bool(other.get("omit")):
        yield path.removeprefix(".")
    for key in filter(other.__contains__, one):
        yield from _clashes(one[key], other[key], f"{path}.{key}")
