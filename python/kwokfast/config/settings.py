"""The controller's flags. Each field is one flag, and one `KWOKFAST_*` variable."""

import dataclasses
import functools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kwokfast._core import selects
from kwokfast.config import allowances, values
from kwokfast.config.selectors import Requirement, Selection, parse_selector
from kwokfast.config.units import parse_bool, parse_duration

FAKE_NODE_ANNOTATION = "kwok.x-k8s.io/node"
_ANNOTATED_FAKE = Requirement(FAKE_NODE_ANNOTATION, "in", ("fake",))


@dataclass(frozen=True)
class Flag:
    """How a setting is written. A repeatable flag's value is the tuple of all that were given."""

    default: str
    parse: Callable[[str], Any]
    metavar: str
    help: str
    repeatable: bool = False
    commas: bool = False  # one use may list several values, as with kwok's flags
    aliases: tuple[str, ...] = ()

    @property
    def is_switch(self) -> bool:
        return not self.metavar


def _flag(default: str, parse: Callable[[str], Any], metavar: str, help: str, **more: Any) -> Any:
    flag = Flag(default, parse, metavar, help, **more)
    value = tuple(map(parse, default.split())) if flag.repeatable else parse(default)
    return dataclasses.field(default=value, metadata={"flag": flag})


def _switch(default: str, help: str) -> Any:
    return _flag(default, parse_bool, "", help)


def _path(text: str) -> Path:
    return Path(text).expanduser()


def _optional_path(text: str) -> Path | None:
    return _path(text) if text else None


