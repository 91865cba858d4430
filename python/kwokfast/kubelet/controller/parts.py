"""The parts that every feature builds on. Each is whole once it is made."""

import asyncio

from kwokfast._core import Store
from kwokfast.clock import Clocks
from kwokfast.config.features import enabled_features
from kwokfast.config.load import Config
from kwokfast.kube.client import Client
from kwokfast.kubelet.rules.node.status import NodeRules
from kwokfast.kubelet.rules.server_fields import ServerFields
from kwokfast.kubelet.stages.scope import StageScope
from kwokfast.kubelet.state.capacity import Capacity
from kwokfast.kubelet.state.dirty_set import DirtySet
from kwokfast.kubelet.state.node_table import NodeTable, TrackedNode
from kwokfast.kubelet.state.pod_ips import PodIps
from kwokfast.kubelet.state.pod_table import PodTable
from kwokfast.kubelet.state.pressures import Pressures
from kwokfast.kubelet.state.waiters import WaitingPods
from kwokfast.kubelet.work.events import EventRecorder
from kwokfast.kubelet.work.pool import WorkerPool
from kwokfast.kubelet.work.retrier import HandlerRetrier
from kwokfast.kubelet.work.stats import Stats

_STATUS_WORKERS = 32
# Busy workers share the CPU evenly, so when it is short, leases get two turns in three.
_LEASE_WORKERS = 64


class SharedParts:
    def __init__(self, config: Config, client: Client, clocks: Clocks, *, heartbeats: bool) -> None:
        settings, mode, steady = config.settings, config.mode, clocks.steady
        self.config, self.settings, self.mode = config, settings, mode
        self.client, self.clocks, self.clock = client, clocks, clocks.date
        node_detail, pod_detail = _details(config)
        self.store = Store(
            config.index,
            settings.selection,
            nodes=node_detail,
            pods=pod_detail,
            sync_images=settings.sync_node_images,
            shard=(settings.shard_index, settings.shard_count),
        )
        self.splits_pods, self.stats = pod_detail == "split", Stats()
        self.retrier = HandlerRetrier(self.stats, steady)
        self.synced, self.notified = asyncio.Event(), asyncio.Event()
        self.notify = self.notified.set
        self.woken_pods, self.woken_nodes = DirtySet[int](self.notify), DirtySet[str](self.notify)
        self.changed_holds = DirtySet[TrackedNode](self.notify)

        self.status_pool = WorkerPool(
            _STATUS_WORKERS, self.stats, steady, client.fence, client.limiter, client.pipelining
        )
        self.lease_pool = WorkerPool(
            _LEASE_WORKERS, self.stats, steady, client.fence, None, client.pipelining
        )
        self.events = EventRecorder(
            client, self.status_pool, self.stats, clocks, settings.event_qps
        )
        records_events = settings.enable_events and not mode.images_only
        self.kubelet_events = self.events if records_events else None

        self.scope = StageScope(self.clock, config.stages) if mode.shares_objects else None
        self.server_fields = ServerFields()
        is_staged = self.scope.has_node if self.scope else None
        self.node_rules = NodeRules(
            settings,
            is_staged,
            self.server_fields,
            heartbeats,
            config.index.node_lives if mode.kubelet_runs_nodes else (),
        )
        self.needs_leases = bool(mode.lease_seconds) or settings.may_select_real_nodes
        self.nodes = NodeTable(
            self.node_rules,
            needs_lease=self.needs_leases,
            keeps_resources=config.eviction_reads_nodes,
        )
        self.pods = PodTable(self.nodes, self.stats.pod_start)
        self.waiters = WaitingPods(self.woken_pods.add)
        self.capacity, self.pressures = Capacity(self.waiters), Pressures()
        self.pod_ips = PodIps(settings, self.waiters, runs_on=not mode.kubelet_runs_pods)


def _details(config: Config) -> tuple[str, str]:
    """Return how much of a node and of a pod the store hands on, which some feature must read."""
    settings, mode = config.settings, config.mode
    features = enabled_features(settings).values()
    reads_managed_fields = any(stage.reads_managed_fields for stage in config.stages)
    keeps_all = mode.watches_stages or config.has_usage_rules or reads_managed_fields
    whole = "whole" if keeps_all else "unmanaged"
    nodes = pods = "slim"
    if mode.images_only:
        pods = "nothing"
    else:
        if (
            mode.stages_run_nodes
            or config.eviction_reads_nodes
            or config.index.has_boot
            or config.index.has_setup
        ):
            nodes = whole
        elif any(it.untrimmed_nodes for it in features):
            nodes = "untrimmed"
        differs_by_image = config.index.pulls.has_deadlines or config.index.overrides
        if (
            any(it.whole_pods for it in features)
            or mode.stages_run_pods
            or config.has_usage_rules
            or config.index.has_setup
        ):
            pods = whole
        elif all(it.fast_path for it in features) and not differs_by_image:
            pods = "split"
    return nodes, pods
