"""Reads a whole study. Whatever can be found wrong without a cluster is found here."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kwokfast.config.files.documents import kind_of, read_documents
from kwokfast.config.files.schema import convert, suggestion
from kwokfast.config.kinds.catalog import API_VERSION
from kwokfast.errors import ConfigError
from kwokfast.study.design import fields
from kwokfast.study.design.expect import Expectation, parse_expectation
from kwokfast.study.design.overlays import overlaid, refuse_idle_removals, refuse_twins, respelt
from kwokfast.study.design.plan import RunPlan, Variant
from kwokfast.study.design.schema import KIND, MAX_RUNS, StudyFields, VariantFields
from kwokfast.study.design.variants import read_variant
from kwokfast.study.figures import FIGURES, READY_TIMES

_LAYERED = ("nodes", "settings", "controlPlane", "workloads", "timeout")
_TEXT_MAPS = ("labels", "annotations", "nodeSelector", "node-selector")
_MAX_NAME = 200


@dataclass(frozen=True)
class Study:
    title: str
    variants: list[Variant]  # the first is the baseline
    repeats: int
    seed: int
    allowed_lag: float
    focus: tuple[str, str]  # a workload and a figure; either may be empty
    expectations: list[Expectation]

    def runs(self, *, real_time: bool) -> Iterator[RunPlan]:
        """Variants take turns, and so does going first, as a machine's speed drifts."""
        for repeat in range(self.repeats):
            first = repeat % len(self.variants)
            for variant in self.variants[first:] + self.variants[:first]:
                yield RunPlan(
                    variant=variant,
                    seed=self.seed + repeat,
                    real_time=real_time,
                    allowed_lag=self.allowed_lag,
                )


def read_study(path: Path) -> Study:
    documents = read_documents(path, strict=True, text_maps=_TEXT_MAPS)
    if len(documents) != 1:
        raise ConfigError(f"{path}: expected one document, of kind {KIND}")
    return parse_study(documents[0], path.absolute().parent, str(path), path.stem)


def parse_study(document: Any, folder: Path, place: str, name: str) -> Study:
    if kind_of(document) != KIND:
        raise ConfigError(f"{place}: kind: expected {KIND}")
    if document.get("apiVersion") != API_VERSION:
        raise ConfigError(f"{place}: apiVersion: this release reads {API_VERSION}")
    document = respelt(document, place)
    given = convert(document, StudyFields, place)
    refuse_twins(given, place)
    count = max(len(given.variants), 1) * math.prod(map(len, given.sweep.values())) * given.repeats
    if count > MAX_RUNS:
        raise ConfigError(f"{place}: its {count:,} runs are over the limit of {MAX_RUNS:,}")
    base = {key: document[key] for key in _LAYERED if document.get(key) is not None}
    variants: dict[str, Variant] = {}
    for title, layers in _layers(given, base, place):
        if title in variants:
            raise ConfigError(f"{place}: sweep: it makes the variant {title!r} twice")
        merged = base
        for layer in layers:
            merged = overlaid(merged, layer)
        where = f"{place}: variant {title!r}" if any(layers) else place
        variants[title] = read_variant(title, merged, folder, where)
    known = [
        (variant.name, workload.name, figure)
        for variant in variants.values()
        for workload in variant.workloads
        for figure in FIGURES
    ]
    return Study(
        given.title or str(given.metadata.get("name") or name),
        list(variants.values()),
        given.repeats,
        given.seed,
        fields.seconds(given.allowed_lag, f"{place}: allowedLag") or 0.0,
        _focus(given.focus, next(iter(variants.values())), f"{place}: focus"),
        [
            fields.parsed(lambda it: parse_expectation(it, known), text, f"{place}: expect[{n}]")
            for n, text in enumerate(given.expect)
        ],
    )


def _layers(
    given: StudyFields, base: dict[str, Any], place: str
) -> Iterator[tuple[str, list[dict[str, Any]]]]:
    """Yield each variant's name and what it lays over the rest. A sweep multiplies them."""
    for name, own in (given.variants or {"baseline": None}).items():
        if not 0 < len(name) <= _MAX_NAME or not name.isprintable():
            raise ConfigError(
                f"{place}: variants: a name needs 1 to {_MAX_NAME} printable characters"
            )
        where = f"{place}: variants.{name}"
        layer = respelt(own or {}, where)
        refuse_twins(convert(layer, VariantFields, where), where)
        refuse_idle_removals(base, layer, where)
        for values in itertools.product(*given.sweep.values()):
            swept = dict(zip(given.sweep, values, strict=True))
            words = [f"{key}={_shown(value)}" for key, value in swept.items()]
            title = ",".join([name, *words] if given.variants or not words else words)
            yield title, [layer, respelt({"settings": swept}, f"{place}: sweep") if swept else {}]


def _shown(value: object) -> str:
    if isinstance(value, list):
        return "+".join(map(_shown, value))
    return "default" if value is None else fields.text_of(value)


def _focus(text: str, baseline: Variant, place: str) -> tuple[str, str]:
    workload, _, figure = text.partition(".")
    names = [each.name for each in baseline.workloads]
    if text and workload not in names:
        raise ConfigError(f"{place}: the baseline has no such workload; {suggestion(text, names)}")
    if figure and figure not in READY_TIMES:
        raise ConfigError(f"{place}: {figure[:64]!r}: {suggestion(figure, READY_TIMES)}")
    return workload, figure
