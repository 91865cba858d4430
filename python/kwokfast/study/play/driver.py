"""Creates a run's nodes and applies its workloads, each at its time."""

import functools
import heapq
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import orjson

from kwokfast.clock import Clock
from kwokfast.cluster.populate.devices import add_device_class, set_devices
from kwokfast.cluster.populate.scale import scale
from kwokfast.cluster.populate.templates import ObjectTemplate
from kwokfast.errors import ConfigError
from kwokfast.kube.apply import apply_request
from kwokfast.kube.client import Client, Request
from kwokfast.kube.commands import ensure, for_each
from kwokfast.kube.discovery import Discovery
from kwokfast.kube.errors import ApiError
from kwokfast.kube.objects.types import Object
from kwokfast.kube.pacing import patiently
from kwokfast.kube.writes import delete_now
from kwokfast.study.design.jobs import (
    job_objects,
    jobs_of,
    makes_pods,
    placing_of,
    pod_of,
    priority_class,
)
from kwokfast.study.design.manifests import pod_specs, queue_of
from kwokfast.study.design.plan import Job, PlannedNodeGroup, RunPlan, Workload
from kwokfast.study.play.dropped import check_kept
from kwokfast.study.play.observer import Observer
from kwokfast.study.play.owners import PATHS
from kwokfast.study.play.participant import Participant
from kwokfast.study.play.quota import HeldPod, OverQuota, QuotaQueue, await_enforcement

_OF_A_QUOTA = re.compile(r"(exceeded|status unknown for) quota.*")
_PODLESS = ("Pod", "PodTemplate", "CronJob")  # they hold a pod's spec, and need no component


class Applied(NamedTuple):
    due: float
    workload: str
    job: str = ""
    was_held: bool = False  # by a quota
    job_name: str = ""  # the same for all objects of one job
    is_queued: bool = False  # its pods may be created long after it was due
    pods: int = 1
    priority: int = 0
    queue: str = ""
    runs_together: bool = False


@dataclass(eq=False)
class SubmittedJob:
    workload: Workload
    job: Job
    applied: Applied
    first_index: int  # of its pods among the workload's
    attempt: int = 0
    pod_uids: list[str] = field(default_factory=list)  # of this attempt, if it can be requeued


class _Step(NamedTuple):
    after: float
    act: Callable[[], Awaitable[None]]
    is_ordered: bool = True  # it may need what the steps before it make


