"""Tells from a workload's object and its pods whether its controller has more to do.

A controller acts first and writes its status after. So a status that matches the pods shows that it
has seen them all, and has taken the step that they call for.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator

from kwokfast.kube.objects.types import Object
from kwokfast.study.play.jumps import JumpCheck
from kwokfast.study.play.participant import Work
from kwokfast.study.play.pods import PodLog, controller_of

PATHS = {
    "Deployment": "/apis/apps/v1/deployments",
    "ReplicaSet": "/apis/apps/v1/replicasets",
    "StatefulSet": "/apis/apps/v1/statefulsets",
    "DaemonSet": "/apis/apps/v1/daemonsets",
    "Job": "/apis/batch/v1/jobs",
    "ReplicationController": "/api/v1/replicationcontrollers",
    "PersistentVolumeClaim": "/api/v1/persistentvolumeclaims",
}
_LONGEST_JOB_BACK_OFF = 600
_JOB_ENDS = {"Complete", "Failed", "FailureTarget", "SuccessCriteriaMet"}


class Owners:
    def __init__(
        self,
        pods: PodLog,
        now: Callable[[], float],
        on_change: Callable[[bool], None],
        jumps: JumpCheck,
    ) -> None:
        self._pods, self._changed = pods.by_owner, pods.changed_owners
        self._now, self._on_change, self._jumps = now, on_change, jumps
        self.objects: dict[str, Object] = {}
        self.refusals: dict[str, str] = {}  # why the server turned its pods down
        self.parents: dict[str, str] = {}  # the controller of every object that was ever seen
        self.suspended: set[str] = set()
        self.resumed_at: defaultdict[str, list[float]] = defaultdict(list)

    def on_object(self, uid: str, resource: Object | None) -> None:
        was_suspended = uid in self.suspended
        self.suspended.discard(uid)
        if resource is None:
            self.objects.pop(uid, None)
        else:
            self.objects[uid], self.parents[uid] = resource, controller_of(resource)
            if resource["spec"].get("suspend") and not has_ended(resource):
                self.suspended.add(uid)
            elif was_suspended:
                self.resumed_at[uid].append(self._now())
                self._jumps.on_placement("a suspended Job was let run", needs_room=False)
        self._changed.update((uid, self.parents.get(uid, "")))
        self._on_change(True)

    def work(self) -> Iterator[Work]:
        for uid in list(self._changed):
            resource = self.objects.get(uid)
            if not resource or not (left := list(self._left_to_do(uid, resource))):
                self._changed.discard(uid)
                continue
            for what, patience in left:
                title = f"the {resource['kind']} {resource['metadata']['name']}"
                state = resource["metadata"].get("generation"), *(+self._pods[uid]).items()
                yield Work(uid, f"{title} {what}", patience, state)

    def _left_to_do(self, uid: str, resource: Object) -> Iterator[tuple[str, float]]:
        kind, status = resource["kind"], resource["status"]
        if kind == "PersistentVolumeClaim":
            if status.get("phase") == "Pending":
                yield "is not bound", 0
        elif kind == "Job":
            yield from _job_work(resource, self._pods[uid])
        elif status.get("observedGeneration") != resource["metadata"]["generation"]:
            yield "has a change that its controller has not taken up", 0
        elif not self._is_current(uid, resource):
            yield "has a status that does not match its pods", 0
        elif kind != "Deployment" and _available(status) < _ready(status):
            yield "waits out its minReadySeconds", resource["spec"].get("minReadySeconds", 0)

    def uncreated(self) -> Iterator[tuple[str, int, str]]:
        """Yield the uid of each object that lacks pods, how many, and why."""
        for uid, resource in self.objects.items():
            by_deployment = resource["kind"] == "ReplicaSet" and self.parents[uid] in self.objects
            if not by_deployment and (count := _lacking(resource, self._pods[uid])) > 0:
                why = _refusal(resource) or self.refusals.get(uid)
                why = why or f"its {resource['kind']} had not come to it"
                why = "its Job was suspended" if uid in self.suspended else why
                yield uid, count, f"It was never created: {why}"

    def _is_current(self, uid: str, resource: Object) -> bool:
        kind, status, pods = resource["kind"], resource["status"], self._pods[uid]
        if kind == "Deployment":
            sets = [it["status"] for key, it in self.objects.items() if self.parents[key] == uid]
            return bool(sets or resource["spec"].get("paused")) and all(
                status.get(field, 0) == sum(each.get(field, 0) for each in sets)
                for field in ("replicas", "readyReplicas", "availableReplicas")
            )
        is_shown = pods["ready"] <= _ready(status) <= pods["ready"] + pods["leaving ready"]
        if kind == "DaemonSet":
            wanted = status["desiredNumberScheduled"]
            # While it surges, a node has two pods and counts as one.
            surges = pods["present"] > wanted and pods["ready"] >= _ready(status) == wanted
            placed = status["currentNumberScheduled"] == wanted <= pods["active"] + pods["leaving"]
            # Its status comes after a whole batch of new pods, which its client's rate draws out.
            rolling = resource["spec"].get("updateStrategy", {}).get("rollingUpdate") or {}
            is_ahead = pods["active"] > wanted + status["numberMisscheduled"]
            if is_ahead and rolling.get("maxSurge", 0) in (0, "0%"):
                return False
            return placed and (is_shown or surges) and bool(wanted or not pods["active"])
        if kind == "StatefulSet":
            return is_shown and status.get("replicas", 0) == pods["present"]
        is_whole = pods["active"] == resource["spec"]["replicas"]
        is_shown = _ready(status) == pods["ready"] and status["replicas"] == pods["active"]
        return is_shown and is_whole


def _job_work(job: Object, pods: Counter[str]) -> Iterator[tuple[str, float]]:
    """Its status comes a second late, and is not waited for unless pods are to come or go."""
    spec = job["spec"]
    if has_ended(job) or spec.get("suspend"):
        wanted = 0
    elif spec.get("completions") is None:
        wanted = pods["active"] if pods["Succeeded"] else spec["parallelism"]
    else:
        wanted = min(spec["parallelism"], _completions_left(job, pods))
    if pods["active"] != max(wanted, 0):
        back_off = min(5 << min(pods["Failed"], 10), _LONGEST_JOB_BACK_OFF) if pods["Failed"] else 0
        yield "has pods to create or delete", back_off
    elif wanted > 0 and pods["restart"] >= max(spec.get("backoffLimit", 6), 1):
        yield "has reached its backoffLimit", 0


def _completions_left(job: Object, pods: Counter[str]) -> int:
    """An index that has failed for good is not tried again. They are listed like `1,3-5`."""
    ranges = [it.split("-") for it in (job["status"].get("failedIndexes") or "").split(",") if it]
    failed = sum(int(each[-1]) - int(each[0]) + 1 for each in ranges)
    return int(job["spec"]["completions"] - pods["Succeeded"] - failed)


def _lacking(resource: Object, pods: Counter[str]) -> int:
    kind, spec, status = resource["kind"], resource["spec"], resource["status"]
    if kind == "PersistentVolumeClaim" or spec.get("paused"):
        return 0
    if kind == "Job":
        if has_ended(resource) or (spec.get("completions") is None and pods["Succeeded"]):
            return 0
        is_counted = spec.get("completions") is not None
        wanted = _completions_left(resource, pods) if is_counted else spec["parallelism"]
        return int(wanted - pods["active"])
    strategy = spec.get("updateStrategy") or {}
    updates_all = strategy.get("type") != "OnDelete" and not (
        strategy.get("rollingUpdate") or {}
    ).get("partition")
    if kind == "DaemonSet":
        wanted, updated = status["desiredNumberScheduled"], "updatedNumberScheduled"
    else:
        wanted, updated = spec["replicas"], "updatedReplicas"
    rolls = updates_all and kind not in ("ReplicaSet", "ReplicationController")
    return int(wanted - (status.get(updated, 0) if rolls else pods["active"]))


def _ready(status: Object) -> int:
    return int(status.get("readyReplicas") or status.get("numberReady", 0))


def _available(status: Object) -> int:
    return int(status.get("availableReplicas") or status.get("numberAvailable", 0))


def has_ended(job: Object) -> bool:
    conditions = job["status"].get("conditions") or ()
    return any(each["type"] in _JOB_ENDS and each["status"] == "True" for each in conditions)


def _refusal(resource: Object) -> str:
    conditions = resource["status"].get("conditions") or ()
    failures = (each.get("message", "") for each in conditions if each["type"] == "ReplicaFailure")
    return next(failures, "")[:300]
