"""Builds the controller's parts. Each is whole once it is made, and takes only what it uses."""

import asyncio
import functools
import random
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from kwokfast._core import Store
from kwokfast.clock import Clocks
from kwokfast.config.kinds.behaviour import ImageOverrides
from kwokfast.config.kinds.stages import NODE, POD
from kwokfast.config.load import Config
from kwokfast.config.settings import Settings
from kwokfast.kube.client import Client
from kwokfast.kube.reflector import Reflector
from kwokfast.kubelet.controller.dispatch import Dispatcher
from kwokfast.kubelet.controller.election import Election
from kwokfast.kubelet.images.gc import run_garbage_collection
from kwokfast.kubelet.images.pull_tracker import PullListener, PullTracker
from kwokfast.kubelet.nodes.evictions import Evictions
from kwokfast.kubelet.nodes.leases import Leases
from kwokfast.kubelet.nodes.status import NodeStatus
from kwokfast.kubelet.pods.fast_path.shapes import Shapes
from kwokfast.kubelet.pods.node_view import PodDependencies
from kwokfast.kubelet.pods.relist import PodRelister
from kwokfast.kubelet.pods.runner import PodRunner
from kwokfast.kubelet.pods.static_pods import StaticPods
from kwokfast.kubelet.rules.node.status import NodeRules
from kwokfast.kubelet.rules.server_fields import ServerFields
from kwokfast.kubelet.rules.spec.usage import SimulatedUsage, warn_of_usage
from kwokfast.kubelet.stages.assign import StageAssigner
from kwokfast.kubelet.stages.kinds import NodeStages, PodStages
from kwokfast.kubelet.stages.runner import StageContext
from kwokfast.kubelet.stages.scope import StageScope
from kwokfast.kubelet.stages.steps import StageExecutor
from kwokfast.kubelet.state.admissions import Admissions
from kwokfast.kubelet.state.capacity import Capacity
from kwokfast.kubelet.state.dirty_set import DirtySet
from kwokfast.kubelet.state.node_table import NodeTable, TrackedNode
from kwokfast.kubelet.state.pod_ips import PodIps
from kwokfast.kubelet.state.pod_table import PodTable
from kwokfast.kubelet.state.pressures import Pressures
from kwokfast.kubelet.state.waiters import WaitingPods
from kwokfast.kubelet.storage.mounts import Mounts
from kwokfast.kubelet.storage.provisioner import Provisioner
from kwokfast.kubelet.storage.references import References
from kwokfast.kubelet.work.events import EventRecorder
from kwokfast.kubelet.work.pool import WorkerPool
from kwokfast.kubelet.work.retrier import HandlerRetrier
from kwokfast.kubelet.work.stats import Stats

if TYPE_CHECKING:
    from kwokfast.kubelet.server.routes import KubeletApi

Task = Callable[[], Coroutine[Any, Any, None]]

_STATUS_WORKERS = 32
# Busy workers share the CPU evenly, so when it is short, leases get two turns in three.
_LEASE_WORKERS = 64


@dataclass(frozen=True, kw_only=True)
class Parts:
    """What `main` runs, and what metrics and the progress line read."""

    settings: Settings
    clocks: Clocks
    client: Client
    store: Store
    stats: Stats
    node_rules: NodeRules
    server_fields: ServerFields
    dispatcher: Dispatcher
    status_pool: WorkerPool
    lease_pool: WorkerPool
    node_reflector: Reflector
    pod_reflector: Reflector
    once_nodes_synced: list[Task]
    once_pods_synced: list[Task]
    synced: asyncio.Event


