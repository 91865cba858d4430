"""One run: the kubelet, the actors and the record, on one event loop and the cluster's clock."""

import asyncio
import contextlib
from collections.abc import Callable, Coroutine, Mapping
from typing import Any, Protocol

from kwokfast._core import VERSION
from kwokfast.clock import REAL_WAITS, WALL, Clocks
from kwokfast.cluster.addons import register_metrics
from kwokfast.cluster.names import API_SERVER, CONTROLLER_MANAGER, NODE_PORT, SCHEDULER
from kwokfast.errors import StartupError
from kwokfast.followed_clock import clocks_beside
from kwokfast.kube.client import Client
from kwokfast.kube.commands import connect
from kwokfast.kube.pacing import patiently
from kwokfast.kube.reflector import list_objects
from kwokfast.kubelet import Kubelet
from kwokfast.study.design.images import refuse_made_up_sizes
from kwokfast.study.play.actors.adoption import Adoption
from kwokfast.study.play.actors.autoscaler import ModelAutoscaler
from kwokfast.study.play.actors.daemons import DaemonPreviews
from kwokfast.study.play.actors.driver import Driver
from kwokfast.study.play.actors.events import Events
from kwokfast.study.play.actors.first_nodes import open_first_nodes
from kwokfast.study.play.actors.gangs import Gangs
from kwokfast.study.play.actors.load import play_loads
from kwokfast.study.play.actors.preemption import Preemptions
from kwokfast.study.play.actors.quota import QuotaQueue
from kwokfast.study.play.actors.writer import ObjectWriter
from kwokfast.study.play.changes import (
    Changes,
    NodeChange,
    ObjectChange,
    OwnerChange,
    PodChange,
    QuotaChange,
)
from kwokfast.study.play.ending import RunEnding
from kwokfast.study.play.kubelet_config import kubelet_config
from kwokfast.study.play.messages import RunRequest
from kwokfast.study.play.record.lag import LagMeter
from kwokfast.study.play.record.ledger import Ledger
from kwokfast.study.play.record.outcome import RunOutcome
from kwokfast.study.play.record.pulls import PullLog
from kwokfast.study.play.record.remarks import failed_jobs
from kwokfast.study.run_record import Run

# Gets the simulated seconds so far, the pods that are Ready and all pods.
Tell = Callable[[float, int, int], None]

_TELL_SECONDS = 0.5
_LONGEST_REAL_SET_UP = 86400.0


async def play(order: RunRequest, tell: Tell) -> Run:
    async with contextlib.AsyncExitStack() as stack:
        clocks = stack.enter_context(clocks_beside(order.kubeconfig, {}))
        if clocks.date is WALL and not order.plan.real_time:
            raise StartupError("the cluster's simulated clock has gone")
        clients = {
            name: await stack.enter_async_context(
                connect(order.kubeconfig, master=f"https://127.0.0.1:{order.ports[name]}")
            )
            for name in (API_SERVER, SCHEDULER, CONTROLLER_MANAGER)
        }
        player = _Player(order, clients, clocks)
        try:
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(work) for work in (*player.work(), player.tell(tell))]
                run = await player.play()
                for task in tasks:
                    task.cancel()
        except ExceptionGroup as errors:
            first: Exception = errors
            while isinstance(first, ExceptionGroup):
                first = first.exceptions[0]
            raise first from first.__cause__
        return run


class _Actor(Protocol):
    async def run(self) -> None: ...


