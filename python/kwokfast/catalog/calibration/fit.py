"""Finds the fewest limits that explain a set of pulls, by replaying them through the model.

Each set of limits is fitted in turn. One is as good as another unless the pulls, compared in
pairs, show it to be worse. Sets that are equally small and equally good cannot be told apart.
"""

import itertools
import math
import operator
import statistics
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from kwokfast.catalog.calibration.events import PulledEvent
from kwokfast.catalog.calibration.replay import PlannedPull, replay
from kwokfast.catalog.calibration.search import minimise
from kwokfast.config.index import IndexOptions
from kwokfast.config.kinds.catalog import CatalogImage
from kwokfast.config.settings import Settings
from kwokfast.config.values import stable_fraction

LATENCY = "image_pull_latency"
CONNECTION = "image_connection_bandwidth"
UNPACK = "image_unpack_rate"
LINK = "image_pull_bandwidth"
REGISTRY = "image_registry_bandwidth"

Limits = Mapping[str, float]

_RATES = (CONNECTION, UNPACK, LINK, REGISTRY)
_SETS = (
    (),
    (CONNECTION,),
    (UNPACK,),
    (LINK,),
    (REGISTRY,),
    (CONNECTION, UNPACK),
    (LINK, UNPACK),
    (CONNECTION, REGISTRY),
    (UNPACK, REGISTRY),
    (LINK, REGISTRY),
    (CONNECTION, LINK),
    (CONNECTION, UNPACK, REGISTRY),
    (LINK, UNPACK, REGISTRY),
    (CONNECTION, LINK, UNPACK),
    _RATES,
)
_HELD_OUT = 0.25
_IMAGES_TO_HOLD_OUT = 8
# An image that was mostly on the node already looks impossibly quick. It counts for no more.
_WORST_ERROR = math.log(2)
# Layers are made up, so a smaller gain than this says nothing about the real ones.
_LEAST_GAIN = 0.01
_APART_SECONDS = 1e5


class Fit(NamedTuple):
    limits: dict[str, float]
    confused: list[tuple[str, str]]  # a limit that was chosen, and one that explains as much
    held_out: list[tuple[PulledEvent, float]]  # each such pull, and the model's seconds
    worst: tuple[PulledEvent, float]  # of all pulls, the one that is the most seconds off
    by_image: bool  # whether whole images were held out


class _Trial(NamedTuple):
    limits: dict[str, float]
    errors: list[float]


def fit(pulls: Sequence[PulledEvent], images: Sequence[CatalogImage], known: Limits) -> Fit:
    """`pulls` are of one registry, and `images` size them all. `known` limits stay as they are."""
    data = _Data(pulls, images, known)
    sets = dict.fromkeys(tuple(name for name in each if name not in known) for each in _SETS)
    trials = [data.best((LATENCY, *each)) for each in sets if data.can_show(each)]
    best = min(trials, key=lambda trial: sum(trial.errors))
    good = [trial for trial in trials if not _is_worse(trial, best)]
    fewest = [it for it in good if len(it.limits) == min(len(each.limits) for each in good)]
    chosen = min(fewest, key=lambda trial: round(statistics.fmean(trial.errors) / _LEAST_GAIN))
    confused = [
        (ours, theirs)
        for other in fewest
        for ours in sorted(chosen.limits.keys() - other.limits.keys())
        for theirs in sorted(other.limits.keys() - chosen.limits.keys())
    ]
    rates = [name for name in chosen.limits if name != LATENCY]
    if not rates:
        # Images of one size show no rate, however slow it is.
        alone = (name for name in (CONNECTION, UNPACK) if name not in known)
        confused += [(LATENCY, it) for it in alone if not _is_worse(data.best([it]), chosen)]
    if 2 * sum(bool(image.layers) for image in images) < len(images):
        # Only the layers tell these apart, and made-up ones would do so by chance.
        alike = [name for name in (CONNECTION, UNPACK, LINK) if name not in known]
        confused += [(a, b) for a in alike for b in alike if a in rates and b not in rates]
        confused += itertools.combinations([name for name in alike if name in rates], 2)
    predicted = data.predict(chosen.limits)
    held_out = [(data.pulls[n], predicted[n]) for n in data.held_out]
    worst = max(zip(data.pulls, predicted, strict=True), key=lambda it: abs(it[1] - it[0].seconds))
    return Fit(chosen.limits, list(dict.fromkeys(confused)), held_out, worst, data.by_image)


