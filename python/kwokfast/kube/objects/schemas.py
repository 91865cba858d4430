"""Checks the fields that the rules read, as an object comes in.

What passes here, the rules must cope with: any exception but MalformedObject is our fault.
The texts of addresses, times and quantities are checked by their parsers.
"""

from collections.abc import Sequence
from typing import Annotated, Any

import msgspec
import orjson

from kwokfast.errors import MalformedObject
from kwokfast.kube.objects.fields import Named, check
from kwokfast.kube.objects.types import Object

_Texts = dict[str, str]


class _Part(msgspec.Struct, rename="camel", kw_only=True, gc=False):
    """A field that may be null says so. Others may be absent if they have a default."""


class _Owner(_Part):
    api_version: str
    kind: str
    uid: str = ""


class _Metadata(Named, kw_only=True):
    uid: str
    labels: _Texts | None = None
    annotations: _Texts | None = None
    owner_references: list[_Owner] | None = None


class _Condition(_Part):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    last_heartbeat_time: str | None = None
    last_transition_time: str | None = None


class _Resources(_Part):
    requests: _Texts = {}
    limits: _Texts = {}


class _ResizePolicy(_Part):
    resource_name: str


class _Port(_Part):
    host_port: int = 0
    protocol: str = ""
    host_ip: str = msgspec.field(default="", name="hostIP")


class _Exec(_Part):
    command: list[str] = []


class _Sleep(_Part):
    seconds: int = 0


class _Action(_Part):
    exec: _Exec | msgspec.UnsetType = msgspec.UNSET
    sleep: _Sleep | msgspec.UnsetType = msgspec.UNSET


class _Probe(_Action):
    initial_delay_seconds: int = 0
    period_seconds: int = 0
    timeout_seconds: int = 0
    success_threshold: int = 0
    failure_threshold: int = 0
    termination_grace_period_seconds: int | None = None


class _Lifecycle(_Part):
    post_start: _Action | None = None
    pre_stop: _Action | None = None


class _Item(_Part):
    key: str


class _Named(_Part):
    key: str = ""
    items: Sequence[_Item] = ()
    name: str = ""
    secret_name: str = ""


class _FieldSource(_Part):
    field_path: str = ""


class _Sources(_Part):
    """All the places that a variable or a file can come from."""

    field_ref: _FieldSource | None = None
    config_map: _Named | None = None
    secret: _Named | None = None
    config_map_ref: _Named | None = None
    secret_ref: _Named | None = None
    config_map_key_ref: _Named | None = None
    secret_key_ref: _Named | None = None


class _Variable(_Part):
    name: str
    value: str = ""
    value_from: _Sources | msgspec.UnsetType = msgspec.UNSET


class _ExitCodes(_Part):
    values: list[int] = []


class _RestartRule(_Part):
    exit_codes: _ExitCodes | None = None


class _Mount(_Part):
    name: str
    mount_path: str
    sub_path_expr: str = ""


class _Security(_Part):
    run_as_user: int | None = None
    run_as_group: int | None = None
    fs_group: int | None = None
    supplemental_groups: list[int] | None = None


class _Container(_Part):
    name: str
    image: str
    volume_mounts: Sequence[_Mount] = ()
    security_context: _Security | None = None
    command: Sequence[str] = ()
    args: Sequence[str] = ()
    env: Sequence[_Variable] = ()
    env_from: Sequence[_Sources] = ()
    startup_probe: _Probe | None = None
    readiness_probe: _Probe | None = None
    liveness_probe: _Probe | None = None
    lifecycle: _Lifecycle | msgspec.UnsetType = msgspec.UNSET
    restart_policy_rules: Sequence[_RestartRule] = ()
    termination_message_path: str = ""
    resources: _Resources | None = None
    resize_policy: list[_ResizePolicy] | None = None
    ports: list[_Port] | None = None


class _ImageSource(_Part):
    reference: str


class _ClaimSource(_Part):
    claim_name: str


class _Iscsi(_Part):
    target_portal: str
    iqn: str
    lun: int


class _FibreChannel(_Part):
    target_wwns: list[str] = msgspec.field(default_factory=list, name="targetWWNs")
    wwids: list[str] = []


class _Csi(_Part):
    driver: str
    volume_handle: str


class _Attachable(_Part):
    iscsi: _Iscsi | msgspec.UnsetType = msgspec.UNSET
    fc: _FibreChannel | msgspec.UnsetType = msgspec.UNSET


class _Projection(_Part):
    sources: Sequence[_Sources] = ()


class _Volume(_Attachable, kw_only=True):
    name: str
    config_map: _Named | None = None
    secret: _Named | None = None
    projected: _Projection | msgspec.UnsetType = msgspec.UNSET
    image: _ImageSource | msgspec.UnsetType = msgspec.UNSET
    persistent_volume_claim: _ClaimSource | msgspec.UnsetType = msgspec.UNSET


class _Gate(_Part):
    condition_type: str


class _Test(_Part):
    key: str
    operator: str
    values: list[str] | None = None


class _Term(_Part):
    match_expressions: list[_Test] | None = None
    match_fields: list[_Test] | None = None


class _Terms(_Part):
    node_selector_terms: list[_Term]


