"""Creates a run's nodes and applies its workloads, each at its time."""

import functools
import heapq
import itertools
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from kwokfast.clock import Clock
from kwokfast.kube.commands import ensure, for_each
from kwokfast.kube.objects.types import Object
from kwokfast.study.design.jobs import (
    job_objects,
    jobs_of,
    makes_pods,
    placing_of,
    pod_of,
    priority_class,
)
from kwokfast.study.design.manifests import pod_specs, queue_of
from kwokfast.study.design.plan import Job, RunPlan, Workload
from kwokfast.study.play.actors.quota import OverQuota, QuotaQueue
from kwokfast.study.play.actors.writer import ObjectWriter
from kwokfast.study.play.changes import OWNER_PATHS
from kwokfast.study.play.record.submissions import Applied, HeldPod, Submissions

_PODLESS = ("Pod", "PodTemplate", "CronJob")  # they hold a pod's spec, and need no component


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


class Driver:
    def __init__(
        self,
        plan: RunPlan,
        clock: Clock,
        writer: ObjectWriter,
        quota: QuotaQueue,
        sent: Submissions,
    ) -> None:
        self._variant, self._clock = plan.variant, clock
        self._writer, self._quota, self._sent = writer, quota, sent
        self._jobs = {each.name: jobs_of(each, plan.seed) for each in plan.variant.workloads}
        self.gangs: dict[str, Job] = {}  # by name
        self.jobs_by_pod: dict[str, SubmittedJob] = {}
        self._making_pods = {
            it.name for it in plan.variant.workloads if makes_pods(it.job_template)
        }
        sent.unsent.update(
            {name: sum(job.pods for job in jobs) for name, jobs in self._jobs.items()}
        )

    @property
    def last_step(self) -> float:
        late = [group.at or 0.0 for group in self._variant.nodes]
        late += (it.at + it.notice + (it.lasts or 0) for it in self._variant.events)
        late += (it.load[-1][0] for it in self._variant.workloads if it.load)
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
            await ensure(self._writer.client, "/api/v1/namespaces", {"metadata": {"name": name}})
            accounts = f"/api/v1/namespaces/{name}/serviceaccounts"
            await ensure(self._writer.client, accounts, {"metadata": {"name": "default"}})
        priorities = {job.priority for jobs in self._jobs.values() for job in jobs}
        priorities |= {each.placing.priority for each in self._variant.workloads}
        await for_each(
            priorities - {0}, lambda it: self._writer.apply("a priority", priority_class(it))
        )
        for group in self._variant.nodes:
            if group.at is None:
                await self._writer.add_nodes(group)

    async def play(self) -> None:
        due: list[_Step] = []
        for step in heapq.merge(*self._sequences(), key=lambda step: step.after):
            if step.is_ordered or self._sent.start + step.after > self._clock.now():
                await self._act(due)
            if (wait := self._sent.start + step.after - self._clock.now()) > 0:
                await self._clock.sleep(wait)
            due.append(step)
            if step.is_ordered:
                await self._act(due)
        await self._act(due)

    def _sequences(self) -> Iterator[Iterator[_Step]]:
        for group in self._variant.nodes:
            if group.at is not None:
                yield iter([_Step(group.at, functools.partial(self._writer.add_nodes, group))])
        for each in self._variant.workloads:
            yield self._steps_of(each)

    def _steps_of(self, workload: Workload) -> Iterator[_Step]:
        if workload.objects:
            yield _Step(workload.at, functools.partial(self._apply_all, workload))
        first_index = 0
        for number, job in enumerate(self._jobs[workload.name]):
            after, placing = workload.at + job.after, placing_of(workload, job)
            applied = Applied(
                self._sent.start + after,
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
        await for_each(range(job.job.pods), functools.partial(self._create_pod, job))

    async def _act(self, steps: list[_Step]) -> None:
        await for_each(steps, lambda step: step.act())
        steps.clear()

    async def _apply_all(self, workload: Workload) -> None:
        placing = workload.placing
        applied = Applied(
            self._sent.start + workload.at,
            workload.name,
            priority=placing.priority,
            queue=placing.queue,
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
        if makes:
            self._sent.unsent[workload.name] -= job.pods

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
        if not submitted.attempt:
            self._sent.unsent[workload.name] -= 1

    async def _submit(
        self,
        place: str,
        resource: Object,
        applied: Applied,
        on_created: Callable[[str], None] | None = None,
    ) -> None:
        applied = applied._replace(queue=applied.queue or queue_of(resource))
        is_foreign = "." in resource["apiVersion"] or resource["kind"] not in (
            *OWNER_PATHS,
            *_PODLESS,
        )
        awaits_pods = is_foreign and self._variant.components and any(pod_specs(resource))

        async def create(was_held: bool) -> None:
            uid = await self._writer.apply(place, resource)
            is_queued = applied.is_queued or bool(awaits_pods)
            self._sent.applied[uid].append(applied._replace(was_held=was_held, is_queued=is_queued))
            if awaits_pods:
                self._sent.awaiting_pods[uid] = resource["kind"]
            if on_created:
                on_created(uid)

        try:
            await create(False)
        except OverQuota as error:
            namespace = resource["metadata"].get("namespace") or "default"
            again = functools.partial(create, True)
            self._quota.hold(namespace, HeldPod(again, applied.workload, str(error)[:300]))
