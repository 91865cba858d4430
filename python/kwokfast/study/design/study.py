"""Reads a whole study. Whatever can be found wrong without a cluster is found here."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from kwokfast.cluster.components.spec import Component
from kwokfast.config.files.documents import kind_of, read_documents
from kwokfast.config.files.schema import convert, suggestion
from kwokfast.config.kinds.catalog import API_VERSION
from kwokfast.errors import ConfigError
from kwokfast.study.design import fields
from kwokfast.study.design.expect import Expectation, Reference, parse_expectation, renamed_figures
from kwokfast.study.design.options import Options, name_of
from kwokfast.study.design.overlays import (
    checked_layer,
    overlaid,
    refuse_twins,
    respelt,
)
from kwokfast.study.design.plan import DEFAULT_START, RunPlan, Variant
from kwokfast.study.design.schema import KIND, MAX_RUNS, GoalFields, StudyFields
from kwokfast.study.design.sweep import SweptValues, sweep
from kwokfast.study.design.variants import read_variant
from kwokfast.study.figures.table import CLUSTER_FIGURES, FIGURES, LEADING_TIMES

_LAYERED = (
    "nodes",
    "stores",
    "settings",
    "controlPlane",
    "components",
    "autoscaler",
    "workloads",
    "events",
    "timeout",
)
_TEXT_MAPS = ("labels", "annotations", "nodeSelector", "node-selector", "env")
_MAX_NAME = 200


@dataclass(frozen=True)
class Goal:
    meet: list[Expectation]
    minimise: Reference

    @property
    def is_of_cost(self) -> bool:
        named = {self.minimise, *(it for each in self.meet for it in each.references)}
        return not named.isdisjoint([("cost",), ("nodeHours",)])


@dataclass(frozen=True)
class Study:
    title: str
    variants: list[Variant]  # the first is the baseline
    repeats: int
    seed: int
    allowed_lag: float
    focus: tuple[str, str]  # a workload and a figure; either may be empty
    expectations: list[Expectation]
    options: Options
    goal: Goal | None = None
    horizon: float | None = None
    start: float | None = None

    @property
    def parts(self) -> list[Variant]:
        """Its variants, and each of its options by itself. Between them they have all it can do."""
        return [*self.variants, *(self.options.variant((name,)) for name in self.options)]

    @property
    def components(self) -> list[Component]:
        return [each for variant in self.parts for each in variant.programs]

    def runs(self, *, real_time: bool) -> Iterator[RunPlan]:
        """Variants take turns, and so does going first, as a machine's speed drifts."""
        for repeat in range(self.repeats):
            first = repeat % len(self.variants)
            for variant in self.variants[first:] + self.variants[:first]:
                yield self.run_of(variant, repeat, real_time=real_time)

    def run_of(self, variant: Variant, repeat: int, *, real_time: bool) -> RunPlan:
        return RunPlan(
            variant=variant,
            seed=self.seed + repeat,
            real_time=real_time,
            allowed_lag=self.allowed_lag,
            horizon=self.horizon,
            start=self.start or DEFAULT_START,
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
    variants = _variants(given, base, folder, place)
    options = Options(given.options, base, folder, place)
    singles = [options.variant((name,)) for name in options]
    combinations = {name_of(each): each for each in options.combinations()}
    for twin in combinations.keys() & variants.keys():
        raise ConfigError(f"{place}: options: {twin!r} is also the name of a variant")
    of_any = _references(*variants.values(), *singles)
    known = [(name, *each) for name, variant in variants.items() for each in _references(variant)]
    known += [(name, *each) for name in combinations for each in of_any]
    expectations = [
        fields.parsed(lambda it: parse_expectation(it, known), text, f"{place}: expect[{n}]")
        for n, text in enumerate(given.expect)
    ]
    # A goal plays what it needs. Without one, each option is a variant.
    named = [it[0] for each in expectations for it in each.references if it[0] in combinations]
    for each in (*(() if given.goal else options), *named):
        variants[each] = options.variant(combinations[each])
    baseline, goal = next(iter(variants.values())), None
    if given.goal:
        goal = _goal(given.goal, of_any, [baseline, *singles], f"{place}: goal")
    if (horizon := fields.seconds(given.horizon, f"{place}: horizon")) == 0:
        raise ConfigError(f"{place}: horizon: it is over before anything has begun")
    if goal and goal.is_of_cost and not horizon:
        raise ConfigError(
            f"{place}: a goal of cost needs a `horizon`, as what is cheapest for an hour may not "
            "be for a day. Give one that holds the work and the quiet time round it, such as 24h"
        )
    return Study(
        given.title or str(given.metadata.get("name") or name),
        list(variants.values()),
        given.repeats,
        given.seed,
        fields.seconds(given.allowed_lag, f"{place}: allowedLag") or 0.0,
        _focus(given.focus or _focus_of(goal, baseline), baseline, f"{place}: focus"),
        expectations,
        options,
        goal,
        horizon,
        fields.date(given.start, f"{place}: start") if given.start else None,
    )


def _variants(
    given: StudyFields, base: dict[str, Any], folder: Path, place: str
) -> dict[str, Variant]:
    """A goal chooses among a sweep's variants, or else among the options laid over a plain one."""
    variants: dict[str, Variant] = {}
    lacks_plain = bool(given.goal and not given.sweep)
    if given.goal and given.sweep and given.options:
        raise ConfigError(f"{place}: goal: it chooses among a sweep or among options, and not both")
    for title, layer, swept in _layers(given, base, place):
        if title in variants:
            raise ConfigError(f"{place}: sweep: it makes the variant {title!r} twice")
        layers = [layer, *swept.layers]
        where = f"{place}: variant {title!r}" if any(layers) else place
        variant = read_variant(title, functools.reduce(overlaid, layers, base), folder, where)
        if given.goal and given.sweep:
            nodes = None if given.variants else swept.nodes
            variant = msgspec.structs.replace(variant, options=[title], swept_nodes=nodes)
        elif lacks_plain and not layer:
            variant, lacks_plain = msgspec.structs.replace(variant, options=[]), False
        variants[title] = variant
    if lacks_plain:
        raise ConfigError(
            f"{place}: goal: its options are laid over the study as it is, so one variant must "
            "change nothing; add `baseline: {}`"
        )
    return variants


def _references(*variants: Variant) -> list[Reference]:
    workloads = dict.fromkeys(each.name for variant in variants for each in variant.workloads)
    of_workloads = [(name, figure) for name in workloads for figure in FIGURES]
    return [*of_workloads, *((figure,) for figure in CLUSTER_FIGURES)]


def _goal(given: GoalFields, known: list[Reference], variants: list[Variant], place: str) -> Goal:
    texts = [given.meet] if isinstance(given.meet, str) else given.meet
    meet = [
        fields.parsed(lambda it: parse_expectation(it, known), it, f"{place}.meet") for it in texts
    ]
    names = {".".join(each): each for each in known}
    minimise = renamed_figures(given.minimise)
    if minimise not in names:
        raise ConfigError(f"{place}.minimise: it is no figure; {suggestion(given.minimise, names)}")
    if given.minimise == "cost" and not any(it.is_priced or it.components for it in variants):
        raise ConfigError(
            f"{place}.minimise: nothing has a price; give nodes or options one, "
            "or minimise nodeHours"
        )
    return Goal(meet, names[minimise])


def _focus_of(goal: Goal | None, baseline: Variant) -> str:
    """Return the first time that the goal is about."""
    named = [*(it for each in goal.meet for it in each.references), goal.minimise] if goal else []
    workloads = {each.name for each in baseline.workloads}
    times = (it for it in named if it[0] in workloads and it[-1] in LEADING_TIMES)
    return ".".join(next(times, ()))


def _layers(
    given: StudyFields, base: dict[str, Any], place: str
) -> Iterator[tuple[str, dict[str, Any], SweptValues]]:
    """Yield each variant's name and what it lays over the rest. A sweep multiplies them."""
    for name, own in (given.variants or {"baseline": None}).items():
        if not 0 < len(name) <= _MAX_NAME or not name.isprintable():
            raise ConfigError(
                f"{place}: variants: a name needs 1 to {_MAX_NAME} printable characters"
            )
        layer = checked_layer(own, base, f"{place}: variants.{name}")
        for swept in sweep(given.sweep, overlaid(base, layer), f"{place}: sweep"):
            words = [name, *swept.words] if given.variants or not swept.words else swept.words
            yield ",".join(words), layer, swept


def _focus(text: str, baseline: Variant, place: str) -> tuple[str, str]:
    workload, _, figure = text.partition(".")
    names = [each.name for each in baseline.workloads]
    if text and workload not in names:
        raise ConfigError(f"{place}: the baseline has no such workload; {suggestion(text, names)}")
    if figure and figure not in LEADING_TIMES:
        raise ConfigError(f"{place}: {figure[:64]!r}: {suggestion(figure, LEADING_TIMES)}")
    return workload, figure
