"""What a run is to do, with every file read and every value checked. Times are seconds."""

from collections.abc import Mapping
from typing import Any, Literal

from msgspec import Struct

from kwokfast.cluster.components.spec import Component
from kwokfast.cluster.populate.templates import ZONE_LABEL
from kwokfast.kube.objects.types import Object

DEFAULT_SCHEDULER = "default-scheduler"
DEFAULT_START = 1704067200.0  # Monday, 1 January 2024, 00:00 UTC
AUTOSCALER_KIND = "HorizontalPodAutoscaler"
SERVING_KINDS = ("Deployment", "StatefulSet", "ReplicaSet", "ReplicationController")
_POLICY_KINDS = (AUTOSCALER_KIND, "PodDisruptionBudget", "PriorityClass")
_DELAY_AFTER_GROWTH = 600.0  # cluster-autoscaler's


class PlannedNodeGroup(Struct, frozen=True, kw_only=True):
    name: str
    count: int
    at: float | None  # None for nodes that are Ready before the clock starts
    template: Object
    zones: list[str]
    devices: int
    most: int = 0  # that it grows to, or 0 if it never does
    idle_timeout: float = 0.0
    price: float | None = None  # the lowest of its nodes, for an hour
    startup_taints: list[str] = []
    has_set_up: bool = False

    @property
    def delay_after_growth(self) -> float:
        """For how long none of its nodes is removed after any group has grown."""
        return min(self.idle_timeout, _DELAY_AFTER_GROWTH)

    def zone_of(self, labels: Mapping[str, str]) -> int:
        """Return the position of a node's zone among its zones."""
        zone = labels.get(ZONE_LABEL)
        return self.zones.index(zone) if zone in self.zones else 0

    def share_of(self, nodes: int, zone: int) -> int:
        """Return how many of so many nodes are in the zone at that position."""
        return len(range(zone, nodes, len(self.zones) or 1))


class Job(Struct, frozen=True, array_like=True):
    """Pods that arrive together. Where a text is empty, its workload decides."""

    after: float  # the workload's `at`
    images: list[str]
    run_time: float | None = None
    pods: int = 1
    requests: dict[str, str] = {}
    priority: int = 0
    node_group: str = ""
    title: str = ""
    node: str = ""
    image_volumes: list[str] = []
    namespace: str = ""
    scheduler_name: str = ""
    queue: str = ""


class ArrivalStream(Struct, frozen=True, kw_only=True):
    """Pods that arrive at random, each with one of the `images` by its weight."""

    pods: int
    rate: float
    images: list[tuple[list[str], float]]
    run_time: tuple[float, float] | None


class NodeEvent(Struct, frozen=True, kw_only=True):
    """Something that happens to the nodes which a label selector picks."""

    place: str  # the words that locate it in errors
    at: float
    action: Literal["fail", "reclaim", "drain"]
    selector: str
    share: float = 1.0
    lasts: float | None = None  # a failure, or each drained node's time away
    notice: float = 0.0
    at_once: int = 1


class Placing(Struct, frozen=True):
    """What a workload says of where and how all its pods are scheduled."""

    namespace: str = ""
    scheduler_name: str = ""
    priority: int = 0
    priority_class: str = ""  # one that the study applies itself, in place of a `priority`
    queue: str = ""


class Workload(Struct, frozen=True, kw_only=True):
    """It has `objects` to apply, or else pods like `pod` that come as `jobs` or in a `stream`."""

    name: str
    at: float
    summary: str
    objects: list[tuple[str, Object]] = []  # each with the words that locate it in errors
    pod: Object = {}
    jobs: list[Job] = []
    stream: ArrivalStream | None = None
    notes: list[str] = []  # what a reader of the answer must know of how it was read
    placing: Placing = Placing()
    job_template: list[tuple[str, Object]] = []  # objects to apply for each job
    requeues: bool = False
    has_gangs: bool = False  # a job's pods do no work until all of them are Ready
    is_one_job: bool = False
    source: str = ""  # its CSV
    load: list[tuple[float, float]] = []  # cores from each time of the run on, in order
    is_scaled: bool = False  # by a HorizontalPodAutoscaler, which may be another workload's

    @property
    def kinds(self) -> set[str]:
        return {resource["kind"] for _, resource in self.objects}

    @property
    def is_service(self) -> bool:
        return bool(self.load) or not self.kinds.isdisjoint(SERVING_KINDS)

    @property
    def is_only_policy(self) -> bool:
        """Whether it only sets rules for the pods of others."""
        return bool(self.objects) and self.kinds.issubset(_POLICY_KINDS)

    @property
    def arrives_over_time(self) -> bool:
        return (bool(self.jobs or self.stream) and not self.is_one_job) or self.has_own_schedule

    @property
    def has_own_schedule(self) -> bool:
        """Whether its objects ask for pods at times of their own."""
        return self.is_scaled or "CronJob" in self.kinds

    def pods_on(self, nodes: int) -> int:
        planned = sum(job.pods for job in self.jobs) + (self.stream.pods if self.stream else 0)
        return planned + sum(_pods_of(resource, nodes) for _, resource in self.objects)

    @property
    def last_arrival(self) -> float:
        """When its last pod is due, or for a stream is expected to be."""
        if self.stream:
            return self.at + self.stream.pods / self.stream.rate
        return self.at + (self.jobs[-1].after if self.jobs else 0.0)

    @property
    def is_of_daemon_sets(self) -> bool:
        """Whether all its pods are DaemonSets'."""
        kinds = {
            resource["kind"]
            for _, resource in self.objects
            if resource["kind"] == "Pod"
            or {"template", "jobTemplate"} & resource.get("spec", {}).keys()
        }
        return kinds == {"DaemonSet"}