def wire(
    config: Config,
    client: Client,
    clocks: Clocks,
    identity: str,
    pull_listener: PullListener | None = None,
    *,
    heartbeats: bool = True,
) -> Parts:
    """`identity` names this process, among others that serve the same nodes."""
    settings, simulated, steady = config.settings, clocks.simulated, clocks.steady
    store, stats, synced, notified = _store(config), Stats(), asyncio.Event(), asyncio.Event()
    notify, retrier = notified.set, HandlerRetrier(stats, steady)
    woken_pods, woken_nodes = DirtySet[int](notify), DirtySet[str](notify)
    changed_holds = DirtySet[TrackedNode](notify)
    pool = WorkerPool(
        _STATUS_WORKERS, stats, steady, client.fence, client.limiter, client.pipelining
    )
    lease_pool = WorkerPool(_LEASE_WORKERS, stats, steady, client.fence, None, client.pipelining)
    events = EventRecorder(client, pool, stats, clocks, settings.event_qps)
    kubelet_events = events if settings.enable_events and not settings.images_only else None

    lease_seconds = 0 if settings.images_only else settings.node_lease_duration_seconds
    needs_lease = bool(lease_seconds) or settings.manage_all_nodes
    scope = StageScope(simulated, config.stages) if config.shares_objects else None
    server_fields, waiters = ServerFields(), WaitingPods(woken_pods.add)
    is_staged_node = scope.has_node if scope else None
    node_rules = NodeRules(settings, is_staged_node, server_fields, simulated.calendar, heartbeats)
    nodes = NodeTable(
        node_rules, needs_lease=needs_lease, keeps_resources=config.eviction_reads_nodes
    )
    pods = PodTable(nodes, stats.pod_start)
    capacity, pod_ips = (
        Capacity(waiters),
        PodIps(settings, waiters, runs_on=not config.kubelet_runs(POD)),
    )
    if settings.shard_count > 1 and not settings.images_only:
        store.watch_foreign_pod_ips(pod_ips.divided_ranges())
    admissions = Admissions() if settings.admit_pods else None
    pulls = None
    if config.index.pulls.has_deadlines:
        pulls = PullTracker(
            store, simulated, stats, kubelet_events, woken_pods.add, notify, pull_listener
        )

    server = None
    if settings.serves_kubelet:
        server = _server(config, client, clocks, retrier, store, nodes, pods, synced)
    seed = random.getrandbits(63) if settings.seed is None else settings.seed
    executor = StageExecutor(settings, client, store, nodes, events, simulated)
    stage_context = StageContext(
        settings, pool, simulated, executor, seed, config.live_stages, scope
    )
    node_stages = (
        NodeStages(stage_context, store, nodes, woken_nodes.add)
        if config.stage_driven(NODE)
        else None
    )
    pressures, relister = Pressures(), PodRelister(client, pool, store, notify)
    pod_runner = pod_stages = mounts = references = evictions = None
    if config.stage_driven(POD):
        pod_stages = PodStages(stage_context, store, pods, pod_ips, WaitingPods(woken_pods.add))
    if config.kubelet_runs(POD):
        mounts = Mounts(client, retrier, woken_pods.add, woken_nodes.add)
        references = References(client, retrier, waiters)
        usage = SimulatedUsage(config.usage, settings.usage_fraction, settings.seed, warn_of_usage)
        dependencies = PodDependencies(
            *(store, pod_ips, capacity, mounts, server_fields, admissions, pulls, pressures),
            *(
                references,
                ImageOverrides(config.index.overrides),
                usage,
                simulated.calendar,
                notify,
            ),
        )
        followed = server.follows_pods if server else lambda: False
        is_staged = scope.has_pod if scope else None
        pod_runner = PodRunner(
            settings,
            client,
            pool,
            simulated,
            pods,
            waiters,
            dependencies,
            events,
            followed,
            is_staged,
        )
        if settings.enable_eviction:
            evictions = Evictions(
                *(settings, store, simulated, usage, pressures, kubelet_events),
                *(woken_nodes.add, relister.reread, is_staged),
            )
    own_rules = node_rules if config.kubelet_runs(NODE) and not settings.images_only else None
    node_status = NodeStatus(
        settings,
        client,
        pool,
        simulated,
        store,
        nodes,
        pressures,
        own_rules,
        mounts,
        kubelet_events,
        node_stages.is_about_to_begin if node_stages else lambda _: False,
    )

    leases = static_pods = provisioner = election = None
    if needs_lease:
        leases = Leases(
            settings, client, lease_pool, clocks, nodes, stats, identity, changed_holds.add
        )
    if path := settings.pod_manifest_path:
        static_pods = StaticPods(path, settings.file_check_frequency, client, pool, simulated)
    if settings.provision_volumes and settings.shard_index == 0:
        provisioner = Provisioner(client, pool, retrier)
    if (settings.leader_elect or settings.shard_count > 1) and not settings.dry_run:
        election = Election(settings, client, clocks, identity)

    dispatcher = Dispatcher(
        store=store,
        clock=simulated,
        retrier=retrier,
        notified=notified,
        woken_pods=woken_pods,
        woken_nodes=woken_nodes,
        changed_holds=changed_holds,
        sharded=settings.shard_count > 1,
        syncs_images=settings.sync_node_images,
        restores_images=config.index.on_request,
        nodes=nodes,
        pods=pods,
        capacity=capacity,
        pod_ips=pod_ips,
        events=events,
        admissions=admissions,
        mounts=mounts,
        pulls=pulls,
        leases=leases,
        node_status=node_status,
        node_stages=node_stages,
        relister=relister,
        shapes=Shapes(settings),
        evictions=evictions,
        pod_runner=pod_runner,
        pod_stages=pod_stages,
        static_pods=static_pods,
        server=server,
    )
    assigner = StageAssigner(config, client, retrier, stage_context, node_stages, pod_stages)
    running = (assigner, static_pods, mounts, references, provisioner, leases, election, server)
    once_pods_synced: list[Task] = [
        pool.run,
        functools.partial(
            run_garbage_collection,
            settings.image_gc_period,
            store,
            simulated,
            nodes,
            kubelet_events,
            notify,
        ),
    ]
    bound = {"fieldSelector": "spec.nodeName!="}
    return Parts(
        settings=settings,
        clocks=clocks,
        client=client,
        store=store,
        stats=stats,
        node_rules=node_rules,
        server_fields=server_fields,
        dispatcher=dispatcher,
        status_pool=pool,
        lease_pool=lease_pool,
        node_reflector=Reflector(client, "/api/v1/nodes", dispatcher.sink("nodes")),
        pod_reflector=Reflector(client, "/api/v1/pods", dispatcher.sink("pods"), bound),
        once_nodes_synced=[part.run for part in running if part],
        once_pods_synced=once_pods_synced,
        synced=synced,
    )


