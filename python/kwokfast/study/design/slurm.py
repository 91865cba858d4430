"""What is peculiar to the output of Slurm's `sacct`."""

import re
from collections.abc import Mapping
from fractions import Fraction

from kwokfast.config.units import parse_quantity
from kwokfast.study.design.cells import is_number
from kwokfast.study.design.columns import TIMES, Column

Row = tuple[str, dict[str, str]]  # the words that locate it, and its cells by our names

_STEP = re.compile(r"([0-9][0-9_+]*)\.(?:batch|extern|interactive|[0-9]+(?:\+[0-9]+)?)")
_TRES = {"cpu": "cpu", "memory": "mem", "gpus": "gres/gpu", "gang_size": "node"}
# These are of a whole job, where ours are of each pod.
_TOTALS = ("alloccpus", "reqcpus", "ncpus", "reqmem", "alloctres", "reqtres")
_NOT_YET = ("Unknown", "None")


def without_steps(rows: list[Row]) -> list[Row]:
    """A job's steps, such as `10.batch`, follow it as rows of their own."""
    jobs = {cells.get("job_id") for _, cells in rows}

    def is_step(job_id: str) -> bool:
        return bool((step := _STEP.fullmatch(job_id)) and step[1] in jobs)

    return [row for row in rows if not is_step(row[1].get("job_id", ""))]


def in_our_terms(cells: dict[str, str], columns: Mapping[str, Column]) -> dict[str, str]:
    """Raise ValueError for an amount that cannot be read."""
    cells = {name: "" if name in TIMES and it in _NOT_YET else it for name, it in cells.items()}
    for name in _TRES.keys() & cells.keys():
        if columns[name].title.endswith("tres"):
            amounts = dict(part.partition("=")[::2] for part in cells[name].split(","))
            cells[name] = amounts.get(_TRES[name], "")
    pods = int(size) if (size := cells.get("gang_size", "")).isdecimal() and int(size) else 1
    for name in ("cpu", "gpus", "memory"):
        if cells.get(name) and columns[name].title in _TOTALS:
            cells[name] = _for_each_pod(name, cells[name], pods)
    return cells


def _for_each_pod(name: str, text: str, pods: int) -> str:
    if name == "memory":
        # Its units are binary. A last letter says that the amount is of each node already.
        if not (size := re.fullmatch(r"([0-9.]{1,20})([KMGT])(n?)", text)):
            return text
        return f"{int(parse_quantity(f'{size[1]}{size[2]}i') / (1 if size[3] else pods)) >> 10}Ki"
    if not is_number(text):
        return text
    if (share := Fraction(text) / pods).denominator == 1:
        return str(share)
    if name == "gpus":
        raise ValueError(f"{text} GPUs cannot be shared evenly by {pods} pods")
    return f"{int(share * 1000)}m"
