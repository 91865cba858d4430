"""What a study must know of each program in its cluster."""

from collections.abc import Iterable
from typing import NamedTuple


class Work(NamedTuple):
    """Something that a participant has yet to do."""

    uid: str  # of the object that it is about
    what: str
    patience: float = 0.0  # for how much longer than usual it is awaited, as when a real timer runs
    state: object = None  # when this changes, work that was given up on is awaited again


class Participant:
    """The defaults suit a program that the cluster has started, and that has nothing to do."""

    async def run(self) -> None:
        """Run the part of it that is in this process, until cancelled."""

    async def wait_until_ready(self) -> None:
        """Return once it can be given work."""

    def is_in_motion(self) -> bool:
        """Whether something is on its way that is sure to arrive soon. This is asked often."""
        return False

    async def work(self) -> Iterable[Work]:
        return ()
