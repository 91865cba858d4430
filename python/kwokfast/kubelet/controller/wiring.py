"""Builds each feature's part, and lists what it is to hear of.

The builders run in the order in which parts hear of a change. See `Handlers`.
"""

import functools
import random
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from kwokfast.clock import Clocks
from kwokfast.config.kinds.behaviour import ImageOverrides
from kwokfast.config.load import Config
from kwokfast.kube.client import Client
from kwokfast.kube.objects.accessors import is_terminal
from kwokfast.kube.objects.types import Object
from kwokfast.kube.reflector import Reflector
from kwokfast.kubelet.controller.dispatch import Dispatcher, Handlers
from kwokfast.kubelet.controller.election import Election
from kwokfast.kubelet.controller.parts import SharedParts
from kwokfast.kubelet.images.download_tracker import DownloadListener, DownloadTracker
from kwokfast.kubelet.images.ended_pull import EndedPull
from kwokfast.kubelet.images.gc import run_garbage_collection
from kwokfast.kubelet.images.pull_tracker import PullListener, PullTracker
from kwokfast.kubelet.nodes.evictions import Evictions
from kwokfast.kubelet.nodes.leases import Leases
from kwokfast.kubelet.nodes.silence import SilentNodes
from kwokfast.kubelet.nodes.status import NodeStatus
from kwokfast.kubelet.pods.explain.explainer import Explainer
from kwokfast.kubelet.pods.node_view import PodDependencies
from kwokfast.kubelet.pods.relist import PodRelister
from kwokfast.kubelet.pods.runner import PodRunner
from kwokfast.kubelet.pods.static_pods import StaticPods
from kwokfast.kubelet.rules.spec.usage import SimulatedUsage, UsageSource
from kwokfast.kubelet.stages.assign import StageAssigner
from kwokfast.kubelet.stages.kinds import NodeStages, PodStages
from kwokfast.kubelet.stages.runner import StageContext
from kwokfast.kubelet.stages.steps import StageExecutor
from kwokfast.kubelet.state.admissions import Admissions
from kwokfast.kubelet.state.node_table import TrackedNode
from kwokfast.kubelet.state.pod_table import TrackedPod
from kwokfast.kubelet.state.setup_pods import SetupPods
from kwokfast.kubelet.state.usage_meter import CoresOf
from kwokfast.kubelet.state.waiters import WaitingPods
from kwokfast.kubelet.storage.mounts import Mounts
from kwokfast.kubelet.storage.provisioner import Provisioner
from kwokfast.kubelet.storage.references import References

if TYPE_CHECKING:
    from kwokfast.kubelet.server.routes import KubeletApi

Task = Callable[[], Coroutine[Any, Any, None]]


class TransferListener(PullListener, DownloadListener, Protocol):
    """Hears of every pull and every download."""


@dataclass(frozen=True, kw_only=True)
class Parts:
    """What `main` runs, and what metrics and the progress line read."""

    shared: SharedParts
    dispatcher: Dispatcher
    node_status: NodeStatus
    server: "KubeletApi | None"
    node_reflector: Reflector
    pod_reflector: Reflector
    once_nodes_synced: list[Task]
    once_pods_synced: list[Task]


