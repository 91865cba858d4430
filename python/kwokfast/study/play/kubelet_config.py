"""How a run's kubelet is configured: as the study says, over defaults of a study's own."""

from kwokfast.config.load import Config
from kwokfast.study.design.jobs import UNKNOWN_LENGTH
from kwokfast.study.design.plan import RunPlan
from kwokfast.study.design.settings import config_of

_FOLLOWING_SPECS = ("read_commands", "simulate_probes", "simulate_hooks")


def kubelet_config(plan: RunPlan, port: int, authority: str) -> Config:
    """It serves metrics on that `port`, to callers with a certificate from that `authority`."""
    variant, usual = plan.variant, {"job_run_time": [UNKNOWN_LENGTH]}
    own = config_of(variant.settings, variant.catalog)
    if own.mode.kubelet_runs_pods:
        usual |= {name: ["true"] for name in _FOLLOWING_SPECS}
    if not variant.changes_nodes:
        usual["node_lease_duration_seconds"] = ["0"]  # they only cost CPU where no node ever fails
    if variant.components and not any(name.startswith("manage_") for name in variant.settings):
        usual["manage_all_nodes"] = ["true"]
    if variant.serves_metrics:
        usual |= {"metrics_api": ["true"], "node_port": [str(port)]}
        usual |= {"anonymous_auth": ["false"], "client_ca_file": [authority]}
    # A pull must take some time to be counted.
    counted = {} if own.index.pulls.has_limits else {"image_pull_latency": ["1ms"]}
    return config_of(
        usual | variant.settings | counted | {"seed": [str(plan.seed)]}, variant.catalog
    )
