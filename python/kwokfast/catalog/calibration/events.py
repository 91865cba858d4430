"""Reads the pulls that kubelets have reported in their `Pulled` Events."""

import contextlib
import re
from collections.abc import Iterable, Iterator
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from kwokfast.config.files.documents import kind_of, read_objects
from kwokfast.config.files.schema import Excerpt, convert
from kwokfast.config.files.text import read_text
from kwokfast.config.units import parse_duration
from kwokfast.errors import ConfigError
from kwokfast.kube.objects.images import image_key

# Kubelets give the size from 1.30 on.
_MESSAGE = re.compile(
    r'Successfully pulled image "([^"\s]{1,1024})" in ([0-9][0-9a-zµ.]{0,40}s)'
    r"( \([^)]{0,80}\))?(?:\. Image size: ([0-9]{1,18}) bytes)?"
)
_NODE_IN_TABLE = re.compile(r"\bkubelet, (\S+)")
_NODE_OF_POD = re.compile(r"Node: +([^\s/]+)")
# The output of `describe` can hold JSON too, but only indented.
_OBJECT = re.compile(r'\A\s*[\[{]|^(?:- )?"?(?:apiVersion|kind|items)"?:', re.MULTILINE)


class PulledEvent(NamedTuple):
    image: str  # in full
    seconds: float
    size: int | None
    node: str  # empty if it is not known
    ended_at: float | None  # a table shows no time that is of use
    has_queue: bool = False  # `seconds` holds the wait in the queue, as from kubelets before 1.27

    @property
    def registry(self) -> str:
        return self.image.partition("/")[0]


class _EventSource(Excerpt, frozen=True):
    host: str = ""


class _EventSeries(Excerpt, frozen=True):
    last_observed_time: str = ""


class _EventFields(Excerpt, frozen=True):
    """The fields of both APIs."""

    message: str = ""
    note: str = ""
    source: _EventSource = _EventSource()
    deprecated_source: _EventSource = _EventSource()
    reporting_instance: str = ""
    last_timestamp: str = ""
    deprecated_last_timestamp: str = ""
    event_time: str = ""
    series: _EventSeries = _EventSeries()


def read_events(path: Path) -> list[PulledEvent]:
    """Take the JSON, the YAML or the table of `kubectl get events`, or `describe`'s output."""
    # A pipe can be read only once.
    if _OBJECT.search(text := read_text(path)):
        return list(pulls_in(read_objects(path, text=text)))
    pulls, described = [], ""
    for line in text.splitlines():
        if node := _NODE_OF_POD.match(line):
            described = node[1]
        node = _NODE_IN_TABLE.search(line)
        if pull := _pulled(line, node[1] if node else described, None):
            pulls.append(pull)
    return pulls


def pulls_in(objects: Iterable[tuple[str, Any]]) -> Iterator[PulledEvent]:
    for place, document in objects:
        if (kind := kind_of(document)) not in (None, "Event"):
            raise ConfigError(
                f"{place}: this is a {kind!r:.64}; pass the output of `kubectl get events`"
            )
        event = convert(document, _EventFields, place)
        node = event.source.host or event.deprecated_source.host or event.reporting_instance
        times = (
            event.series.last_observed_time,
            event.last_timestamp,
            event.deprecated_last_timestamp,
        )
        at = _seconds(next(filter(None, times), event.event_time), place)
        if pull := _pulled(event.message or event.note, node, at):
            yield pull


def _seconds(stamp: str, place: str) -> float | None:
    try:
        # A time that was cut to the second was half a second later, as a rule.
        return (
            datetime.fromisoformat(stamp).timestamp() + 0.5 * ("." not in stamp) if stamp else None
        )
    except (ValueError, OverflowError):
        raise ConfigError(
            f"{place}: {stamp[:64]!r} is not a time like 2026-01-02T03:04:05Z"
        ) from None


def _pulled(message: str, node: str, ended_at: float | None) -> PulledEvent | None:
    if (found := _MESSAGE.search(message)) and (image := image_key(found[1])):
        with contextlib.suppress(ValueError):
            size = int(found[4]) if found[4] else None
            seconds = max(parse_duration(found[2]), 0.001)
            return PulledEvent(image, seconds, size, node, ended_at, has_queue=not found[3])
    return None
