"""One run: the kubelet, the driver and the observer, on one event loop and one simulated clock."""

import asyncio
import contextlib
from collections.abc import Callable, Mapping

from kwokfast._core import VERSION
from kwokfast.clock import STEADY, WALL, Clocks
from kwokfast.cluster.names import API_SERVER, CONTROLLER_MANAGER, SCHEDULER
from kwokfast.cluster.spec import DEFAULT_RATES
from kwokfast.config.load import Config
from kwokfast.config.units import format_span
from kwokfast.errors import StartupError
from kwokfast.kube.client import Client
from kwokfast.kube.commands import connect, for_each
from kwokfast.kube.objects.types import Object
from kwokfast.kube.pacing import patiently
from kwokfast.kube.reflector import list_objects
from kwokfast.kubelet import Kubelet
from kwokfast.resting import at_rest
from kwokfast.study.design.plan import ControlPlane, RunPlan
from kwokfast.study.design.settings import config_of
from kwokfast.study.play.clock import SkippingClock
from kwokfast.study.play.components import Components
from kwokfast.study.play.driver import Driver
from kwokfast.study.play.ending import LONGEST_RUN, RunEnding
from kwokfast.study.play.gangs import Gangs
from kwokfast.study.play.growth import Autoscaler
from kwokfast.study.play.jumps import JumpCheck
from kwokfast.study.play.lag import LagMeter
from kwokfast.study.play.messages import RunRequest
from kwokfast.study.play.nodes import SeenNode
from kwokfast.study.play.observer import Listeners, Observer
from kwokfast.study.play.orphans import OrphanCollector
from kwokfast.study.play.outcome import RunOutcome
from kwokfast.study.play.pacer import PATIENCE_SECONDS, Pacer
from kwokfast.study.play.participants import Controllers, KubeletParticipant, Scheduler, Tasks
from kwokfast.study.play.preemption import Preemptions
from kwokfast.study.play.pulls import PullLog
from kwokfast.study.play.quiet import Quiet
from kwokfast.study.play.quota import QuotaQueue
from kwokfast.study.play.stillness import Stillness
from kwokfast.study.run_record import Run

# Gets the simulated seconds so far, the pods that are Ready and all pods.
Tell = Callable[[float, int, int], None]

_TELL_SECONDS = 0.5
_SETTLE_GROWTH = 3  # each time that a run is played again
_LONGEST_SETUP = 86400.0


def kubelet_config(plan: RunPlan) -> Config:
    """Leases only cost CPU where no node ever fails. A pull must take some time to be counted."""
    given = {} if plan.variant.changes_nodes else {"node_lease_duration_seconds": ["0"]}
    if plan.variant.components and not any(
        it.startswith("manage_") for it in plan.variant.settings
    ):
        given["manage_all_nodes"] = ["true"]
    given |= plan.variant.settings | {"seed": [str(plan.seed)]}
    if (config := config_of(given, plan.variant.catalog)).index.pulls.has_limits:
        return config
    return config_of(given | {"image_pull_latency": ["1ms"]}, plan.variant.catalog)


def _controller_rate(plane: ControlPlane) -> tuple[float, float]:
    """Where the study has set a rate of its own, the controllers may always be waiting for it."""
    if any(flag.startswith("--kube-api-") for flag in plane.flags.get(CONTROLLER_MANAGER, ())):
        return 1.0, 0.0
    return DEFAULT_RATES[CONTROLLER_MANAGER] if plane.rates == "default" else (5000, 5000)


async def play(order: RunRequest, tell: Tell) -> Run:
    async with contextlib.AsyncExitStack() as stack:
        clients = {
            name: await stack.enter_async_context(
                connect(order.kubeconfig, master=f"https://127.0.0.1:{order.ports[name]}")
            )
            for name in (API_SERVER, SCHEDULER, CONTROLLER_MANAGER)
        }
        player = _Player(order, clients)
        try:
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(each.run()) for each in player.participants]
                tasks.append(group.create_task(player.tell(tell)))
                run = await player.play()
                for task in tasks:
                    task.cancel()
        except ExceptionGroup as errors:
            first: Exception = errors
            while isinstance(first, ExceptionGroup):
                first = first.exceptions[0]
            raise first from first.__cause__
        return run


