"""What `cluster up` was told, kept for the next start of the same data."""

from collections.abc import Callable
from pathlib import Path

import msgspec

from kwokfast.cluster.names import KUBELET
from kwokfast.cluster.state import StartOptions
from kwokfast.cluster.store.directory import ClusterDirectory
from kwokfast.errors import ConfigError


def with_earlier(
    given: StartOptions, cluster: ClusterDirectory, say: Callable[[str], None], *, forget: bool
) -> StartOptions:
    """Fill in what was not given this time, and say what becomes of the earlier options.

    The version and the clock belong to the data, and are kept even with `forget`.
    """
    earlier = (state := cluster.state).options
    _refuse_downgrade(given.kubernetes_version, state.versions.get("kubernetes", ""))
    used = given
    if earlier.kubernetes_version and not given.kubernetes_version:
        say(f"Using the last start's Kubernetes, {earlier.kubernetes_version}.")
        used = msgspec.structs.replace(used, kubernetes_version=earlier.kubernetes_version)
    if earlier.clock and not given.clock:
        say(f"Using the last start's clock, which is {earlier.clock}.")
        used = msgspec.structs.replace(used, clock=earlier.clock)
    if forget:
        return used
    if earlier.client_rates and not given.client_rates:
        say(f"Using the last start's client rates, {earlier.client_rates}.")
        used = msgspec.structs.replace(used, client_rates=earlier.client_rates)
    if earlier.binaries and not given.binaries:
        say(f"Using the last start's own {', '.join(earlier.binaries)}; --forget-flags drops that.")
        used = msgspec.structs.replace(used, binaries=earlier.binaries)
    if earlier.scheduler_config and not given.scheduler_config:
        say(f"Using the last start's scheduler configuration, {earlier.scheduler_config}.")
        used = msgspec.structs.replace(used, scheduler_config=earlier.scheduler_config)
    if earlier.components and not given.components:
        say(f"Using the last start's components, {earlier.components}; --forget-flags drops them.")
        used = msgspec.structs.replace(used, components=earlier.components)
    if (kept := _without_tick(earlier.flags)) != earlier.flags:
        say("The last start's --tick is dropped, as kwokfast no longer has that flag.")
        earlier = msgspec.structs.replace(earlier, flags=kept)
    if earlier.flags and not given.flags:
        say(f"Using the last start's flags ({_names(earlier.flags)}); --forget-flags drops them.")
        start = earlier.directory if Path(earlier.directory).is_dir() else given.directory
        used = msgspec.structs.replace(used, flags=earlier.flags, directory=start)
    elif dropped := [each for each in earlier.flags if each not in given.flags]:
        say(f"These flags of the last start no longer apply: {_names(dropped)}.")
    return used


def remember(options: StartOptions, cluster: ClusterDirectory) -> None:
    try:
        cluster.write_state(options=options)
    except OSError as error:
        raise ConfigError(f"{cluster.path}: cannot keep a cluster here: {error.strerror}") from None


def _without_tick(flags: list[tuple[str, str]]) -> list[tuple[str, str]]:
    """Migrate the flags that an earlier release stored. A value may be the kubelet's next word."""
    kept, is_its_value = [], False
    for program, flag in flags:
        if program != KUBELET or not (is_its_value or flag.partition("=")[0] == "--tick"):
            kept.append((program, flag))
        if program == KUBELET:
            is_its_value = flag == "--tick"
    return kept


def _refuse_downgrade(wanted: str, last: str) -> None:
    if wanted and last and int(wanted.split(".")[1]) < int(last.split(".")[1]):
        raise ConfigError(
            f"this cluster's data is from Kubernetes {last}, which {wanted} cannot read; "
            "choose another --name, or delete it with `kwokfast cluster down`"
        )


def _names(flags: list[tuple[str, str]]) -> str:
    """Leave the values out, as one may be a secret."""
    return ", ".join(f"{program} {flag.partition('=')[0]}" for program, flag in flags)
