"""Reads a CSV of jobs, as a scheduler exports it or a spreadsheet saves it."""

import csv
import functools
import io
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple, TypeVar

from kwokfast.cluster.populate.options import parse_request, resources_of
from kwokfast.config import values
from kwokfast.config.files.schema import suggestion
from kwokfast.config.files.text import read_text
from kwokfast.errors import ConfigError
from kwokfast.study.design import cells
from kwokfast.study.design.fields import parsed
from kwokfast.study.design.plan import Job
from kwokfast.study.design.schema import HIGHEST_PRIORITY, MAX_PODS

T = TypeVar("T")

COLUMNS = (
    "job_id", "submit_time", "duration", "image", "gang_size", "cpu", "memory", "gpus", "priority",
    "node_group", "queue", "namespace", "scheduler_name", "node", "resources", "image_volumes",
)  # fmt: skip
# Other files have columns of these names with other meanings, so they count only if mapped.
ONLY_IF_MAPPED = COLUMNS[-3:]
# So do these, unless the study has components or a template for each job.
_OF_BATCH = COLUMNS[-5:-3]
_NUMBERS = ("submit_time", "duration", "cpu", "memory", "gpus", "gang_size", "priority")


class JobFile(NamedTuple):
    jobs: list[Job]  # in order of arrival, the first at 0
    ignored: list[str]  # the names of the columns that were not read


def read_jobs(
    path: Path,
    default_images: list[str],
    groups: Mapping[str, int],
    columns: Mapping[str, str],
    *,
    priority: int = 0,
    is_batch: bool = False,
) -> JobFile:
    """`groups` has the count of each group of nodes, and `columns` the file's names for ours."""
    needed = ["submit_time", *([] if default_images else ["image"])]
    rows, ignored = _rows(
        path, needed, columns, (*ONLY_IF_MAPPED, *(() if is_batch else _OF_BATCH))
    )
    if not rows:
        raise ConfigError(f"{path}: it has no jobs")
    times = _submit_times(rows)
    jobs, pods, first = [], 0, min(times)
    for (place, row), at in zip(rows, times, strict=True):
        jobs.append(_job(row, at - first, place, default_images, groups, priority))
        if (pods := pods + jobs[-1].pods) > MAX_PODS:
            raise ConfigError(f"{path}: it has more than the limit of {MAX_PODS:,} pods")
    return JobFile(sorted(jobs, key=lambda job: job.after), ignored)


def _rows(
    path: Path, needed: list[str], columns: Mapping[str, str], if_mapped: tuple[str, ...]
) -> tuple[list[tuple[str, dict[str, str]]], list[str]]:
    """Return each row's cells with the words that locate it, and the columns that are not ours."""
    text = read_text(path)
    first = re.split(r"[\r\n]", text.lstrip("\r\n"), maxsplit=1)[0]
    hint = re.fullmatch(r"sep=(.)", first)  # Excel's
    delimiter = hint[1] if hint else max(",;\t", key=first.count)
    reader = csv.reader(
        io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=True
    )
    found: list[tuple[str, dict[str, str]]] = []
    try:
        rows = ([cell.strip() for cell in row] for row in reader if "".join(row).strip())
        if hint:
            next(rows)
        header = next(rows, [])
        positions = _positions(list(map(_plain_name, header)), needed, columns, if_mapped, path)
        for row in rows:
            place = f"{path}: line {reader.line_num}"
            if any(row[len(header) :]):
                raise ConfigError(f"{place}: it has more cells than columns")
            if len(found) >= MAX_PODS:
                raise ConfigError(f"{path}: it has more than the limit of {MAX_PODS:,} pods")
            found.append(
                (place, {name: row[at] for name, at in positions.items() if at < len(row)})
            )
    except csv.Error as error:
        raise ConfigError(f"{path}: line {reader.line_num}: not valid CSV: {error}") from None
    if delimiter == ";":
        sign = cells.decimal_sign(row.get(name, "") for _, row in found for name in _NUMBERS)
        plain = functools.partial(cells.plain_number, sign=sign)
        for place, own in found:
            own |= {it: parsed(plain, own[it], f"{place}: {it}") for it in _NUMBERS if it in own}
    return found, [name for at, name in enumerate(header) if name and at not in positions.values()]


