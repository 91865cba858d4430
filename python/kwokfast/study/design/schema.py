"""The fields of a study's file."""

from typing import Annotated, Any, Literal

import msgspec

from kwokfast.cluster.components.spec import ComponentFields
from kwokfast.cluster.populate.devices import MAX_DEVICES
from kwokfast.config.files.schema import Model
from kwokfast.config.kinds.downloads import StoreFields
from kwokfast.config.kinds.fields import Rate
from kwokfast.config.kinds.node_groups import Price, SetupList, StragglerFields, TaintFields

KIND = "Study"
MAX_NODES, MAX_PODS, MAX_RUNS = 50_000, 100_000, 1_000
HIGHEST_PRIORITY = 10**9  # that a PriorityClass may have
MAX_EVENTS, MAX_LOAD_STEPS = 1_000, 20_000
MAX_OPTIONS = 9  # all their combinations are within MAX_RUNS

Scalar = str | int | float | bool
_Quantity = str | int | float | None
_Count = Annotated[int, msgspec.Meta(ge=0, le=2**31)]
_Weight = Annotated[float, msgspec.Meta(gt=0, le=1e9)]


class _Group(Model, frozen=True, kw_only=True):
    name: str
    at: Scalar | None = None
    omit: bool = False
    template: str = ""
    template_object: str = ""
    labels: dict[str, Scalar] = {}
    label: str | list[str] = []  # as `scale` spells it
    cpu: _Quantity = None
    memory: _Quantity = None
    ephemeral_storage: _Quantity = None
    gpus: _Count | None = None


class NodeGroupFields(_Group, frozen=True, kw_only=True):
    name: str = "node"
    count: Annotated[int, msgspec.Meta(ge=0, le=MAX_NODES)] | None = None
    max_pods: _Count | None = None
    resources: dict[str, str | int] = {}
    devices: Annotated[int, msgspec.Meta(ge=0, le=MAX_DEVICES)] = 0
    zones: int | str | list[str] | None = None
    taint: bool = False
    taints: tuple[str | TaintFields, ...] = ()
    max: Annotated[int, msgspec.Meta(ge=1, le=MAX_NODES)] | None = None
    idle_timeout: Scalar | None = None
    # As in a catalog's `nodeGroups`.
    bandwidth: Rate = None
    unpack_rate: Rate = None
    disk_write_rate: Rate = None
    boot: str | int | float | None = None
    setup: SetupList | None = None
    stragglers: StragglerFields | None = None
    price: Price | None = None


class ColumnFields(Model, frozen=True):
    column: str
    unit: str = ""  # of its bare numbers


class LoadFields(Model, frozen=True):
    cpu: str | int | float | dict[str, str | int | float]  # cores, by time, or a CSV of them
    column: str = ""


class WorkloadFields(_Group, frozen=True, kw_only=True):
    manifest: str | list[dict[str, Any]] = ""
    load: LoadFields | None = None
    csv: str = ""
    columns: dict[str, str | ColumnFields] = {}
    pods: Annotated[int, msgspec.Meta(ge=1, le=MAX_PODS)] | None = None
    image: str | list[str] = []
    rate: str | float | None = None
    images: list[str] | dict[str, _Weight] = []
    run_time: Scalar | None = None
    annotations: dict[str, str] = {}
    node_selector: dict[str, Scalar] = {}
    namespace: str = ""
    scheduler_name: str = ""
    priority: Annotated[int, msgspec.Meta(ge=-(2**31), le=HIGHEST_PRIORITY)] | str = 0
    queue: str = ""
    job_template: str | list[dict[str, Any]] = ""
    requeue: bool = False
    gang: bool | None = None


class EventFields(Model, frozen=True, kw_only=True):
    name: str = ""  # by which a variant can change it
    omit: bool = False
    at: Scalar | None = None
    do: Literal["fail", "reclaim", "drain"] | None = None
    nodes: str | None = None
    share: Annotated[float, msgspec.Meta(gt=0, le=1)] | None = None
    lasts: Scalar | None = msgspec.field(name="for", default=None)
    notice: Scalar | None = None
    at_once: Annotated[int, msgspec.Meta(ge=1, le=MAX_NODES)] | None = None


class ControlPlaneFields(Model, frozen=True):
    rates: Literal["default", "unlimited"] = "default"
    scheduler_config: str | dict[str, Any] = ""
    flags: dict[str, list[str]] = {}
    kubernetes_version: str = ""
    binaries: dict[str, str] = {}


class LayeredFields(Model, frozen=True):
    """What a variant or an option can change."""

    nodes: list[NodeGroupFields] = []
    stores: list[StoreFields] = []
    settings: dict[str, Any] = {}
    control_plane: ControlPlaneFields = ControlPlaneFields()
    components: list[ComponentFields] = []
    autoscaler: Literal["model", "cluster-autoscaler"] = "model"
    workloads: list[WorkloadFields] = []
    events: Annotated[list[EventFields], msgspec.Meta(max_length=MAX_EVENTS)] = []
    timeout: Scalar | None = None


class VariantFields(LayeredFields, frozen=True):
    price: Price = 0.0  # an hour, besides its nodes


class GoalFields(Model, frozen=True):
    meet: str | Annotated[list[str], msgspec.Meta(min_length=1)]
    minimise: str = "cost"


class StudyFields(LayeredFields, frozen=True, kw_only=True):
    api_version: str
    kind: str
    metadata: dict[str, Any] = {}
    title: Annotated[str, msgspec.Meta(max_length=300)] = ""
    variants: dict[str, dict[str, Any] | None] = {}
    sweep: dict[str, Annotated[list[Any], msgspec.Meta(min_length=1)]] = {}
    repeats: Annotated[int, msgspec.Meta(ge=1, le=MAX_RUNS)] = 3
    seed: Annotated[int, msgspec.Meta(ge=-(2**62), le=2**62)] = 1
    focus: str = ""
    allowed_lag: Scalar = "1s"
    expect: list[str] = []
    horizon: Scalar | None = None
    start: str = ""
    options: Annotated[dict[str, dict[str, Any]], msgspec.Meta(max_length=MAX_OPTIONS)] = {}
    goal: GoalFields | None = None
