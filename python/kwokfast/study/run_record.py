"""What one run saw, as it is kept for a study that goes on later. Times are from its start."""

from msgspec import Struct

FORMAT_VERSION = 1
KIND = "KwokfastStudyRun"


class PullCost(Struct, frozen=True, array_like=True):
    """What one pod's images cost it."""

    images: int = 0
    hits: int = 0
    queue: float = 0.0
    download: float = 0.0
    unpack: float = 0.0
    from_registry: int = 0
    from_peers: int = 0


class WaitParts(Struct, frozen=True, array_like=True):
    """The parts of a pod's wait that are known by name, besides its creation and its pulls."""

    queue: float = 0.0
    boot: float = 0.0
    node_setup: float = 0.0
    fetch: float = 0.0
    warm_up: float = 0.0
    held: float = 0.0  # in a queue, before it was created


class PodRecord(Struct, frozen=True, array_like=True):
    workload: str
    namespace: str
    name: str
    job: str
    node: str
    gpus: int
    asked: float  # when its workload or its job was due
    created: float
    scheduled: float | None
    ready: float | None
    waited_until: float  # it was Ready, it ended, or the run did
    why: str  # it never was Ready
    pulled: PullCost | None  # None under pod Stages, whose pulls belong to no pod
    preempted: bool = False
    was_held: bool = False  # a quota or a queue kept it from being created
    parts: WaitParts | None = None
    from_stores: int = 0
    ended: float | None = None
    finished: bool = False  # it ran to its own end
    serving: list[float] = []  # when it became Ready, stopped being so, became so again, and so on
    is_daemon: bool = False
    priority: int = 0
    queue: str = ""
    gang: str = ""  # the name of its job, if that has several pods which each ran by itself
    was_replaced: bool = False  # its job was queued again before it was Ready

    @property
    def submitted(self) -> float:
        """When its wait began."""
        return self.asked if self.was_held else self.created


class NodeRecord(Struct, frozen=True, array_like=True):
    name: str
    created: float  # 0 if it was there before
    deleted: float | None
    gpus: int
    price: float | None  # an hour


class Uncreated(Struct, frozen=True, array_like=True):
    workload: str
    pods: int
    why: str
    priority: int = 0
    queue: str = ""


class Run(Struct, frozen=True, kw_only=True, rename="camel"):
    kind: str = KIND
    version: int = FORMAT_VERSION
    variant: str
    seed: int
    simulated_seconds: float
    wall_seconds: float
    lag_seconds: float  # the most that any pod can have been held up, in real time
    invalid: list[str]  # the causes
    notes: list[str]
    versions: dict[str, str]
    pods: list[PodRecord]
    uncreated: list[Uncreated]
    nodes: list[NodeRecord] | None = None  # None in a run that an earlier release made