def wire(
    config: Config,
    client: Client,
    clocks: Clocks,
    identity: str,
    listener: TransferListener | None = None,
    *,
    heartbeats: bool = True,
    cores_of: CoresOf | None = None,
) -> Parts:
    """`identity` names this process, among others that serve the same nodes."""
    shared, on = SharedParts(config, client, clocks, heartbeats=heartbeats), Handlers()
    server = _server(shared, cores_of)
    relister = PodRelister(client, shared.status_pool, shared.store, shared.notify)
    usage = SimulatedUsage(config.usage, config.settings.usage_fraction, config.settings.seed)

    leases = _add_leases(shared, on, identity)
    _add_pod_tables(shared, on)
    admissions = _add_admissions(shared, on)
    mounts = _add_mounts(shared, on)
    pulls = _add_pulls(shared, on, listener)
    _add_evictions(shared, on, usage, relister)
    stage_context = _stage_context(shared)
    node_status, node_stages = _add_node_writers(shared, on, stage_context, mounts)
    on.node_changed.append(lambda node, _resource, _body: relister.on_node(node))
    on.store_changed.append(relister.settle_doubts)
    _add_silent_nodes(shared, on)
    runner = references = None
    if mounts:
        references = References(
            client, shared.retrier, shared.waiters, reads_keys=config.settings.wait_for_config_keys
        )
        dependencies = PodDependencies(
            images=shared.store,
            pod_ips=shared.pod_ips,
            capacity=shared.capacity,
            mounts=mounts,
            server_fields=shared.server_fields,
            admissions=admissions,
            pulls=pulls,
            downloads=_add_downloads(shared, on, listener),
            pressures=shared.pressures,
            references=references,
            image_overrides=ImageOverrides(config.index.overrides, config.index.stores),
            usage=usage,
            notify=shared.notify,
        )
        runner = _add_pod_runner(shared, on, dependencies, server)
        _add_explainer(shared, on, dependencies)
    pod_stages = _add_pod_stages(shared, on, stage_context)
    static_pods = _add_static_pods(shared, on)
    if server:
        _add_server(server, on)

    assigner = StageAssigner(config, client, shared.retrier, stage_context, node_stages, pod_stages)
    running = (assigner, shared.events, static_pods, mounts, references, leases, server)
    running_apart = (_provisioner(shared), _election(shared, identity))
    dispatcher = Dispatcher(shared, on, runner)
    node_sink = dispatcher.sink("nodes", on.before_node_list, [])
    pod_sink = dispatcher.sink("pods", on.before_pod_list, on.after_pod_list)
    return Parts(
        shared=shared,
        dispatcher=dispatcher,
        node_status=node_status,
        server=server,
        node_reflector=Reflector(client, "/api/v1/nodes", node_sink),
        pod_reflector=Reflector(
            client, "/api/v1/pods", pod_sink, {"fieldSelector": "spec.nodeName!="}
        ),
        once_nodes_synced=[part.run for part in (*running, *running_apart) if part],
        once_pods_synced=[shared.status_pool.run, _garbage_collection(shared)],
    )


def _add_leases(shared: SharedParts, on: Handlers, identity: str) -> Leases | None:
    if not shared.needs_leases:
        return None
    leases = Leases(
        shared.settings,
        shared.mode.lease_seconds,
        shared.client,
        shared.lease_pool,
        shared.clocks,
        shared.nodes,
        shared.stats,
        identity,
        shared.changed_holds.add,
    )
    on.node_changed.append(lambda node, _resource, _body: leases.on_node(node))
    return leases


def _add_pod_tables(shared: SharedParts, on: Handlers) -> None:
    capacity, pod_ips, store = shared.capacity, shared.pod_ips, shared.store

    def on_pod(_key: int, record: TrackedPod, pod: Object, _body: bytes) -> None:
        capacity.update(record, pod)
        pod_ips.update(record, pod)

    def on_pod_gone(key: int, record: TrackedPod) -> None:
        pod_ips.remove(record)
        capacity.remove(record)
        shared.events.forget(key)

    def take_foreign_pod_ips() -> None:
        for row in store.take_foreign_pod_ips():
            shared.retrier.apply("another shard's Pod", row[0], pod_ips.on_other_shards_pod, *row)

    on.pod_changed.append(on_pod)
    on.pod_gone.append(on_pod_gone)
    if shared.settings.shard_count > 1 and not shared.mode.images_only:
        store.watch_foreign_pod_ips(pod_ips.divided_ranges())
        on.store_changed.append(take_foreign_pod_ips)


def _add_admissions(shared: SharedParts, on: Handlers) -> Admissions | None:
    if not shared.settings.admit_pods:
        return None
    admissions = Admissions()
    on.node_changed.append(lambda node, resource, _body: admissions.on_node(node, resource))
    on.pod_changed.append(lambda key, record, pod, _body: admissions.update(key, record, pod))
    on.pod_gone.append(lambda key, _record: admissions.remove(key))
    return admissions


def _add_mounts(shared: SharedParts, on: Handlers) -> Mounts | None:
    if not shared.mode.kubelet_runs_pods:
        return None
    mounts = Mounts(shared.client, shared.retrier, shared.woken_pods.add, shared.woken_nodes.add)

    def on_pod(key: int, record: TrackedPod, pod: Object, _body: bytes) -> None:
        if "volumes" in pod["spec"]:
            mounts.update(key, record.node, pod)

    on.pod_changed.append(on_pod)
    on.pod_gone.append(lambda key, _record: mounts.remove(key))
    return mounts


