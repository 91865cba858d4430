"""One contender's run on the real control plane."""

import asyncio
import contextlib
import itertools
import statistics
import subprocess
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, field

import uvloop

import kwokfast
from benches.contenders import Contender
from benches.control_plane import PODS, ControlPlane, writes
from benches.measure import Figures, WrongResult, check, cpu_seconds, memory_mib
from benches.observer import Observer
from kwokfast.cluster.processes import log_tail
from kwokfast.kube.client import Client
from kwokfast.kube.commands import connect
from kwokfast.kube.counting import count_objects
from kwokfast.kube.reflector import list_objects
from kwokfast.timestamps import parse_stamp

_LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"
_EVENTS = "/api/v1/events"
_STALL_SECONDS = 90
REALISTIC = "kwokfast, realistic"


@dataclass
class Race:
    plane: ControlPlane
    contender: Contender
    cluster: kwokfast.Cluster
    client: Client
    observer: Observer
    stack: contextlib.ExitStack
    figures: Figures = field(default_factory=dict)
    process: subprocess.Popen[bytes] | None = None

    def start(self, lease_seconds: int) -> None:
        self.process = self.stack.enter_context(
            self.contender.running(self.cluster.kubeconfig, lease_seconds)
        )

    async def until(self, done: Callable[[], object]) -> None:
        progress, moved_at = self.observer.progress, time.monotonic()
        while not done():
            if self.observer.progress != progress:
                progress, moved_at = self.observer.progress, time.monotonic()
            ended = self.process and self.process.poll() is not None
            if ended or time.monotonic() - moved_at > _STALL_SECONDS:
                state = "{} good nodes, {} ready pods and {} deleted".format(*progress)
                raise WrongResult(f"{self.contender.name} stopped at {state}:\n{self.log()}")
            await asyncio.sleep(0.05)

    def log(self) -> str:
        return log_tail(self.cluster.kubeconfig.parent / "contender.log")

    @contextlib.asynccontextmanager
    async def measured(self) -> AsyncIterator[None]:
        server = [self.cluster.pids[name] for name in ("etcd", "kube-apiserver")]
        writes_before = await writes(self.client)
        own_before = cpu_seconds([self.process.pid] if self.process else [])
        server_before, started = cpu_seconds(server), time.monotonic()
        yield
        assert self.process
        self.figures |= {
            "wall time, s": time.monotonic() - started,
            "CPU, s": cpu_seconds([self.process.pid]) - own_before,
            "peak memory, MiB": memory_mib(self.process.pid),
            "API server and etcd CPU, s": cpu_seconds(server) - server_before,
        }
        self.figures |= sorted((await writes(self.client) - writes_before).items())


def run(
    plane: ControlPlane,
    contender: Contender,
    workload: Callable[[Race], Awaitable[None]],
    *,
    is_whole: bool = False,
) -> Figures:
    async def race(cluster: kwokfast.Cluster) -> Figures:
        observer = Observer(plane, contender)
        async with connect(str(cluster.kubeconfig)) as client, observer.watching(client):
            with contextlib.ExitStack() as stack:
                current = Race(plane, contender, cluster, client, observer, stack)
                await workload(current)
        check(not observer.went_unready, f"{len(observer.went_unready)} nodes went NotReady")
        if duplicates := len(observer.running) - len(set(observer.running.values())):
            # The peer is held to finishing the work, not to our standards.
            check(contender.name == "kwok", f"{duplicates} pods share an IP")
            current.figures["pods that share an IP"] = duplicates
        return current.figures

    with plane.restored(is_whole=is_whole) as cluster:
        return uvloop.run(race(cluster))


async def cold_start(race: Race) -> None:
    """Leases are stretched to 400 s, or renewing them would take the control plane's two cores."""
    async with race.measured():
        race.start(lease_seconds=400)
        await race.until(lambda: race.observer.converged)


