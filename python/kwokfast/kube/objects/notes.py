"""What the kubelet writes into annotations as JSON, for its own restart and for the tools."""

from typing import TypeVar

import msgspec

from kwokfast.config.annotations import EXPLAIN, STARTUP
from kwokfast.kube.objects.accessors import annotations
from kwokfast.kube.objects.types import Object

T = TypeVar("T")

QUESTION = "?"  # the value of the annotation EXPLAIN until it is answered


class StartupNote(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True):
    """How far a node has come. With only the uid, it has wholly started."""

    uid: str  # tells the node's own note from one that was copied with a template
    ready_at: str = ""  # while it boots
    waits_for: tuple[str, ...] = ()  # the selectors of pods
    resources: dict[str, tuple[str, str]] = {}  # held back: the capacity, and what is allocatable
    taints: tuple[str, ...] = ()  # the keys of those that are ours to lift


class Explanation(msgspec.Struct, frozen=True, rename="camel"):
    """Times are seconds from now."""

    why: str
    steps: list[tuple[float, str]] = []
    ready_in: float | None = None


def startup_note(node: Object) -> StartupNote | None:
    return _read(node, STARTUP, StartupNote)


def explanation_of(pod: Object) -> Explanation | None:
    return _read(pod, EXPLAIN, Explanation)


def note_text(note: StartupNote | Explanation) -> str:
    return msgspec.json.encode(note, order="deterministic").decode()


def _read(resource: Object, annotation: str, model: type[T]) -> T | None:
    """Anybody can edit an annotation, and a damaged one counts as none."""
    if not (text := annotations(resource).get(annotation)):
        return None
    try:
        return msgspec.json.decode(text, type=model)
    except msgspec.DecodeError:
        return None
