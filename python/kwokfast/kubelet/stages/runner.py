"""Keeps the objects of one kind, and plays on each the Stage that matches its latest state."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

import orjson

from kwokfast._core import Subject
from kwokfast.clock import Clock
from kwokfast.config.annotations import STAGED
from kwokfast.config.kinds.stages import NODE, POD, ObjectKind, Stage
from kwokfast.config.settings import Settings
from kwokfast.kube.errors import ApiError
from kwokfast.kube.objects.accessors import annotations
from kwokfast.kube.objects.types import Object
from kwokfast.kubelet.stages.choose import Lifecycle, ScheduledStage, object_seed
from kwokfast.kubelet.stages.render import StageError
from kwokfast.kubelet.stages.scope import StageScope
from kwokfast.kubelet.stages.steps import Outdated, StageExecution, StageExecutor
from kwokfast.kubelet.work.pool import WorkerPool
from kwokfast.logs import log, warn_sparingly

K = TypeVar("K", bound=Hashable)

_KEPT_METADATA = ("name", "namespace", "uid", "resourceVersion", "finalizers")


class StageContext(NamedTuple):
    """What the runners of all kinds share."""

    settings: Settings
    pool: WorkerPool
    clock: Clock
    executor: StageExecutor
    seed: int
    live: bool  # Stages may change, so an object that matches none must be kept whole
    scope: StageScope | None  # None if Stages run every node and pod of a kind that has any


@dataclass(slots=True)
class _Tracked:
    body: bytes
    namespace: str
    name: str
    version: str  # of `body`, which may be a reply that is ahead of the watch
    watched: str  # the version that the watch showed last; empty if a list is to be believed
    awaited: str = ""  # our last write shows in any later version than this
    executed_at: str | None = None  # no Stage plays on this version or an earlier one
    executions: int = 0
    is_shared: bool = False  # the kubelet runs it until a Stage selects it
    scheduled: ScheduledStage | None = None
    execution: StageExecution | None = None  # set while a Stage is half done


class StageRunner(Generic[K]):
    """Subclasses override the hooks at the end."""

    def __init__(self, context: StageContext, kind: ObjectKind) -> None:
        self._settings, pool, self._clock, self._executor, self._seed, self._live, scope = context
        self._kind, self._shares = kind, scope is not None and kind in (NODE, POD)
        self._queue = pool.queue(
            f"{kind.name} stages ({kind.api_version})",
            self._reconcile,
            self._clock,
            self._executor.group_size,
        )
        self._objects: dict[K, _Tracked] = {}
        self._lifecycle = Lifecycle()
        self._reported: set[str] = set()

    def set_stages(self, stages: Iterable[Stage]) -> None:
        lifecycle = Lifecycle(stages)
        if lifecycle.stages != self._lifecycle.stages:
            self._lifecycle, self._reported = lifecycle, set()
            for key, tracked in self._objects.items():
                if tracked.executed_at == tracked.version:
                    tracked.executed_at = None
                self._queue.add(key)

    def put(self, key: K, resource: Object, body: bytes) -> None:
        """Take an object from the watch, which is always right."""
        metadata, tracked = resource["metadata"], self._objects.get(key)
        version = metadata["resourceVersion"]
        # Versions go down only when etcd is restored, and then what we have played is undone.
        if tracked is None or not tracked.watched or _is_later(tracked.watched, version):
            namespace = metadata.get("namespace", "")
            executions = tracked.executions if tracked else 0
            tracked = _Tracked(
                body, namespace, metadata["name"], "", version, executions=executions
            )
            self._objects[key] = tracked
        tracked.watched = version
        tracked.is_shared = self._shares and STAGED not in annotations(resource)
        self._move_on(key, tracked, metadata, body)

    def wake(self, key: K) -> None:
        if key in self._objects:
            self._queue.add(key)

    def before_relist(self) -> None:
        """A write whose event has not come may have been lost in a restore. The list will tell."""
        for key, tracked in self._objects.items():
            if tracked.awaited and not _is_later(tracked.watched, tracked.awaited):
                tracked.watched = ""
                self._reread(key)

    def discard(self, key: K) -> None:
        self._objects.pop(key, None)
        self._queue.forget(key)

    def clear(self) -> None:
        for key in list(self._objects):
            self.discard(key)

    def _move_on(self, key: K, tracked: _Tracked, metadata: Object, body: bytes) -> None:
        if self._settings.disregards(metadata):
            self.discard(key)
        elif _is_later(metadata["resourceVersion"], tracked.version):
            tracked.body, tracked.version = body, metadata["resourceVersion"]
            if key in self._queue or self._may_play_again(key, tracked):
                self._queue.add(key)

    def _may_play_again(self, key: K, tracked: _Tracked) -> bool:
        """Look at a Stage's echo at once. As a rule none is due, and a worker's turn is spared."""
        if not tracked.executions or tracked.execution or tracked.is_shared:
            return True
        return not self._may_act(key) or self._begin(key, tracked) is not None

    async def _reconcile(self, key: K) -> bool:
        tracked = self._objects.get(key)
        if tracked is None or not self._may_act(key):
            return False
        if tracked.is_shared:
            return await self._take_over(key, tracked)
        # A Stage that failed at its first step has done nothing, and is decided on afresh.
        if not (tracked.execution and tracked.execution.step):
            tracked.execution = self._begin(key, tracked)
        if (execution := tracked.execution) is None:
            return False
        try:
            await self._executor.resume(execution, await self._executor.discovery.find(*self._kind))
        except Outdated:
            # The timer stays as it is, so the Stage plays at once if it still matches.
            tracked.execution, tracked.executed_at = None, execution.version
            self._queue.add(key)
            return False
        except (StageError, ApiError) as error:
            if isinstance(error, ApiError) and error.is_retryable:
                raise
            # As in kwok, it is tried again only when the object changes.
            where = "/".join(filter(None, (tracked.namespace, tracked.name)))
            warn_sparingly(execution.stage.place, "a Stage failed", object=where, cause=error)
        tracked.execution = None
        tracked.scheduled = None
        tracked.executions = tracked.executions + 1
        tracked.executed_at = (
            _just_before(execution.version)
            if execution.wrote and execution.version != execution.metadata["resourceVersion"]
            else execution.version
        )
        if execution.wrote:
            tracked.awaited = tracked.executed_at
        if execution.wrote and self._objects.get(key) is tracked:
            if reply := execution.reply:
                self._move_on(key, tracked, orjson.loads(reply)["metadata"], reply)
            else:
                # The echo may have come first. If no Stage selects it, this unqueues the key.
                self._may_play_again(key, tracked)
        return execution.wrote

    async def _take_over(self, key: K, tracked: _Tracked) -> bool:
        """Mark an object that a Stage selects. Its Stages begin with the event of that write."""
        subject = Subject(tracked.body) if tracked.body else None
        if subject and self._choose(subject, self._clock.now(), 0, None):
            metadata = orjson.loads(subject.metadata(_KEPT_METADATA))
            return await self._executor.mark(self._kind, metadata)
        self._queue.forget(key)
        if not self._live:
            tracked.body = b""
        return False

    def _choose(
        self, subject: Subject, now: float, seed: int, before: ScheduledStage | None
    ) -> ScheduledStage | None:
        choice = self._lifecycle.choose(subject, now, seed, before)
        for place, problem in choice.problems:
            if place not in self._reported:
                self._reported.add(place)
                log.warning(
                    "an expression failed, and counts as having no result",
                    where=place,
                    cause=problem,
                )
        return choice.scheduled

    def _begin(self, key: K, tracked: _Tracked) -> StageExecution | None:
        """Echoes of a Stage's earlier steps show states that are already past, and are ignored."""
        if tracked.executed_at is not None and not _is_later(tracked.version, tracked.executed_at):
            return None
        now, subject = self._clock.now(), Subject(tracked.body)
        seed = object_seed(self._seed, tracked.namespace, tracked.name, tracked.executions)
        tracked.scheduled = scheduled = self._choose(subject, now, seed, tracked.scheduled)
        if scheduled is None:
            if not tracked.executions and not self._shares and self._lifecycle.stages:
                self._note_unselected(tracked.body)
            self._queue.forget(key)
            if not self._live:
                tracked.body, tracked.executed_at = b"", tracked.version
            return None
        if scheduled.due > now:
            self._queue.add_at(key, scheduled.due)
            return None
        metadata = orjson.loads(subject.metadata(_KEPT_METADATA))
        return StageExecution(
            scheduled.stage,
            subject,
            metadata,
            seed,
            self._node_name(key),
            lambda: self._pod_ips(key),
            tracked.version,
            carries_images=self._kind == NODE and not tracked.executions,
        )

    def _may_act(self, key: K) -> bool:
        return True

    def _note_unselected(self, body: bytes) -> None:
        """Called for an object that no Stage has ever selected."""

    def _reread(self, key: K) -> None:
        """Have the next list hand the object on, even if its version is the same."""

    def _node_name(self, key: K) -> str:
        return ""

    def _pod_ips(self, key: K) -> list[str]:
        return []


def _is_later(version: str, other: str) -> bool:
    """Versions of one kind of object are integers that grow."""
    return (len(version), version) > (len(other), other)


def _just_before(version: str) -> str:
    return str(int(version) - 1)
