"""Keeps the meter fed, from the first request for usage on. Until then it holds nothing."""

import asyncio
import contextlib
import itertools
from collections.abc import AsyncIterator
from typing import NamedTuple

from aiohttp import web

from kwokfast._core import pod_key
from kwokfast.clock import pause
from kwokfast.config.kinds.stages import API_VERSION
from kwokfast.config.kinds.usage import parse_usage
from kwokfast.config.load import Config
from kwokfast.kube.documents import LiveDocuments
from kwokfast.kube.errors import ApiError
from kwokfast.kube.informer import watch_named
from kwokfast.kube.objects.schemas import check_pod
from kwokfast.kube.objects.types import Object
from kwokfast.kube.pacing import backoff
from kwokfast.kube.reflector import list_objects
from kwokfast.kubelet.rules.spec.usage import SimulatedUsage
from kwokfast.kubelet.server.listener import take_turn
from kwokfast.kubelet.server.lookup import ObjectLookup
from kwokfast.kubelet.server.replies import HttpError
from kwokfast.kubelet.state.usage_meter import CoresOf, PodReading, Reading, UsageMeter
from kwokfast.kubelet.work.retrier import HandlerRetrier
from kwokfast.logs import warn_sparingly

_WAIT_SECONDS = 20.0
_RULES_SECONDS = 2.0  # their CRDs may never come
_PODS_PER_TURN = 128
_LARGE_REPLIES = 4


class NodeReading(NamedTuple):
    at: float
    total: Reading
    pods: list[PodReading]
    started: int  # containers, since usage was first asked for


class UsageKeeper:
    def __init__(
        self,
        config: Config,
        lookup: ObjectLookup,
        retrier: HandlerRetrier,
        cores_of: CoresOf | None,
    ) -> None:
        self._config, self._lookup, self._retrier = config, lookup, retrier
        self._rules = LiveDocuments("usage rule", config.usage, parse_usage, self._on_rules_changed)
        self._source, self._rules_changed = self._new_source(), False
        self._meter = UsageMeter(self._source, lazy=config.has_usage_rules, cores_of=cores_of)
        self._wanted, self._loaded = asyncio.Event(), asyncio.Event()
        self._newer_than_list: set[int] = set()
        self._large_replies = asyncio.Semaphore(_LARGE_REPLIES)

    async def run(self) -> None:
        await self._wanted.wait()
        async with asyncio.TaskGroup() as group:
            reflectors = [
                watch_named(
                    self._lookup.client,
                    f"/apis/{API_VERSION}/{kind.lower()}s",
                    self._retrier.guard(f"a {kind}", self._rules.on_object),
                    self._retrier.skip,
                    {"apiVersion": API_VERSION, "kind": kind},
                )
                for kind in self._config.live_usage_kinds
            ]
            for reflector in reflectors:
                group.create_task(reflector.run())
            await self._load()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_RULES_SECONDS):
                    for reflector in reflectors:
                        await reflector.synced.wait()
            self._newer_than_list = set()
            self._loaded.set()

    @property
    def is_wanted(self) -> bool:
        return self._wanted.is_set()

    def on_pod(self, key: int, pod: Object | None) -> None:
        if self._wanted.is_set():
            if not self._loaded.is_set():
                self._newer_than_list.add(key)
            node = self._meter.node_of(key)
            self._meter.update(key, pod, self._lookup.clock.now())
            if node and self._lookup.is_up(node) is None:
                self._meter.forget_node(node)

    def on_node_gone(self, name: str) -> None:
        self._meter.forget_node(name)

    @contextlib.asynccontextmanager
    async def reading(self, node: str | None = None) -> AsyncIterator[None]:
        """Hold this until a reply is sent. Only a few large ones exist at a time.

        Any reply that is not about one small `node` counts as large.
        """
        self._lookup.require_synced()
        self._wanted.set()
        try:
            await asyncio.wait_for(self._loaded.wait(), _WAIT_SECONDS)
        except TimeoutError:
            raise HttpError(503, "pods are still being listed; ask again") from None
        if self._rules_changed:
            self._meter.source = self._source = self._new_source()
            self._rules_changed = False
        async with contextlib.AsyncExitStack() as stack:
            if node is None or len(self._meter.pods_on(node)) > _PODS_PER_TURN:
                try:
                    async with asyncio.timeout(_WAIT_SECONDS):
                        await stack.enter_async_context(self._large_replies)
                except TimeoutError:
                    raise HttpError(
                        429, "too many large replies are under way; ask again"
                    ) from None
            yield

    async def read_node(self, request: web.Request, name: str) -> NodeReading:
        node = await self._node_for_rules(name)
        now, pods = self._lookup.clock.now(), []
        for number, key in enumerate(self._meter.pods_on(name), 1):
            if reading := self._meter.read(key, node, now):
                pods.append(reading)
            if not number % _PODS_PER_TURN:
                await take_turn(request)
        cpu, memory = sum(pod.total.cpu for pod in pods), sum(pod.total.memory for pod in pods)
        total = Reading(cpu, memory, self._meter.cpu_seconds(name))
        return NodeReading(now, total, pods, self._meter.started(name))

    async def read_pod(self, uid: str, nodes: dict[str, Object]) -> PodReading | None:
        """`nodes` is a cache for the length of one request."""
        name = self._meter.node_of(key := pod_key(uid))
        if name is None or not self._lookup.is_up(name):
            return None
        if name not in nodes:
            nodes[name] = await self._node_for_rules(name)
        return self._meter.read(key, nodes[name], self._lookup.clock.now())

    async def _node_for_rules(self, name: str) -> Object:
        return await self._lookup.find_node(name) if self._source.reads_node else {}

    async def _load(self) -> None:
        """The controller keeps no settled pod, so they are listed once more."""
        query = {"fieldSelector": "spec.nodeName!="}
        for failures in itertools.count(1):
            try:
                async for pod in list_objects(self._lookup.client, "/api/v1/pods", query):
                    key = pod_key(pod["metadata"]["uid"])
                    self._retrier.apply("a Pod", (self, key), self._on_listed, key, pod)
                return
            except ApiError as error:
                warn_sparingly("usage", "cannot list pods for their usage; retrying", cause=error)
                await pause(backoff(failures))

    def _on_listed(self, key: int, pod: Object) -> None:
        if key in self._lookup.pods.pods and key not in self._newer_than_list:
            self._meter.update(key, check_pod(pod), self._lookup.clock.now())

    def _on_rules_changed(self) -> None:
        self._rules_changed = True

    def _new_source(self) -> SimulatedUsage:
        rules, settings = self._rules.in_force(first_match_wins=True), self._config.settings
        return SimulatedUsage(rules, settings.usage_fraction, settings.seed)