class _Player:
    def __init__(self, order: RunRequest, clients: Mapping[str, Client]) -> None:
        plan = order.plan
        self._plan, self._client, config = plan, clients[API_SERVER], kubelet_config(plan)
        self._lives = config.index.node_lives
        self._clock = clock = SkippingClock(WALL)
        self._is_rate_limited = bool(config.settings.kube_api_qps)
        self._pulls = PullLog(clock.now) if config.mode.kubelet_runs_pods else None
        self._kubelet = Kubelet(
            config,
            self._client.credentials,
            Clocks(simulated=clock),
            listener=self._pulls,
            heartbeats=plan.variant.changes_nodes,
        )
        limit = plan.variant.control_plane.scheduler_config.get("clientConnection") or {}
        rate = limit.get("qps", 0), limit.get("burst", 0)
        self._meter = LagMeter(WALL, clock.calendar, clients, rate, self._backlog)
        plane, has_components = plan.variant.control_plane, bool(plan.variant.components)
        quiet = Quiet(STEADY, Stillness(order.pids), _controller_rate(plane))
        self._settle = max((each.settle for each in plan.variant.components), default=0.0)
        self._components = Components(
            self._settle * _SETTLE_GROWTH**order.attempt, STEADY, quiet, self._has_waiting_work
        )
        jumps = JumpCheck(clock.calendar, self._components.on_placement)
        quota = QuotaQueue(self._client, STEADY, jumps)
        listeners = Listeners(
            self._meter.on_verdict,
            quota.on_pod_ended,
            self._has_run_time,
            self._on_pod,
            self._on_node,
            self._is_own_node,
        )
        self._observer = observer = Observer(
            self._client, clock, jumps, quiet, listeners, plane.scheduler_names
        )
        self._driver = driver = Driver(self._client, clock, plan, observer, quota)
        self._autoscaler = Autoscaler(plan.variant.nodes, clock, observer, driver)
        self._orphans = OrphanCollector(self._client, observer)
        self._preemptions = Preemptions(self._client, observer, driver, components=has_components)
        self._gangs = Gangs(self._client, clock, observer, driver)
        self.participants = [
            observer,
            observer.lineage,
            self._meter,
            driver,
            quota,
            self._autoscaler,
            self._orphans,
            self._preemptions,
            self._gangs,
            self._components,
            KubeletParticipant(self._kubelet, observer),
            Controllers(observer),
            Scheduler(clients[SCHEDULER], observer, components=has_components),
            Tasks(),  # last, since one may wake while the scheduler is being asked
        ]
        self._pacer = Pacer(clock, STEADY, self.participants, quiet)
        self._ending = RunEnding(plan, clock, self._pacer, observer, driver, self._kubelet)

    async def play(self) -> Run:
        plan, driver, ending = self._plan, self._driver, self._ending
        server = await patiently(self._client.server_version)
        await self._set_up()
        began, driver.start, self._components.is_on = STEADY.now(), self._clock.now(), True
        async with asyncio.TaskGroup() as group:
            acting = group.create_task(driver.play())
            await asyncio.sleep(0)
            await ending.play_the_waits()
            acting.cancel()
        outcome, notes = await self._play_out()
        lags = list(outcome.lags(self._meter, plan))
        seconds, wall_seconds = self._clock.now() - driver.start, STEADY.now() - began
        await ending.play_until_the_horizon(lambda: self._autoscaler.has_idle_nodes)
        if self._pulls:
            self._pulls.background_bytes.update(self._kubelet.finish_background_bytes())
        too_soon = self._observer.jumps.faults
        given_up = list(self._pacer.given_up.values()) if ending.skips else []
        return Run(
            variant=plan.variant.name,
            seed=plan.seed,
            simulated_seconds=round(seconds, 3),
            wall_seconds=round(wall_seconds, 3),
            lag_seconds=round(max(lag.seconds for lag, _ in lags), 3),
            invalid=[*(reason for _, reason in lags if reason), *self._mishaps(), *too_soon],
            jumped_too_soon=bool(too_soon),
            notes=[
                f"Time went on past work that nothing came of in {PATIENCE_SECONDS:g} s:\n{what}"
                for what in given_up[:3]
            ]
            + notes,
            versions={"kwokfast": VERSION, "Kubernetes": server or "unknown"},
            pods=list(outcome.pods()),
            uncreated=outcome.uncreated,
            nodes=list(outcome.nodes(self._lives)),
        )

    async def _play_out(self) -> tuple[RunOutcome, list[str]]:
        """Pods that come once no other waits count only in a study that is played out."""
        ending = self._ending
        if follows := self._plan.is_played_out and ending.are_waits_over():
            await ending.play_the_pods_out(None)
        if ending.skips and not ending.are_waits_over():
            await self._components.await_a_late_answer()
        await self._note_refusals()
        outcome = RunOutcome(self._observer, self._driver, self._pulls, self._clock.now())
        notes = [] if ending.are_waits_over() else [ending.timeout_note()]
        if not follows:
            await ending.play_the_pods_out(outcome.pod_keys)
        if self._plan.variant.components and outcome.unowned:
            notes.append(
                f"Pods that no workload owns, and that no figure counts: {outcome.unowned:,}."
            )
        if ending.skips and self._components.settle > self._settle:
            longer = format_span(round(self._components.settle))
            notes.append(f"A component was slower than its settle, so {longer} of quiet was taken.")
        return outcome, notes

    def _has_waiting_work(self) -> bool:
        is_waiting = bool(self._observer.pods.unbound) or self._ending.has_queued_jobs()
        return is_waiting and self._ending.skips

    def _is_own_node(self, name: str) -> bool:
        variant = self._plan.variant
        return not variant.components or any(
            it.name == name.rpartition("-")[0] for it in variant.nodes
        )

    def _has_run_time(self, pod: Object) -> bool:
        return self._kubelet.run_time_of(pod) < LONGEST_RUN

    def _on_pod(self, uid: str, pod: Object | None) -> None:
        self._autoscaler.on_pod(uid, pod)
        self._preemptions.on_pod(uid, pod)
        self._gangs.on_pod(uid, pod)

    def _on_node(self, node: SeenNode) -> None:
        self._autoscaler.on_node(node)
        self._orphans.on_node(node)

    async def _note_refusals(self) -> None:
        """Most controllers tell only in an Event why they cannot create a pod."""
        query = {"fieldSelector": "reason=FailedCreate"}
        async for event in list_objects(self._client, "/api/v1/events", query):
            why = event["message"].rpartition("is forbidden: ")[2]
            self._observer.owners.refusals[event["involvedObject"]["uid"]] = why[:300]

    async def _set_up(self) -> None:
        """Have the first nodes Ready and open, without the node controller's 20 a second."""
        nodes = self._observer.nodes
        for participant in self.participants:
            await participant.wait_until_ready()
        await self._driver.prepare()
        first = (group for group in self._plan.variant.nodes if group.at is None)
        names = {f"{group.name}-{index}" for group in first for index in range(group.count)}

        def are_ready() -> bool:
            return len(nodes.ready) >= len(names) and names <= {
                nodes.present[it].name for it in nodes.ready
            }

        opener = asyncio.create_task(self._open_nodes())
        try:
            await self._pacer.run_until(are_ready, self._clock.now() + _LONGEST_SETUP, skips=True)
        finally:
            opener.cancel()
        if not are_ready():
            raise StartupError(
                f"only {len(nodes.ready)} of {len(names)} nodes became Ready; "
                "do the settings leave some of them out?"
            )

    @at_rest
    async def _open_nodes(self) -> None:
        nodes = self._observer.nodes

        async def untaint(uid: str) -> None:
            patch = {"spec": {"taints": nodes.other_taints(uid)}}
            await self._client.call(
                "PATCH", f"/api/v1/nodes/{nodes.present[uid].name}", "nodes", patch
            )

        while True:
            await asyncio.sleep(0.05)
            await for_each(list(nodes.tainted), untaint)

    @at_rest
    async def tell(self, tell: Tell) -> None:
        while True:
            pods, start = self._observer.pods, self._driver.start
            count = len(pods.pods)
            tell(self._clock.now() - start if start else 0.0, count - len(pods.waiting), count)
            await asyncio.sleep(_TELL_SECONDS)

    def _backlog(self) -> float:
        """A limit that the study has set on the kubelet's requests is part of its answer."""
        return 0.0 if self._is_rate_limited else self._kubelet.longest_pod_wait()

    def _mishaps(self) -> list[str]:
        mishaps, fallen = [], self._observer.nodes.fallen
        if faults := self._kubelet.faults:
            mishaps.append(f"kwokfast met {faults} internal errors; please report them")
        if unreadable := self._observer.unreadable:
            mishaps.append(f"{len(unreadable)} objects could not be read:\n{unreadable[0]}")
        if fallen and not self._plan.variant.changes_nodes:
            mishaps.append(f"{len(fallen)} nodes stopped being Ready:\n{min(fallen)}")
        return mishaps
