"""Talks to a running cluster's supervisor, over a socket in the cluster's private directory.

Each request and each reply is a line of JSON. What a request holds, it holds until its connection
closes, so a caller that is killed leaves nothing held.
"""

import contextlib
import datetime
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from kwokfast.config.units import parse_span
from kwokfast.errors import ClockUnavailable, ConfigError, StartupError
from kwokfast.unix_sockets import connect_to

LONGEST_SPAN = 366 * 86400.0  # of one advance, and of a study
_PATIENCE_SECONDS = 30.0
_ERRORS = {each.__name__: each for each in (ClockUnavailable, ConfigError)}


class Sizing(Struct, frozen=True, kw_only=True):
    """The flags that a cluster has chosen for its number of nodes."""

    nodes: int  # as many as they are good for
    flags: dict[str, list[str]] = {}  # by program

    def words(self) -> str:
        chosen = "".join(f"\n  {name}: {' '.join(own)}" for name, own in self.flags.items())
        return chosen and f"For up to {self.nodes:,} nodes, the cluster has chosen:{chosen}"


class Overview(Struct, frozen=True, kw_only=True):
    pids: dict[str, int | None]  # None while a program is down
    exits: dict[str, tuple[str, str]]  # how each that has died did so last, and its log's end
    ready_urls: dict[str, list[str]]  # of each component
    sizing: Sizing
    simulated_date: float | None = None
    clock_problem: str = ""  # why a study's time has stopped


class ControlRequest(Struct, frozen=True):
    do: str
    amount: float = 0.0
    pid: int = 0  # the caller's


class ControlReply(Struct, frozen=True, omit_defaults=True):
    value: Any = None
    error: tuple[str, str] | None = None  # its class and its message


class Control:
    """One connection. Any failure raises StartupError."""

    def __init__(self, path: Path) -> None:
        try:
            self.socket = connect_to(path)
        except OSError as error:
            raise StartupError(
                f"the cluster's supervisor does not answer at {path}: {error.strerror}"
            ) from None

    def close(self) -> None:
        self.socket.close()

    def ask(self, do: str, amount: float = 0.0, *, is_long: bool = False) -> Any:
        self.socket.settimeout(None if is_long else _PATIENCE_SECONDS)
        try:
            request = ControlRequest(do, amount, os.getpid())
            self.socket.sendall(msgspec.json.encode(request) + b"\n")
            with self.socket.makefile("rb", buffering=0) as replies:
                reply = msgspec.json.decode(replies.readline(), type=ControlReply)
        except (OSError, msgspec.DecodeError):
            raise StartupError("the cluster has stopped, or its supervisor hangs") from None
        if reply.error:
            raise _ERRORS.get(reply.error[0], StartupError)(reply.error[1])
        return reply.value


def overview(path: Path) -> Overview:
    with contextlib.closing(Control(path)) as control:
        return msgspec.convert(control.ask("describe"), Overview)


def prepare_for(path: Path, nodes: int) -> Sizing:
    """Return once the programs whose flags change for so many nodes are up again."""
    with contextlib.closing(Control(path)) as control:
        return msgspec.convert(control.ask("resize", nodes, is_long=True), Sizing)


@contextlib.contextmanager
def etcd_paused(path: Path) -> Iterator[None]:
    """Files that are copied while etcd stands still are as after a crash, which it survives."""
    with contextlib.closing(Control(path)) as control:
        control.ask("pause etcd")
        yield
        control.ask("describe")  # which fails if the pause has not lasted


def advance(path: Path, duration: str | float | datetime.timedelta) -> datetime.datetime:
    """Return the cluster's date, once that much time has passed for every program."""
    if isinstance(duration, datetime.timedelta):
        duration = duration.total_seconds()
    try:
        seconds = parse_span(duration) if isinstance(duration, str) else float(duration)
    except (ValueError, TypeError) as error:
        raise ConfigError(f"cannot advance the clock: {error}") from None
    if not 0 <= seconds <= LONGEST_SPAN:
        raise ConfigError(
            "cannot advance the clock: it only goes forward, by up to 366 days at once"
        )
    with contextlib.closing(Control(path)) as control:
        date = control.ask("advance", seconds, is_long=True)
    return datetime.datetime.fromtimestamp(date, datetime.UTC)


@contextlib.contextmanager
def clock_held(path: Path) -> Iterator[None]:
    """In the block, time jumps only while this process asks for that. A real clock never does."""
    with contextlib.closing(Control(path)) as control:
        with contextlib.suppress(ClockUnavailable):
            control.ask("hold the clock", is_long=True)
        yield
