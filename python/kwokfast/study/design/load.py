"""Reads a workload's load: the cores that its pods need between them, from each time on."""

import contextlib
import functools
import itertools
import re
from pathlib import Path
from typing import NamedTuple

from kwokfast.config.files.schema import suggestion
from kwokfast.config.units import parse_quantity
from kwokfast.errors import ConfigError
from kwokfast.study.design import cells, fields
from kwokfast.study.design.csv_rows import CsvRows
from kwokfast.study.design.fields import located, parsed
from kwokfast.study.design.schema import MAX_LOAD_STEPS, LoadFields

_MOST_CORES = 10**7
_TIME_TITLES = ("time", "timestamp", "date", "seconds")
_GAPS = ("", "null", "nan", "undefined")  # where a graph had no sample


class LoadSteps(NamedTuple):
    steps: list[tuple[float, float]]
    notes: list[str]


def read_load(given: LoadFields, folder: Path, place: str) -> LoadSteps:
    where, load = f"{place}.cpu", LoadSteps([], [])
    if isinstance(given.cpu, str) and not re.fullmatch(r"[-+0-9.]+m?", given.cpu):
        with located(where):
            load = _from_csv(fields.beside(folder, given.cpu), given.column)
    elif given.column:
        raise ConfigError(f"{place}.column: it goes only with a CSV")
    else:
        by_time = given.cpu if isinstance(given.cpu, dict) else {"0s": given.cpu}
        for time, cores in by_time.items():
            at = fields.seconds(time, where) or 0.0
            load.steps.append((at, parsed(_cores, cores, f"{where}.{time[:64]}")))
    if not 0 < len(set(load.steps)) <= MAX_LOAD_STEPS:
        raise ConfigError(f"{where}: a load needs from 1 to {MAX_LOAD_STEPS:,} times")
    steps = sorted(load.steps)
    for (at, cores), (later, other) in itertools.pairwise(steps):
        if at == later and cores != other:
            raise ConfigError(f"{where}: it has both {cores:g} and {other:g} cores at {at:g} s")
    fields.check_span(steps[-1][0], where)
    changes = [next(alike) for _, alike in itertools.groupby(steps, lambda step: step[1])]
    return LoadSteps(changes, load.notes)


def _cores(text: str) -> float:
    with contextlib.suppress(ValueError):
        if re.fullmatch(r"[0-9.]+(m|[eE][-+]?[0-9]{1,2})?", text):
            cores = float(parse_quantity(text))
            if cores <= _MOST_CORES:
                return cores
    raise ValueError(f"{text[:64]!r} is not a number of cores, such as 8, 2.5 or 500m")


def _from_csv(path: Path, column: str) -> LoadSteps:
    """The earliest date is time 0."""
    rows, samples = CsvRows(path), list[tuple[str, str, str]]()
    positions = _positions(column, rows.header, path)
    for place, row in itertools.islice(rows, MAX_LOAD_STEPS + 1):
        time, cores = (row[position] if position < len(row) else "" for position in positions)
        samples.append((place, time, cores))
    if len(samples) > MAX_LOAD_STEPS:
        raise ConfigError(f"{path}: it has more than the limit of {MAX_LOAD_STEPS:,} rows")
    known = [sample for sample in samples if sample[2].lower() not in _GAPS]
    if not known:
        raise ConfigError(f"{path}: it has no load")
    if rows.delimiter == ";" or any("," in cores for *_, cores in known):
        sign = cells.decimal_sign(cores for *_, cores in known)
        plain = functools.partial(cells.plain_number, sign=sign)
        known = [(place, time, parsed(plain, cores, place)) for place, time, cores in known]
    times = {time: parsed(_time, time, place) for place, time, _ in samples}
    if len({time.is_date for time in times.values()}) > 1:
        raise ConfigError(f"{path}: some of its times are dates, and others are not")
    if len(times) > 1 and cells.may_be_day_numbers(times):
        raise ConfigError(
            f"{path}: its times may be a spreadsheet's day numbers; save them as dates"
        )
    first = min(time.seconds if time.is_date else 0.0 for time in times.values())
    steps = [(times[time].seconds - first, parsed(_cores, it, place)) for place, time, it in known]
    steps.append((min(time.seconds for time in times.values()) - first, min(steps)[1]))
    gaps = len(samples) - len(known)
    note = f"Rows of {path.name} that have no load, and so keep a neighbour's: {gaps:,}."
    return LoadSteps(steps, [note] if gaps else [])


def _time(text: str) -> cells.SubmitTime:
    """Among the times of a day, 09:30 has hours and minutes."""
    return cells.submit_time(f"{text}:00" if re.fullmatch("[0-9]{1,3}:[0-9]{2}", text) else text)


def _positions(column: str, header: list[str], path: Path) -> tuple[int, int]:
    """Return that of the times, which is the first unless a title tells, and that of the cores."""
    of_times = next((at for at, title in enumerate(header) if title.lower() in _TIME_TITLES), 0)
    series = {at: title for at, title in enumerate(header) if title and at != of_times}
    if not series:
        raise ConfigError(f"{path}: it needs a header, a column of times and one of cores")
    if re.match("[0-9]", header[0]):
        raise ConfigError(f"{path}: it needs a header above its first row, such as Time,cores")
    if not (chosen := [at for at, title in series.items() if column in ("", title)]):
        hint = suggestion(column, series.values())
        raise ConfigError(f"{path}: it has no column {column[:64]!r}; {hint}")
    if len(chosen) > 1:
        names = ", ".join(repr(series[at][:64]) for at in chosen[:5])
        raise ConfigError(
            f"{path}: it has several series ({names}); export their sum, or name one in `column`"
        )
    return of_times, chosen[0]
