"""One run: the kubelet, the driver and the observer, on one event loop and one simulated clock."""

import asyncio
import contextlib
from collections.abc import Callable, Mapping

from kwokfast._core import VERSION
from kwokfast.clock import STEADY, WALL, Clocks
from kwokfast.cluster.components import API_SERVER, CONTROLLER_MANAGER, SCHEDULER
from kwokfast.config.load import Config, load_config
from kwokfast.errors import StartupError
from kwokfast.kube.client import Client
from kwokfast.kube.commands import connect, for_each
from kwokfast.kube.pacing import patiently
from kwokfast.kube.reflector import list_objects
from kwokfast.kubelet import Kubelet
from kwokfast.resting import at_rest
from kwokfast.study.design.plan import RunPlan
from kwokfast.study.play.clock import SkippingClock
from kwokfast.study.play.driver import Driver
from kwokfast.study.play.lag import LagMeter
from kwokfast.study.play.observer import Observer
from kwokfast.study.play.outcome import RunOutcome
from kwokfast.study.play.pacer import PATIENCE_SECONDS, Pacer
from kwokfast.study.play.participants import Controllers, KubeletParticipant, Scheduler, Tasks
from kwokfast.study.play.pulls import PullLog
from kwokfast.study.run_record import Run

# Gets the simulated seconds so far, the pods that are Ready and all pods.
Tell = Callable[[float, int, int], None]

_DEFAULT_TIMEOUT = 3600.0  # after the last thing that the study does
_EXTENSION, _LONGEST_EXTENSION = 1800.0, 90 * 86400.0
_TELL_SECONDS = 0.5
_LONGEST_SETUP = 86400.0


def kubelet_config(plan: RunPlan) -> Config:
    """Leases only cost CPU where no node ever fails. A pull must take some time to be counted."""
    given = {} if plan.variant.changes_nodes else {"node_lease_duration_seconds": ["0"]}
    given |= plan.variant.settings | {"seed": [str(plan.seed)]}
    config = load_config(given, {})
    return (
        config
        if config.index.pulls.has_limits
        else load_config(given | {"image_pull_latency": ["1ms"]}, {})
    )


