"""A container's log: the story of one run, as its status tells it."""

from typing import NamedTuple

from kwokfast.kube.objects.accessors import by_container
from kwokfast.kube.objects.types import Object
from kwokfast.kubelet.rules.container_id import mark_in, read_id
from kwokfast.timestamps import parse_stamp

_WAITING = {
    "ErrImagePull": "image can't be pulled",
    "ImagePullBackOff": "trying and failing to pull image",
}


class NoLog(Exception):
    """The text says why, in the kubelet's words."""


class Line(NamedTuple):
    at: float
    text: str


class LoggedRun(NamedTuple):
    id: str
    lines: list[Line]
    ended: bool


def chosen_run(pod: Object, container: str, *, previous: bool) -> LoggedRun:
    subject = f'container "{container}" in pod "{pod["metadata"]["name"]}"'
    status = by_container(pod.get("status"), "Statuses").get(container)
    if status is None:
        raise NoLog(f"{subject} is not available")
    current, last = _runs(status)
    if previous and not last:
        raise NoLog(f"previous terminated {subject} not found")
    if run := (last if previous else current or last):
        return run
    if "terminated" in status.get("state", {}):
        raise NoLog(f"{subject} is terminated")
    reason = (status.get("state", {}).get("waiting") or {}).get("reason", "no logs yet")
    raise NoLog(f"{subject} is waiting to start: {_WAITING.get(reason, reason)}")


def same_run(pod: Object, container: str, run: LoggedRun) -> LoggedRun | None:
    """Return the run as a later status shows it, unless that has forgotten it."""
    status = by_container(pod.get("status"), "Statuses").get(container, {})
    return next((each for each in _runs(status) if each and each.id == run.id), None)


def _runs(status: Object) -> tuple[LoggedRun | None, LoggedRun | None]:
    current = _run(status, status.get("state") or {}, status.get("containerID", ""))
    return current, _run(status, status.get("lastState") or {}, "")


def _run(status: Object, state: Object, container_id: str) -> LoggedRun | None:
    ended = state.get("terminated")
    if not (stamp := (ended or state.get("running") or {}).get("startedAt")):
        return None
    container_id = (ended or {}).get("containerID", container_id)
    started_at, mark = read_id(container_id, stamp)
    # The status names only the latest run's image.
    same_image = mark is None or mark == mark_in(status.get("containerID", ""))
    image = f'image "{status.get("image", "")}"' if same_image else "an earlier image"
    lines = [
        Line(started_at, f"Pulled {image}"),
        Line(started_at, f"Started container {status['name']}"),
    ]
    if ended:
        reason = f" ({ended['reason']})" if ended.get("reason") else ""
        at = max(parse_stamp(ended.get("finishedAt")), started_at)
        lines.append(Line(at, f"Exited with code {ended.get('exitCode', 0)}{reason}"))
    return LoggedRun(container_id if mark else stamp, lines, bool(ended))
