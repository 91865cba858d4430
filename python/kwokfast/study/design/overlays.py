"""Lays one part of a study's file over another, and refuses an overlay that would do nothing."""

import re
from collections import Counter
from collections.abc import Callable
from typing import Any

from kwokfast.config.files.schema import convert, suggestion
from kwokfast.errors import ConfigError
from kwokfast.study.design.schema import LayeredFields, VariantFields
from kwokfast.study.design.settings import setting_name

_GROUPS = ("nodes", "workloads", "components", "events")
# The maps whose keys are the user's own, so that no schema can tell a slip in one.
_FREE_MAPS = ("labels", "annotations", "nodeSelector", "images", "env", "services")


def respelt(document: dict[str, Any], place: str) -> dict[str, Any]:
    """Give each key one spelling before merging: options may be written as their flags are."""
    result = dict(document)
    for field in _GROUPS:
        if isinstance(items := document.get(field), list):
            result[field] = [_renamed(item, _camel_case, f"{place}: {field}") for item in items]
    for group in result["nodes"] if isinstance(result.get("nodes"), list) else ():
        if isinstance(group, dict):
            group.setdefault("name", "node")
    if "settings" in document:
        where = f"{place}: settings"
        result["settings"] = _renamed(
            document["settings"], lambda key: setting_name(key, where).replace("_", "-"), where
        )
    return result


def overlaid(under: Any, over: Any) -> Any:
    """Maps merge, a null removes a key, and lists of things with names merge by name."""
    if isinstance(under, dict) and isinstance(over, dict):
        merged = under | {key: overlaid(under.get(key), item) for key, item in over.items()}
        return {key: item for key, item in merged.items() if over.get(key, ...) is not None}
    if is_named(under) and is_named(over):
        by_name = {item["name"]: item for item in under}
        for item in over:
            by_name[item["name"]] = overlaid(by_name.get(item["name"]), item)
        return list(by_name.values())
    return over


def checked_layer(own: dict[str, Any] | None, base: dict[str, Any], place: str) -> dict[str, Any]:
    """Return a variant's or an option's fields, ready to be laid over `base`."""
    layer = respelt(own or {}, place)
    refuse_twins(convert(layer, VariantFields, place), place)
    _refuse_idle_removals(base, layer, place)
    return layer


def refuse_twins(given: LayeredFields, place: str) -> None:
    """Refuse what could not be merged by name."""
    if len({bool(event.name) for event in given.events}) > 1:
        raise ConfigError(f"{place}: events: give all of them a name, or none")
    for field in (*_GROUPS, "stores"):
        items = getattr(given, field)
        for name, count in Counter(item.name for item in items if item.name).items():
            if count > 1:
                raise ConfigError(f"{place}: {field}: the name {name[:64]!r} is there twice")


def _refuse_idle_removals(under: dict[str, Any], over: dict[str, Any], place: str) -> None:
    """To remove what is not there is a slip, which would leave a variant equal to the baseline.

    Both must have been checked against their schemas.
    """
    for field in _GROUPS:
        known = {item.get("name", ""): item for item in under.get(field) or ()}
        for item in over.get(field) or ():
            name = item.get("name", "")
            where = f"{place}: {field}[{name[:64]}]"
            if item.get("omit") and name not in known:
                raise ConfigError(f"{where}: there is none to omit; {_nearest(name, known)}")
            for each in _FREE_MAPS:
                _refuse_idle_nulls(known.get(name, {}).get(each), item.get(each), f"{where}.{each}")
    for each in ("flags", "binaries", "schedulerConfig"):
        below, above = ((part.get("controlPlane") or {}).get(each) for part in (under, over))
        _refuse_idle_nulls(below, above, f"{place}: controlPlane.{each}")


def _refuse_idle_nulls(under: Any, over: Any, place: str) -> None:
    known = under if isinstance(under, dict) else {}
    for key, value in over.items() if isinstance(over, dict) else ():
        if value is None and key not in known:
            raise ConfigError(
                f"{place}.{key[:64]}: there is none to remove; {_nearest(key, known)}"
            )


def _nearest(name: str, known: dict[str, Any]) -> str:
    return suggestion(name, known) if known else "leave it out"


def _renamed(fields: Any, rename: Callable[[str], str], place: str) -> Any:
    if not isinstance(fields, dict):
        return fields
    result: dict[str, Any] = {}
    for key, value in fields.items():
        if (name := rename(key)) in result:
            raise ConfigError(f"{place}: {name[:64]!r} is there twice, in two spellings")
        result[name] = value
    return result


def _camel_case(key: str) -> str:
    return re.sub(r"-(.)", lambda found: found[1].upper(), key)


def is_named(items: object) -> bool:
    return isinstance(items, list) and all(
        isinstance(item, dict) and isinstance(item.get("name"), str) for item in items or [None]
    )
