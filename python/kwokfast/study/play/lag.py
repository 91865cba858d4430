"""Measures how long this machine held pods up, which a real cluster's would not have."""

import asyncio
import contextlib
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from kwokfast.clock import Clock
from kwokfast.kube.client import Client, Request
from kwokfast.kube.errors import ApiError
from kwokfast.resting import at_rest
from kwokfast.study.play.participant import Participant
from kwokfast.study.play.pods import SeenPod
from kwokfast.timestamps import Calendar

_LOOK_SECONDS, _PROBE_SECONDS = 0.05, 0.25
_LEAST_SECONDS = 0.1  # shorter delays are everyday ones
_UNRESPONSIVE_SECONDS = 1.0


class Lag(NamedTuple):
    seconds: float = 0.0
    cause: str = ""


class _Incident(NamedTuple):
    began: float  # on the wall clock
    ended: float


class LagMeter(Participant):
    """`programs` has a client of each. `backlog` says how long a pod has waited for its write."""

    def __init__(
        self,
        wall: Clock,
        calendar: Calendar,
        programs: Mapping[str, Client],
        scheduler_rate: tuple[float, float],
        backlog: Callable[[], float],
    ) -> None:
        self._wall, self._calendar = wall, calendar
        self._programs, self._backlog = programs, backlog
        self._incidents: dict[str, list[_Incident]] = {}
        self._asked_at: dict[str, float] = {}
        self._qps, self._burst = scheduler_rate
        self._paid_until = 0.0  # the scheduler's bucket is full again at this wall time
        self._of_scheduler: dict[str, float] = {}

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(self._watch_ourselves())
            for name, client in self._programs.items():
                group.create_task(self._probe(name, client))

    def is_in_motion(self) -> bool:
        """Whether a program is silent, and so cannot be taken to be idle."""
        now = self._wall.now()
        return any(now - at > _UNRESPONSIVE_SECONDS for at in self._asked_at.values())

    def on_verdict(self, pod: SeenPod, is_first: bool) -> None:
        """Compare it with a scheduler that only its client's rate holds back."""
        now = self._wall.now()
        could_begin = self._calendar.to_wall(pod.created) if is_first else now
        gap = 1 / self._qps if self._qps > 0 else 0.0
        self._paid_until = max(self._paid_until, could_begin) + gap
        due = max(could_begin, self._paid_until - self._burst * gap)
        if now - due > _LEAST_SECONDS:
            self._of_scheduler[pod.uid] = now - due

    def worst(self, waits: Iterable[tuple[str, float, float]]) -> Lag:
        """Return the longest delay to any of these pods: its uid, and the ends of its wait."""
        for name, at in self._asked_at.items():
            self._note(_silence(name), at)
        to_wall = self._calendar.to_wall
        spans = [(uid, to_wall(begin), to_wall(end)) for uid, begin, end in waits]
        own = max((self._of_scheduler.get(uid, 0.0) for uid, _, _ in spans), default=0.0)
        worst = Lag(own, "kube-scheduler fell behind its own rate")
        for cause, incidents in self._incidents.items():
            for began, ended in incidents:
                if ended - began > worst.seconds:
                    overlaps = (min(ended, end) - max(began, begin) for _, begin, end in spans)
                    # Of two causes that explain as much, the first is kept.
                    if (longest := max(overlaps, default=0.0)) > worst.seconds:
                        worst = Lag(longest, cause)
        return worst

    @at_rest
    async def _watch_ourselves(self) -> None:
        while True:
            due = self._wall.now() + _LOOK_SECONDS
            await self._wall.sleep(_LOOK_SECONDS)
            self._note("kwokfast got no turn on the CPU", due)
            self._note("kwokfast's writes queued up", self._wall.now() - self._backlog())

    @at_rest
    async def _probe(self, name: str, client: Client) -> None:
        while True:
            began = self._asked_at.setdefault(name, self._wall.now())
            with contextlib.suppress(ApiError):
                await client.send(Request("GET", "/healthz", "health"))
                del self._asked_at[name]
                self._note(_silence(name), began)
            await self._wall.sleep(_PROBE_SECONDS)

    def _note(self, cause: str, began: float) -> None:
        if (now := self._wall.now()) - began <= _LEAST_SECONDS:
            return
        incidents = self._incidents.setdefault(cause, [])
        if incidents and abs(incidents[-1].began - began) < _LOOK_SECONDS / 10:
            incidents.pop()
        incidents.append(_Incident(began, now))


def _silence(program: str) -> str:
    return f"{program} did not answer"
