"""What a run has sent to its cluster, and what it has yet to."""

from collections import Counter, defaultdict, deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import NamedTuple


class Applied(NamedTuple):
    due: float
    workload: str
    job: str = ""
    was_held: bool = False  # by a quota
    job_name: str = ""  # the same for all objects of one job
    is_queued: bool = False  # its pods may be created long after it was due
    pods: int = 1
    priority: int = 0
    queue: str = ""
    runs_together: bool = False


class HeldPod(NamedTuple):
    """One that a ResourceQuota has no room for."""

    create: Callable[[], Awaitable[None]]
    workload: str
    why: str


@dataclass
class Submissions:
    start: float = 0.0  # the date of time 0, once that has come
    is_complete: bool = False  # all that the study sends by the clock has been sent
    unsent: Counter[str] = field(default_factory=Counter)  # pods, by workload
    # By uid, in order.
    applied: defaultdict[str, list[Applied]] = field(default_factory=lambda: defaultdict(list))
    # The kind of each object that only a component can make pods of, by its uid.
    awaiting_pods: dict[str, str] = field(default_factory=dict)
    requeued: set[str] = field(default_factory=set)  # the uids of pods that were submitted again
    # By namespace.
    held: defaultdict[str, deque[HeldPod]] = field(default_factory=lambda: defaultdict(deque))
