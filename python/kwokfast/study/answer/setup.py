"""Describes what a study was run with. Nothing from inside a manifest is shown."""

from collections.abc import Iterator
from pathlib import Path

import orjson

from kwokfast.cluster.populate.templates import GPU
from kwokfast.config.settings import flag_name
from kwokfast.study.answer.words import span
from kwokfast.study.design.plan import Variant
from kwokfast.study.design.settings import is_path
from kwokfast.study.design.study import Study

NOT_MODELLED = (
    "Nothing runs. A container is Ready once it has started, unless the settings or its pod say "
    "otherwise, so loading a model or warming a cache is not counted.",
    "Pulls go at steady rates, with no slow tail from retries, congestion or a busy disk. The "
    "answer is as good as the rates in the settings.",
    "The intervals show how runs differ. They do not cover errors in the model or its rates.",
    "Nodes come only when the study says so. There is no autoscaler, operator or queueing system.",
    "The API server and etcd run on one machine, with no network between them and no other load.",
    "Skipped time does not age the controllers' own records, such as their rate limits and "
    "the scheduler's back-off, so bursts that are far apart may meet a limit that is still spent.",
)


def setup_rows(study: Study) -> Iterator[tuple[str, str, str]]:
    """Yield all of the baseline, and of each other variant what differs from it."""
    baseline = _described(study.variants[0])
    for number, variant in enumerate(study.variants):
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
        rows[f"Nodes {group.name}"] = (
            f"{group.count:,}, each with {has['cpu']} CPUs, {has['memory']} of memory{gpus}{when}"
        )
    for each in variant.workloads:
        rows[f"Workload {each.name}"] = f"At {span(each.at)}, {each.summary}"
    for name, texts in variant.settings.items():
        shown = (Path(text).name if is_path(name) else text for text in texts)
        rows[flag_name(name)[2:]] = ", ".join(shown)
    plane = variant.control_plane
    rows["Control plane rates"] = plane.rates
    if profiles := plane.scheduler_config.get("profiles"):
        rows["Scheduler profiles"] = orjson.dumps(profiles).decode()[:600]
    for program, flags in plane.flags.items():
        # A flag's value may be a secret.
        rows[f"Flags of {program}"] = ", ".join(flag.partition("=")[0] for flag in flags)
    if variant.timeout:
        rows["Timeout"] = span(variant.timeout)
    return rows
