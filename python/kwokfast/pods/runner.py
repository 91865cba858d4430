"""Runs pods by the built-in rules.

A pod's JSON is held only while it has a write or a timer coming. After a write it is let go:
the write's echo brings it back, and with it whatever comes next.
"""

import itertools
import math
import time

import orjson

from kwokfast.images.pull_tracker import PullDesk
from kwokfast.kube.types import Object
from kwokfast.kube.writes import delete_now, patch_status, pod_path
from kwokfast.logs import warn_sparingly
from kwokfast.pods.refetch import PodRecall
from kwokfast.rules.admission import Rejection
from kwokfast.rules.node import SHUTDOWN
from kwokfast.rules.node_view import Image, Need, PodPlan, Pull
from kwokfast.rules.pod import plan_pod, predates_shutdown
from kwokfast.rules.resources import Load
from kwokfast.rules.volumes import Storage
from kwokfast.state.admissions import Admissions
from kwokfast.state.node_table import Node
from kwokfast.state.pod_table import Ledger, Pod
from kwokfast.state.services import Services
from kwokfast.state.waiters import WaitingRoom
from kwokfast.storage.mounts import VolumeDesk
from kwokfast.work.memory import shrink_if_empty

# After a conflict the pod's next event says what to do. This is in case none comes.
_CONFLICT_SECONDS = 5.0


class _Machine:
    """With no `metadata` the pod is only being looked at, and no pull is really started."""

    __slots__ = ("_key", "_metadata", "_record", "_runner", "facts", "seen_at")

    def __init__(self, runner: "PodRunner", key: int, record: Pod, metadata: Object | None) -> None:
        self._runner, self._key, self._record, self._metadata = runner, key, record, metadata
        self.facts, self.seen_at = record.node.facts, record.seen_at or time.time()

    @property
    def storage(self) -> Storage:
        return self._runner.volumes.storage

    def admit(self, pod: Object) -> Rejection | None:
        admissions = self._runner.admissions if self._metadata else None
        return admissions.admit(self._key, self._record, pod) if admissions else None

    def pod_ips(self) -> list[str]:
        return self._runner.ledger.assign_addresses(self._key, self._record)

    def load_of_others(self) -> Load:
        node, own = self._record.node, self._record.load
        return Load(node.cpu - own.cpu, node.memory - own.memory)

    def image(self, reference: str) -> Image:
        return Image(*self._runner.store.identify_image(self._record.node.name, reference))

    def availability(self, reference: str) -> str:
        if self._runner.desk is None:
            return "instant"
        return self._runner.store.availability(self._record.node.name, reference)

    def last_pull(self, need: Need) -> Pull | None:
        return self._runner.desk.last(self._key, need) if self._runner.desk else None

    def start_pull(self, need: Need) -> Pull:
        if self._runner.desk is None or self._metadata is None:
            return Pull()
        return self._runner.desk.start(self._key, self._metadata, self._record.node.name, need)


