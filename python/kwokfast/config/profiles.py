"""The flags that each `--profile` stands for. Any flag, variable or file beats it."""

_TIMED_PULLS = {
    "image_pull_bandwidth": "1G",
    "image_connection_bandwidth": "50M",
    "image_unpack_rate": "90M",
    "image_pull_latency": "1s",
    "image_report_delay": "5s-40s",
}
_OF_THE_KUBELET = (
    *("admit_pods", "read_commands", "simulate_probes", "simulate_hooks"),
    *("wait_for_config", "wait_for_devices", "enable_eviction"),
)


def profile_texts(profile: str, *, runs_pods: bool) -> dict[str, str]:
    """Where the built-in kubelet runs no pods, only pulls and Events are left."""
    if profile == "instant":
        return {}
    switches = ("enable_events", *(_OF_THE_KUBELET if runs_pods else ()))
    return _TIMED_PULLS | dict.fromkeys(switches, "true")


def needs_the_kubelet(setting: str) -> bool:
    return setting in _OF_THE_KUBELET
