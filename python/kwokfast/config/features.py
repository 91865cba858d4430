"""What each feature needs. The profile, the checks, the wiring and the tests all follow from it."""

from dataclasses import dataclass

from kwokfast.config.settings import FLAGS, Settings


@dataclass(frozen=True, kw_only=True)
class Feature:
    """A feature is on while its setting differs from the default."""

    # Whether pods may be started and ended from a template, which knows only a pod's shape.
    fast_path: bool
    # Whether it reads fields that the slim form of an object leaves out.
    whole_pods: bool = False
    untrimmed_nodes: bool = False
    # "pods" if the built-in kubelet must run pods, or "nodes" if it is enough that kwokfast does.
    needs: str = ""
    realistic: str = ""  # its value under `--profile realistic`


_NO_EFFECT_ON_PODS = Feature(fast_path=True)
_OF_NODES = Feature(fast_path=True, needs="nodes")
_READS_THE_SPEC = Feature(fast_path=False, whole_pods=True, needs="pods", realistic="true")
_READS_METADATA = Feature(fast_path=False, whole_pods=True, untrimmed_nodes=True)

FEATURES: dict[str, Feature] = {
    "admit_pods": Feature(
        fast_path=False, whole_pods=True, untrimmed_nodes=True, needs="pods", realistic="true"
    ),
    "read_commands": _READS_THE_SPEC,
    "simulate_sync_loop": _READS_THE_SPEC,
    "wait_for_config_keys": Feature(fast_path=False, whole_pods=True, needs="pods"),
    "simulate_probes": _READS_THE_SPEC,
    "simulate_hooks": _READS_THE_SPEC,
    "wait_for_config": _READS_THE_SPEC,
    "wait_for_devices": _READS_THE_SPEC,
    "enable_eviction": _READS_THE_SPEC,
    "enable_events": Feature(fast_path=True, realistic="true"),
    "pod_start_delay": Feature(fast_path=False),
    "skip_terminal_status": Feature(fast_path=True),
    "disregard_status_with_label_selector": _READS_METADATA,
    "disregard_status_with_annotation_selector": _READS_METADATA,
    "dry_run": Feature(fast_path=False),
    "image_pull_bandwidth": Feature(fast_path=False, realistic="1G"),
    "image_connection_bandwidth": Feature(fast_path=False, realistic="50M"),
    "image_unpack_rate": Feature(fast_path=False, realistic="90M"),
    "image_pull_latency": Feature(fast_path=False, realistic="1s"),
    "image_layer_latency": Feature(fast_path=False, realistic="100ms"),
    "image_download_slots": Feature(fast_path=True, realistic="node"),
    "image_unpacked_ratio": Feature(fast_path=True, realistic="2.9"),
    "registry_qps": Feature(fast_path=False, realistic="5"),
    "image_discard_unpacked_layers": Feature(fast_path=True),
    "image_report_delay": Feature(fast_path=False, realistic="5s-40s"),
    "pod_manifest_path": _OF_NODES,
    "mark_silent_nodes_after": _OF_NODES,
    "provision_volumes": _OF_NODES,
    "metrics_api": _OF_NODES,
    "manage_all_nodes": _NO_EFFECT_ON_PODS,
    "sync_node_images": _NO_EFFECT_ON_PODS,
    "images_only": _NO_EFFECT_ON_PODS,
    "serialize_image_pulls": _NO_EFFECT_ON_PODS,
    "authentication_token_webhook": _NO_EFFECT_ON_PODS,
    "anonymous_auth": _NO_EFFECT_ON_PODS,
    "leader_elect": _NO_EFFECT_ON_PODS,
    "experimental_enable_cni": _NO_EFFECT_ON_PODS,
}

if _undeclared := [name for name, flag in FLAGS.items() if flag.is_switch and name not in FEATURES]:
    raise TypeError(f"say in FEATURES whether the fast path may serve {_undeclared[0]}")


def enabled_features(settings: Settings) -> dict[str, Feature]:
    defaults = Settings()
    return {
        name: feature
        for name, feature in FEATURES.items()
        if getattr(settings, name) != getattr(defaults, name)
    }


def profile_texts(settings: Settings, *, runs_pods: bool) -> dict[str, str]:
    """Return the flags that its profile stands for. Any flag, variable or file beats them."""
    if settings.profile != "realistic":
        return {}
    texts = {
        name: feature.realistic
        for name, feature in FEATURES.items()
        if feature.realistic and (runs_pods or feature.needs != "pods")
    }
    # The ratio counts the blobs that stay beside what is unpacked.
    return texts | (
        {"image_unpacked_ratio": "1.9"} if settings.image_discard_unpacked_layers else {}
    )
