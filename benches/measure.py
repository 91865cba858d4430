"""Reads processes' CPU and memory, and prints runs side by side."""

import os
import statistics
from collections.abc import Iterable
from pathlib import Path

Figures = dict[str, float]
Table = dict[str, list[Figures]]  # each contender's runs


class WrongResult(Exception):
    """A run did not reach the state that it should have."""


def check(condition: object, problem: str) -> None:
    if not condition:
        raise WrongResult(problem)


def cpu_seconds(pids: Iterable[int]) -> float:
    ticks = 0
    for pid in pids:
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        ticks += sum(map(int, fields[11:15]))
    return ticks / os.sysconf("SC_CLK_TCK")


def memory_mib(pid: int, field: str = "VmHWM") -> float:
    """Return the peak resident size, or with VmRSS the present one."""
    return int(Path(f"/proc/{pid}/status").read_text().split(f"{field}:")[1].split()[0]) / 1024


def median(runs: list[Figures], name: str) -> float:
    return statistics.median(run.get(name, 0) for run in runs)


def show(title: str, table: Table, reference: str | None) -> None:
    """Print each figure's median and range, and its share of the reference's."""
    print(f"\n== {title}")
    for contender, runs in table.items():
        print(f"{contender} ({len(runs)} runs)")
        for name in dict.fromkeys(name for run in runs for name in run):
            values = [run.get(name, 0) for run in runs]
            line = f"  {name:44}{_number(median(runs, name)):>12}"
            line += f"{f'({_number(min(values))} to {_number(max(values))})':>28}"
            if (
                reference in table
                and contender != reference
                and (base := median(table[reference], name))
            ):
                line += f"  {median(runs, name) / base:5.2f} of {reference}"
            print(line, flush=True)


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 1000 or value == int(value) else f"{value:.3g}"
