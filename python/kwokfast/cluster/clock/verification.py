"""Finds any process of a cluster that would not see its simulated time."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from kwokfast.cluster.clock.shared_clock import SharedClock
from kwokfast.cluster.names import KUBELET, PROGRAM_NAMES
from kwokfast.cluster.processes import children_of, name_of
from kwokfast.errors import ClockUnavailable


class RunningProgram(NamedTuple):
    name: str
    pid: int | None  # None while it is down
    has_timers: bool  # that matter


def verify(clock: SharedClock, programs: Iterable[RunningProgram], alternative: str) -> None:
    """Raise ClockUnavailable for the first, with the `alternative` as one of its remedies."""
    for name, pid, has_timers in programs:
        if pid is None:
            raise ClockUnavailable(f"time cannot move on while {name} is down; see its log")
        if name == KUBELET and pid not in (follower.pid for follower in clock.followers):
            raise ClockUnavailable(f"{name} is not on the simulated clock; {alternative}")
        for process, problem in _off_the_clock(clock, pid) if clock.traces(name) else ():
            if name in PROGRAM_NAMES:
                raise ClockUnavailable(
                    f"{name} cannot be put on a simulated clock, as {problem}. Use a Linux machine "
                    f"or container that allows ptrace on a process's own children, or {alternative}"
                )
            if has_timers:
                raise ClockUnavailable(
                    f"the component {name} runs {name_of(process)}, whose timers cannot be moved, "
                    f"as {problem}. If none of them matters, give it `timers: none`; "
                    f"otherwise {alternative}"
                )


def _off_the_clock(clock: SharedClock, pid: int) -> Iterator[tuple[int, str]]:
    """A process with children is taken for a script that waits for them."""
    if children := list(filter(name_of, children_of(pid))):
        for child in children:
            yield from _off_the_clock(clock, child)
    elif problem := clock.processes.problem_of(pid):
        yield pid, problem
