"""Hands each kind its Stages, from files and live from the cluster, and watches other kinds."""

import asyncio
import random

import orjson

from kwokfast.config.errors import ConfigError
from kwokfast.config.load import Config
from kwokfast.config.stages import API_VERSION, NODE, POD, Kind, Stage, parse_stage
from kwokfast.kube.errors import Refused, Unavailable
from kwokfast.kube.objects import Handler, ObjectSink
from kwokfast.kube.pacing import backoff
from kwokfast.kube.types import Object
from kwokfast.kube.watch import Watcher
from kwokfast.logs import log, warn_sparingly
from kwokfast.stages.kinds import NodeStages, PodStages
from kwokfast.stages.runner import StageRunner
from kwokfast.stages.steps import Player
from kwokfast.state.pod_table import Ledger
from kwokfast.state.services import Services

_STAGE = Kind(API_VERSION, "Stage")


class Director:
    def __init__(self, config: Config, services: Services, ledger: Ledger) -> None:
        self._config, self._services = config, services
        self._player = player = Player(services)
        given = services.settings.seed
        self._seed = seed = random.getrandbits(63) if given is None else given
        self.nodes = NodeStages(services, player, seed) if config.stage_driven(NODE) else None
        self.pods = PodStages(services, player, seed, ledger) if config.stage_driven(POD) else None
        self._others: dict[Kind, StageRunner[str]] = {}
        self._watches: dict[Kind, asyncio.Task[None]] = {}
        self._live: dict[str, tuple[Object, Stage | None]] = {}  # by uid: the spec, and its Stage
        self._changed = asyncio.Event()
        for stage in config.stages:
            _warn_if_inert(stage)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            if self._config.live_stages:
                group.create_task(self._watch(_STAGE, self._on_stage))
            while True:
                self._distribute(group)
                await self._changed.wait()
                self._changed.clear()

    def _on_stage(self, uid: str, resource: Object | None) -> None:
        if resource is None:
            self._live.pop(uid, None)
        elif self._live.get(uid, (None,))[0] != (spec := resource.get("spec", {})):
            stage = None
            try:
                stage = parse_stage(resource, "in the cluster")
                _warn_if_inert(stage)
            except ConfigError as error:
                log.warning("skipping a broken Stage", cause=error)
            self._live[uid] = (spec, stage)
        self._changed.set()

    def _distribute(self, group: asyncio.TaskGroup) -> None:
        live = {stage.name: stage for _, stage in self._live.values() if stage}
        stages = [stage for stage in self._config.stages if stage.name not in live]
        stages += [live[name] for name in sorted(live)]
        # Objects that belong to no node are the first shard's.
        first_shard = self._services.settings.shard_index == 0
        wanted = {stage.kind for stage in stages if first_shard} - {NODE, POD}
        for kind in wanted - self._watches.keys():
            if kind not in self._others:
                self._others[kind] = StageRunner(self._services, self._player, kind, self._seed)
            self._watches[kind] = group.create_task(self._watch(kind, _feeding(self._others[kind])))
        for kind in self._watches.keys() - wanted:
            self._watches.pop(kind).cancel()
            self._others[kind].clear()
        for kind, runner in ((NODE, self.nodes), (POD, self.pods), *self._others.items()):
            if runner:
                runner.set_stages(stage for stage in stages if stage.kind == kind)

    async def _watch(self, kind: Kind, handle: Handler) -> None:
        failures = 0
        while True:
            try:
                resource = await self._player.discovery.find(*kind)
                break
            except Unavailable as error:
                error.report(f"find {kind.name}")
            except Refused as error:
                warn_sparingly(kind, "cannot watch a kind yet; retrying", cause=error)
            await asyncio.sleep(backoff(failures := failures + 1))
        sink = ObjectSink(
            handle, self._services.stats.skip, {"apiVersion": kind.api_version, "kind": kind.name}
        )
        await Watcher(self._services.client, resource.path(), sink).run()


def _feeding(runner: StageRunner[str]) -> Handler:
    def handle(uid: str, resource: Object | None) -> None:
        if resource is None:
            runner.discard(uid)
        else:
            runner.put(uid, resource, orjson.dumps(resource))

    return handle


def _warn_if_inert(stage: Stage) -> None:
    if stage.rule is None:
        log.warning(
            "a Stage has no selector, so it matches nothing; `selector: {}` matches all",
            stage=stage.place,
        )