async def cold_start_with_events(race: Race) -> None:
    """Events go last, so the run lasts until the contender has nothing left to do."""
    # A node is Ready, and each container is Pulled, Created and Started, and perhaps Pulling.
    due, earlier = race.plane.nodes + 6 * race.plane.pods, await count_objects(race.client, _EVENTS)
    async with race.measured():
        race.start(lease_seconds=400)
        await race.until(lambda: race.observer.converged)
        if race.contender.name != "kwok":
            await _await_last_event(race.client, earlier + due)
    if race.contender.name != "kwok":
        sent = await count_objects(race.client, _EVENTS) - earlier
        check(sent == due or (race.contender.name == REALISTIC and sent > due), f"{sent} Events")
        started = list_objects(race.client, _EVENTS, {"fieldSelector": "reason=Started"})
        count = len([None async for _ in started])
        check(count == 2 * race.plane.pods, f"only {count} containers have a Started Event")


async def _await_last_event(client: Client, due: int) -> None:
    """A second with no new Event is the end only once those that are `due` are there."""
    count, moved_at = await count_objects(client, _EVENTS), time.monotonic()
    while time.monotonic() - moved_at < _STALL_SECONDS:
        await asyncio.sleep(1)
        before, count = count, await count_objects(client, _EVENTS)
        if count != before:
            moved_at = time.monotonic()
        elif count >= due:
            return


async def cold_start_and_restart(race: Race) -> None:
    await cold_start(race)
    check(race.figures["writes: PATCH nodes/status"] == race.plane.nodes, "not one write per node")
    if "typed" not in race.contender.name:
        race.stack.close()
        race.process = None
        before = await writes(race.client)
        with kwokfast.Controller(race.cluster.kubeconfig, "--images-only") as controller:
            await race.until(lambda: any(record.get("queued") == 0 for record in controller.logs()))
        since = await writes(race.client) - before
        del since["writes: PUT leases"]  # the API server renews one of its own
        race.figures["writes after a restart"] = since.total()
        check(not race.figures["writes after a restart"], "a restart wrote to a converged cluster")


async def idle(race: Race, lease_seconds: int) -> None:
    """One lease duration, after start-up has passed. A late renewal is 25 % overdue."""
    renewals: defaultdict[str, set[float]] = defaultdict(set)
    race.start(lease_seconds)
    await race.until(lambda: race.observer.converged)
    await asyncio.sleep(lease_seconds / 2)
    async with race.measured():
        started = time.monotonic()
        for sample in range(1, 9):
            await asyncio.sleep(started + sample * lease_seconds / 8 - time.monotonic())
            async for lease in list_objects(race.client, _LEASES):
                renewals[lease["metadata"]["name"]].add(parse_stamp(lease["spec"]["renewTime"]))
    check(len(renewals) == race.plane.nodes, "some nodes have no lease")
    check(all(len(times) > 1 for times in renewals.values()), "some leases were never renewed")
    gaps = [b - a for times in renewals.values() for a, b in itertools.pairwise(sorted(times))]
    race.figures["longest gap between renewals, s"] = max(gaps)
    race.figures["late renewals"] = sum(gap > 1.25 * lease_seconds / 4 for gap in gaps)


async def churn(race: Race, rate: int, seconds: int) -> None:
    """Each pod is created bound, and deleted gracefully a second after it runs."""
    observer, total = race.observer, rate * seconds

    async def life(number: int) -> None:
        await race.plane.create_pod(race.client, number)
        while f"pod-{number}" not in observer.running:
            await asyncio.sleep(0.25)
        await asyncio.sleep(1)
        await race.client.call("DELETE", f"{PODS}/pod-{number}", "pods")

    race.start(lease_seconds=400)
    await race.until(lambda: observer.converged)
    async with race.measured(), asyncio.TaskGroup() as group:
        started = time.monotonic()
        for number in range(total):
            await asyncio.sleep(started + number / rate - time.monotonic())
            group.create_task(life(number))
        await race.until(lambda: observer.deleted == total)
    check(len(observer.start_latencies) == total, "some pods never ran")
    percentiles = statistics.quantiles(observer.start_latencies, n=100)
    race.figures |= {f"bound to Running p{p}, ms": percentiles[p - 1] * 1000 for p in (50, 99)}