def _add_pulls(
    shared: SharedParts, on: Handlers, listener: PullListener | None
) -> PullTracker | None:
    if not shared.config.index.pulls.has_deadlines:
        return None
    store, evicts = shared.store, shared.settings.enable_eviction
    pulls = PullTracker(
        store,
        shared.clock,
        shared.stats,
        shared.kubelet_events,
        shared.woken_pods.add,
        shared.notify,
        listener,
    )

    def on_pod(key: int, record: TrackedPod, pod: Object, _body: bytes) -> None:
        # An ended pod's images may have been reclaimed since.
        if record.node.uid and not (evicts and is_terminal(pod)) and not store.is_in_doubt(key):
            pulls.restore(pod)

    def take_ended() -> None:
        for ended in map(EndedPull._make, store.take_ended()):
            shared.retrier.apply("a pull", ("pull", ended.number), pulls.on_ended, ended)
        pulls.set_alarm()

    if listener:
        store.track_background_bytes()
    if shared.mode.kubelet_runs_pods:
        on.pod_changed.append(on_pod)
    on.store_changed.append(take_ended)
    return pulls


def _add_downloads(
    shared: SharedParts, on: Handlers, listener: DownloadListener | None
) -> DownloadTracker:
    store, wake_pod, wake_node = shared.store, shared.woken_pods.add, shared.woken_nodes.add
    downloads = DownloadTracker(store, shared.clock, wake_pod, wake_node, shared.notify, listener)

    def restore_cache(node: TrackedNode, _resource: Object | None, _body: bytes) -> None:
        if names := node.facts.cached_downloads:
            for name in names.split(","):
                store.place_download(node.name, name)

    on.node_changed.append(restore_cache)
    on.store_changed.append(downloads.take_ended)
    return downloads


def _add_evictions(
    shared: SharedParts, on: Handlers, usage: UsageSource, relister: PodRelister
) -> None:
    if not shared.settings.enable_eviction:
        return
    evictions = Evictions(
        shared.settings,
        shared.store,
        shared.clock,
        usage,
        shared.pressures,
        shared.kubelet_events,
        shared.woken_nodes.add,
        relister.reread,
        shared.scope.has_pod if shared.scope else None,
    )
    on.node_changed.append(lambda node, _resource, _body: evictions.on_node(node))
    on.pod_changed.append(lambda key, record, pod, _body: evictions.on_pod(key, record.node, pod))
    on.pod_gone.append(lambda key, record: evictions.on_pod(key, record.node, None))
    on.images_changed.append(evictions.on_images)


def _stage_context(shared: SharedParts) -> StageContext:
    settings, clock = shared.settings, shared.clock
    seed = random.getrandbits(63) if settings.seed is None else settings.seed
    executor = StageExecutor(
        settings, shared.client, shared.store, shared.nodes, shared.events, clock
    )
    is_live = shared.mode.watches_stages
    return StageContext(settings, shared.status_pool, clock, executor, seed, is_live, shared.scope)


def _add_node_writers(
    shared: SharedParts, on: Handlers, context: StageContext, mounts: Mounts | None
) -> tuple[NodeStatus, NodeStages | None]:
    stages = None
    if shared.mode.stages_run_nodes:
        stages = NodeStages(context, shared.store, shared.nodes, shared.woken_nodes.add)
    setup_pods = SetupPods(shared.node_rules.lives, shared.woken_nodes.add)
    if shared.config.index.has_setup:
        on.pod_changed.append(lambda key, it, pod, _body: setup_pods.on_pod(key, it.node.name, pod))
        on.pod_gone.append(lambda key, record: setup_pods.on_pod(key, record.node.name, None))
    status = NodeStatus(
        shared.settings,
        shared.client,
        shared.status_pool,
        shared.clock,
        shared.store,
        shared.nodes,
        shared.pressures,
        setup_pods,
        shared.node_rules if shared.mode.kubelet_runs_nodes else None,
        mounts,
        shared.kubelet_events,
        stages.is_about_to_begin if stages else lambda _: False,
    )
    on.node_changed.append(status.on_node)
    on.node_woken.append(status.wake)
    if shared.settings.sync_node_images:
        on.images_changed.append(status.on_images)
    if stages:
        on.node_changed.append(stages.on_node)
        on.before_node_list.append(stages.before_relist)
    return status, stages


