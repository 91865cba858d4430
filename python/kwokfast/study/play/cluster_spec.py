"""The cluster that a run needs. Work is spared only where it can have no bearing on the run."""

import msgspec

from kwokfast.cluster.names import CONTROLLER_MANAGER
from kwokfast.cluster.spec import ClockSpec, ClusterSpec, resolve_spec
from kwokfast.config.load import Config
from kwokfast.study.design.plan import RunPlan, Variant
from kwokfast.study.design.settings import config_of

_NEVER_GIVES_UP = ["--node-monitor-grace-period=87600h", "--node-startup-grace-period=87600h"]
# A cluster's clock begins this long before time 0, and more for each component and each node.
_START_SECONDS, _COMPONENT_SECONDS, _NODE_SECONDS = 600.0, 120.0, 0.05
# Some times what a controller keeps.
_HEAP_BYTES, _HEAP_BYTES_A_NODE, _HEAP_BYTES_A_POD = 256 << 20, 150_000, 60_000


def cluster_spec(plan: RunPlan) -> ClusterSpec:
    variant, given = plan.variant, plan.variant.control_plane
    config = config_of(variant.settings, variant.catalog)
    for_manager = [*_manager_flags(variant, config), *given.flags.get(CONTROLLER_MANAGER, ())]
    spec = resolve_spec(
        flags=given.flags | {CONTROLLER_MANAGER: for_manager},
        scheduler_config=given.scheduler_config,
        kubernetes_version=given.kubernetes_version,
        binaries=given.binaries,
        client_rates="default" if given.rates == "default" else "raised",
        components=variant.programs,
    )
    clock = ClockSpec(
        study_from=plan.start - _lead(variant, config),
        heap_bytes=_HEAP_BYTES
        + _HEAP_BYTES_A_NODE * variant.most_nodes
        + _HEAP_BYTES_A_POD * variant.pods,
        alternative="use --real-time",
    )
    # The study's own nodes are created with their condition.
    has_others = bool(variant.components or variant.changes_nodes)
    return msgspec.structs.replace(
        spec, boots_nodes=config.boots_nodes and has_others, clock=None if plan.real_time else clock
    )


def _manager_flags(variant: Variant, config: Config) -> list[str]:
    """Two controllers read the whole of discovery every 30 s, and one looks at every node."""
    kinds = {
        resource["kind"]
        for workload in variant.workloads
        for _, resource in (*workload.objects, *workload.job_template)
    }
    has_other_writers = bool(variant.components or config.stages)
    has_claims = config.settings.provision_volumes or any(
        workload.pod.get("spec", {}).keys() & {"volumes", "resourceClaims"}
        for workload in variant.workloads
    )
    idle = ["ttl"]  # it writes to each new node, 20 a second, and has no bearing on pods
    if not has_other_writers and "ResourceQuota" not in kinds:
        idle.append("resourcequota")
    if not (has_other_writers or kinds or has_claims):
        idle.append("garbagecollector")
    flags = ["--controllers=*," + ",".join(f"-{name}" for name in idle)]
    if not variant.changes_nodes:
        flags += _NEVER_GIVES_UP
        if not (has_other_writers or variant.has_late_nodes):
            flags.append("--node-monitor-period=24h")
    return flags


def _lead(variant: Variant, config: Config) -> float:
    """Return how long a cluster may need to start, and to have its first nodes Ready."""
    boots = [config.settings.node_ready_delay, *(life.boot for life in config.index.node_lives)]
    nodes = sum(group.count for group in variant.nodes if group.at is None)
    for_nodes = max(boot.high for boot in boots if boot) + _NODE_SECONDS * nodes if nodes else 0.0
    return _START_SECONDS + _COMPONENT_SECONDS * len(variant.programs) + for_nodes
