"""Builds the controller's parts, and hands each the changes that the streams bring."""

import asyncio
import math
import secrets
import socket
from collections.abc import Callable

import orjson

from kwokfast._core import Store
from kwokfast.config.load import Config
from kwokfast.config.stages import NODE, POD
from kwokfast.controller.dispatch import StoreSink
from kwokfast.controller.election import Election
from kwokfast.controller.report_writer import keep_report
from kwokfast.images.gc import collect_images
from kwokfast.images.pull_tracker import PullDesk
from kwokfast.kube.client import Client
from kwokfast.kube.types import Object
from kwokfast.kube.watch import Watcher
from kwokfast.nodes.leases import Leases
from kwokfast.nodes.status import NodeStatus
from kwokfast.pods.runner import PodRunner
from kwokfast.pods.static_pods import Mirrors
from kwokfast.rules.node import NodeRules
from kwokfast.stages.assign import Director
from kwokfast.state.node_table import Roster
from kwokfast.state.pod_table import Ledger
from kwokfast.state.services import Services
from kwokfast.storage.mounts import VolumeDesk
from kwokfast.storage.provisioner import Provisioner
from kwokfast.work.events import EventRecorder
from kwokfast.work.lane import Lane
from kwokfast.work.stats import ODD_OBJECT, Stats

_STATUS_WORKERS = 32
# Busy workers share the CPU evenly, so when it is short, leases get three turns in four.
_LEASE_WORKERS = 96


class Engine:
    def __init__(self, config: Config, client: Client) -> None:
        settings, stats = config.settings, Stats()
        kubelet = not settings.images_only
        whole_nodes = config.stage_driven(NODE) or settings.admit_pods
        whole_pods = config.stage_driven(POD) or settings.admit_pods or config.has_usage_rules
        store = Store(
            config.index,
            settings.selection,
            nodes="whole" if whole_nodes else "slim",
            pods="whole" if whole_pods else "slim" if kubelet else "nothing",
            sync_images=settings.sync_node_images,
            shard=(settings.shard_index, settings.shard_count),
        )
        self._rules = NodeRules(settings)
        lease_seconds = settings.node_lease_duration_seconds if kubelet else 0
        needs_claim = bool(lease_seconds) or settings.manage_all_nodes
        status_lane = Lane(_STATUS_WORKERS, stats, client.limiter, client.term)
        self.services = services = Services(
            settings,
            client,
            store,
            Roster(self._rules, needs_claim=needs_claim),
            stats,
            EventRecorder(client, status_lane, stats, settings.event_qps),
            status_lane,
            Lane(_LEASE_WORKERS, stats, term=client.term),
            f"{socket.gethostname()}_{secrets.token_hex(4)}",
        )
        client.dry_run = settings.dry_run
        claims_shard = (settings.leader_elect or settings.shard_count > 1) and not settings.dry_run
        self._election = Election(services) if claims_shard else None
        if self._election and settings.leader_elect:
            client.term.until = -math.inf
        self.synced = asyncio.Event()
        self.watchers = [
            Watcher(client, "/api/v1/nodes", StoreSink(store, "nodes", self._collect)),
            Watcher(
                client,
                "/api/v1/pods",
                StoreSink(store, "pods", self._collect),
                {"fieldSelector": "spec.nodeName!="},
            ),
        ]
        self._leases = Leases(services, lease_seconds) if needs_claim else None
        runs_nodes = kubelet and not config.stage_driven(NODE)
        self._volumes = VolumeDesk(services)
        self._node_status = NodeStatus(
            services,
            self._rules if runs_nodes else None,
            None if config.stage_driven(POD) else self._volumes,
        )
        self._ledger = Ledger(services.roster, settings, stats)
        self._desk = PullDesk(services, self._collect) if config.index.timed else None
        self._director = Director(config, services, self._ledger)
        self._pods = self._director.pods or PodRunner(
            services, self._ledger, self._desk, self._volumes
        )
        # Each gets a pod's key, and its object or None once it is gone.
        self.pod_observers: list[Callable[[int, Object | None], None]] = []
        path = settings.pod_manifest_path
        self._mirrors = Mirrors(services, path) if path else None
        if self._mirrors:
            self.pod_observers.append(self._mirrors.on_pod)
        provisions = settings.provision_volumes and settings.shard_index == 0
        self._provisioner = Provisioner(services) if provisions else None

    def knows_pod(self, key: int) -> bool:
        return key in self._ledger.pods

    async def run(self) -> None:
        nodes, pods = self.watchers
        async with asyncio.TaskGroup() as group:
            group.create_task(nodes.run())
            # Nodes go first: a new entry's size depends on what all of them already list.
            await nodes.synced.wait()
            group.create_task(pods.run())
            group.create_task(self._director.run())
            if self._mirrors:
                group.create_task(self._mirrors.run())
            group.create_task(self._volumes.run())
            if self._provisioner:
                group.create_task(self._provisioner.run())
            if self._leases:
                group.create_task(self._keep_leases(self._leases))
            if self._election:
                group.create_task(self._election.run())
            if not self.services.settings.images_only:
                version = await self.services.client.server_version()
                self._rules.kubelet_version = version or self._rules.kubelet_version
            await pods.synced.wait()
            group.create_task(self.services.status_lane.run())
            group.create_task(collect_images(self.services, self._collect))
            if report := self.services.settings.report:
                group.create_task(keep_report(self.services, report))
            self.synced.set()

    async def _keep_leases(self, leases: Leases) -> None:
        # A standby's list would be stale by the time that it mattered.
        await self.services.client.term.wait()
        await leases.load()
        await self.services.lease_lane.run()

    def _collect(self) -> None:
        store, roster, stats = self.services.store, self.services.roster, self.services.stats
        for name, fate, node in store.take_nodes():
            try:
                if fate == "present":
                    roster.update(name, node)
                    store.set_capacity(name, roster.nodes[name].facts.disk)
                else:
                    roster.drop(name, deleted=fate == "deleted")
            except ODD_OBJECT as error:
                stats.skip(f"Node {name!r}: {error!r}")
        for key, pod in store.take_pods():
            try:
                self._apply_pod(key, pod)
            except ODD_OBJECT as error:
                stats.skip(f"a Pod: {error!r}")
        if self._desk:
            self._desk.settle()
        for name in store.take_changed():
            if self.services.settings.sync_node_images:
                self._node_status.images_changed(name)
        for problem in store.take_skipped():
            stats.skip(problem)

    def _apply_pod(self, key: int, body: bytes | None) -> None:
        pod = None
        if body is None:
            self._pods.remove(key)
            self._ledger.remove(key)
        else:
            pod = orjson.loads(body)
            self._pods.update(key, self._ledger.update(key, pod), pod, body)
        for observe in self.pod_observers:
            observe(key, pod)
