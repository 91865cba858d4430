"""Hands each kind its Stages, from files and live from the cluster, and watches other kinds."""

import asyncio

import orjson

from kwokfast.clock import pause
from kwokfast.config.kinds.stages import API_VERSION, NODE, POD, ObjectKind, Stage, parse_stage
from kwokfast.config.load import Config
from kwokfast.kube.client import Client
from kwokfast.kube.documents import LiveDocuments
from kwokfast.kube.errors import ApiError
from kwokfast.kube.informer import ObjectSink, by_name
from kwokfast.kube.objects.types import Object
from kwokfast.kube.pacing import backoff
from kwokfast.kube.reflector import Reflector
from kwokfast.kubelet.stages.kinds import NodeStages, PodStages
from kwokfast.kubelet.stages.runner import StageContext, StageRunner
from kwokfast.kubelet.work.retrier import HandlerRetrier
from kwokfast.logs import log, warn_sparingly

_STAGE = ObjectKind(API_VERSION, "Stage")


class StageAssigner:
    def __init__(
        self,
        config: Config,
        client: Client,
        retrier: HandlerRetrier,
        context: StageContext,
        nodes: NodeStages | None,
        pods: PodStages | None,
    ) -> None:
        self._config, self._client, self._retrier, self._context = config, client, retrier, context
        self._nodes, self._pods = nodes, pods
        self._others: dict[ObjectKind, StageRunner[str]] = {}
        self._watches: dict[ObjectKind, asyncio.Task[None]] = {}
        self._changed = asyncio.Event()
        self._stages = LiveDocuments("Stage", config.stages, _parse_live, self._changed.set)

    async def run(self) -> None:
        for stage in self._config.stages:
            _warn_if_inert(stage)
        async with asyncio.TaskGroup() as group:
            if self._config.mode.watches_stages:
                handle = by_name(self._retrier.guard("a Stage", self._stages.on_object))
                sink = ObjectSink(handle, self._retrier.skip, _header(_STAGE))
                group.create_task(self._watch(_STAGE, sink))
            while True:
                self._distribute(group)
                await self._changed.wait()
                self._changed.clear()

    def _distribute(self, group: asyncio.TaskGroup) -> None:
        stages = self._stages.in_force(first_match_wins=False)
        if self._context.scope:
            self._context.scope.set_stages(stages)
        # Objects that belong to no node are the first shard's.
        first_shard = self._config.settings.shard_index == 0
        wanted = {stage.kind for stage in stages if first_shard} - {NODE, POD}
        for kind in wanted - self._watches.keys():
            if kind not in self._others:
                self._others[kind] = StageRunner(self._context, kind)
            self._watches[kind] = group.create_task(self._watch(kind, self._sink(kind)))
        for kind in self._watches.keys() - wanted:
            self._watches.pop(kind).cancel()
            self._others[kind].clear()
        for kind, runner in ((NODE, self._nodes), (POD, self._pods), *self._others.items()):
            if runner:
                runner.set_stages(stage for stage in stages if stage.kind == kind)

    async def _watch(self, kind: ObjectKind, sink: ObjectSink) -> None:
        failures = 0
        while True:
            try:
                resource = await self._context.executor.discovery.find(*kind)
                break
            except ApiError as error:
                if error.is_retryable:
                    error.report(f"find {kind.name}")
                else:
                    warn_sparingly(kind, "cannot watch a kind yet; retrying", cause=error)
            await pause(backoff(failures := failures + 1))
        await Reflector(self._client, resource.path(), sink).run()

    def _sink(self, kind: ObjectKind) -> ObjectSink:
        runner = self._others[kind]

        def handle(uid: str, resource: Object | None) -> None:
            if resource is None:
                runner.discard(uid)
            else:
                runner.put(uid, resource, orjson.dumps(resource))

        guarded = self._retrier.guard(f"a {kind.name}", handle)
        return ObjectSink(guarded, self._retrier.skip, _header(kind), runner.before_relist)


def _header(kind: ObjectKind) -> dict[str, str]:
    return {"apiVersion": kind.api_version, "kind": kind.name}


def _parse_live(resource: Object, place: str) -> Stage:
    _warn_if_inert(stage := parse_stage(resource, place))
    return stage


def _warn_if_inert(stage: Stage) -> None:
    if stage.rule is None:
        log.warning(
            "a Stage has no selector, so it matches nothing; `selector: {}` matches all",
            stage=stage.place,
        )
