"""Stops a pod's containers: all begin together, but sidecars get their signal last."""

from typing import NamedTuple

from kwokfast.kubelet.rules.container.exits import End, Stop
from kwokfast.kubelet.rules.container.lifecycle import ContainerLifecycle
from kwokfast.kubelet.rules.context import Context
from kwokfast.kubelet.rules.spec.behaviour import Role
from kwokfast.kubelet.rules.sync import CLEAN_UP_SECONDS, KILL_SECONDS, LAST_SYNC, STOP_SECONDS

# Timestamps are cut to the second, and a watch takes a moment more.
_STAMP_SLACK = 2.0


class Cause(NamedTuple):
    """Why a pod is to end. `since` is the wall time at which the cluster shows that it began."""

    name: str
    grace: float
    since: float | None = None


AT_ONCE = Cause("at once", 0.0)


def stop_containers(context: Context, containers: list[ContainerLifecycle], cause: Cause) -> bool:
    """Return whether all have stopped. As on a real node, no state shows before then."""
    running = [each for each in containers if each.run]
    ends: dict[ContainerLifecycle, End] = {}
    takes_time = context.sync or not all(each.run.stops_at_once for each in running if each.run)
    if cause.grace and takes_time:
        began = _began(context, running, cause)
        ends = _ends(running, Stop(began, cause.grace))
        last = max((end.at for end in ends.values()), default=began)
        if context.sync and running and cause.name == "deletion":
            last += STOP_SECONDS
        elif context.sync:
            last += CLEAN_UP_SECONDS + (KILL_SECONDS if running and cause.name == "finished" else 0)
        if context.now < last:
            context.plan.wake(last)
            # Being told to stop does not make a container unready, but its probe goes on.
            for each in running:
                each.set_readiness()
            return False
    reached = _reached(containers)
    for each in containers:
        each.stop(ends.get(each), was_reached=each in reached)
    return True


def _began(context: Context, running: list[ContainerLifecycle], cause: Cause) -> float:
    """Like a kubelet, count from the first sight. After a restart the cluster's time is used."""
    notes, label = context.plan.notes, f"stop/{cause.name}"
    if label not in notes:
        notes[label] = context.now
        if context.with_events:
            context.plan.alerts += [
                event for each in running for event in each.stop_events(cause.grace)
            ]
    if cause.since is None or LAST_SYNC in notes:
        return notes[label]
    return min(notes[label], cause.since + _STAMP_SLACK)


def _ends(running: list[ContainerLifecycle], stop: Stop) -> dict[ContainerLifecycle, End]:
    ends: dict[ContainerLifecycle, End] = {}
    sidecars = [each for each in reversed(running) if each.role is Role.SIDECAR]
    for each in [each for each in running if each.role is not Role.SIDECAR] + sidecars:
        assert each.run
        turn = max((it.at for it in ends.values()), default=0) if each in sidecars else 0
        ends[each] = min(each.run.own_end(), each.run.stopped_end(stop, turn))
    return ends


def _reached(containers: list[ContainerLifecycle]) -> list[ContainerLifecycle]:
    """In a pod that never was initialised, those whose turn did not come stay waiting."""
    first = [each for each in containers if each.role is Role.INIT or each.role is Role.SIDECAR]
    began = any(each.has_run for each in containers if each.role is Role.REGULAR)
    if not first or began or first[-1].lets_others_start:
        return containers
    last = max((number for number, each in enumerate(first) if each.has_run), default=0)
    return first[: last + 1] + [each for each in containers if each.role is Role.EPHEMERAL]
