"""Follows every pod from its creation, and notes when it was scheduled and first Ready."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

from kwokfast._core import pod_key
from kwokfast.cluster.populate.templates import GPU
from kwokfast.config.units import parse_duration
from kwokfast.kube.objects.accessors import (
    MIRROR_ANNOTATION,
    by_container,
    conditions_by_type,
    is_terminal,
)
from kwokfast.kube.objects.resources import wanted_requests
from kwokfast.kube.objects.types import Object
from kwokfast.study.design.jobs import UNKNOWN_LENGTH, awaits_its_gang
from kwokfast.study.play.changes import PodChange
from kwokfast.study.play.record.causes import why_not_ready
from kwokfast.study.reasons import Reason, WaitCause

LONGEST_RUN = 90 * 86400.0  # a pod that runs for longer counts as running for ever
_UNKNOWN_SECONDS = parse_duration(UNKNOWN_LENGTH)


@dataclass(slots=True)
class SeenPod:
    uid: str
    namespace: str
    name: str
    owner: str  # its controller's uid
    images: list[str]
    gpus: int
    created: float
    is_daemon: bool = False
    parent: str = ""  # the uid of its controller, or else of its first owner
    priority: int = 0
    millicores: int = 0  # that it requests
    has_run_time: bool = False
    node: str = ""
    scheduled: float | None = None
    taken_on: float | None = None  # by its kubelet
    running: float | None = None
    ready_alone: float | None = None  # it was Ready, though perhaps not its gang
    ready: float | None = None
    serving: list[float] = field(default_factory=list)  # each change of its readiness
    ended: float | None = None
    has_finished: bool = False  # it ran to its own end
    waited_until: float | None = None  # None while it may yet become Ready
    why: Reason | None = None
    has_failed: bool = False
    is_of_unknown_length: bool = False
    leaving_since: float | None = None  # it has ended, or is being deleted
    is_preempted: bool = False
    has_died: bool = False  # it left a node that was down
    counts_as: str = ""  # for its owner: "active", "Succeeded", or neither


class PodLog:
    """`run_time_of` says for how long a pod's longest container runs."""

    def __init__(self, run_time_of: Callable[[Object], float]) -> None:
        self._run_time_of = run_time_of
        self.pods: dict[int, SeenPod] = {}
        self.waiting: set[int] = set()
        self.ending: set[int] = set()  # they run, and only for a set time
        self.by_owner: defaultdict[str, Counter[str]] = defaultdict(Counter)

    def on_change(self, change: PodChange) -> None:
        key, pod, now = pod_key(change.uid), change.resource, change.at
        if pod is None:
            if seen := self.pods.get(key):
                self._on_gone(key, seen, now)
            return
        if MIRROR_ANNOTATION in (pod["metadata"].get("annotations") or {}):
            return
        if key not in self.pods:
            self.pods[key] = _first_sight(pod, now)
            self.waiting.add(key)
        seen, status = self.pods[key], pod.get("status") or {}
        conditions, phase = conditions_by_type(status), status.get("phase")
        deleting = "deletionTimestamp" in pod["metadata"]
        seen.node = pod["spec"].get("nodeName", "")
        if seen.node and seen.scheduled is None:
            seen.scheduled = now
        is_ready = conditions.get("Ready", {}).get("status") == "True"
        if is_ready and seen.ready_alone is None:
            seen.ready_alone = now
        serves = is_ready and not awaits_its_gang(pod)
        if key in self.waiting:
            if serves or (phase == "Succeeded" and not deleting):
                seen.ready, seen.why = now, None
            else:
                seen.why = why_not_ready(pod)
            if seen.ready is not None or deleting or phase == "Failed":
                self._stop_waiting(key, seen, now)
        reasons = conditions.get("DisruptionTarget", {}).get("reason"), status.get("reason")
        seen.is_preempted |= "PreemptionByScheduler" in reasons or "Preempting" in reasons
        _note_progress(seen, pod, now, is_ready=serves)
        if phase == "Running":
            run_time = self._run_time_of(pod)
            seen.has_run_time = _stops_restarting(pod) and run_time < LONGEST_RUN
            seen.is_of_unknown_length = run_time == _UNKNOWN_SECONDS
        # A server that is told to go has not failed, whatever its exit code.
        is_dismissed = deleting and pod["spec"]["restartPolicy"] == "Always"
        seen.has_failed = phase == "Failed" and (seen.has_failed or not is_dismissed)
        is_limited = deleting or seen.has_run_time or "activeDeadlineSeconds" in pod["spec"]
        (self.ending.add if phase == "Running" and is_limited else self.ending.discard)(key)
        is_active = not (is_terminal(pod) or deleting)
        if not is_active and seen.leaving_since is None:
            seen.leaving_since = now
        self._count(seen, "active" if is_active else "Succeeded" if phase == "Succeeded" else "")

    def _on_gone(self, key: int, seen: SeenPod, now: float) -> None:
        if key in self.waiting:
            seen.why = Reason(WaitCause.DELETED)
            self._stop_waiting(key, seen, now)
        self.ending.discard(key)
        _note_end(seen, now)
        seen.leaving_since = seen.leaving_since or now
        # A Job remembers the pods that have succeeded.
        if seen.counts_as == "active":
            self._count(seen, "")

    def _stop_waiting(self, key: int, seen: SeenPod, now: float) -> None:
        self.waiting.remove(key)
        seen.waited_until = now

    def _count(self, seen: SeenPod, counts_as: str) -> None:
        if seen.owner:
            self.by_owner[seen.owner][seen.counts_as] -= 1
            self.by_owner[seen.owner][counts_as] += 1
        seen.counts_as = counts_as