def _plain_name(name: str) -> str:
    return re.sub(r"[- ]", "_", name.lower()).replace("schedulername", "scheduler_name")


def _positions(
    header: list[str],
    needed: list[str],
    columns: Mapping[str, str],
    if_mapped: tuple[str, ...],
    path: Path,
) -> dict[str, int]:
    """Other columns are passed over, unless one looks like a slip for a column of ours."""
    for ours, theirs in columns.items():
        if ours not in COLUMNS:
            raise ConfigError(
                f"columns: {ours[:64]!r} is none of ours; {suggestion(ours, COLUMNS)}"
            )
        if _plain_name(theirs) not in header:
            raise ConfigError(
                f"{path}: it has no column {theirs[:64]!r}; {suggestion(theirs, header)}"
            )
    mapped = {ours: _plain_name(theirs) for ours, theirs in columns.items()}
    own = (it for it in COLUMNS if it not in if_mapped and it not in mapped.values())
    names = {it: it for it in own if it in header} | mapped
    for name in header:
        if name in names.values() and header.count(name) > 1:
            raise ConfigError(f"{path}: the column {name!r} is there twice")
        for ours in set(COLUMNS) - names.keys() - {*if_mapped, "queue"}:
            is_alike = name.rstrip("s").replace("_", "") == ours.rstrip("s").replace("_", "")
            if is_alike and name not in names.values():
                raise ConfigError(f"{path}: the column {name!r}: did you mean {ours!r}?")
    for name in needed:
        if name not in names:
            remedy = f"if it has another name, say `columns: {{{name}: NAME}}`"
            raise ConfigError(f"{path}: its first line names no column {name!r}; {remedy}")
    return {ours: header.index(theirs) for ours, theirs in names.items()}


def _submit_times(rows: list[tuple[str, dict[str, str]]]) -> list[float]:
    texts = {f"{place}: submit_time": row.get("submit_time", "") for place, row in rows}
    (place, text), *_ = texts.items()
    if all(map(cells.is_compact_date, texts.values())):
        date = f"{text[:4]}-{text[4:6]}-{text[6:]}"
        raise ConfigError(f"{place}: {text!r} may be a date or seconds; write {date} or {text}s")
    times = {place: parsed(cells.submit_time, text, place) for place, text in texts.items()}
    kinds = {time.is_date: place for place, time in times.items()}
    if len(kinds) > 1:
        odd = texts[kinds[False]]
        raise ConfigError(
            f"{kinds[False]}: {odd!r} is a number of seconds, but other rows have dates"
        )
    return [time.seconds for time in times.values()]


def _job(
    row: dict[str, str],
    after: float,
    place: str,
    images: list[str],
    groups: Mapping[str, int],
    priority: int,
) -> Job:
    def cell(name: str, parse: Callable[[str], T], default: T) -> T:
        return parsed(parse, row[name], f"{place}: {name}") if row.get(name) else default

    def group(name: str) -> str:
        if name not in groups:
            raise ValueError(f"{name[:64]!r} is no group of nodes; {suggestion(name, groups)}")
        return name

    def node(name: str) -> str:
        own, _, index = name.rpartition("-")
        if not index.isdecimal() or int(index) >= groups.get(own, 0):
            raise ValueError(f"{name[:64]!r} is no node; the first of a group is GROUP-0")
        return name

    if not (images := cell("image", cells.images, images)):
        raise ConfigError(f"{place}: image: it is empty")
    requests = {
        "cpu": cell("cpu", parse_request, None),
        "memory": cell("memory", cells.memory, None),
        "gpus": cell("gpus", cells.whole(0, 2**31), None),
    }
    return Job(
        after,
        images,
        cell("duration", cells.duration, None),
        cell("gang_size", cells.whole(1, MAX_PODS), 1),
        resources_of(requests) | cell("resources", cells.resources, dict[str, str]()),
        cell("priority", cells.whole(-(2**31), HIGHEST_PRIORITY), priority),
        cell("node_group", group, ""),
        row.get("job_id", "")[:253],
        cell("node", node, ""),
        cell("image_volumes", cells.images, []),
        cell("namespace", values.namespace, ""),
        row.get("scheduler_name", "")[:253],
        row.get("queue", "")[:253],
    )
