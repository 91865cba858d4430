"""Follows the objects that make pods, such as Deployments and Jobs, and what they still owe."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from kwokfast.kube.objects.types import Object
from kwokfast.study.design.plan import SERVING_KINDS
from kwokfast.study.play.changes import OwnerChange
from kwokfast.study.play.record.pods import PodLog, controller_of
from kwokfast.study.reasons import Reason, WaitCause

_JOB_FAILURES = {"Failed", "FailureTarget"}
_JOB_ENDS = {"Complete", "SuccessCriteriaMet", *_JOB_FAILURES}


class JobFailure(NamedTuple):
    at: float
    name: str
    reason: str


class Owners:
    def __init__(self, pods: PodLog) -> None:
        self._pods = pods.by_owner
        self.objects: dict[str, Object] = {}  # by uid, as is all below
        self.refusals: dict[str, str] = {}  # why the API server would not take its pods
        self.suspended: set[str] = set()
        self.resumed_at: defaultdict[str, list[float]] = defaultdict(list)
        self.with_deadlines: set[str] = set()  # Jobs that run, and will be stopped at the latest
        self.failures: dict[str, JobFailure] = {}
        # Of each that keeps a number of pods running: that number, from each time on.
        self.replicas: defaultdict[str, list[tuple[float, int]]] = defaultdict(list)

    def on_change(self, change: OwnerChange) -> None:
        uid, resource = change.uid, change.resource
        was_suspended = uid in self.suspended
        self.suspended.discard(uid)
        self.with_deadlines.discard(uid)
        self._note_replicas(change)
        if resource is None:
            self.objects.pop(uid, None)
            return
        self.objects[uid] = resource
        if failure := _job_condition(resource, _JOB_FAILURES):
            name, reason = resource["metadata"]["name"], failure.get("reason", "")
            self.failures.setdefault(uid, JobFailure(change.at, name, reason))
        if has_ended(resource):
            return
        if resource["spec"].get("suspend"):
            self.suspended.add(uid)
            return
        if was_suspended:
            self.resumed_at[uid].append(change.at)
        if resource["spec"].get("activeDeadlineSeconds"):
            self.with_deadlines.add(uid)

    def _note_replicas(self, change: OwnerChange) -> None:
        resource = change.resource
        if change.uid in self.replicas or (resource and resource["kind"] in SERVING_KINDS):
            history, count = (
                self.replicas[change.uid],
                resource["spec"]["replicas"] if resource else 0,
            )
            if not history or history[-1][1] != count:
                history.append((change.at, count))

    def uncreated(self) -> Iterator[tuple[str, int, Reason]]:
        """Yield the uid of each object that lacks pods, how many, and why."""
        for uid, resource in self.objects.items():
            by_deployment = (
                resource["kind"] == "ReplicaSet" and controller_of(resource) in self.objects
            )
            if not by_deployment and (count := _lacking(resource, self._pods[uid])) > 0:
                if uid in self.suspended:
                    yield uid, count, Reason(WaitCause.SUSPENDED)
                elif refusal := _refusal(resource) or self.refusals.get(uid):
                    yield uid, count, Reason(WaitCause.REFUSED, refusal)
                else:
                    yield uid, count, Reason(WaitCause.OWNER_BEHIND, subject=resource["kind"])


def _completions_left(job: Object, pods: Counter[str]) -> int:
    """An index that has failed for good is not tried again. They are listed like `1,3-5`."""
    ranges = [it.split("-") for it in (job["status"].get("failedIndexes") or "").split(",") if it]
    failed = sum(int(each[-1]) - int(each[0]) + 1 for each in ranges)
    return int(job["spec"]["completions"] - pods["Succeeded"] - failed)


def _lacking(resource: Object, pods: Counter[str]) -> int:
    kind, spec, status = resource["kind"], resource["spec"], resource["status"]
    if spec.get("paused"):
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


def has_ended(job: Object) -> bool:
    return bool(_job_condition(job, _JOB_ENDS))


def _job_condition(job: Object, types: set[str]) -> Object | None:
    conditions = job["status"].get("conditions") or ()
    return next((it for it in conditions if it["type"] in types and it["status"] == "True"), None)


def _refusal(resource: Object) -> str:
    conditions = resource["status"].get("conditions") or ()
    failures = (each.get("message", "") for each in conditions if each["type"] == "ReplicaFailure")
    return next(failures, "")[:300]