class _Player:
    def __init__(self, order: RunRequest, clients: Mapping[str, Client], clocks: Clocks) -> None:
        plan = order.plan
        variant, client, clock = plan.variant, clients[API_SERVER], clocks.date
        self._plan, self._client, self._clock = plan, client, clock
        self._config = config = kubelet_config(plan, order.ports[NODE_PORT], order.authority)
        self._pulls = PullLog(clock.now) if config.mode.kubelet_runs_pods else None
        self._kubelet = kubelet = Kubelet(
            config,
            client.credentials,
            clocks,
            listener=self._pulls,
            heartbeats=variant.changes_nodes,
            cores_of=lambda uid: self._ledger.services.cores_of(uid),
        )
        self._changes = changes = Changes(client, clock)
        self._ledger = ledger = Ledger(variant, changes, client, kubelet.run_time_of)
        self._meter = None
        if plan.real_time:
            self._meter = LagMeter(clock, clients, variant.control_plane, self._backlog)
            changes.listen(PodChange, self._meter.on_pod)

        self._writer = writer = ObjectWriter(
            client, clock, has_webhooks=any(it.services for it in variant.components)
        )
        quota = QuotaQueue(clock, ledger.submissions)
        self._driver = driver = Driver(plan, clock, writer, quota, ledger.submissions)
        evicts = bool(variant.components or variant.events) or variant.grows
        preemptions = Preemptions(client, ledger, driver, has_silent_ones=evicts)
        gangs = Gangs(client, ledger.pods, driver)
        self._events = Events(plan, clock, changes, ledger, writer)
        self._actors: list[_Actor] = [quota, preemptions, gangs, self._events]
        changes.listen(QuotaChange, quota.on_quota)
        changes.listen(PodChange, preemptions.on_pod)
        changes.listen(PodChange, gangs.on_pod)
        model = self._add_autoscaler(writer) if variant.grows else None
        self._ending = RunEnding(
            plan, clock, changes, ledger, kubelet, lambda: bool(model and model.has_idle_nodes)
        )

    def _add_autoscaler(self, writer: ObjectWriter) -> ModelAutoscaler | None:
        variant, layout, listen = self._plan.variant, self._ledger.layout, self._changes.listen
        self._actors.append(daemons := DaemonPreviews(self._client, layout))
        listen(OwnerChange, daemons.on_owner)
        if variant.autoscaler:
            self._actors.append(adoption := Adoption(self._client, layout))
            listen(NodeChange, adoption.on_node)
            return None
        is_failing = self._events.fails_new_node
        model = ModelAutoscaler(self._plan, self._clock, self._ledger, writer, is_failing)
        self._actors.append(model)
        listen(ObjectChange, model.on_change)
        return model

    def work(self) -> list[Coroutine[Any, Any, None]]:
        """Return what must go on for as long as it plays."""
        parts = self._kubelet, self._changes, self._ledger.lineage, self._meter, *self._actors
        return [part.run() for part in parts if part]

    async def play(self) -> Run:
        plan, ledger, ending, index = self._plan, self._ledger, self._ending, self._config.index
        server = await patiently(self._client.server_version)
        ledger.submissions.start, began = await self._set_up(), self._client.steady.now()
        async with asyncio.TaskGroup() as group:
            acting = group.create_task(self._act())
            end = await ending.play(self._driver.last_step)
            acting.cancel()
        wall_seconds = self._client.steady.now() - began
        ledger.pod_autoscalers.check(plan.variant.name)
        services, events = ledger.services.histories(end), self._events.records(end)
        await self._note_refusals()
        if self._pulls:
            self._pulls.background_bytes.update(self._kubelet.finish_background_bytes())
            refuse_made_up_sizes(
                sorted(self._pulls.pulled_images()), index, f"variant {plan.variant.name!r}"
            )
        outcome = RunOutcome(plan, index, ledger, self._pulls, end)
        pods, uncreated = list(outcome.pods()), list(outcome.uncreated())
        failed, lags = (
            list(outcome.failed_jobs()),
            list(outcome.lags(self._meter)) if self._meter else [],
        )
        notes = [*ending.notes(end), *failed_jobs(ledger, plan.variant.name)]
        if plan.variant.components and outcome.unowned:
            notes.append(
                f"Pods that no workload owns, and that no figure counts: {outcome.unowned:,}."
            )
        await ending.let_idle_nodes_go()
        return Run(
            variant=plan.variant.name,
            seed=plan.seed,
            real_time=plan.real_time,
            simulated_seconds=round(end - ledger.submissions.start, 3),
            wall_seconds=round(wall_seconds, 3),
            lag_seconds=round(max((lag.seconds for lag, _ in lags), default=0.0), 3),
            invalid=[*(reason for _, reason in lags if reason), *self._mishaps()],
            notes=notes,
            versions={"kwokfast": VERSION, "Kubernetes": server or "unknown"},
            pods=pods,
            uncreated=uncreated,
            failed_jobs=failed,
            nodes=list(outcome.nodes()),
            services=services,
            events=events,
        )

    async def tell(self, tell: Tell) -> None:
        while True:
            pods, start = self._ledger.pods, self._ledger.submissions.start
            count = len(pods.pods)
            tell(self._clock.now() - start if start else 0.0, count - len(pods.waiting), count)
            await asyncio.sleep(_TELL_SECONDS)

    async def _set_up(self) -> float:
        """Return the date of time 0, once that has come."""
        plan, clock = self._plan, self._clock
        await self._changes.wait_until_synced()
        await self._kubelet.wait_until_synced()
        if plan.variant.serves_metrics:
            with REAL_WAITS:
                await register_metrics(self._client, self._config.settings.node_port)
        await self._driver.prepare()
        deadline = clock.now() + _LONGEST_REAL_SET_UP if plan.real_time else plan.start
        await open_first_nodes(
            plan.variant.nodes, self._client, self._changes, self._ledger.nodes, deadline
        )
        if plan.real_time:
            return clock.now()
        if clock.now() > plan.start:
            raise StartupError("the cluster took too long to start; is the machine overloaded?")
        await clock.sleep(plan.start - clock.now())
        return plan.start

    async def _act(self) -> None:
        async with asyncio.TaskGroup() as group:
            workloads = self._plan.variant.workloads
            group.create_task(play_loads(workloads, self._clock, self._ledger, self._writer))
            group.create_task(self._events.play())
            await self._driver.play()
        self._ledger.submissions.is_complete = True
        self._changes.announce()

    async def _note_refusals(self) -> None:
        """Most controllers tell only in an Event why they cannot create a pod."""
        query = {"fieldSelector": "reason=FailedCreate"}
        async for event in list_objects(self._client, "/api/v1/events", query):
            why = event["message"].rpartition("is forbidden: ")[2]
            self._ledger.owners.refusals[event["involvedObject"]["uid"]] = why[:300]

    def _backlog(self) -> float:
        """A limit that the study has set on the kubelet's requests is part of its answer."""
        return 0.0 if self._config.settings.kube_api_qps else self._kubelet.longest_pod_wait()

    def _mishaps(self) -> list[str]:
        mishaps, fallen = [], self._ledger.nodes.fallen
        if faults := self._kubelet.faults:
            mishaps.append(f"kwokfast met {faults} internal errors; please report them")
        if unreadable := self._changes.unreadable:
            mishaps.append(f"{len(unreadable)} objects could not be read:\n{unreadable[0]}")
        if fallen and not self._plan.variant.changes_nodes:
            mishaps.append(f"{len(fallen)} nodes stopped being Ready:\n{min(fallen)}")
        return mishaps
