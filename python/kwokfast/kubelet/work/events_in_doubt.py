"""The Events of status writes that got no answer, until it shows whether those have landed.

The rules give an Event only with the change that it tells of. If a write has landed unanswered,
they never give its Events again. If it has not, they do, so to send them at once would repeat them.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from kwokfast.kube.fence import LeaderFence
from kwokfast.kube.objects.types import Object
from kwokfast.kubelet.rules.event import Event
from kwokfast.logs import warn_sparingly


class _Doubt(NamedTuple):
    before: object
    events: Sequence[Event]
    record: Callable[..., None]


class EventsInDoubt:
    """A key is a pod's, or a node's name."""

    def __init__(self, fence: LeaderFence) -> None:
        self._fence = fence
        self._doubts: dict[Hashable, _Doubt] = {}

    def __contains__(self, key: Hashable) -> bool:
        return key in self._doubts

    def count(self) -> int:
        return sum(len(doubt.events) for doubt in self._doubts.values())

    def keep(
        self, key: Hashable, before: object, events: Sequence[Event], record: Callable[..., None]
    ) -> None:
        """`before` is what the object shows until the write lands. `record` takes the Events."""
        kept = self._doubts.get(key)
        # Of several tries, the first is the likeliest to have landed.
        if events and not (kept and kept.events == events):
            self._doubts[key] = _Doubt(before, events, record)

    def review(self, key: Hashable, shown: object) -> None:
        """Record an object's Events if what it shows has changed."""
        if key in self._doubts and self._doubts[key].before != shown:
            self.release(key)

    def release(self, key: Hashable) -> None:
        """Record them in any case, as for an object that has gone."""
        if (doubt := self._doubts.pop(key, None)) is None:
            return
        if self._fence.open:
            doubt.record(*doubt.events)
        else:
            cause = "a status got no answer, and another leader may have written it since"
            warn_sparingly("Events in doubt", "Events may have been lost", cause=cause)

    def drop(self, key: Hashable) -> None:
        """Say that a later write has landed in the unanswered one's place."""
        self._doubts.pop(key, None)


def kubelets_part(pod: Object) -> Object:
    """Return a pod's status without the values of its conditions, which controllers change too."""
    status: Object = pod.get("status") or {}
    return status | {"conditions": [each["type"] for each in status.get("conditions") or ()]}