class _NodeAffinity(_Part):
    required_during_scheduling_ignored_during_execution: _Terms | None = None


class _Affinity(_Part):
    node_affinity: _NodeAffinity | None = None


class _DeviceClaim(_Part):
    name: str
    resource_claim_name: str | None = None


class _PodSpec(_Part):
    node_name: str
    containers: Annotated[list[_Container], msgspec.Meta(min_length=1)]
    init_containers: list[_Container] = []
    ephemeral_containers: list[_Container] = []
    volumes: list[_Volume] = []
    security_context: _Security | None = None
    resources: _Resources | None = None
    overhead: _Texts | None = None
    readiness_gates: list[_Gate] | None = None
    active_deadline_seconds: int = 0
    termination_grace_period_seconds: int = 0
    resource_claims: Sequence[_DeviceClaim] = ()
    priority: int = 0
    node_selector: _Texts | None = None
    affinity: _Affinity | None = None
    tolerations: list[dict[str, Any]] | None = None
    os: _Texts | None = None


class _Run(_Part):
    started_at: str | None = None
    finished_at: str | None = None
    exit_code: int = 0
    container_id: str = msgspec.field(default="", name="containerID")


class _ContainerState(_Part):
    waiting: _Texts = {}
    running: _Run | None = None
    terminated: _Run | msgspec.UnsetType = msgspec.UNSET


class _ContainerStatus(_Part):
    name: str
    state: _ContainerState | None = None
    last_state: _ContainerState | None = None
    restart_count: int = 0
    container_id: str = msgspec.field(default="", name="containerID")
    resources: _Resources | msgspec.UnsetType = msgspec.UNSET
    allocated_resources: _Texts | None = None


class _Ip(_Part):
    ip: str


class _PodStatus(_Part):
    phase: str = ""
    start_time: str | None = None
    pod_ip: str = msgspec.field(default="", name="podIP")
    pod_ips: list[_Ip] | None = msgspec.field(default=None, name="podIPs")
    conditions: list[_Condition] | None = None
    container_statuses: list[_ContainerStatus] | None = None
    init_container_statuses: list[_ContainerStatus] | None = None
    ephemeral_container_statuses: list[_ContainerStatus] | None = None
    resource_claim_statuses: Sequence[_DeviceClaim] = ()


class _PodMetadata(_Metadata, kw_only=True):
    namespace: str
    creation_timestamp: str | None = None
    deletion_timestamp: str | None = None
    deletion_grace_period_seconds: int = 0


class _Pod(_Part):
    metadata: _PodMetadata
    spec: _PodSpec
    status: _PodStatus | None = None


class _UnboundPodSpec(_PodSpec, kw_only=True):
    node_name: str = ""


class UnboundPodFields(_Pod, kw_only=True):
    spec: _UnboundPodSpec


class _Taint(_Part):
    key: str
    effect: str


class _NodeSpec(_Part):
    pod_cidr: str = msgspec.field(default="", name="podCIDR")
    pod_cidrs: list[str] | None = msgspec.field(default=None, name="podCIDRs")
    taints: list[_Taint] | None = None


class _Address(_Part):
    type: str
    address: str


class _NodeStatus(_Part):
    capacity: _Texts = {}
    allocatable: _Texts = {}
    conditions: list[_Condition] | None = None
    addresses: list[_Address] | None = None
    daemon_endpoints: dict[str, dict[str, int]] | None = None
    node_info: dict[str, Any] | None = None
    volumes_in_use: list[str] | None = None


class NodeFields(_Part):
    metadata: _Metadata
    spec: _NodeSpec | None = None
    status: _NodeStatus | None = None


class _ClaimSpec(_Part):
    volume_name: str = ""


class _Phase(_Part):
    phase: str = ""


class ClaimFields(_Part):
    metadata: _Metadata
    spec: _ClaimSpec
    status: _Phase = msgspec.field(default_factory=_Phase)


class _VolumeSpec(_Attachable, kw_only=True):
    csi: _Csi | None = None


class VolumeFields(_Part):
    metadata: _Metadata
    spec: _VolumeSpec
    status: _Phase = msgspec.field(default_factory=_Phase)


class DriverFields(_Part):
    spec: dict[str, Any]


class _Consumer(_Part):
    uid: str


class _DeviceClaimStatus(_Part):
    reserved_for: Sequence[_Consumer] = ()


class DeviceClaimFields(_Part):
    status: _DeviceClaimStatus | msgspec.UnsetType = msgspec.UNSET


class _LeaseSpec(_Part):
    holder_identity: str | None = None
    renew_time: str | None = None
    acquire_time: str | None = None
    lease_duration_seconds: int | None = None
    lease_transitions: int | None = None


class LeaseFields(_Part):
    metadata: _Metadata
    spec: _LeaseSpec | None = None


def read_pod(body: bytes) -> Object:
    return check(_parsed(body), _Pod)


def read_node(body: bytes) -> Object:
    return check(_parsed(body), NodeFields)


def check_pod(pod: Object) -> Object:
    return check(pod, _Pod)


def _parsed(body: bytes) -> Any:
    """The store checks only the parts of an object that it reads."""
    try:
        return orjson.loads(body)
    except orjson.JSONDecodeError:
        raise MalformedObject("it is not valid JSON") from None