class PodRunner:
    def __init__(
        self,
        services: Services,
        ledger: Ledger,
        desk: PullDesk | None,
        volumes: VolumeDesk,
    ) -> None:
        """There is no `desk` while pulls are instant."""
        self._services, self.ledger = services, ledger
        self.store, self.desk = services.store, desk
        self.volumes = volumes
        self.admissions = Admissions(services.roster) if services.settings.admit_pods else None
        self._queue = services.status_lane.queue("pods", self._sync)
        self._recall = PodRecall(services, self._recalled)
        self._held: dict[int, bytes] = {}
        self._final_version: dict[int, str] = {}  # of our last write, until its echo comes
        self._writing: dict[int, str] = {}  # with the version of any event that came meanwhile
        self._deleted: set[int] = set()
        self._parked: WaitingRoom[Node] = WaitingRoom()
        self._deferred: WaitingRoom[Node] = WaitingRoom()
        self._addressless: WaitingRoom[tuple[int, int]] = WaitingRoom()
        self._in_step: dict[str, float] = {}  # our nodes, and the shutdown last acted on
        ledger.on_room = lambda node: self._add_all(self._deferred.call_all(node))
        ledger.on_free_address = lambda bounds: self._add_all(self._addressless.call_first(bounds))
        volumes.on_pod_changed = self._queue.add
        if desk:
            desk.on_ended = self._queue.add
        services.roster.observers.append(self._observe)

    def update(self, key: int, record: Pod, pod: Object, body: bytes) -> None:
        self._held.pop(key, None)
        metadata, node = pod["metadata"], record.node
        if self.desk and node.uid:
            self.desk.restore(pod)
        if "volumes" in pod["spec"]:
            self.volumes.update(key, node, pod)
        if self.admissions:
            self.admissions.update(key, record, pod)
        if (
            self._final_version.pop(key, None) == metadata["resourceVersion"]
            and not node.facts.state
        ):
            return
        deleting = "deletionTimestamp" in metadata
        if key in self._deleted or not (node.uid or (node.deleted and deleting)):
            return
        if key in self._writing:
            # This is most likely our own echo, which the reply is about to confirm.
            self._writing[key] = metadata["resourceVersion"]
        elif not deleting and (pod.get("status") or {}).get("podIP"):
            # Settled pods are let go at once, so that a restart never holds them all.
            plan = self._plan(key, record, pod, for_real=False)
            if not plan.status and not plan.waits:
                return
        self._held[key] = body
        self._queue.add(key)

    def remove(self, key: int) -> None:
        self._held.pop(key, None)
        self._final_version.pop(key, None)
        self._deleted.discard(key)
        if self.desk:
            self.desk.forget(key)
        self.volumes.remove(key)
        if self.admissions:
            self.admissions.remove(key)
        self._queue.forget(key)
        for room in (self._parked, self._deferred, self._addressless):
            room.leave(key)

    def _observe(self, node: Node, _resource: Object | None, _body: bytes) -> None:
        if not node.uid:
            self._in_step.pop(node.name, None)
        else:
            shutdown_at = node.facts.shutdown_at
            before = self._in_step.get(node.name)
            self._in_step[node.name] = shutdown_at
            if node.pods and (before is None or shutdown_at > before):
                self._recall.request(node.name)
        if not node.uid or node.up or (node.claimed and node.facts.shutdown_at):
            self._add_all(self._parked.call_all(node) + self._deferred.call_all(node))

    def _recalled(self, key: int, body: bytes) -> None:
        if key not in self._held and (record := self.ledger.pods.get(key)):
            self.update(key, record, orjson.loads(body), body)

    def _add_all(self, keys: list[int]) -> None:
        for key in keys:
            self._queue.add(key)

    def _plan(self, key: int, record: Pod, pod: Object, *, for_real: bool = True) -> PodPlan:
        machine = _Machine(self, key, record, pod["metadata"] if for_real else None)
        return plan_pod(pod, machine, self._services.settings, time.time())

    async def _sync(self, key: int) -> bool:
        if (body := self._held.get(key)) is None:
            return False
        record, pod = self.ledger.pods[key], orjson.loads(body)
        node, metadata = record.node, pod["metadata"]
        if not self._may_act(node, pod):
            if node.uid:
                self._parked.enter(key, node)
            else:
                del self._held[key]
            return False
        plan = self._plan(key, record, pod)
        if plan.unmounted and self.volumes.undecided(key):
            return False
        self._act_locally(key, record, metadata, plan)
        if self.admissions and plan.granted:
            self.admissions.update(key, record, pod)
        path, version = (
            pod_path(metadata["namespace"], metadata["name"]),
            metadata["resourceVersion"],
        )
        written: str | None = version
        if plan.status:
            # The version keeps a stale decision off a pod that somebody has ended meanwhile.
            guard = {"uid": metadata["uid"], "resourceVersion": version}
            patch = orjson.dumps({"metadata": guard, "status": plan.status})
            self._writing[key] = version
            try:
                written = await patch_status(self._services.client, path, "pods/status", patch)
            finally:
                latest = self._writing.pop(key)
            if written == latest != version and not (plan.waits or plan.delete or node.facts.state):
                self._held.pop(key, None)
        if written is not None and plan.status:
            self._announce(metadata, node, plan)
            if self.desk and not plan.waits:
                self.desk.forget(key)
        if written is not None and plan.delete:
            await delete_now(self._services.client, path, "pods", metadata["uid"])
            if key in self.ledger.pods:
                self._deleted.add(key)
                self._held.pop(key, None)
        if self._held.get(key) is body:
            if written is None:
                self._queue.add_after(key, _CONFLICT_SECONDS)
            elif written != version or not plan.waits:
                del self._held[key]
                if written != version and not plan.waits:
                    self._final_version[key] = written
        shrink_if_empty(self._held)
        return written is not None and (written != version or plan.delete)

    @staticmethod
    def _may_act(node: Node, pod: Object) -> bool:
        if node.deleted:
            # Nobody else would finish these before the garbage collector's next round.
            return "deletionTimestamp" in pod["metadata"]
        if node.claimed and node.facts.state == SHUTDOWN:
            return predates_shutdown(pod, node.facts.shutdown_at)
        return node.up

    def _act_locally(self, key: int, record: Pod, metadata: Object, plan: PodPlan) -> None:
        if plan.wake_at < math.inf:
            self._queue.add_after(key, plan.wake_at - time.time())
        if plan.granted is not None:
            self.ledger.set_load(record, plan.granted)
        if plan.deferred is not None:
            self._deferred.enter(key, record.node, plan.deferred)
        if plan.full_range:
            for pool in itertools.chain(*self.ledger.ranges(record.node)):
                self._addressless.enter(key, (pool.first, pool.size))
            warn_sparingly(
                "addresses",
                "no pod IP is free, so pods wait; widen --cidr or the node's podCIDRs",
                range=plan.full_range,
                pod=f"{metadata['namespace']}/{metadata['name']}",
            )
        else:
            self._addressless.leave(key)

    def _announce(self, metadata: Object, node: Node, plan: PodPlan) -> None:
        for event in plan.events:
            self._services.events.record("v1", "Pod", metadata, node.name, event)
        for problem in plan.warnings:
            warn_sparingly(
                problem.partition(":")[0],
                "ignoring a bad annotation",
                pod=f"{metadata['namespace']}/{metadata['name']}",
                problem=problem,
            )