@dataclass(frozen=True, kw_only=True)
class Settings:
    kubeconfig: str = _flag("", str, "FILE", "Kubeconfig. Default: as kubectl, then in-cluster.")
    context: str = _flag("", str, "NAME", "Kubeconfig context.")
    master: str = _flag("", str, "URL", "API server address, overriding the kubeconfig's.")

    profile: str = _flag(
        "instant",
        values.one_of("instant", "realistic"),
        "instant|realistic",
        "realistic turns on a kubelet's pace, Events, admission, timed pulls, commands, probes, "
        "hooks, waiting and eviction. Any flag beats it.",
    )
    manage_all_nodes: bool = _switch("false", "Manage every node that no real kubelet runs.")
    manage_nodes_with_label_selector: tuple[Requirement, ...] = _flag(
        "", parse_selector, "SELECTOR", "Manage the nodes whose labels match."
    )
    manage_nodes_with_annotation_selector: tuple[Requirement, ...] = _flag(
        "",
        parse_selector,
        "SELECTOR",
        f"Manage the nodes whose annotations match. With no --manage flag: "
        f"{FAKE_NODE_ANNOTATION}=fake.",
    )
    manage_single_node: str = _flag("", str, "NAME", "Manage only this node.")

    sync_node_images: bool = _switch("true", "Keep status.images in step with the pods.")
    images_only: bool = _switch("false", "Write nothing but status.images, for use beside kwok.")
    image_catalog: tuple[Path, ...] = _flag(
        "", _path, "FILE", "Image names and sizes. Repeatable; later wins.", repeatable=True
    )
    image_names: str = _flag(
        "containerd",
        values.one_of("containerd", "as-written"),
        "containerd|as-written",
        "as-written also lists each pod's own spelling, so that kube-scheduler matches it.",
    )
    node_status_max_images: int = _flag(
        "50", values.whole_number(-1), "N", "Most images listed per node; -1 lists all."
    )
    node_status_update_frequency: float = _flag(
        "1s", parse_duration, "DURATION", "Shortest time between image writes to one node."
    )

    node_lease_duration_seconds: int = _flag(
        "40", values.whole_number(0), "N", "Renewed every quarter of it; 0 turns leases off."
    )
    node_status_report_frequency: float = _flag(
        "5m", values.period, "DURATION", "Time between a node's heartbeats, while it has a lease."
    )
    mark_silent_nodes_after: float = _flag(
        "0s",
        parse_duration,
        "DURATION",
        "Mark a node that is told to go down as the node controller would, where its grace "
        "period is too long to wait for. 0 leaves that to it.",
    )
    cidr: tuple[values.Network, ...] = _flag(
        "100.64.0.0/10",
        values.network,
        "CIDR",
        "Pod IPs for nodes without podCIDRs. Repeatable.",
        repeatable=True,
        commas=True,
    )
    node_ip: str = _flag(
        "127.0.0.1", values.ip_address, "IP", "InternalIP of nodes that have none."
    )
    node_name: str = _flag("", str, "NAME", "Hostname address of nodes that have none.")
    node_port: int = _flag(
        "0", values.whole_number(0, 65535), "PORT", "Kubelet port, served on the node IP."
    )
    address: str = _flag(
        "", lambda text: text and values.ip_address(text), "IP", "Listen here, not on the node IP."
    )
    tls_cert_file: Path | None = _flag(
        "", _optional_path, "FILE", "The kubelet port's certificate. Default: a self-signed one."
    )
    tls_private_key_file: Path | None = _flag("", _optional_path, "FILE", "Its private key.")
    client_ca_file: Path | None = _flag(
        "", _optional_path, "FILE", "Know a caller by a client certificate that these CAs signed."
    )
    authentication_token_webhook: bool = _switch(
        "false", "Know a caller by a bearer token, which the API server reviews."
    )
    authorization_mode: str | None = _flag(
        "",
        values.optional(values.one_of("AlwaysAllow", "Webhook")),
        "AlwaysAllow|Webhook",
        "Webhook asks the API server what a caller may do. Default: Webhook if tokens count.",
    )
    anonymous_auth: bool = _switch(
        "true", "Let anybody use the routes that reach no file, program or port of this host."
    )
    allow_exec: tuple[str, ...] = _flag(
        "",
        allowances.program,
        "PROGRAM",
        "Let Exec documents run this program on this host, or with * any. Repeatable.",
        repeatable=True,
        commas=True,
    )
    allow_exec_env: tuple[str, ...] = _flag(
        "", str, "NAME", "Let live Exec documents set this variable.", repeatable=True, commas=True
    )
    allow_log_files: tuple[Path, ...] = _flag(
        "",
        allowances.directory,
        "DIR",
        "Let Logs and Attach documents read the files under it. Repeatable.",
        repeatable=True,
    )
    allow_port_forward: tuple[allowances.Destination, ...] = _flag(
        "",
        allowances.destination,
        "HOST:PORT",
        "Let PortForward documents dial it. It may have a CIDR, a range of ports or *. Repeatable.",
        repeatable=True,
        commas=True,
    )
    usage_fraction: float = _flag(
        "0.5", values.fraction, "N", "What a container uses, as a share of its requests."
    )
    metrics_api: bool = _switch("false", "Also serve metrics.k8s.io on the kubelet port.")
    cluster_dns: tuple[str, ...] = _flag(
        "", values.name_server, "IP", "DNS servers of pods.", repeatable=True, commas=True
    )
    cluster_domain: str = _flag("", values.domain, "DOMAIN", "Pods' search domain.")
    admit_pods: bool = _switch("false", "Fail a pod that does not fit its node.")
    read_commands: bool = _switch(
        "false", "Have sleep, exit, true, false, echo and sh -c do what they say. Nothing is run."
    )
    simulate_sync_loop: bool = _switch(
        "false", "Write a pod's status and Events as often, as late and as fully as a kubelet does."
    )
    simulate_probes: bool = _switch("false", "Time startup, readiness and liveness probes.")
    simulate_hooks: bool = _switch("false", "Time postStart and preStop hooks.")
    wait_for_config: bool = _switch("false", "Have pods wait for their ConfigMaps and Secrets.")
    wait_for_config_keys: bool = _switch(
        "false", "Also for the keys that they name. That takes reading the objects' data."
    )
    wait_for_devices: bool = _switch("false", "Have pods wait for their ResourceClaims.")
    enable_eviction: bool = _switch(
        "false", "Evict pods under pressure, and kill containers at their memory limits."
    )
    eviction_hard: values.Thresholds = _flag(
        "memory.available<100Mi,nodefs.available<10%,imagefs.available<15%",
        values.thresholds,
        "SIGNAL<AMOUNT,...",
        "What is left of a node when it comes under pressure.",
    )
    eviction_pressure_transition_period: float = _flag(
        "5m", parse_duration, "DURATION", "How long a pressure's condition outlasts it."
    )
    max_container_restart_period: float = _flag(
        "5m", values.period, "DURATION", "The longest back-off of a container that crashes."
    )
    skip_terminal_status: bool = _switch(
        "false", "Delete a pod without a last status, unless a finalizer or a Job waits for one."
    )
    pod_start_write: str = _flag(
        "update",
        values.one_of("update", "patch"),
        "update|patch",
        "How a prompt start or end of a pod is written. A kubelet patches; an update costs less.",
    )
    provision_volumes: bool = _switch(
        "false", "Make and delete volumes for StorageClasses of volumes.kwokfast.io."
    )
    job_run_time: float = _flag("0s", parse_duration, "DURATION", "How long a Job's pod runs.")
    pod_start_delay: values.Delay = _flag(
        "0s", values.delay, "DELAY", "From binding to start: a duration, or a range like 2s-5s."
    )
    node_ready_delay: values.Delay = _flag(
        "0s", values.delay, "DELAY", "From a new node to Ready: a duration or a range."
    )
    pod_manifest_path: Path | None = _flag(
        "", _optional_path, "DIR", "Static pods, for every node."
    )
    file_check_frequency: float = _flag(
        "20s", values.period, "DURATION", "How often static pod manifests are read."
    )
    enable_events: bool = _switch("false", "Record the kubelet's Events. Each one is a write.")
    event_qps: float = _flag(
        "50", values.rate, "N", "Events a second from each node. More wait; 0 is unlimited."
    )
    seed: int | None = _flag(
        "", values.seed, "N", "Makes Stages' weights and jitter repeatable, and varies delays."
    )

    image_pull_bandwidth: float = _flag(
        "", values.bandwidth, "SIZE", "Bytes a second that a node pulls. Default: instant."
    )
    image_registry_bandwidth: float = _flag(
        "", values.bandwidth, "SIZE", "Bytes a second for all nodes together. Default: no limit."
    )
    image_pull_latency: float = _flag("0s", parse_duration, "DURATION", "Fixed time per pull.")
    image_connection_bandwidth: float = _flag(
        "", values.bandwidth, "SIZE", "Bytes a second on one connection to a registry."
    )
    image_concurrent_downloads: int = _flag(
        "",
        lambda text: values.whole_number(1, 256)(text or "3"),
        "N",
        "Connections of one pull. Default: 3.",
    )
    image_download_slots: str = _flag(
        "pull",
        values.one_of("pull", "node"),
        "pull|node",
        "Whether each pull has that many, or a node's pulls share them, as from containerd 2.1.",
    )
    image_layer_latency: float = _flag("0s", parse_duration, "DURATION", "Fixed time per layer.")
    image_discard_unpacked_layers: bool = _switch(
        "false", "Keep no layer's blob once it is unpacked, as on EKS."
    )
    image_disk_write_rate: float = _flag(
        "", values.bandwidth, "SIZE", "Unpacked bytes a second that a node's disk takes."
    )
    image_chunk_size: int | None = _flag(
        "",
        values.optional(values.positive_size),
        "SIZE",
        "Let a layer use a connection for each such chunk.",
    )
    image_unpack_rate: float = _flag(
        "", values.bandwidth, "SIZE", "Compressed bytes a second at which a layer unpacks."
    )
    image_concurrent_unpacks: int = _flag(
        "1", values.whole_number(1, 256), "N", "Layers that one pull unpacks at once."
    )
    image_peers: str = _flag(
        "none",
        values.one_of("none", "layers", "swarm"),
        "none|layers|swarm",
        "Fetch from other nodes: whole layers as Spegel does, or pieces as Dragonfly does.",
    )
    image_peer_connection_bandwidth: float = _flag(
        "", values.bandwidth, "SIZE", "Bytes a second on one connection to a peer."
    )
    image_peer_latency: float | None = _flag(
        "",
        values.optional(parse_duration),
        "DURATION",
        "Fixed time per pull of an image that peers have.",
    )
    image_lazy_fraction: float = _flag(
        "1", values.share, "N", "Start a container once this share of its image has come; 1 is off."
    )
    image_unpacked_ratio: float = _flag(
        "0",
        values.fraction,
        "N",
        "Disk that unpacking takes, as a multiple of the compressed size.",
    )
    registry_qps: float = _flag(
        "0", values.rate, "N", "Pulls a second that a node allows itself; 0 is unlimited."
    )
    registry_burst: int = _flag("10", values.whole_number(1), "N", "Pulls that it allows at once.")
    image_report_delay: values.Delay = _flag(
        "0s", values.delay, "DELAY", "From the end of a pull to its listing: a duration or a range."
    )
    serialize_image_pulls: bool | None = _flag(
        "",
        lambda text: parse_bool(text) if text else None,
        "",
        "One pull at a time on a node. Default: true, unless the next flag is above 1.",
    )
    max_parallel_image_pulls: int = _flag(
        "0", values.whole_number(0), "N", "Most pulls at once on a node; 0 sets no limit."
    )
    image_gc_high_threshold: int = _flag(
        "85", values.whole_number(0, 100), "PERCENT", "Disk use that starts collection; 100 is off."
    )
    image_gc_low_threshold: int = _flag(
        "80", values.whole_number(0, 100), "PERCENT", "Disk use that collection frees down to."
    )
    minimum_image_ttl_duration: float = _flag(
        "2m", parse_duration, "DURATION", "How long a new image is spared."
    )
    image_maximum_gc_age: float = _flag(
        "0s", parse_duration, "DURATION", "Collect images unused for this long; 0s is off."
    )
    image_gc_period: float = _flag("5m", values.period, "DURATION", "How often collection runs.")
    image_disk_capacity: int = _flag(
        "100Gi", values.positive_size, "SIZE", "For nodes without an ephemeral-storage capacity."
    )
    report: Path | None = _flag("", _optional_path, "FILE", "Keep the run's summary here, as JSON.")

    config: tuple[Path, ...] = _flag(
        "",
        _path,
        "FILE",
        "kwok's documents, such as Stages, and ImageCatalogs: a file, "
        "a directory, or - for standard input. Repeatable.",
        repeatable=True,
        commas=True,
        aliases=("-c",),
    )
    enable_crds: tuple[str, ...] = _flag(
        "",
        str,
        "KIND",
        "Take this kind of kwok's, such as Stage or ClusterExec, from the cluster, live.",
        repeatable=True,
        commas=True,
    )
    stage_scope: str = _flag(
        "all",
        values.one_of("all", "selected"),
        "all|selected",
        "With selected, the built-in kubelet runs the nodes and pods that no Stage has selected.",
    )
    disregard_status_with_label_selector: tuple[Requirement, ...] = _flag(
        "", parse_selector, "SELECTOR", "Leave the status of objects with these labels alone."
    )
    disregard_status_with_annotation_selector: tuple[Requirement, ...] = _flag(
        "", parse_selector, "SELECTOR", "The same, by annotations."
    )
    # Accepted so that kwok's command lines work. Without help text, they are hidden.
    experimental_enable_cni: bool = _switch("false", "")
    tracing_endpoint: str = _flag("", str, "ADDRESS", "")
    tracing_sampling_rate_per_million: int = _flag("0", values.whole_number(0), "N", "")

    shard_count: int = _flag(
        "1", values.whole_number(1, 4096), "N", "Processes that split the nodes."
    )
    shard_index: int = _flag("0", values.whole_number(0), "N", "This process's shard, from 0.")
    leader_elect: bool = _switch("false", "Elect one writer among the processes of this shard.")
    leader_elect_resource_namespace: str = _flag(
        "",
        lambda text: text and values.namespace(text),
        "NAME",
        "Where the shards' Leases are. Default: the pod's own namespace, else kube-system.",
    )
    dry_run: bool = _switch("false", "Print each write as JSON, and send none.")

    kube_api_qps: float = _flag("0", values.rate, "N", "Requests a second; 0 is unlimited.")
    kube_api_burst: int = _flag(
        "0", values.whole_number(0), "N", "Requests allowed at once; 0 is one second's worth."
    )
    server_address: tuple[str, int] | None = _flag(
        "", values.listen_address, "HOST:PORT", "Serve /healthz, /readyz and /metrics here."
    )
    log_format: str = _flag("text", values.one_of("text", "json"), "text|json", "Log format.")
    log_level: int = _flag(
        "info", values.log_level, "LEVEL", "debug, info, warn or error.", aliases=("-v", "--v")
    )

    @property
    def reviews_access(self) -> bool:
        """Any pod has a token, so knowing a caller by one must not be enough."""
        mode = self.authorization_mode
        return mode == "Webhook" if mode else self.authentication_token_webhook

    @functools.cached_property
    def disregards_any(self) -> bool:
        labels = self.disregard_status_with_label_selector
        return bool(labels or self.disregard_status_with_annotation_selector)

    def disregards(self, metadata: dict[str, Any]) -> bool:
        """As in kwok, an object with no labels, or no annotations, matches no such selector."""
        if not self.disregards_any:
            return False
        pairs = (
            (self.disregard_status_with_label_selector, metadata.get("labels")),
            (self.disregard_status_with_annotation_selector, metadata.get("annotations")),
        )
        return any(terms and values and selects(terms, values) for terms, values in pairs)

    @property
    def selection(self) -> Selection:
        chosen = Selection(
            self.manage_nodes_with_label_selector,
            self.manage_nodes_with_annotation_selector,
            self.manage_single_node or None,
        )
        if chosen == Selection() and not self.manage_all_nodes:
            return Selection(annotations=(_ANNOTATED_FAKE,))
        return chosen

    @property
    def may_select_real_nodes(self) -> bool:
        return _ANNOTATED_FAKE not in self.selection.annotations


FLAGS: dict[str, Flag] = {
    field.name: field.metadata["flag"] for field in dataclasses.fields(Settings)
}


def flag_name(setting: str) -> str:
    return "--" + setting.replace("_", "-")
