"""Checks each jump of time afterwards, by what the control plane does next."""

from collections.abc import Callable

from kwokfast.timestamps import Calendar

# Jumps that add up to less than this are no worse than everyday lag.
_HARMLESS_SECONDS = 1.0


class JumpCheck:
    """Whatever follows a jump must come of a timer: a step of the study or a kubelet's write.

    If the control plane acts first, it is answering something from before the jump. A component
    that places a pod is held to more: only a change that makes room can be its cause.
    """

    def __init__(self, calendar: Calendar, on_placement: Callable[[], None] = lambda: None) -> None:
        self._calendar, self._on_placement = calendar, on_placement
        self._ahead_at_cause = self._ahead_at_room = 0.0
        self._certain: list[str] = []
        self._suspected: dict[float, str] = {}  # by how far ahead the clock was

    @property
    def faults(self) -> list[str]:
        return [*self._certain, *self._suspected.values()][:1]

    @property
    def ahead(self) -> float:
        return self._calendar.ahead

    def skipped(self) -> float:
        """Return how much time has been skipped since the last thing that can start a reaction."""
        return self._calendar.ahead - self._ahead_at_cause

    def on_cause(self, *, makes_room: bool = True) -> None:
        self._ahead_at_cause = self._calendar.ahead
        if makes_room:
            self._ahead_at_room = self._calendar.ahead

    def on_placement(self, what: str, *, needs_room: bool = True) -> None:
        """Note that a component has bound a pod, admitted a job or made a node."""
        self._on_placement()
        since = self._ahead_at_room if needs_room else self._ahead_at_cause
        if (skipped := self._calendar.ahead - since) > _HARMLESS_SECONDS:
            self._suspected.setdefault(self._calendar.ahead, _words(skipped, what))
        self.on_cause()

    def on_node_change(self) -> None:
        """Nodes have a watch of their own, so a reaction can be seen before this cause of it."""
        self._suspected.pop(self._calendar.ahead, None)
        self.on_cause()

    def on_reaction(self, what: str) -> None:
        if (skipped := self.skipped()) > _HARMLESS_SECONDS:
            self._suspected.setdefault(self._calendar.ahead, _words(skipped, what))
        self.on_cause()

    def on_late(self, skipped: float, what: str) -> None:
        """Note a reaction whose cause is known to be that much skipped time ago."""
        if skipped > _HARMLESS_SECONDS:
            self._certain.append(_words(skipped, what))

    def skipped_since(self, moment: float) -> float:
        return self._calendar.ahead - (moment - self._calendar.to_wall(moment))


def _words(skipped: float, what: str) -> str:
    return f"{skipped:.0f} s were skipped too soon, before {what}"
