"""Finds the fields that an API server has left out of an object, as it does where a gate is off."""

from collections.abc import Iterator
from typing import Any

from kwokfast.errors import ConfigError
from kwokfast.kube.objects.types import Object

# The server owns or rewrites these.
_NOT_KEPT = ("metadata", "status", "stringData")


def check_kept(sent: Object, kept: Object, place: str) -> None:
    own = {name: value for name, value in sent.items() if name not in _NOT_KEPT}
    if dropped := [path.removeprefix(".") for path in _dropped(own, kept, "")]:
        raise ConfigError(
            f"{place}: the API server dropped {', '.join(dropped[:5])}; turn its feature gate "
            "on under controlPlane.flags, or remove it"
        )


def _dropped(sent: Any, kept: Any, path: str) -> Iterator[str]:
    if _is_empty(sent):
        return
    if kept is None:
        yield path
    elif isinstance(sent, dict) and isinstance(kept, dict):
        for name, value in sent.items():
            yield from _dropped(value, kept.get(name), f"{path}.{name}")
    elif isinstance(sent, list) and isinstance(kept, list):
        for number, item in enumerate(sent):
            # Admission may add items anywhere, so the one that lacks least is taken to be it.
            name = item.get("name") if isinstance(item, dict) else None
            alike = [it for it in kept if not name or it.get("name") == name] or [None]
            found = (list(_dropped(item, each, f"{path}[{number}]")) for each in alike)
            yield from min(found, key=len)


def _is_empty(value: Any) -> bool:
    """A server leaves out such values, which mean the same as none."""
    return all(map(_is_empty, value.values())) if isinstance(value, dict) else not value