def _is_worse(trial: _Trial, other: _Trial) -> bool:
    gaps = [a - b for a, b in zip(trial.errors, other.errors, strict=True)]
    noise = 2 * statistics.stdev(gaps) / math.sqrt(len(gaps))
    return statistics.fmean(gaps) > max(noise, _LEAST_GAIN)


class _Data:
    def __init__(
        self, pulls: Sequence[PulledEvent], images: Sequence[CatalogImage], known: Limits
    ) -> None:
        # A pull of no known time is played by itself, and one of no known node on a new one.
        first = min((it.ended_at - it.seconds for it in pulls if it.ended_at), default=0.0)
        last = max((it.ended_at or 0.0 for it in pulls), default=0.0) - first
        starts = (
            it.ended_at - it.seconds - first if it.ended_at else last + n * _APART_SECONDS
            for n, it in enumerate(pulls, 1)
        )
        ordered = sorted(zip(starts, pulls, strict=True), key=lambda pair: pair[0])
        self.pulls = [pull for _, pull in ordered]
        self._asks = [
            PlannedPull(at, it.node or f"#{n}", it.image) for n, (at, it) in enumerate(ordered)
        ]
        self._images, self._known = tuple(images), known
        self._together = any(it.ended_at for it in pulls)
        # Pulls of one image are much alike, so holding only some of them out would flatter the fit.
        names = sorted({pull.image for pull in pulls}, key=stable_fraction)
        self.by_image = len(names) >= _IMAGES_TO_HOLD_OUT
        spared = set(names[:: round(1 / _HELD_OUT)])
        self.held_out = [n for n, it in enumerate(self.pulls) if it.image in spared]
        if not self.by_image or len(self.held_out) > len(pulls) / 2:
            self.by_image, self.held_out = False, list(range(1, len(pulls), round(1 / _HELD_OUT)))
        self._fitted = sorted(set(range(len(pulls))) - set(self.held_out))
        # Half of the weight goes by bytes, so that many small pulls cannot outvote the large ones.
        mean = statistics.fmean(pull.size or 1 for pull in pulls)
        self._weights = [(1 + (self.pulls[n].size or 1) / mean) / 2 for n in self._fitted]

    def can_show(self, rates: Sequence[str]) -> bool:
        return self._together or REGISTRY not in rates

    def predict(self, limits: Limits) -> list[float]:
        given: dict[str, Any] = {**self._known, **limits}
        settings = Settings(serialize_image_pulls=False, **given)
        options = IndexOptions(settings, self._images, on_request=True)
        return [max(it.times[2] - it.times[0], 1e-6) for it in replay(options, self._asks)]

    def best(self, names: Sequence[str]) -> _Trial:
        def trial(point: Sequence[float]) -> _Trial:
            limits = {
                name: math.exp(min(max(x, -7), 30)) for name, x in zip(names, point, strict=True)
            }
            predicted = self.predict(limits)
            ratios = (predicted[n] / self.pulls[n].seconds for n in self._fitted)
            errors = (_softened(abs(math.log(ratio))) for ratio in ratios)
            return _Trial(limits, list(map(operator.mul, errors, self._weights)))

        start = [math.log(self._first_guess(name, len(names))) for name in names]
        return trial(minimise(lambda point: sum(trial(point).errors), start))

    def _first_guess(self, name: str, limits: int) -> float:
        pulls = [self.pulls[n] for n in self._fitted]
        if name == LATENCY:
            return (
                statistics.quantiles([it.seconds for it in pulls], n=10, method="inclusive")[0] / 2
            )
        larger = sorted(pulls, key=lambda pull: pull.size or 0)[len(pulls) // 2 :]
        rate = statistics.median(max(pull.size or 0, 1) / pull.seconds for pull in larger)
        if name == REGISTRY:
            return self._busiest_rate()
        return rate * max(limits - 1, 1) * (0.5 if name == CONNECTION else 1)

    def _busiest_rate(self) -> float:
        changes = []
        for ask, pull in zip(self._asks, self.pulls, strict=True):
            rate = (pull.size or 0) / pull.seconds
            changes += [(ask.at, rate), (ask.at + pull.seconds, -rate)]
        ordered = sorted(changes)
        totals = itertools.accumulate(change for _, change in ordered)
        # A rate that held for an instant is that of a pull which had nothing to fetch.
        lasting = (
            it
            for it, (a, b) in zip(totals, itertools.pairwise(ordered), strict=False)
            if b[0] - a[0] > 1
        )
        return max([1.0, *lasting])


def _softened(error: float) -> float:
    """It keeps a slope beyond the limit, or a search that began far off would stay there."""
    return min(error, _WORST_ERROR + (error - _WORST_ERROR) / 10)
