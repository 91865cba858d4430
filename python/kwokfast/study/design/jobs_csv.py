"""Reads a CSV of jobs, as a scheduler exports it or a spreadsheet saves it."""

import functools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple, TypeVar

from kwokfast.cluster.populate.options import parse_request, resources_of
from kwokfast.config import values
from kwokfast.config.files.schema import suggestion
from kwokfast.errors import ConfigError
from kwokfast.study.design import cells, slurm
from kwokfast.study.design.columns import OF_BATCH, ONLY_IF_MAPPED, TIMES, find_columns
from kwokfast.study.design.csv_rows import CsvRows
from kwokfast.study.design.fields import located, parsed
from kwokfast.study.design.plan import Job
from kwokfast.study.design.schema import HIGHEST_PRIORITY, MAX_PODS, ColumnFields

T = TypeVar("T")

_MOST_ROWS = 4 * MAX_PODS  # as each job of Slurm's has rows for its steps
_NUMBERS = (*TIMES, "cpu", "memory", "gpus", "gang_size", "priority")


class JobFile(NamedTuple):
    jobs: list[Job]  # in order of arrival, the first at 0
    ignored: list[str]  # the names of the columns that were not read
    steps: int = 0  # the rows that were left out, as they are parts of Slurm's jobs


def read_jobs(
    path: Path,
    default_images: list[str],
    groups: Mapping[str, int],
    columns: Mapping[str, str | ColumnFields],
    *,
    priority: int = 0,
    is_batch: bool = False,
) -> JobFile:
    """`groups` has the count of each group of nodes, and `columns` the file's names for ours."""
    needed = ["submit_time", *([] if default_images else ["image"])]
    every, ignored = _rows(
        path, needed, columns, (*ONLY_IF_MAPPED, *(() if is_batch else OF_BATCH))
    )
    if not (rows := slurm.without_steps(every)):
        raise ConfigError(f"{path}: it has no jobs")
    times = _submit_times(rows)
    jobs, pods, first = [], 0, min(time.seconds for time in times)
    for (place, row), submitted in zip(rows, times, strict=True):
        if row.get("end_time"):
            row["duration"] = f"{_until_its_end(row, submitted, place):.6f}s"
        jobs.append(_job(row, submitted.seconds - first, place, default_images, groups, priority))
        if (pods := pods + jobs[-1].pods) > MAX_PODS:
            raise ConfigError(f"{path}: it has more than the limit of {MAX_PODS:,} pods")
    return JobFile(sorted(jobs, key=lambda job: job.after), ignored, len(every) - len(rows))


def _rows(
    path: Path,
    needed: list[str],
    given: Mapping[str, str | ColumnFields],
    if_mapped: tuple[str, ...],
) -> tuple[list[slurm.Row], list[str]]:
    """Return each row's cells with the words that locate it, and the columns that are not ours."""
    rows, found = CsvRows(path), list[slurm.Row]()
    columns = find_columns(rows.header, needed, given, if_mapped, path)
    for place, row in rows:
        if len(found) >= _MOST_ROWS:
            raise ConfigError(f"{path}: it has more than the limit of {MAX_PODS:,} pods")
        present = ((name, it.position) for name, it in columns.items() if it.position < len(row))
        found.append((place, {name: row[position] for name, position in present}))
    if rows.delimiter == ";":
        sign = cells.decimal_sign(row.get(name, "") for _, row in found for name in _NUMBERS)
        plain = functools.partial(cells.plain_number, sign=sign)
        for place, own in found:
            own |= {it: parsed(plain, own[it], f"{place}: {it}") for it in _NUMBERS if it in own}
    for place, own in found:
        with located(place):
            own |= {name: columns[name].in_base_units(name, own[name]) for name in own}
            own |= slurm.in_our_terms(own, columns)
    read = {column.position for column in columns.values()}
    return found, [name for at, name in enumerate(rows.header) if name and at not in read]


def _submit_times(rows: list[slurm.Row]) -> list[cells.SubmitTime]:
    texts = {f"{place}: submit_time": row.get("submit_time", "") for place, row in rows}
    (place, text), *_ = texts.items()
    if all(map(cells.is_compact_date, texts.values())):
        date = f"{text[:4]}-{text[4:6]}-{text[6:]}"
        raise ConfigError(f"{place}: {text!r} may be a date or seconds; write {date} or {text}s")
    if len(set(texts.values())) > 1 and cells.may_be_day_numbers(texts.values()):
        raise ConfigError(
            f"{place}: {text!r} may be seconds or a spreadsheet's day number; say which, as in "
            "`columns: {submit_time: {column: NAME, unit: d}}`, or with the unit s"
        )
    times = {place: parsed(cells.submit_time, text, place) for place, text in texts.items()}
    kinds = {time.is_date: place for place, time in times.items()}
    if len(kinds) > 1:
        odd = texts[kinds[False]]
        raise ConfigError(
            f"{kinds[False]}: {odd!r} is a number of seconds, but other rows have dates"
        )
    return list(times.values())


def _until_its_end(row: dict[str, str], submitted: cells.SubmitTime, place: str) -> float:
    """A job that has no start_time counts from its submission."""
    start, end = (
        parsed(cells.submit_time, row[name], f"{place}: {name}") if row.get(name) else submitted
        for name in ("start_time", "end_time")
    )
    if start.is_date != end.is_date or end.seconds < start.seconds:
        raise ConfigError(
            f"{place}: end_time: {row['end_time'][:64]!r} is not after the job's start"
        )
    return end.seconds - start.seconds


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
