"""Follows services: which of their pods serve, how many are wanted, and under what load.

A service is all that a workload's Deployments and the like run, even after another workload has
changed those. A pod serves while it is Ready, is not being deleted, and is on a node that is up.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator

from kwokfast._core import pod_key
from kwokfast.errors import ConfigError
from kwokfast.study.design.plan import Workload
from kwokfast.study.figures.stretches import Stretch, stretches, without
from kwokfast.study.play.changes import ObjectChange
from kwokfast.study.play.record.lineage import Lineage
from kwokfast.study.play.record.nodes import NodeLog
from kwokfast.study.play.record.owners import Owners
from kwokfast.study.play.record.pods import PodLog, SeenPod
from kwokfast.study.play.record.submissions import Submissions
from kwokfast.study.run_record import ServiceStep


class Services:
    def __init__(
        self,
        workloads: list[Workload],
        pods: PodLog,
        nodes: NodeLog,
        owners: Owners,
        lineage: Lineage,
        sent: Submissions,
    ) -> None:
        self._workloads, self._pods, self._nodes = workloads, pods, nodes
        self._owners, self._lineage, self._sent = owners, lineage, sent
        self.loads = {it.name: 0.0 for it in workloads if it.load}  # in cores, just now
        self._serving: dict[str, set[str]] = {}  # uids by workload, until anything changes

    def on_change(self, _change: ObjectChange) -> None:
        self._serving.clear()

    def cores_of(self, uid: str) -> float | None:
        """Return the pod's share of its service's load, or None if that has none."""
        if (pod := self._pods.pods.get(pod_key(uid))) is None:
            return None
        for name in self._services_of(pod.owner) & self.loads.keys():
            if name not in self._serving:
                self._serving[name] = {it.uid for it in self._pods_of(name) if self._serves(it)}
            return (
                self.loads[name] / len(self._serving[name]) if uid in self._serving[name] else 0.0
            )
        return None

    def histories(self, end: float) -> dict[str, list[ServiceStep]]:
        """Return each service's steps, from when its workload came."""
        served = {name for uid in self._owners.replicas for name in self._services_of(uid)}
        for name in self.loads.keys() - served:
            if any(it.name == name and self._sent.start + it.at < end for it in self._workloads):
                raise ConfigError(f"workloads[{name}].load: nothing made replicas to take it")
        return {it.name: list(self._steps(it, end)) for it in self._workloads if it.name in served}

    def _steps(self, workload: Workload, end: float) -> Iterator[ServiceStep]:
        start = self._sent.start
        # By time: the changes in the pods that serve, in those wanted, and in their millicores.
        changes = defaultdict[float, list[int]](lambda: [0, 0, 0])

        def at(date: float) -> list[int]:
            return changes[max(round(date - start, 3), workload.at)]

        for pod in self._pods_of(workload.name):
            if workload.load and not pod.millicores:
                raise ConfigError(
                    f"workloads[{workload.name}].load: the pod {pod.name} requests no CPU, so "
                    "nothing says how much it can take"
                )
            for stretch in self._stretches_of(pod):
                for date, sign in zip(stretch, (1, -1), strict=True):
                    at(date)[0] += sign
                    at(date)[2] += sign * pod.millicores
        for uid, history in self._owners.replicas.items():
            is_topmost = self._owners.replicas.keys().isdisjoint([*self._lineage.of(uid)][1:])
            if is_topmost and workload.name in self._services_of(uid):
                for (_, before), (date, count) in itertools.pairwise([(0.0, 0), *history]):
                    at(date)[1] += count - before
        loads = {max(time, workload.at): cores for time, cores in workload.load}
        state, load = [0, 0, 0], 0.0
        for time in sorted(time for time in {*changes, *loads} if time <= round(end - start, 3)):
            state = [sum(pair) for pair in zip(state, changes[time], strict=True)]
            load = loads.get(time, load)
            yield ServiceStep(time, state[0], state[1], state[2] / 1000, load)

    def _services_of(self, owner: str) -> set[str]:
        """Return the names of the workloads that have applied this keeper of replicas."""
        uids = self._lineage.of(owner) if owner in self._owners.replicas else ()
        return {applied.workload for uid in uids for applied in self._sent.applied.get(uid, ())}

    def _pods_of(self, name: str) -> Iterable[SeenPod]:
        owners = {uid for uid in self._owners.replicas if name in self._services_of(uid)}
        return (pod for pod in self._pods.pods.values() if pod.owner in owners)

    def _serves(self, pod: SeenPod) -> bool:
        return pod.leaving_since is None and any(
            end == math.inf for _, end in self._stretches_of(pod)
        )

    def _stretches_of(self, pod: SeenPod) -> list[Stretch]:
        node = self._nodes.named(pod.node, pod.scheduled or 0.0)
        left = [] if pod.leaving_since is None else [(pod.leaving_since, math.inf)]
        return without(stretches(pod.serving), [*left, *(node.down_stretches() if node else ())])
