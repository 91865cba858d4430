"""What the user's flags make of a local cluster's kubelet, as far as the cluster must know."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec import Struct

from kwokfast.config.command_line import config_in, settings_in
from kwokfast.config.features import enabled_features
from kwokfast.config.settings import FLAGS, Settings

# Some of the user's flags are good only beside these.
_OUR_FLAGS = ("--node-port=1", "--authentication-token-webhook")


class KubeletTraits(Struct, frozen=True, kw_only=True):
    """The defaults are for flags that the kubelet will refuse, in its own words."""

    chosen: frozenset[str] = frozenset()  # the settings that the user has given
    has_all_nodes: bool = True  # as the user has made no choice of nodes
    serves_metrics: bool = False
    provisions_volumes: bool = False
    sends_events: bool = False
    lease_seconds: int = 0
    boots_nodes: bool = False  # a new node has a delay, a boot or a set-up to go through
    readies_new_nodes: bool = False  # those of `scale nodes`, unless they have a boot
    only_registers_nodes: bool = (
        False  # it does no more for one than to report it and take its lease
    )


def traits_of(flags: Sequence[str], environ: Mapping[str, str]) -> KubeletTraits:
    given = settings_in(flags, environ)
    # Standard input is not ours to read, and the kubelet gets none.
    if Path("-") in given.get("config", ()):
        return KubeletTraits()
    if (config := config_in([*_OUR_FLAGS, *flags], environ)) is None:
        return KubeletTraits()
    settings, mode, usual = config.settings, config.mode, Settings()
    chosen = given.keys() | {
        name for name in FLAGS if getattr(settings, name) != getattr(usual, name)
    }
    has_all_nodes = settings.manage_all_nodes or not any(it.startswith("manage_") for it in given)
    has_new_nodes = has_all_nodes or settings.selection == usual.selection
    holds_back = any(it.startswith(("disregard_", "dry_run")) for it in enabled_features(settings))
    runs_new_nodes = has_new_nodes and not (
        holds_back or mode.images_only or settings.shard_count > 1
    )
    is_delayed = bool(settings.node_ready_delay.high)
    is_built_in = mode.lease_seconds > 0 and not mode.stages_run_nodes
    is_port_moved = given.keys() & {"node_ip", "node_port", "shard_count"}

    def is_wanted(extra: str) -> bool:
        return not mode.images_only and (extra not in given or getattr(settings, extra))

    return KubeletTraits(
        chosen=frozenset(chosen),
        has_all_nodes=has_all_nodes,
        serves_metrics=is_wanted("metrics_api") and not is_port_moved,
        provisions_volumes=is_wanted("provision_volumes"),
        sends_events=is_wanted("enable_events"),
        lease_seconds=mode.lease_seconds,
        boots_nodes=config.boots_nodes,
        readies_new_nodes=runs_new_nodes and not is_delayed,
        only_registers_nodes=runs_new_nodes and is_built_in and not config.boots_nodes,
    )
