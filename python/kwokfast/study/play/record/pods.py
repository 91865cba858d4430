"""Follows every pod from its creation, and notes when it was scheduled and first Ready."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

from kwokfast._core import pod_key
from kwokfast.cluster.populate.templates import GPU
from kwokfast.kube.objects.accessors import (
    MIRROR_ANNOTATION,
    by_container,
    conditions_by_type,
    is_terminal,
    scheduler_verdict,
)
from kwokfast.kube.objects.resources import wanted_requests
from kwokfast.kube.objects.types import Object
from kwokfast.study.design.jobs import awaits_its_gang
from kwokfast.study.play.changes import PodChange

CREATING = "Its containers were still being created"
DELETED = "It was deleted before it was Ready"
_ORDINARY_WAITS = ("ContainerCreating", "PodInitializing")
_MAX_REASON = 300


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
    why: str = ""
    is_preempted: bool = False
    counts_as: str = ""  # for its owner: "active", "Succeeded", or neither


class PodLog:
    """`has_run_time` says whether a pod's containers end by themselves."""

    def __init__(self, has_run_time: Callable[[Object], bool]) -> None:
        self._has_run_time = has_run_time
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
                seen.ready, seen.why = now, ""
            else:
                seen.why = _why_not_ready(pod, conditions)[:_MAX_REASON]
            if seen.ready is not None or deleting or phase == "Failed":
                self._stop_waiting(key, seen, now)
        reasons = conditions.get("DisruptionTarget", {}).get("reason"), status.get("reason")
        seen.is_preempted |= "PreemptionByScheduler" in reasons or "Preempting" in reasons
        _note_progress(seen, pod, now, is_ready=serves)
        if phase == "Running":
            seen.has_run_time = _stops_restarting(pod) and self._has_run_time(pod)
        is_limited = deleting or seen.has_run_time or "activeDeadlineSeconds" in pod["spec"]
        (self.ending.add if phase == "Running" and is_limited else self.ending.discard)(key)
        is_active = not (is_terminal(pod) or deleting)
        self._count(seen, "active" if is_active else "Succeeded" if phase == "Succeeded" else "")

    def _on_gone(self, key: int, seen: SeenPod, now: float) -> None:
        if key in self.waiting:
            seen.why = DELETED
            self._stop_waiting(key, seen, now)
        self.ending.discard(key)
        _note_end(seen, now)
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
    gpus = wanted_requests(pod).amounts.get(GPU, 0)
    names = metadata["uid"], metadata["namespace"], metadata["name"]
    return SeenPod(
        *names,
        controller_of(pod),
        images,
        gpus,
        now,
        is_daemon(pod),
        parent_of(pod).get("uid", ""),
        spec.get("priority", 0),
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


def _why_not_ready(pod: Object, conditions: dict[str, Object]) -> str:
    status = pod.get("status") or {}
    if "deletionTimestamp" in pod["metadata"]:
        return DELETED
    if status.get("phase") == "Failed":
        return f"It failed: {status.get('reason') or 'a container exited with an error'}"
    if not pod["spec"].get("nodeName"):
        if not (verdict := conditions.get("PodScheduled")):
            return "No scheduler took it"
        return f"{verdict.get('reason')}: {scheduler_verdict(verdict)}"
    containers = by_container(status, "Statuses").values()
    for container in containers:
        reason = (container.get("state") or {}).get("waiting", {}).get("reason")
        if reason in ("ErrImagePull", "ImagePullBackOff"):
            return f"The pull of {container['image']} failed"
        if reason and reason not in _ORDINARY_WAITS:
            return f"Container {container['name']}: {reason}"
    if status.get("phase") == "Running":
        return "Its gang was never whole" if awaits_its_gang(pod) else "It ran, but was not Ready"
    if not containers:
        return "Its node never took it on"
    return CREATING if status.get("podIP") else "It waited for its volumes or an address"
