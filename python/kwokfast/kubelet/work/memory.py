"""Gives back the memory that a burst took, which a dict never does by itself."""

from typing import Any


def shrink_if_empty(table: dict[Any, Any]) -> None:
    if not table:
        table.clear()