def _add_silent_nodes(shared: SharedParts, on: Handlers) -> None:
    if grace := shared.settings.mark_silent_nodes_after:
        silent = SilentNodes(grace, shared.client, shared.status_pool, shared.clock)
        on.node_changed.append(lambda node, resource, _body: silent.on_node(node, resource))


def _add_pod_runner(
    shared: SharedParts, on: Handlers, dependencies: PodDependencies, server: "KubeletApi | None"
) -> PodRunner:
    runner = PodRunner(
        shared.settings,
        shared.client,
        shared.status_pool,
        shared.clock,
        shared.pods,
        shared.waiters,
        dependencies,
        shared.events,
        server.follows_pods if server else lambda: False,
        shared.scope.has_pod if shared.scope else None,
    )
    on.node_changed.append(lambda node, _resource, _body: runner.on_node(node))
    on.pod_changed.append(runner.on_pod)
    on.pod_gone.append(runner.on_pod_gone)
    on.pod_woken.append(runner.wake)
    on.before_pod_list.append(runner.before_relist)
    on.after_pod_list.append(runner.after_list)
    return runner


def _add_explainer(shared: SharedParts, on: Handlers, dependencies: PodDependencies) -> None:
    explainer = Explainer(
        shared.settings, shared.client, shared.status_pool, shared.clock, dependencies
    )
    on.node_changed.append(lambda node, _resource, _body: explainer.on_node(node))
    on.pod_changed.append(lambda key, record, pod, _body: explainer.on_pod(key, record, pod))
    on.pod_gone.append(lambda key, record: explainer.on_pod(key, record, None))


def _add_pod_stages(shared: SharedParts, on: Handlers, context: StageContext) -> PodStages | None:
    if not shared.mode.stages_run_pods:
        return None
    waiters = WaitingPods(shared.woken_pods.add)
    stages = PodStages(context, shared.store, shared.pods, shared.pod_ips, waiters)
    on.node_changed.append(lambda node, _resource, _body: stages.on_node(node))
    on.pod_changed.append(stages.on_pod)
    on.pod_gone.append(stages.on_pod_gone)
    on.pod_woken.append(stages.wake)
    on.before_pod_list.append(stages.before_relist)
    return stages


def _add_static_pods(shared: SharedParts, on: Handlers) -> StaticPods | None:
    if not (path := shared.settings.pod_manifest_path):
        return None
    period = shared.settings.file_check_frequency
    static_pods = StaticPods(path, period, shared.client, shared.status_pool, shared.clock)
    on.node_changed.append(lambda node, _resource, _body: static_pods.on_node(node))
    on.pod_changed.append(lambda key, _record, pod, _body: static_pods.on_pod(key, pod))
    on.pod_gone.append(lambda key, _record: static_pods.on_pod(key, None))
    on.after_pod_list.append(static_pods.review_all)
    return static_pods


def _server(shared: SharedParts, cores_of: CoresOf | None) -> "KubeletApi | None":
    if not shared.mode.serves_kubelet_port:
        return None
    # The web framework is large, so it is loaded only when it is needed.
    from kwokfast.kubelet.server.lookup import ObjectLookup
    from kwokfast.kubelet.server.routes import KubeletApi

    lookup = ObjectLookup(shared.client, shared.clock, shared.nodes, shared.pods, shared.synced)
    return KubeletApi(shared.config, lookup, shared.retrier, shared.store.disk_usage, cores_of)


def _add_server(server: "KubeletApi", on: Handlers) -> None:
    on.node_changed.append(lambda node, _resource, _body: server.on_node(node))
    on.pod_changed.append(lambda key, _record, pod, _body: server.on_pod(key, pod))
    on.pod_gone.append(lambda key, _record: server.on_pod(key, None))


def _provisioner(shared: SharedParts) -> Provisioner | None:
    if shared.settings.provision_volumes and shared.settings.shard_index == 0:
        return Provisioner(shared.client, shared.status_pool, shared.retrier)
    return None


def _election(shared: SharedParts, identity: str) -> Election | None:
    settings = shared.settings
    if (settings.leader_elect or settings.shard_count > 1) and not settings.dry_run:
        return Election(settings, shared.client, shared.clocks, identity)
    return None


def _garbage_collection(shared: SharedParts) -> Task:
    return functools.partial(
        run_garbage_collection,
        shared.settings.image_gc_period,
        shared.store,
        shared.clock,
        shared.nodes,
        shared.kubelet_events,
        shared.notify,
    )
