"""Reads a CSV of jobs, as a scheduler exports it or a spreadsheet saves it."""

import csv
import io
import re
from collections.abc import Callable, Collection, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import TypeVar

import msgspec

from kwokfast._core import parse_reference
from kwokfast.cluster.populate.options import parse_request, resources_of
from kwokfast.config import values
from kwokfast.config.files.schema import suggestion
from kwokfast.config.files.text import read_text
from kwokfast.config.units import parse_duration
from kwokfast.errors import ConfigError
from kwokfast.study.design.fields import parsed
from kwokfast.study.design.plan import Job
from kwokfast.study.design.schema import MAX_PODS

T = TypeVar("T")

COLUMNS = (
    *("job_id", "submit_time", "duration", "image", "gang_size"),
    *("cpu", "memory", "gpus", "priority", "node_group"),
)
_SECONDS = re.compile(r"[0-9]{1,12}(\.[0-9]*)?|\.[0-9]+")
_HIGHEST_PRIORITY = 10**9  # that a PriorityClass may have


def read_jobs(path: Path, default_images: list[str], groups: Collection[str]) -> list[Job]:
    """Return the jobs in order of arrival, the first at 0."""
    jobs, pods = [], 0
    for line, row in _rows(path, ["submit_time", *([] if default_images else ["image"])]):
        jobs.append(_job(row, f"{path}: line {line}", default_images, groups))
        if (pods := pods + jobs[-1].pods) > MAX_PODS:
            raise ConfigError(f"{path}: it has more than the limit of {MAX_PODS:,} pods")
    if not jobs:
        raise ConfigError(f"{path}: it has no jobs")
    jobs.sort(key=lambda job: job.after)
    return [msgspec.structs.replace(job, after=job.after - jobs[0].after) for job in jobs]


def _rows(path: Path, needed: list[str]) -> Iterator[tuple[int, dict[str, str]]]:
    text = read_text(path)
    first = re.split(r"[\r\n]", text.lstrip("\r\n"), maxsplit=1)[0]
    hint = re.fullmatch(r"sep=(.)", first)  # Excel's
    delimiter = hint[1] if hint else max(",;\t", key=first.count)
    reader = csv.reader(
        io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=True
    )
    try:
        rows = ([cell.strip() for cell in row] for row in reader if "".join(row).strip())
        if hint:
            next(rows)
        header = [re.sub(r"[- ]", "_", name.lower()) for name in next(rows, [])]
        _check_header(header, needed, path)
        for row in rows:
            if any(row[len(header) :]):
                raise ConfigError(f"{path}: line {reader.line_num}: it has more cells than columns")
            cells = dict(zip(header, row, strict=False))
            # Where commas part no cells, spreadsheets may use them as decimal points.
            for name in ("submit_time", "duration", "cpu") if delimiter == ";" else ():
                cells[name] = cells.get(name, "").replace(",", ".")
            yield reader.line_num, cells
    except csv.Error as error:
        raise ConfigError(f"{path}: line {reader.line_num}: not valid CSV: {error}") from None


def _check_header(header: list[str], needed: list[str], path: Path) -> None:
    """Other columns are passed over, unless one looks like a slip for a column of ours."""
    for name in header:
        if name in COLUMNS and header.count(name) > 1:
            raise ConfigError(f"{path}: the column {name!r} is there twice")
        for ours in set(COLUMNS) - set(header):
            if name.rstrip("s").replace("_", "") == ours.rstrip("s").replace("_", ""):
                raise ConfigError(f"{path}: the column {name!r}: did you mean {ours!r}?")
    for name in needed:
        if name not in header:
            raise ConfigError(f"{path}: its first line names no column {name!r}")


def _job(row: dict[str, str], place: str, images: list[str], groups: Collection[str]) -> Job:
    def cell(name: str, parse: Callable[[str], T], default: T) -> T:
        return parsed(parse, row[name], f"{place}: {name}") if row.get(name) else default

    def group(name: str) -> str:
        if name not in groups:
            raise ValueError(f"{name[:64]!r} is no group of nodes; {suggestion(name, groups)}")
        return name

    if not (images := cell("image", parse_images, images)):
        raise ConfigError(f"{place}: image: it is empty")
    requests = {name: cell(name, parse_request, None) for name in ("cpu", "memory")}
    gpus = cell("gpus", _whole(0, 2**31), None)
    return Job(
        parsed(_submit_time, row.get("submit_time", ""), f"{place}: submit_time"),
        images,
        cell("duration", _duration, None),
        cell("gang_size", _whole(1, MAX_PODS), 1),
        resources_of({**requests, "gpus": gpus}),
        cell("priority", _whole(-(2**31), _HIGHEST_PRIORITY), 0),
        cell("node_group", group, ""),
        row.get("job_id", "")[:253],
    )


def parse_images(text: str) -> list[str]:
    for name in (names := text.split()):
        try:
            parse_reference(name)
        except ValueError as error:
            raise ValueError(f"{name[:64]!r}: {error}") from None
    return names


def _whole(low: int, high: int) -> Callable[[str], int]:
    return lambda text: values.whole_number(low, high)(re.sub(r"\.0*$", "", text))


def _duration(text: str) -> float:
    return parse_duration(f"{text}s" if _SECONDS.fullmatch(text) else text)


def _submit_time(text: str) -> float:
    if _SECONDS.fullmatch(text):
        return float(text)
    try:
        date = datetime.fromisoformat(text)
    except ValueError:
        raise ValueError(
            f"{text[:64]!r} is neither seconds nor a time like 2026-01-02T03:04:05Z"
        ) from None
    return date.replace(tzinfo=date.tzinfo or UTC).timestamp()