async def play(plan: RunPlan, kubeconfig: str, ports: Mapping[str, int], tell: Tell) -> Run:
    async with contextlib.AsyncExitStack() as stack:
        clients = {
            name: await stack.enter_async_context(
                connect(kubeconfig, master=f"https://127.0.0.1:{ports[name]}")
            )
            for name in (API_SERVER, SCHEDULER, CONTROLLER_MANAGER)
        }
        player = _Player(plan, clients)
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
    def __init__(self, plan: RunPlan, clients: Mapping[str, Client]) -> None:
        self._plan, self._client, config = plan, clients[API_SERVER], kubelet_config(plan)
        self._clock = clock = SkippingClock(WALL)
        self._is_rate_limited = bool(config.settings.kube_api_qps)
        self._pulls = PullLog(clock.now) if config.mode.kubelet_runs_pods else None
        self._kubelet = Kubelet(
            config,
            self._client.credentials,
            clock,
            listener=self._pulls,
            heartbeats=plan.variant.changes_nodes,
        )
        limit = plan.variant.control_plane.scheduler_config.get("clientConnection") or {}
        rate = limit.get("qps", 0), limit.get("burst", 0)
        self._meter = LagMeter(WALL, clock.calendar, clients, rate, self._backlog)
        self._observer = observer = Observer(
            self._client, Clocks(simulated=clock), self._meter.on_verdict
        )
        self._driver = Driver(self._client, clock, plan, observer)
        self.participants = [
            observer,
            self._meter,
            self._driver,
            self._driver.quota,
            KubeletParticipant(self._kubelet, observer),
            Tasks(),
            Controllers(observer),
            Scheduler(clients[SCHEDULER], observer),
        ]
        self._pacer = Pacer(clock, STEADY, self.participants, lambda: observer.changed_at)

    async def play(self) -> Run:
        plan, driver = self._plan, self._driver
        server = await patiently(self._client.server_version)
        await self._set_up()
        began, driver.start = STEADY.now(), self._clock.now()
        async with asyncio.TaskGroup() as group:
            acting = group.create_task(driver.play())
            await asyncio.sleep(0)
            skips = not plan.real_time and not plan.variant.wall_timers
            await self._play_to_the_end(skips)
            acting.cancel()
        end = self._clock.now()
        if self._pulls:
            self._pulls.background_bytes.update(self._kubelet.finish_background_bytes())
        await self._note_refusals()
        outcome = RunOutcome(self._observer, driver, self._pulls, end)
        lags = list(outcome.lags(self._meter, plan))
        too_soon = self._observer.jumps.faults
        given_up = list(self._pacer.given_up.values()) if skips else []
        return Run(
            variant=plan.variant.name,
            seed=plan.seed,
            simulated_seconds=round(end - driver.start, 3),
            wall_seconds=round(STEADY.now() - began, 3),
            lag_seconds=round(max(lag.seconds for lag, _ in lags), 3),
            invalid=[*(reason for _, reason in lags if reason), *self._mishaps(), *too_soon],
            jumped_too_soon=bool(too_soon),
            notes=[
                f"Time went on although {what}, as nothing came of it in {PATIENCE_SECONDS:g} s."
                for what in given_up[:3]
            ]
            + self._timeout_notes(end - driver.start),
            versions={"kwokfast": VERSION, "Kubernetes": server or "unknown"},
            pods=list(outcome.pods()),
            uncreated=list(outcome.uncreated()),
        )

    async def _play_to_the_end(self, skips: bool) -> None:
        variant, start = self._plan.variant, self._driver.start
        deadline = start + (variant.timeout or self._driver.last_step + _DEFAULT_TIMEOUT)
        last = deadline if variant.timeout or variant.open_ended else deadline + _LONGEST_EXTENSION
        await self._pacer.run_until(self._is_over, deadline, skips)
        while not self._is_over() and deadline < last and self._may_move_on():
            deadline += _EXTENSION
            await self._pacer.run_until(self._is_over, deadline, skips)

    async def _note_refusals(self) -> None:
        """Most controllers tell only in an Event why they cannot create a pod."""
        query = {"fieldSelector": "reason=FailedCreate"}
        async for event in list_objects(self._client, "/api/v1/events", query):
            why = event["message"].rpartition("is forbidden: ")[2]
            self._observer.owners.refusals[event["involvedObject"]["uid"]] = why[:300]

    def _may_move_on(self) -> bool:
        """Whether a pod or a pull has yet to end, or a pod has lately got further."""
        lately = self._clock.now() - _EXTENSION
        return self._kubelet.has_transfers or any(
            pod.will_end or max(pod.ready or 0, pod.scheduled or 0) > lately
            for pod in self._observer.pods.pods.values()
        )

    def _timeout_notes(self, seconds: float) -> list[str]:
        variant = self._plan.variant
        if self._is_over():
            return []
        which = "Its timeout" if variant.timeout else "The default timeout"
        when = f"{round(seconds / 60):,} min" if seconds >= 600 else f"{seconds:.0f} s"
        return [f"{which} ended a run of {variant.name} after {when}. What came later is missing."]

    async def _set_up(self) -> None:
        """Have the first nodes Ready and open, without the node controller's 20 a second."""
        nodes = self._observer.nodes
        for participant in self.participants:
            await participant.wait_until_ready()
        await self._driver.prepare()
        count = sum(group.count for group in self._plan.variant.nodes if group.at is None)
        opener = asyncio.create_task(self._open_nodes())
        try:
            await self._pacer.run_until(
                lambda: len(nodes.ready) == count, self._clock.now() + _LONGEST_SETUP, skips=True
            )
        finally:
            opener.cancel()
        if len(nodes.ready) < count:
            raise StartupError(
                f"only {len(nodes.ready)} of {count} nodes became Ready; "
                "do the settings leave some of them out?"
            )

    @at_rest
    async def _open_nodes(self) -> None:
        nodes = self._observer.nodes

        async def untaint(uid: str) -> None:
            patch = {"spec": {"taints": nodes.other_taints(uid)}}
            await self._client.call("PATCH", f"/api/v1/nodes/{nodes.names[uid]}", "nodes", patch)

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

    def _is_over(self) -> bool:
        """More pods can come of a CronJob and the like at any time, until the timeout."""
        observer = self._observer
        if not self._driver.is_done or observer.pods.waiting or self._plan.variant.open_ended:
            return False
        if any(self._driver.quota.held.values()):
            return False
        return len(observer.nodes.ready) == len(observer.nodes.names) and not any(
            observer.owners.uncreated()
        )

    def _backlog(self) -> float:
        """A limit that the study has set on the kubelet's requests is part of its answer."""
        return 0.0 if self._is_rate_limited else self._kubelet.longest_pod_wait()

    def _mishaps(self) -> list[str]:
        mishaps, fallen = [], self._observer.nodes.fallen
        if faults := self._kubelet.faults:
            mishaps.append(f"kwokfast met {faults} internal errors; please report them")
        if unreadable := self._observer.unreadable:
            mishaps.append(f"{len(unreadable)} objects could not be read, such as {unreadable[0]}")
        if fallen and not self._plan.variant.changes_nodes:
            mishaps.append(f"{len(fallen)} nodes stopped being Ready, such as {min(fallen)}")
        return mishaps
