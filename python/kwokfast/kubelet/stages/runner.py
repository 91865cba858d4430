"""Keeps the objects of one kind, and plays on each the Stage that matches its latest state."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

import orjson

from kwokfast._core import Subject
from kwokfast.clock import Clock
from kwokfast.config.annotations import STAGED
from kwokfast.config.kinds.stages import NODE, POD, Kind, Stage
from kwokfast.config.settings import Settings
from kwokfast.kube.errors import ApiError
from kwokfast.kube.objects.accessors import annotations
from kwokfast.kube.objects.types import Object
from kwokfast.kubelet.stages.choose import Armed, Lifecycle, object_seed
from kwokfast.kubelet.stages.render import StageError
from kwokfast.kubelet.stages.scope import Scope
from kwokfast.kubelet.stages.steps import Outdated, Play, Player
from kwokfast.kubelet.work.lane import Lane
from kwokfast.logs import log, warn_sparingly

K = TypeVar("K", bound=Hashable)

_KEPT_METADATA = ("name", "namespace", "uid", "resourceVersion", "finalizers")


class Theatre(NamedTuple):
    """What the runners of all kinds share."""

    settings: Settings
    lane: Lane
    clock: Clock
    player: Player
    seed: int
    live: bool  # Stages may change, so an object that matches none must be kept whole
    scope: Scope | None  # None if Stages run every node and pod of a kind that has any


@dataclass(slots=True)
class _Tracked:
    body: bytes
    namespace: str
    name: str
    version: str  # of `body`, which may be a reply that is ahead of the watch
    watched: str  # the version that the watch showed last; empty if a list is to be believed
    awaited: str = ""  # our last write shows in any later version than this
    played_at: str | None = None  # no Stage plays on this version or an earlier one
    plays: int = 0
    is_shared: bool = False  # the kubelet runs it until a Stage selects it
    armed: Armed | None = None
    play: Play | None = None  # set while a Stage is half done


class StageRunner(Generic[K]):
    """Subclasses override the hooks at the end."""

    def __init__(self, theatre: Theatre, kind: Kind) -> None:
        self._settings, lane, self._clock, self._player, self._seed, self._live, scope = theatre
        self._kind, self._shares = kind, scope is not None and kind in (NODE, POD)
        self._queue = lane.queue(
            f"{kind.name} stages ({kind.api_version})", self._sync, self._clock
        )
        self._objects: dict[K, _Tracked] = {}
        self._lifecycle = Lifecycle()
        self._reported: set[str] = set()

    def set_stages(self, stages: Iterable[Stage]) -> None:
        lifecycle = Lifecycle(stages)
        if lifecycle.stages != self._lifecycle.stages:
            self._lifecycle, self._reported = lifecycle, set()
            for key, tracked in self._objects.items():
                if tracked.played_at == tracked.version:
                    tracked.played_at = None
                self._queue.add(key)

    def put(self, key: K, resource: Object, body: bytes) -> None:
        """Take an object from the watch, which is always right."""
        metadata, tracked = resource["metadata"], self._objects.get(key)
        version = metadata["resourceVersion"]
        # Versions go down only when etcd is restored, and then what we have played is undone.
        if tracked is None or not tracked.watched or _is_later(tracked.watched, version):
            namespace, plays = metadata.get("namespace", ""), tracked.plays if tracked else 0
            tracked = _Tracked(body, namespace, metadata["name"], "", version, plays=plays)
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
            self._queue.add(key)

    async def _sync(self, key: K) -> bool:
        tracked = self._objects.get(key)
        if tracked is None or not self._may_act(key):
            return False
        if tracked.is_shared:
            return await self._take_over(key, tracked)
        # A Stage that failed at its first step has done nothing, and is decided on afresh.
        if not (tracked.play and tracked.play.step):
            tracked.play = self._begin(key, tracked)
        if (play := tracked.play) is None:
            return False
        try:
            await self._player.resume(play, await self._player.discovery.find(*self._kind))
        except Outdated:
            # The timer stays as it is, so the Stage plays at once if it still matches.
            tracked.play, tracked.played_at = None, play.version
            self._queue.add(key)
            return False
        except (StageError, ApiError) as error:
            # As in kwok, it is tried again only when the object changes.
            where = "/".join(filter(None, (tracked.namespace, tracked.name)))
            warn_sparingly(play.stage.place, "a Stage failed", object=where, cause=error)
        tracked.play, tracked.armed, tracked.plays = None, None, tracked.plays + 1
        tracked.played_at = (
            _just_before(play.version)
            if play.wrote and play.version != play.metadata["resourceVersion"]
            else play.version
        )
        if play.wrote:
            tracked.awaited = tracked.played_at
            if play.reply and self._objects.get(key) is tracked:
                self._move_on(key, tracked, orjson.loads(play.reply)["metadata"], play.reply)
        return play.wrote

    async def _take_over(self, key: K, tracked: _Tracked) -> bool:
        """Mark an object that a Stage selects. Its Stages begin with the event of that write."""
        subject = Subject(tracked.body) if tracked.body else None
        if subject and self._choose(subject, self._clock.now(), 0, None):
            metadata = orjson.loads(subject.metadata(_KEPT_METADATA))
            return await self._player.mark(self._kind, metadata)
        self._queue.forget(key)
        if not self._live:
            tracked.body = b""
        return False

    def _choose(
        self, subject: Subject, now: float, seed: int, before: Armed | None
    ) -> Armed | None:
        choice = self._lifecycle.choose(subject, now, seed, before)
        for place, problem in choice.problems:
            if place not in self._reported:
                self._reported.add(place)
                log.warning(
                    "an expression failed, and counts as having no result",
                    where=place,
                    cause=problem,
                )
        return choice.armed

    def _begin(self, key: K, tracked: _Tracked) -> Play | None:
        """Echoes of a Stage's earlier steps show states that are already past, and are ignored."""
        if tracked.played_at is not None and not _is_later(tracked.version, tracked.played_at):
            return None
        now, subject = self._clock.now(), Subject(tracked.body)
        seed = object_seed(self._seed, tracked.namespace, tracked.name, tracked.plays)
        tracked.armed = armed = self._choose(subject, now, seed, tracked.armed)
        if armed is None:
            if not tracked.plays and not self._shares and self._lifecycle.stages:
                self._note_unselected(tracked.body)
            self._queue.forget(key)
            if not self._live:
                tracked.body, tracked.played_at = b"", tracked.version
            return None
        if armed.due > now:
            self._queue.add_at(key, armed.due)
            return None
        metadata = orjson.loads(subject.metadata(_KEPT_METADATA))
        return Play(
            armed.stage,
            subject,
            metadata,
            seed,
            self._node_name(key),
            lambda: self._pod_ips(key),
            tracked.version,
            carries_images=self._kind == NODE and not tracked.plays,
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
