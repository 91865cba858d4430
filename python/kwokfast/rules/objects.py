"""Small values that the rules share."""

from typing import NamedTuple

from kwokfast._core import selects
from kwokfast.config.settings import Settings
from kwokfast.kube.types import Object

TERMINAL_PHASES = ("Succeeded", "Failed")


class Event(NamedTuple):
    type: str
    reason: str
    message: str
    field_path: str = ""


def annotations(resource: Object) -> dict[str, str]:
    return resource["metadata"].get("annotations") or {}


def is_disregarded(metadata: Object, settings: Settings) -> bool:
    """As in kwok, an object with no labels matches no label selector, and so for annotations."""
    pairs = (
        (settings.disregard_status_with_label_selector, metadata.get("labels")),
        (settings.disregard_status_with_annotation_selector, metadata.get("annotations")),
    )
    return any(terms and values and selects(terms, values) for terms, values in pairs)


def is_terminal(pod: Object) -> bool:
    return (pod.get("status") or {}).get("phase") in TERMINAL_PHASES


def conditions_by_type(status: Object) -> dict[str, Object]:
    return {condition.get("type"): condition for condition in status.get("conditions") or ()}


def by_container(part: Object | None, suffix: str = "s") -> dict[str, Object]:
    """Return a pod spec's containers by name or, with the suffix "Statuses", a pod status's."""
    return {
        each["name"]: each
        for kind in ("initContainer", "container", "ephemeralContainer")
        for each in (part or {}).get(kind + suffix) or ()
    }
