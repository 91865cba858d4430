"""Finds our columns among a CSV's, and the units of their bare numbers."""

import re
from collections.abc import Mapping
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

from kwokfast.config.files.schema import suggestion
from kwokfast.errors import ConfigError
from kwokfast.study.design.cells import is_number
from kwokfast.study.design.schema import ColumnFields

COLUMNS = (
    "job_id", "submit_time", "duration", "image", "gang_size", "cpu", "memory", "gpus", "priority",
    "node_group", "queue", "namespace", "scheduler_name", "node", "resources", "image_volumes",
    "start_time", "end_time",
)  # fmt: skip
# Other files have columns of these names with other meanings, so they count only if mapped.
ONLY_IF_MAPPED = ("node", "resources", "image_volumes", "start_time", "end_time")
# So do these, unless the study has components or a template for each job.
OF_BATCH = ("namespace", "scheduler_name")
TIMES = ("submit_time", "duration", "start_time", "end_time")

_SECONDS = {
    "ns": "1e-9",
    "us": "1e-6",
    "ms": "1e-3",
    "s": "1",
    "m": "60",
    "h": "3600",
    "d": "86400",
}
_BYTES = {"B": 1} | {
    letter + suffix: base**power
    for power, letter in enumerate("KMGT", 1)
    for suffix, base in (("i", 1024), ("", 1000))
}
_UNITS: dict[str, Mapping[str, str | int]] = dict.fromkeys(TIMES, _SECONDS) | {
    "cpu": {"cores": 1, "m": "1e-3", "%": "1e-2"},
    "memory": _BYTES,
}
# What the last word of a column's title can say of its unit.
_IN_TITLES = {
    "milli": "m", "millicores": "m", "bytes": "B", "kib": "Ki", "mib": "Mi", "gib": "Gi", "kb": "K",
    "mb": "M", "gb": "G", "ms": "ms", "minutes": "m", "mins": "m", "hours": "h", "days": "d",
}  # fmt: skip


class Column(NamedTuple):
    position: int
    title: str  # in its plain form
    factor: Fraction | None  # from a bare number in it to seconds, cores or bytes

    def in_base_units(self, ours: str, text: str) -> str:
        if self.factor is None or not is_number(text):
            return text
        amount = Fraction(text) * self.factor
        if ours in TIMES:
            return f"{float(amount):.6f}s"
        return f"{round(amount * 1000)}m" if ours == "cpu" else _size(round(amount))


def find_columns(
    header: list[str],
    needed: list[str],
    given: Mapping[str, str | ColumnFields],
    if_mapped: tuple[str, ...],
    path: Path,
) -> dict[str, Column]:
    """Other columns are passed over, unless one looks like a slip for a column of ours."""
    titles = list(map(_plain_name, header))
    fields = {ours: ColumnFields(it) if isinstance(it, str) else it for ours, it in given.items()}
    for ours, theirs in fields.items():
        if ours not in COLUMNS:
            raise ConfigError(
                f"columns: {ours[:64]!r} is none of ours; {suggestion(ours, COLUMNS)}"
            )
        if _plain_name(name := theirs.column) not in titles:
            raise ConfigError(f"{path}: it has no column {name[:64]!r}; {suggestion(name, titles)}")
    mapped = {ours: _plain_name(theirs.column) for ours, theirs in fields.items()}
    own = (it for it in COLUMNS if it not in if_mapped and it not in mapped.values())
    names = {it: it for it in own if it in titles} | mapped
    if "jobid" in titles:  # Slurm's, without which its steps would count as jobs
        names.setdefault("job_id", "jobid")
    for name in titles:
        if name in names.values() and titles.count(name) > 1:
            raise ConfigError(f"{path}: the column {name!r} is there twice")
        for ours in set(COLUMNS) - names.keys() - {*if_mapped, "queue"}:
            is_alike = name.rstrip("s").replace("_", "") == ours.rstrip("s").replace("_", "")
            if is_alike and name not in names.values():
                raise ConfigError(f"{path}: the column {name!r}: did you mean {ours!r}?")
    for name in needed:
        if name not in names:
            remedy = f"if it has another name, say `columns: {{{name}: NAME}}`"
            raise ConfigError(f"{path}: its first line names no column {name!r}; {remedy}")
    if {"duration", "end_time"} <= names.keys() or ("start_time" in names) > ("end_time" in names):
        raise ConfigError("columns: give a duration, or else an end_time and perhaps a start_time")
    return {
        ours: Column(titles.index(title), title, _factor(ours, title, fields.get(ours)))
        for ours, title in names.items()
    }


def _factor(ours: str, title: str, given: ColumnFields | None) -> Fraction | None:
    units = _UNITS.get(ours, {})
    if given and given.unit:
        if (unit := given.unit.replace("k", "K")) not in units:
            known = f"write one of {', '.join(units)}" if units else "its numbers have none"
            raise ConfigError(f"columns.{ours}.unit: {given.unit[:64]!r} is not its unit; {known}")
        return Fraction(units[unit])
    word = title.rpartition("_")[2]
    if word == "milli" and ours != "cpu":
        raise ConfigError(f"columns.{ours}: {title!r} counts thousandths, which only cpu may")
    return Fraction(units[_IN_TITLES[word]]) if _IN_TITLES.get(word) in units else None


def _plain_name(name: str) -> str:
    return re.sub(r"[- ]", "_", name.lower()).replace("schedulername", "scheduler_name")


def _size(count: int) -> str:
    """With its unit, as a small number of bytes would be taken for a slip."""
    return f"{count >> 20}Mi" if count % (1 << 20) == 0 else f"{count / 1000:.3f}k"