def controller_of(resource: Object) -> str:
    owners = resource["metadata"].get("ownerReferences") or ()
    return next((each["uid"] for each in owners if each.get("controller")), "")


def parent_of(resource: Object) -> Object:
    """Return the reference to its controller, or else to its first owner."""
    owners: list[Object] = resource["metadata"].get("ownerReferences") or [{}]
    return next((each for each in owners if each.get("controller")), owners[0])


def _first_sight(pod: Object, now: float) -> SeenPod:
    metadata, spec = pod["metadata"], pod["spec"]
    images = [each["image"] for each in by_container(spec).values()]
    images += [it["image"]["reference"] for it in spec.get("volumes", ()) if "image" in it]
    requests = wanted_requests(pod).amounts
    names = metadata["uid"], metadata["namespace"], metadata["name"]
    return SeenPod(
        *names,
        controller_of(pod),
        images,
        requests.get(GPU, 0),
        now,
        is_daemon(pod),
        parent_of(pod).get("uid", ""),
        spec.get("priority", 0),
        requests.get("cpu", 0),
    )


def is_daemon(pod: Object) -> bool:
    return any(each["kind"] == "DaemonSet" for each in pod["metadata"].get("ownerReferences") or ())


def _note_progress(seen: SeenPod, pod: Object, now: float, *, is_ready: bool) -> None:
    status = pod.get("status") or {}
    if seen.taken_on is None and status.get("startTime"):
        seen.taken_on = now
    if seen.running is None and status.get("phase") in ("Running", "Succeeded"):
        seen.running = now
    if seen.ended is None and is_ready != bool(len(seen.serving) % 2):
        seen.serving.append(now)
    if seen.ended is None and is_terminal(pod):
        is_cut_short = status.get("reason") or "deletionTimestamp" in pod["metadata"]
        seen.has_finished = not (is_cut_short or seen.is_preempted)
        _note_end(seen, now)


def _note_end(seen: SeenPod, now: float) -> None:
    if seen.ended is None:
        seen.ended = now
        seen.serving += [now] * (len(seen.serving) % 2)


def _stops_restarting(pod: Object) -> bool:
    """A Job gives up on a pod that keeps failing. Without one, that may go on for ever."""
    containers = by_container(pod["status"], "Statuses").values()
    restarts = any(container.get("restartCount") for container in containers)
    is_of_a_job = parent_of(pod).get("kind") == "Job"
    return pod["spec"]["restartPolicy"] != "Always" and (is_of_a_job or not restarts)