class Driver(Participant):
    def __init__(
        self, client: Client, clock: Clock, plan: RunPlan, observer: Observer, quota: QuotaQueue
    ) -> None:
        self._client, self._clock, self._variant = client, clock, plan.variant
        self._wrote, self._jumps, self.quota = observer.await_version, observer.jumps, quota
        self._discovery = Discovery(client)
        self._jobs = {each.name: jobs_of(each, plan.seed) for each in plan.variant.workloads}
        self.start = 0.0
        self.is_acting = self.is_done = False
        self.applied: defaultdict[str, list[Applied]] = defaultdict(list)  # by uid, in order
        self.gangs: dict[str, Job] = {}  # by name
        self.jobs_by_pod: dict[str, SubmittedJob] = {}
        # The kind of each object that only a component can make pods of, by its uid.
        self.awaiting_pods: dict[str, str] = {}
        self._making_pods = {
            it.name for it in plan.variant.workloads if makes_pods(it.job_template)
        }
        self.unsent = Counter(
            {name: sum(it.pods for it in self._jobs[name]) for name in self._jobs}
        )

    @property
    def last_step(self) -> float:
        late = [group.at or 0.0 for group in self._variant.nodes]
        for each in self._variant.workloads:
            late.append(each.at + (jobs[-1].after if (jobs := self._jobs[each.name]) else 0))
        return max(late)

    async def prepare(self) -> None:
        """Make what is there before the clock starts."""
        namespaces = {
            resource["metadata"].get("namespace")
            for workload in self._variant.workloads
            for _, resource in (*workload.objects, *workload.job_template)
            if "$(" not in (resource["metadata"].get("namespace") or "")
        }
        namespaces |= {each.placing.namespace for each in self._variant.workloads}
        namespaces |= {job.namespace for jobs in self._jobs.values() for job in jobs}
        for name in sorted(filter(None, namespaces | {"default"})):
            await ensure(self._client, "/api/v1/namespaces", {"metadata": {"name": name}})
            accounts = f"/api/v1/namespaces/{name}/serviceaccounts"
            await ensure(self._client, accounts, {"metadata": {"name": "default"}})
        priorities = {job.priority for jobs in self._jobs.values() for job in jobs}
        priorities |= {each.placing.priority for each in self._variant.workloads}
        await for_each(priorities - {0}, lambda it: self._write("a priority", priority_class(it)))
        for group in self._variant.nodes:
            if group.at is None:
                await self._add_nodes(group)

    def is_in_motion(self) -> bool:
        return self.is_acting

    async def play(self) -> None:
        due: list[_Step] = []
        for step in heapq.merge(*self._sequences(), key=lambda step: step.after):
            if step.is_ordered or self.start + step.after > self._clock.now():
                await self._act(due)
            if (wait := self.start + step.after - self._clock.now()) > 0:
                await self._clock.sleep(wait)
            due.append(step)
            if step.is_ordered:
                await self._act(due)
        await self._act(due)
        self.is_done = True

    def _sequences(self) -> Iterator[Iterator[_Step]]:
        for group in self._variant.nodes:
            if group.at is not None:
                yield iter([_Step(group.at, functools.partial(self._add_nodes, group))])
        for each in self._variant.workloads:
            yield self._steps_of(each)

    def _steps_of(self, workload: Workload) -> Iterator[_Step]:
        if workload.objects:
            yield _Step(workload.at, functools.partial(self._apply_all, workload))
        first_index = 0
        for number, job in enumerate(self._jobs[workload.name]):
            after, placing = workload.at + job.after, placing_of(workload, job)
            applied = Applied(
                self.start + after,
                workload.name,
                job.title,
                job_name=f"{workload.name}-{number}",
                pods=job.pods,
                priority=job.priority,
                queue=placing.queue,
                runs_together=workload.has_gangs,
            )
            submitted = SubmittedJob(workload, job, applied, first_index)
            if workload.has_gangs:
                self.gangs[applied.job_name] = job
            if workload.job_template:
                yield _Step(after, functools.partial(self._apply_template, submitted))
            for index in range(0 if workload.name in self._making_pods else job.pods):
                create = functools.partial(self._create_pod, submitted, index)
                yield _Step(after, create, is_ordered=False)
            first_index += job.pods

    async def requeue(self, job: SubmittedJob) -> None:
        """Create all its pods anew, to run from their beginning."""
        job.attempt, job.applied = job.attempt + 1, job.applied._replace(is_queued=True)
        self._jumps.on_cause()
        await for_each(range(job.job.pods), functools.partial(self._create_pod, job))

    async def _act(self, steps: list[_Step]) -> None:
        self.is_acting = True
        if steps:
            self._jumps.on_cause()
        await for_each(steps, lambda step: step.act())
        steps.clear()
        self.is_acting = False

    async def _add_nodes(self, group: PlannedNodeGroup) -> None:
        try:
            template = ObjectTemplate(group.template, group.zones)
            await scale(self._client, "/api/v1/nodes", group.name, group.count, template)
            if group.devices:
                await add_device_class(self._client)
                await set_devices(self._client, group.name, group.devices)
        except ApiError as error:
            if error.is_retryable:
                raise
            raise ConfigError(f"nodes[{group.name}]: {error}") from None
        if group.count:
            first = await self._client.call("GET", f"/api/v1/nodes/{group.name}-0", "nodes")
            check_kept(group.template, first, f"nodes[{group.name}]")
        listed = await self._client.call("GET", "/api/v1/nodes?limit=1", "nodes")
        self._wrote("Node", max((_version(each) for each in listed["items"]), default=0))

    async def create_node(self, group: PlannedNodeGroup, node: Object) -> None:
        self._jumps.on_cause()
        place, body = f"nodes[{group.name}]", orjson.dumps(node)
        request = Request("POST", "/api/v1/nodes?fieldValidation=Strict", "nodes", body)
        try:
            created = await self._send(request, place)
        except ApiError as error:
            if error.is_retryable:
                raise
            if error.status == 409:  # an earlier attempt landed, and only its answer was lost
                return
            raise ConfigError(f"{place}: {error}") from None
        check_kept(node, created, place)
        self._wrote("Node", _version(created))

    async def delete_node(self, name: str, uid: str) -> None:
        self._jumps.on_cause()
        await delete_now(self._client, f"/api/v1/nodes/{name}", "nodes", uid)
        self._wrote("Node", 0)

    async def _apply_all(self, workload: Workload) -> None:
        placing = workload.placing
        applied = Applied(
            self.start + workload.at, workload.name, priority=placing.priority, queue=placing.queue
        )
        # Pods of a long list need not wait for each other, but may for what comes before them.
        for are_pods, run in itertools.groupby(workload.objects, lambda it: it[1]["kind"] == "Pod"):
            objects = list(run)
            for batch in [objects] if are_pods else [[each] for each in objects]:
                await for_each(batch, lambda each: self._submit(*each, applied))

    async def _apply_template(self, submitted: SubmittedJob) -> None:
        workload, job, applied = submitted.workload, submitted.job, submitted.applied
        makes = workload.name in self._making_pods
        for place, resource in job_objects(workload, job, applied.job_name):
            queue = applied.queue or queue_of(resource)
            applied = submitted.applied = applied._replace(queue=queue, is_queued=makes)
            await self._submit(place, resource, applied)
        self.unsent[workload.name] -= job.pods * makes

    async def _create_pod(self, submitted: SubmittedJob, index: int) -> None:
        workload, applied = submitted.workload, submitted.applied
        pod = pod_of(workload, submitted.job, applied.job_name, submitted.first_index + index)
        if submitted.attempt:
            pod["metadata"]["name"] += f"-again-{submitted.attempt}"

        def note(uid: str) -> None:
            self.jobs_by_pod[uid] = submitted
            submitted.pod_uids.append(uid)

        place = f"workloads[{workload.name}]"
        await self._submit(place, pod, applied, note if workload.requeues else None)
        self.unsent[workload.name] -= not submitted.attempt

    async def _submit(
        self,
        place: str,
        resource: Object,
        applied: Applied,
        on_created: Callable[[str], None] | None = None,
    ) -> None:
        applied = applied._replace(queue=applied.queue or queue_of(resource))
        is_foreign = "." in resource["apiVersion"] or resource["kind"] not in (*PATHS, *_PODLESS)
        awaits_pods = is_foreign and self._variant.components and any(pod_specs(resource))

        async def create(was_held: bool) -> None:
            uid = await self._write(place, resource)
            is_queued = applied.is_queued or bool(awaits_pods)
            self.applied[uid].append(applied._replace(was_held=was_held, is_queued=is_queued))
            if awaits_pods:
                self.awaiting_pods[uid] = resource["kind"]
            if on_created:
                on_created(uid)

        try:
            await create(False)
        except OverQuota as error:
            namespace = resource["metadata"].get("namespace") or "default"
            again = functools.partial(create, True)
            self.quota.hold(namespace, HeldPod(again, applied.workload, str(error)[:300]))

    async def _write(self, place: str, resource: Object) -> str:
        """Return the object's uid."""
        try:
            kind = await self._discovery.find_once_served(resource["apiVersion"], resource["kind"])
            request = apply_request(kind, resource, "kwokfast-study")
            response = await patiently(lambda: self._send(request, place))
        except ApiError as error:
            if error.is_retryable:
                raise
            raise ConfigError(f"{place}: {error}") from None
        # A component's webhook may drop or change anything on purpose.
        if not any(each.services for each in self._variant.components):
            check_kept(resource, response, place)
        self._wrote(resource["kind"], _version(response), resource["apiVersion"])
        if resource["kind"] == "ResourceQuota":
            await await_enforcement(self._client, response)
        return str(response["metadata"]["uid"])

    async def _send(self, request: Request, place: str) -> Object:
        try:
            response = await self._client.send(request)
        except ApiError as error:
            # We may do anything, so it is the object that admission or an apply has turned down.
            if error.status == 403 or error.is_unfit_for_apply:
                error.problem = ""
                if request.resource == "pods" and (words := _OF_A_QUOTA.search(str(error))):
                    raise OverQuota(words[0]) from None
                raise ConfigError(f"{place}: {error}") from None
            raise
        if response.status >= 300:
            raise ApiError.from_response(response)
        written: Object = orjson.loads(response.body)
        return written


def _version(resource: Object) -> int:
    return int(resource["metadata"]["resourceVersion"])
