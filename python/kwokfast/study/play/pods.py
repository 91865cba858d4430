"""Follows every pod from its creation, and notes when it was scheduled and first Ready."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from kwokfast._core import pod_key
from kwokfast.cluster.populate.templates import GPU
from kwokfast.kube.objects.accessors import (
    MIRROR_ANNOTATION,
    awaits_final_delete,
    by_container,
    conditions_by_type,
    is_terminal,
    scheduler_verdict,
)
from kwokfast.kube.objects.resources import wanted_requests
from kwokfast.kube.objects.types import Object
from kwokfast.study.design.jobs import awaits_its_gang
from kwokfast.study.play.jumps import JumpCheck

CREATING = "Its containers were still being created"
DELETED = "It was deleted before it was Ready"
_ORDINARY_WAITS = ("ContainerCreating", "PodInitializing")
_LIVING = {"active", "leaving"}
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
    scheduler: str = ""
    priority: int = 0
    is_gated: bool = False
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
    is_lingering: bool = False  # it is being deleted, and the kubelet has yet to finish that
    is_preempted: bool = False
    verdict: object = None  # what the scheduler last wrote
    counts: tuple[str, ...] = ()  # under which words it counts for its owner


class PodLog:
    """`on_change` is told whether a change was the control plane's, as opposed to the kubelet's.

    `on_verdict` gets each pod that the scheduler writes to, and whether its wait for that was
    the scheduler's alone. `on_ended` gets the namespace of each pod that stops counting as alive.
    """

    def __init__(
        self,
        now: Callable[[], float],
        on_change: Callable[[bool], None],
        on_verdict: Callable[[SeenPod, bool], None],
        on_ended: Callable[[str], None],
        has_run_time: Callable[[Object], bool],
        jumps: JumpCheck,
        own_schedulers: Collection[str],
    ) -> None:
        self._own_schedulers = own_schedulers
        self._jumps, self._on_ended, self._has_run_time = jumps, on_ended, has_run_time
        self._now, self._on_change, self._on_verdict = now, on_change, on_verdict
        self.pods: dict[int, SeenPod] = {}
        self.waiting: set[int] = set()
        self.unbound: set[int] = set()
        self.not_yet_attempted: set[int] = set()  # the scheduler has said nothing of these
        self.by_owner: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self.changed_owners: set[str] = set()  # `Owners` takes each out once it has no work
        self.ending: set[int] = set()  # they run, and only for a set time
        self.by_node: defaultdict[str, set[int]] = defaultdict(set)  # those that still exist
        self.bound_version = 0  # of the last event that the kubelet gets too

    def on_pod(self, uid: str, pod: Object | None) -> None:
        key, now = pod_key(uid), self._now()
        if pod is None:
            if seen := self.pods.get(key):
                self._on_gone(key, seen, now)
            return
        if MIRROR_ANNOTATION in (pod["metadata"].get("annotations") or {}):
            return
        if is_new := key not in self.pods:
            self.pods[key] = _first_sight(pod, now)
            self.waiting.add(key)
        seen, metadata, status = self.pods[key], pod["metadata"], pod.get("status") or {}
        conditions, phase = conditions_by_type(status), status.get("phase")
        deleting, was_lingering = "deletionTimestamp" in metadata, seen.is_lingering
        seen.is_lingering = awaits_final_delete(metadata)
        verdict = pod["spec"].get("nodeName") or conditions.get("PodScheduled")
        judged = verdict != seen.verdict
        if judged and self._is_only_reworded(seen, pod):
            seen.verdict, seen.why = verdict, _why_not_ready(pod, conditions)[:_MAX_REASON]
            return
        if judged and not is_new and seen.scheduler in self._own_schedulers:
            self._on_verdict(seen, seen.verdict is None and not _needs_claims(pod))
        self._check_jumps(seen, pod, is_new=is_new, is_judged=judged)
        seen.verdict = verdict
        self._note_placement(key, seen, pod, now)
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
            seen.has_run_time = _runs_once(pod) and self._has_run_time(pod)
        will_end = phase == "Running" and (deleting or seen.has_run_time)
        (self.ending.add if will_end else self.ending.discard)(key)
        self._count(seen, _counts(status, is_ready, deleting))
        ended = phase in ("Succeeded", "Failed")
        self._on_change(is_new or judged or ended or seen.is_lingering != was_lingering)

    def _is_only_reworded(self, seen: SeenPod, pod: Object) -> bool:
        """Volcano gives a new reason in each round, so the cluster would never be quiet."""
        spec, is_leaving = pod["spec"], "deletionTimestamp" in pod["metadata"]
        has_moved = spec.get("nodeName") or is_leaving or is_terminal(pod) or seen.is_gated
        return bool(seen.verdict) and seen.scheduler not in self._own_schedulers and not has_moved

    def _check_jumps(self, seen: SeenPod, pod: Object, *, is_new: bool, is_judged: bool) -> None:
        jumps, is_bound = self._jumps, pod["spec"].get("nodeName")
        was_gated, seen.is_gated = seen.is_gated, bool(pod["spec"].get("schedulingGates"))
        if is_new and seen.parent:
            jumps.on_reaction("a controller created a pod")
        elif was_gated and not seen.is_gated:
            jumps.on_placement("a pod's gate was lifted", needs_room=False)
        elif is_new or not is_judged:
            is_leaving = is_terminal(pod) or "deletionTimestamp" in pod["metadata"]
            jumps.on_cause(makes_room=is_new or is_leaving)
        elif seen.scheduler not in self._own_schedulers:
            if is_bound:
                jumps.on_placement("another scheduler bound a pod")
        elif seen.verdict is None:
            jumps.on_late(jumps.skipped_since(seen.created), "the scheduler first looked at a pod")
        elif is_bound:
            jumps.on_reaction("the scheduler bound a pod")

    def _note_placement(self, key: int, seen: SeenPod, pod: Object, now: float) -> None:
        seen.node = pod["spec"].get("nodeName", "")
        if seen.node:
            self.by_node[seen.node].add(key)
            self.bound_version = int(pod["metadata"]["resourceVersion"])
            seen.scheduled = now if seen.scheduled is None else seen.scheduled
        is_placed = seen.node or is_terminal(pod) or "deletionTimestamp" in pod["metadata"]
        (self.unbound.discard if is_placed else self.unbound.add)(key)
        is_tried = is_placed or seen.verdict
        (self.not_yet_attempted.discard if is_tried else self.not_yet_attempted.add)(key)

    def _on_gone(self, key: int, seen: SeenPod, now: float) -> None:
        if key in self.waiting:
            seen.why = DELETED
            self._stop_waiting(key, seen, now)
        self.unbound.discard(key)
        self.not_yet_attempted.discard(key)
        self.ending.discard(key)
        self.by_node[seen.node].discard(key)
        seen.is_lingering = False
        _note_end(seen, now)
        self._jumps.on_cause()
        # A Job remembers how its pods ended.
        self._count(seen, tuple(it for it in seen.counts if it in ("Succeeded", "Failed")))
        self._on_change(True)

    def _stop_waiting(self, key: int, seen: SeenPod, now: float) -> None:
        self.waiting.remove(key)
        seen.waited_until = now

    def _count(self, seen: SeenPod, counts: tuple[str, ...]) -> None:
        if _LIVING.intersection(seen.counts) and not _LIVING.intersection(counts):
            self._on_ended(seen.namespace)
        if seen.owner and counts != seen.counts:
            self.by_owner[seen.owner].subtract(seen.counts)
            self.by_owner[seen.owner].update(counts)
            self.changed_owners.add(seen.owner)
        seen.counts = counts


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
        spec.get("schedulerName", ""),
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


def _runs_once(pod: Object) -> bool:
    containers = by_container(pod["status"], "Statuses").values()
    restarts = any(each.get("restartCount") for each in containers)
    return pod["spec"]["restartPolicy"] != "Always" and not restarts


def _needs_claims(pod: Object) -> bool:
    volumes = pod["spec"].get("volumes", ())
    claims = any("persistentVolumeClaim" in each or "ephemeral" in each for each in volumes)
    return claims or "resourceClaims" in pod["spec"]


def _counts(status: Object, is_ready: bool, deleting: bool) -> tuple[str, ...]:
    if (phase := status.get("phase")) in ("Succeeded", "Failed"):
        return "present", phase
    if deleting:
        return ("present", "leaving", "leaving ready") if is_ready else ("present", "leaving")
    restarts = sum(it.get("restartCount", 0) for it in by_container(status, "Statuses").values())
    words = ["present", "active", "ready"] if is_ready else ["present", "active"]
    return (*words, *itertools.repeat("restart", restarts))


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
