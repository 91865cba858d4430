"""Describes what a study was run with. Nothing from inside a manifest is shown."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import orjson

from kwokfast.cluster.populate.templates import GPU
from kwokfast.config.settings import flag_name
from kwokfast.config.units import format_span as span
from kwokfast.study.design.plan import NodeEvent, Variant
from kwokfast.study.design.settings import is_path

NOT_MODELLED = (
    "Nothing runs. A container follows its command, its probes and the times that it is given, "
    "and is Ready at once if it has none.",
    "Transfers go at steady rates, with no retries or congestion, and only nodes that are set to "
    "straggle are slow. The answer is as good as the rates in the settings.",
    "Pods share a load evenly, and their metrics have no delay. No limit caps a pod's usage, and "
    "nothing fails for being overloaded.",
    "The intervals show how runs differ. They do not cover errors in the model or its rates.",
    "A cloud never runs out of nodes, and bills by the second.",
    "The API server and etcd run on one machine, with no network between them and no other load.",
    "In simulated time, the programs' own computing takes none. Their timers are late by up to a "
    "second, or by 2 % of the time since the cluster last changed.",
)


def setup_rows(variants: list[Variant]) -> Iterator[tuple[str, str, str]]:
    """Yield all of the baseline, and of each other variant what differs from it."""
    baseline = _described(variants[0])
    for number, variant in enumerate(variants):
        own = _described(variant)
        if number:
            own = {
                it: own.get(it, "none") for it in baseline | own if own.get(it) != baseline.get(it)
            }
        for position, (what, value) in enumerate(own.items() or [("", "as the baseline")]):
            yield "" if position else variant.name, what, value


def _described(variant: Variant) -> dict[str, str]:
    rows = {}
    for group in variant.nodes:
        has = group.template["status"]["allocatable"]
        gpus = f", {has[GPU]} GPUs" if GPU in has else ""
        when = "" if group.at is None else f", created at {span(group.at)}"
        if group.most:
            when += f", removed after {span(group.idle_timeout)} idle"
        if group.price is not None:
            when += f", for {group.price:g} an hour"
        grown = f" to {group.most:,}" if group.most else ""
        rows[f"Nodes {group.name}"] = (
            f"{group.count:,}{grown}, each with {has['cpu']} CPUs, "
            f"{has['memory']} of memory{gpus}{when}"
        )
    for entry in variant.catalog.get("nodeGroups", ()):
        rows[f"Nodes {entry['nodeSelector'].partition('=')[2]}"] += "".join(_life(entry))
    for store in variant.catalog.get("stores", ()):
        given = (f"{name} {it}" for name, it in store.items() if it is not None and name != "name")
        rows[f"Store {store['name']}"] = ", ".join(given)
    for component in variant.components:
        # Its arguments may hold a secret.
        program = Path(component.command[0]).name if component.command else "only objects"
        rows[f"Component {component.name}"] = program
    if variant.grows:
        rows["Autoscaler"] = variant.autoscaler.name if variant.autoscaler else "kwokfast's model"
    if variant.price:
        rows["Price"] = f"{variant.price:g} an hour"
    for each in variant.workloads:
        rows[f"Workload {each.name}"] = f"At {span(each.at)}, {each.summary}"
        if each.placing.scheduler_name:
            rows[f"Workload {each.name}"] += f", for the scheduler {each.placing.scheduler_name}"
        if each.load:
            cores = [cores for _, cores in each.load]
            rows[f"Load of {each.name}"] = f"{min(cores):g} to {max(cores):g} cores"
    for position, event in enumerate(variant.events, 1):
        rows[f"Event {position}"] = event_words(event)
    for name, texts in variant.settings.items():
        shown = (Path(text).name if is_path(name) else text for text in texts)
        rows[flag_name(name)[2:]] = ", ".join(shown)
    plane = variant.control_plane
    rows["Control plane rates"] = plane.rates
    if plane.kubernetes_version:
        rows["Kubernetes"] = plane.kubernetes_version
    for program, path in plane.binaries.items():
        rows[f"Build of {program}"] = Path(path).name
    if profiles := plane.scheduler_config.get("profiles"):
        rows["Scheduler profiles"] = orjson.dumps(profiles).decode()[:600]
    for program, flags in plane.flags.items():
        # A flag's value may be a secret.
        rows[f"Flags of {program}"] = ", ".join(flag.partition("=")[0] for flag in flags)
    if variant.timeout:
        rows["Timeout"] = span(variant.timeout)
    return rows


def event_words(event: NodeEvent) -> str:
    nodes = f"the nodes {event.selector}" if event.selector else "all nodes"
    if event.share < 1:
        nodes = f"{event.share:.0%} of {nodes}"
    lasts = span(event.lasts or 0)
    what = {
        "fail": f"fail for {lasts}" if event.lasts else "fail for good",
        "reclaim": f"are reclaimed after a notice of {span(event.notice)}",
        "drain": f"are drained, {event.at_once} at a time, and each is away for {lasts}",
    }
    return f"At {span(event.at)}, {nodes} {what[event.action]}"


def _life(entry: dict[str, Any]) -> Iterator[str]:
    for name in ("boot", "bandwidth", "unpackRate", "diskWriteRate"):
        if entry[name] is not None:
            yield f", {name} {entry[name]}"
    if steps := entry["setup"]:
        yield f", set-up steps {len(steps)}"
    if rule := entry["stragglers"]:
        yield f", {rule['share'] * 100:g} % slower by {rule['slowdown']}"
