"""Plays one pod ahead by the rules, beside all transfers that are under way.

It works on an excerpt of the index, so nothing of it shows. What other pods have yet to ask for is
not foreseen.
"""

import asyncio
import math
from collections.abc import Iterator
from dataclasses import dataclass

import msgspec

from kwokfast.clock import Clock
from kwokfast.config.settings import Settings
from kwokfast.kube.objects.accessors import annotations, by_container, is_ready, is_terminal
from kwokfast.kube.objects.types import Object
from kwokfast.kubelet.images.ended_pull import EndedPull
from kwokfast.kubelet.pods.node_view import PodDependencies, TableView
from kwokfast.kubelet.rules.container.exits import OOM_KILLED
from kwokfast.kubelet.rules.node_view import PodPlan
from kwokfast.kubelet.rules.pod.conditions import with_patch
from kwokfast.kubelet.rules.pod.status import plan_pod
from kwokfast.kubelet.state.pod_table import PodWork, TrackedPod

# A pod that crashes for ever would never end the forecast.
_MOST_PASSES, _MOST_STEPS = 200, 12
_DEADLINES_A_TURN = 2000  # of the event loop
_TIMER_LAG = (
    0.002  # no timer fires on the dot, and the rules tell an end that is due just now apart
)
_ANY_ADDRESS = "192.0.2.1"


@dataclass(slots=True)
class _Playhead:
    """Where a forecast stands. Trackers hold this and not the forecast, which leaves no cycle."""

    now: float
    is_woken: bool = False

    def wake(self, _key: int) -> None:
        self.is_woken = True


class Forecast:
    def __init__(
        self,
        dependencies: PodDependencies,
        settings: Settings,
        key: int,
        record: TrackedPod,
        now: float,
    ) -> None:
        self._settings, self._key, self._began = settings, key, now
        self._head = head = _Playhead(now)
        self._store = store = dependencies.images.scratch_copy(key)
        scratch = key, store, Clock(lambda: head.now), head.wake
        self._kills: dict[str, str] = {}  # why each container was killed, until its end shows
        self._dependencies = msgspec.structs.replace(
            dependencies,
            images=store,
            pulls=dependencies.pulls and dependencies.pulls.scratch_copy(*scratch),
            downloads=dependencies.downloads.scratch_copy(*scratch),
        )
        self._work = PodWork("due", notes=record.work.notes if record.work else None)
        self._record = TrackedPod(record.node, record.seen_at, self._work, requests=record.requests)
        self._pulling: dict[int, str] = {
            number: image
            for number, image, pod, _ in store.pulls_on(record.node.name)
            if pod == key
        }
        self.steps: list[tuple[float, str]] = []

    async def seconds_until_ready(self, pod: Object) -> float | None:
        for _ in range(_MOST_PASSES):
            view = TableView(self._dependencies, self._key, self._record, self._head.now)
            plan = plan_pod(pod, view, self._settings, self._head.now)
            self._take(pod, plan)
            before, pod = pod, _applied(pod, plan)
            self._kills |= plan.kills
            for change in _changes(before, pod, self._kills):
                self._note(change)
            if is_ready(pod):
                return self._head.now - self._began
            if is_terminal(pod) or not await self._wait(plan):
                break
        return None

    def _take(self, pod: Object, plan: PodPlan) -> None:
        name, pulls = self._record.node.name, self._dependencies.pulls
        self._work.notes = plan.notes
        if plan.takes_addresses:
            plan.show_addresses([_ANY_ADDRESS])
        for pull_key in plan.pulls:
            assert pulls
            number = pulls.start(self._key, pod["metadata"], name, pull_key)
            self._pulling[number] = pull_key.reference
        self._dependencies.downloads.follow(self._key, name, plan)

    async def _wait(self, plan: PodPlan) -> bool:
        """Go to the pod's next turn. Return whether it has one."""
        self._head.is_woken, deadlines = False, 0
        self._take_ended(plan)
        while not self._head.is_woken and (plan.pulling or plan.downloads):
            due = self._store.next_deadline()
            if due is None or due == math.inf or due > plan.wake_at:
                break
            self._head.now = max(self._head.now, due + _TIMER_LAG)
            self._store.advance(self._head.now)
            self._take_ended(plan)
            if not (deadlines := deadlines + 1) % _DEADLINES_A_TURN:
                await asyncio.sleep(0)
        if not self._head.is_woken and plan.wake_at < math.inf:
            self._head.now, self._head.is_woken = plan.wake_at + _TIMER_LAG, True
        return self._head.is_woken

    def _take_ended(self, plan: PodPlan) -> None:
        pulls, downloads = self._dependencies.pulls, self._dependencies.downloads
        for ended in map(EndedPull._make, self._store.take_ended()):
            if pulls and (image := self._pulling.pop(ended.number, None)):
                pulls.on_ended(ended)
                self._note(f"the pull of {image} {'fails' if ended.error else 'ends'}")
        downloads.note_ended()
        for key, download in plan.downloads.items() if self._head.is_woken else ():
            if downloads.end_of(self._key, key) not in (None, math.inf):
                self._note(f"{key.container} has downloaded {download.name or 'its data'}")

    def _note(self, what: str) -> None:
        if len(self.steps) < _MOST_STEPS:
            self.steps.append((self._head.now - self._began, what))


def _applied(pod: Object, plan: PodPlan) -> Object:
    metadata = pod["metadata"] | {"annotations": annotations(pod) | plan.annotations}
    return pod | {"metadata": metadata, "status": with_patch(pod.get("status") or {}, plan.status)}


def _changes(before: Object, after: Object, kills: dict[str, str]) -> Iterator[str]:
    def end_of(name: str, ended: Object) -> str:
        if why := kills.pop(name, ""):
            return f"{name} is killed, as its {why} has failed"
        if ended.get("reason") == OOM_KILLED:
            return f"{name} is killed, as it is out of memory"
        return f"{name} exits with code {ended['exitCode']}"

    old = by_container(before.get("status"), "Statuses")
    for name, status in by_container(after["status"], "Statuses").items():
        was = old.get(name, {})
        state, is_new_run = status["state"], status.get("containerID") != was.get("containerID")
        ended, last = state.get("terminated"), (status.get("lastState") or {}).get("terminated")
        known = (was.get(part, {}).get("terminated") for part in ("state", "lastState"))
        if last and not ended and last not in known:
            yield end_of(name, last)
        if is_new_run and "running" in state:
            yield f"{name} starts"
        if ended and (is_new_run or "terminated" not in was.get("state", {})):
            yield end_of(name, ended)
