"""How each figure is named and written."""

from collections.abc import Callable

from kwokfast.config.units import format_size, format_span

span = format_span


def number(value: float) -> str:
    """Keep three digits, and never show as whole what is not."""
    return f"{value:,.0f}" if value >= 99.95 or value == int(value) else f"{value:.3g}"


def money(value: float) -> str:
    """A price has no currency here."""
    return f"{value:,.0f}" if value >= 999.5 else f"{value:.2f}"


def ratio(value: float) -> str:
    if 0 < value < 0.0005:
        return "under 0.001"
    return f"{value:,.2f}" if value >= 0.095 or not value else f"{value:.3f}"


NAMES: dict[str, tuple[str, Callable[[float], str]]] = {
    "pods": ("Pods", number),
    "neverReady": ("Never Ready", number),
    "preempted": ("Preempted", number),
    "finished": ("Finished", number),
    "lastReady": ("Last pod Ready", span),
    "meanWait": ("Creation to Ready, mean", span),
    "p50": ("Creation to Ready, median", span),
    "p90": ("Creation to Ready, p90", span),
    "p99": ("Creation to Ready, p99", span),
    "makespan": ("Last pod ended", span),
    "idleGpuHours": ("Idle GPU-hours", number),
    "bytesFromRegistry": ("Pulled from registries", format_size),
    "bytesFromPeers": ("Pulled from peers", format_size),
    "bytesFromStores": ("Downloaded from stores", format_size),
    "cacheHitRate": ("Cache hits", "{:.0%}".format),
}
CLUSTER_NAMES: dict[str, tuple[str, Callable[[float], str]]] = {
    "cost": ("Cost", money),
    "nodeHours": ("Node-hours", number),
    "gpuUtilisation": ("GPU utilisation", "{:.1%}".format),
}
PHASE_NAMES = {
    "creation": "creation",
    "scheduling": "scheduling",
    "pullQueue": "pull queue",
    "download": "download",
    "unpack": "unpack",
    "start": "start",
}


def phase_name(figure: str) -> str:
    name = figure.removeprefix("phases.")
    return {"nodeSetup": "node set-up", "warmUp": "warm-up"}.get(name, name)


def title(figure: str) -> str:
    named = (NAMES | CLUSTER_NAMES).get(figure)
    return named[0] if named else figure


def shown(figure: str, value: float | None) -> str:
    """Every figure without a name of its own is a part of a wait."""
    return "-" if value is None else (NAMES | CLUSTER_NAMES).get(figure, ("", span))[1](value)
