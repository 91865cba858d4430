"""Measures how long this machine held pods up in real time, as a real cluster's would not have."""

import asyncio
import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from kwokfast.clock import Clock
from kwokfast.kube.client import Client, Request
from kwokfast.kube.errors import ApiError
from kwokfast.kube.objects.accessors import conditions_by_type
from kwokfast.kube.objects.types import Object
from kwokfast.study.design.plan import ControlPlane
from kwokfast.study.play.changes import PodChange

_LOOK_SECONDS, _PROBE_SECONDS = 0.05, 0.25
_LEAST_SECONDS = 0.1  # shorter delays are everyday ones


class Lag(NamedTuple):
    seconds: float = 0.0
    cause: str = ""


class _Incident(NamedTuple):
    began: float
    ended: float


class LagMeter:
    """`programs` has a client of each. `backlog` says how long a pod has waited for its write."""

    def __init__(
        self,
        wall: Clock,
        programs: Mapping[str, Client],
        plane: ControlPlane,
        backlog: Callable[[], float],
    ) -> None:
        self._wall, self._own_schedulers = wall, plane.scheduler_names
        self._programs, self._backlog = programs, backlog
        self._incidents: dict[str, list[_Incident]] = {}
        self._asked_at: dict[str, float] = {}
        limit = plane.scheduler_config.get("clientConnection") or {}
        self._qps, self._burst = limit.get("qps", 0), limit.get("burst", 0)
        self._verdicts: dict[str, tuple[float, object]] = {}  # by uid: its creation, and its last
        self._paid_until = 0.0  # the scheduler's bucket is full again at this time
        self._of_scheduler: dict[str, float] = {}

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(self._watch_ourselves())
            for name, client in self._programs.items():
                group.create_task(self._probe(name, client))

    def on_pod(self, change: PodChange) -> None:
        if not (pod := change.resource) or pod["spec"]["schedulerName"] not in self._own_schedulers:
            return
        conditions = conditions_by_type(pod.get("status") or {})
        verdict = pod["spec"].get("nodeName") or conditions.get("PodScheduled")
        created, before = self._verdicts.get(change.uid, (change.at, verdict))
        self._verdicts[change.uid] = created, verdict
        if verdict != before:
            is_first = before is None and not _needs_claims(pod)
            self._on_verdict(change.uid, created if is_first else change.at, change.at)

    def _on_verdict(self, uid: str, could_begin: float, now: float) -> None:
        """Compare it with a scheduler that only its client's rate holds back."""
        gap = 1 / self._qps if self._qps > 0 else 0.0
        self._paid_until = max(self._paid_until, could_begin) + gap
        due = max(could_begin, self._paid_until - self._burst * gap)
        if now - due > _LEAST_SECONDS:
            self._of_scheduler[uid] = now - due

    def worst(self, spans: Sequence[tuple[str, float, float]]) -> Lag:
        """Return the longest delay to any of these pods: its uid, and the ends of its wait."""
        for name, at in self._asked_at.items():
            self._note(_silence(name), at)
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

    async def _watch_ourselves(self) -> None:
        while True:
            due = self._wall.now() + _LOOK_SECONDS
            await self._wall.sleep(_LOOK_SECONDS)
            self._note("kwokfast got no turn on the CPU", due)
            self._note("kwokfast's writes queued up", self._wall.now() - self._backlog())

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


def _needs_claims(pod: Object) -> bool:
    volumes = pod["spec"].get("volumes", ())
    claims = any("persistentVolumeClaim" in volume or "ephemeral" in volume for volume in volumes)
    return claims or "resourceClaims" in pod["spec"]


def _silence(program: str) -> str:
    return f"{program} did not answer"