def _pods_of(resource: Object, nodes: int) -> int:
    spec = resource.get("spec") or {}
    counts = (
        spec.get(field) for field in ("replicas", "maxReplicas", "completions", "parallelism")
    )
    usual = {"DaemonSet": nodes, "Pod": 1}.get(resource["kind"], 1 if "template" in spec else 0)
    return max((count for count in counts if isinstance(count, int)), default=usual)


class ControlPlane(Struct, frozen=True, kw_only=True):
    rates: str
    scheduler_config: dict[str, Any]
    flags: dict[str, list[str]]
    kubernetes_version: str | None = None
    binaries: dict[str, str] = {}

    @property
    def scheduler_names(self) -> set[str]:
        """Those that the cluster's own kube-scheduler answers to."""
        listed = self.scheduler_config.get("profiles")
        profiles = [it for it in listed if isinstance(it, dict)] if isinstance(listed, list) else []
        return {each.get("schedulerName") or DEFAULT_SCHEDULER for each in profiles or [{}]}


class Variant(Struct, frozen=True, kw_only=True):
    name: str
    nodes: list[PlannedNodeGroup]
    settings: dict[str, list[str]]  # each flag's texts, under its setting's name
    control_plane: ControlPlane
    workloads: list[Workload]
    timeout: float | None
    open_ended: bool  # more pods can come at any time, so a run lasts until its timeout
    times_pulls: bool
    has_chance: bool  # something is drawn from the seed that can move a figure far
    changes_nodes: bool  # an event or a manifest does, so the node controller must be as ever
    overruled: list[str]  # its settings that a catalog has values of its own for
    catalog: dict[str, Any] = {}  # an ImageCatalog of its stores, and of what its groups say
    price: float = 0.0  # an hour, besides its nodes
    options: list[str] | None = None  # that it is a combination of, if a goal may choose it
    swept_nodes: int | None = None  # if it differs from the others only in so many
    components: list[Component] = []
    autoscaler: Component | None = None  # the real one, in place of the model
    events: list[NodeEvent] = []
    notes: list[str] = []

    @property
    def serves_metrics(self) -> bool:
        return any(it.load or AUTOSCALER_KIND in it.kinds for it in self.workloads)

    @property
    def programs(self) -> list[Component]:
        """All that run beside its control plane."""
        return [*self.components, *filter(None, [self.autoscaler])]

    @property
    def grows(self) -> bool:
        return any(group.most for group in self.nodes)

    @property
    def most_nodes(self) -> int:
        return sum(group.most or group.count for group in self.nodes)

    @property
    def pods(self) -> int:
        """About how many there will be, without those that come of a schedule or a component."""
        return sum(workload.pods_on(self.most_nodes) for workload in self.workloads)

    @property
    def has_late_nodes(self) -> bool:
        may_be_made = self.components and not any(group.count for group in self.nodes)
        return self.grows or bool(may_be_made) or any(group.at for group in self.nodes)

    @property
    def is_priced(self) -> bool:
        return bool(self.price) or any(group.price is not None for group in self.nodes)


class RunPlan(Struct, frozen=True, kw_only=True):
    variant: Variant
    seed: int
    real_time: bool
    allowed_lag: float
    horizon: float | None = None
    start: float = DEFAULT_START  # the date of time 0, unless it is played in real time

    @property
    def is_played_out(self) -> bool:
        """Whether what happens once no pod waits is worth waiting for in real time."""
        variant = self.variant
        return bool(
            self.horizon
            or variant.timeout
            or variant.grows
            or variant.is_priced
            or variant.components
        )
