"""What one run saw, as it is kept for a study that goes on later. Times are from its start."""

from collections.abc import Iterable

from msgspec import Struct

from kwokfast.study.reasons import Reason

FORMAT_VERSION = 2
KIND = "KwokfastStudyRun"


class PullCost(Struct, frozen=True, array_like=True):
    """What one pod's images cost it."""

    images: int = 0
    hits: int = 0
    from_registry: int = 0
    from_peers: int = 0


class Phases(Struct, frozen=True, array_like=True):
    """What a pod waited for. Each moment from when it was due until it was Ready is in just one."""

    creation: float = 0.0
    queue: float = 0.0
    boot: float = 0.0
    node_setup: float = 0.0
    pull_queue: float = 0.0
    download: float = 0.0
    unpack: float = 0.0
    fetch: float = 0.0
    warm_up: float = 0.0
    other: float = 0.0

    @property
    def pull(self) -> float:
        return self.pull_queue + self.download + self.unpack


class PodRecord(Struct, frozen=True, kw_only=True):
    workload: str
    namespace: str = ""
    name: str = ""
    job: str = ""
    node: str = ""
    gpus: int = 0
    asked: float  # when it was due
    created: float
    scheduled: float | None = None
    ready: float | None = None
    waited_until: float  # it was Ready, it ended, or the run did
    why: Reason | None = None  # it never was Ready
    phases: Phases = Phases()
    pulled: PullCost | None = None  # None under pod Stages, and where a size is made up
    from_stores: int = 0
    ended: float | None = None
    serving: list[float] = []  # when it became Ready, stopped being so, became so again, and so on
    preempted: bool = False
    finished: bool = False  # it ran to its own end
    failed: bool = False  # or died with its node, but not by being preempted
    is_lost: bool = False  # its work was never done, by it or by another
    is_of_unknown_length: bool = False  # it is a Job's, and nothing says when it ends
    was_held: bool = False  # a quota or a queue kept it from being created
    was_replaced: bool = False  # its job was queued again before it was Ready
    is_daemon: bool = False
    priority: int = 0
    queue: str = ""
    gang: str = ""  # the name of its job, if that has several pods which each ran by itself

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
    up: list[tuple[float, float]] = []  # the stretches of the run in which it took pods


class ServiceStep(Struct, frozen=True, array_like=True):
    """How a service stands from `at` until its next step."""

    at: float
    serving: int
    wanted: int
    capacity: float  # the cores that the serving pods request
    load: float


class EventRecord(Struct, frozen=True, array_like=True):
    action: str
    at: float
    nodes: int
    ended: float | None  # None if it outlasted the run


class Uncreated(Struct, frozen=True, array_like=True):
    workload: str
    pods: int
    why: Reason
    priority: int = 0
    queue: str = ""


class Run(Struct, frozen=True, kw_only=True, rename="camel"):
    kind: str = KIND
    version: int = FORMAT_VERSION
    variant: str
    seed: int
    real_time: bool = False
    simulated_seconds: float = 0.0
    wall_seconds: float = 0.0
    lag_seconds: float = 0.0  # the most that any pod can have been held up, in real time
    invalid: list[str] = []  # the causes
    notes: list[str] = []
    versions: dict[str, str] = {}
    pods: list[PodRecord] = []
    uncreated: list[Uncreated] = []
    failed_jobs: list[str] = []  # the workload of each
    nodes: list[NodeRecord] = []
    services: dict[str, list[ServiceStep]] = {}  # by workload
    events: list[EventRecord] = []


def valid_runs(runs: Iterable[Run], variant: str) -> list[Run]:
    return [run for run in runs if run.variant == variant and not run.invalid]
