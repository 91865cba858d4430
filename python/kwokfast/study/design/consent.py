"""Finds what in a study could reach beyond its own throw-away cluster.

A study may come from anybody. What is known to be harmless is listed here, and all else needs the
consent of whoever runs it, so a flag that is added later is refused until it has been judged.
"""

import shlex
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path

from kwokfast.cluster.names import API_SERVER, CONTROLLER_MANAGER, ETCD, SCHEDULER
from kwokfast.config.kinds.config_files import read_config_files
from kwokfast.config.load import Config
from kwokfast.config.settings import FLAGS, Settings, flag_name
from kwokfast.kube.objects.types import Object
from kwokfast.study.design.plan import Variant
from kwokfast.study.design.settings import config_of

# These only read files, or change what is simulated.
_SETTINGS = """
    profile config enable_crds stage_scope manage_* disregard_status_* sync_node_images
    image_* registry_qps registry_burst serialize_image_pulls max_parallel_image_pulls
    minimum_image_ttl_duration node_status_* node_lease_duration_seconds node_ready_delay node_name
    mark_silent_nodes_after cidr cluster_dns cluster_domain usage_fraction admit_pods read_commands
    simulate_* wait_for_* enable_eviction eviction_* enable_events event_qps job_run_time
    max_container_restart_period skip_terminal_status pod_start_* pod_manifest_path
    file_check_frequency provision_volumes kube_api_qps kube_api_burst log_format log_level
"""
_OF_KUBERNETES = "v vmodule feature-gates emulated-version disabled-metrics "
_OF_A_CLIENT = _OF_KUBERNETES + "kube-api-qps kube-api-burst kube-api-content-type leader-elect "
_FLAGS = {
    ETCD: "quota-backend-bytes max-request-bytes max-txn-ops snapshot-count auto-compaction-*",
    API_SERVER: _OF_KUBERNETES
    + """runtime-config enable-admission-plugins disable-admission-plugins event-ttl
        max-requests-inflight max-mutating-requests-inflight enable-priority-and-fairness
        default-not-ready-toleration-seconds default-unreachable-toleration-seconds
        request-timeout min-request-timeout watch-cache watch-cache-sizes delete-collection-workers
        etcd-compaction-interval service-node-port-range""",
    SCHEDULER: _OF_A_CLIENT + "pod-max-in-unschedulable-pods-duration",
    CONTROLLER_MANAGER: _OF_A_CLIENT
    + """controllers concurrent-*-syncs horizontal-pod-autoscaler-* node-monitor-period
        node-monitor-grace-period node-startup-grace-period node-eviction-rate
        secondary-node-eviction-rate unhealthy-zone-threshold large-cluster-size-threshold
        terminated-pod-gc-threshold *-sync-period min-resync-period *-updates-batch-period
        max-endpoints-per-slice enable-garbage-collector allocate-node-cidrs cluster-cidr
        node-cidr-mask-size""",
}
_SCHEDULER_FIELDS = """
    apiVersion kind profiles parallelism percentageOfNodesToScore podInitialBackoffSeconds
    podMaxBackoffSeconds delayCacheUntilActive leaderElection clientConnection
"""
# Through these the API server dials whatever they name.
_CALLERS = ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration", "APIService")
_ANYBODY = ("system:anonymous", "system:unauthenticated")


def needing_consent(variant: Variant) -> Iterator[str]:
    """Yield a line for each such thing."""
    for component in variant.components:
        if component.command:
            yield f"the command {shlex.join(component.command)}"
    yield from _settings(config_of(variant.settings, variant.catalog))
    # Its files may have options too, which another variant or option no longer overrules.
    if files := variant.settings.get("config"):
        yield from _options_in(files)
    for program, path in variant.control_plane.binaries.items():
        yield f"the program {path} as {program}"
    for program, flags in variant.control_plane.flags.items():
        # A word without a dash is the value of the flag before it, or is refused by the program.
        for flag in (each for each in flags if each.startswith("-")):
            if not _is_listed(flag.lstrip("-").partition("=")[0], _FLAGS[program]):
                yield f"the flag {flag} of {program}"
    for field, value in variant.control_plane.scheduler_config.items():
        if value and not _is_listed(field, _SCHEDULER_FIELDS):
            yield f"the scheduler's {field}"
    listed = [it for each in variant.workloads for it in (*each.objects, *each.job_template)]
    for place, resource in [*listed, *(it for each in variant.components for it in each.objects)]:
        if _reaches_out(resource):
            yield f"the {resource['kind']} at {place}"


def _settings(config: Config) -> Iterator[str]:
    usual = Settings()
    for name in FLAGS:
        value = getattr(config.settings, name)
        if value != getattr(usual, name) and not _is_listed(name, _SETTINGS):
            yield f"the setting {flag_name(name)[2:]}: {value}"
    if config.mode.watches_stages:
        yield "Stages from the cluster, which may create any object"
    for stage in config.stages:
        if stage.may_write_any_object:
            yield f"the Stage {stage.name}, which may write any object"


def _options_in(files: list[str]) -> Iterator[str]:
    for name in read_config_files(list(map(Path, files))).options:
        if name in FLAGS and not _is_listed(name, _SETTINGS):
            yield f"the option {flag_name(name)[2:]} in the files of the setting config"


def _reaches_out(resource: Object) -> bool:
    kind, spec = resource["kind"], resource.get("spec") or {}
    if kind == "CustomResourceDefinition":
        conversion = spec.get("conversion")
        return isinstance(conversion, dict) and "webhook" in conversion
    if kind.endswith("RoleBinding"):
        return any(word in str(resource.get("subjects")) for word in (*_ANYBODY, "$("))
    return kind in _CALLERS or "$(" in kind


def _is_listed(name: str, patterns: str) -> bool:
    return any(fnmatchcase(name, each) for each in patterns.split())
