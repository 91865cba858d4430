"""An Event that a rule wants recorded."""

from typing import NamedTuple


class Event(NamedTuple):
    type: str
    reason: str
    message: str
    field_path: str = ""
