"""Tells which tasks have something to do, so that simulated time can jump when none has.

A task counts as busy unless it plainly waits for news. So work that is added later holds time back
without anybody having to list it.
"""

import asyncio
from collections.abc import Callable, Iterator
from types import CodeType, FrameType
from typing import Any, TypeVar

from kwokfast.clock import STEADY, WALL, Clock

F = TypeVar("F", bound=Callable[..., Any])

_AT_REST: set[CodeType] = {asyncio.TaskGroup.__aexit__.__code__}
_WAITS_FOR_AN_EVENT = asyncio.Event.wait.__code__


def at_rest(function: F) -> F:
    """Mark a coroutine function during which time may jump, as no pod or node waits for its end."""
    _AT_REST.add(function.__code__)
    return function


def busy_tasks() -> Iterator[tuple[int, str]]:
    """Yield an id of each other task that is busy, and the name of the function that it is in."""
    for task in asyncio.all_tasks() - {asyncio.current_task()}:
        frames = list(_frames(task.get_coro()))
        if not frames or any(frame.f_code in _AT_REST for frame in frames):
            continue
        waits = frames[-1].f_code is _WAITS_FOR_AN_EVENT
        if not waits or frames[-1].f_locals["self"].is_set() or any(map(_is_real_sleep, frames)):
            yield id(task), frames[0].f_code.co_qualname


def _frames(awaited: Any) -> Iterator[FrameType]:
    """Yield the frames of a suspended coroutine, from the outermost on."""
    while frame := getattr(awaited, "cr_frame", None):
        yield frame
        awaited = awaited.cr_await


def _is_real_sleep(frame: FrameType) -> bool:
    return frame.f_code is Clock.sleep.__code__ and frame.f_locals["self"] in (STEADY, WALL)