def _store(config: Config) -> Store:
    settings = config.settings
    whole = settings.admit_pods or (settings.disregards_any and not settings.images_only)
    whole_nodes = whole or config.stage_driven(NODE) or config.eviction_reads_nodes
    whole_pods = whole or config.stage_driven(POD) or config.has_usage_rules
    whole_pods = whole_pods or settings.reads_whole_pods
    readers = (stage.reads_managed_fields for stage in config.stages)
    full = "whole" if config.live_stages or config.has_usage_rules or any(readers) else "unmanaged"
    by_image = config.index.pulls.has_deadlines or config.index.overrides
    slim = "split" if Shapes.can_serve(settings) and not by_image else "slim"
    return Store(
        config.index,
        settings.selection,
        nodes=full if whole_nodes else "slim",
        pods=full if whole_pods else "nothing" if settings.images_only else slim,
        sync_images=settings.sync_node_images,
        shard=(settings.shard_index, settings.shard_count),
    )


def _server(
    config: Config,
    client: Client,
    clocks: Clocks,
    retrier: HandlerRetrier,
    store: Store,
    nodes: NodeTable,
    pods: PodTable,
    synced: asyncio.Event,
) -> "KubeletApi":
    # The web framework is large, so it is loaded only when it is needed.
    from kwokfast.kubelet.server.lookup import ObjectLookup
    from kwokfast.kubelet.server.routes import KubeletApi

    lookup = ObjectLookup(client, clocks.simulated, nodes, pods, synced)
    return KubeletApi(config, lookup, retrier, store.disk_usage)
