"""Turns a cluster's pulls into a catalog of the settings that fit them, and says how well."""

import statistics
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from kwokfast.catalog.calibration.downloads import without_queues, without_rechecks
from kwokfast.catalog.calibration.events import PulledEvent
from kwokfast.catalog.calibration.fit import CONNECTION, LATENCY, LINK, REGISTRY, UNPACK, Fit, fit
from kwokfast.config.kinds.catalog import CatalogImage
from kwokfast.config.units import format_duration
from kwokfast.errors import ConfigError
from kwokfast.kube.objects.images import image_key

FEWEST_PULLS, MOST_PULLS = 12, 600
_POOR_ERROR, _POOR_FACTOR = 0.3, 3
_WORDS = {
    LATENCY: "the latency",
    CONNECTION: "the rate of a connection",
    UNPACK: "the rate of unpacking",
    LINK: "the node's link",
    REGISTRY: "the registry's bandwidth",
}
_OF_REGISTRIES = {LATENCY: "latency", CONNECTION: "connectionBandwidth", REGISTRY: "bandwidth"}
_OF_NODES = {LINK: "bandwidth", UNPACK: "unpackRate"}
# A flag or a profile would otherwise add its own limit to the ones that already explain the pulls.
_NO_OTHER_LIMIT = {"connectionBandwidth": "0", "layerLatency": "0s"}


class Calibration(NamedTuple):
    fields: dict[str, Any]  # of an ImageCatalog
    findings: list[str]


def calibrate(
    pulls: Sequence[PulledEvent], catalog: Sequence[CatalogImage], unpack_rate: float | None
) -> Calibration:
    """The busiest registry decides the nodes' rates. `catalog` lends sizes and real layers."""
    described = {key: it for it in catalog for name in it.names if (key := image_key(name))}
    sizes = {name: image.size for name, image in described.items() if image.size}
    sizes |= {pull.image: pull.size for pull in pulls if pull.size}
    sized = [pull._replace(size=sizes[pull.image]) for pull in pulls if pull.image in sizes]
    findings = []
    if unsized := len(pulls) - len(sized):
        findings.append(
            f"{unsized} pulls are left out, as kubelets before 1.30 give no size; "
            "pass --image-catalog with their images."
        )
    if any(pull.has_queue for pull in sized):
        findings.append(
            "Kubelets before 1.27 count their queue as part of a pull. That was taken out where an "
            "Event has its node and its time, as if each node pulled one image at a time."
        )
    queued, sized = sized, without_rechecks(without_queues(sized))
    if rechecks := len(queued) - len(sized):
        findings.append(
            f"{rechecks} pulls are left out, as they only checked an image that was there."
        )
    by_registry = Counter(pull.registry for pull in sized).most_common()
    if not by_registry or by_registry[0][1] < FEWEST_PULLS:
        found = f"{by_registry[0][1] if by_registry else 0} usable Pulled Events of one registry"
        remedy = "Events last an hour as a rule, so collect them after a rollout."
        raise ConfigError(" ".join([f"found {found}, and need {FEWEST_PULLS}.", *findings, remedy]))
    of_nodes = {UNPACK: unpack_rate} if unpack_rate else {}
    registries: list[dict[str, str]] = []
    for host, count in by_registry:
        if count < FEWEST_PULLS:
            findings.append(f"{host}: {count} pulls are too few to fit, so the flags apply to it.")
            continue
        own = sorted((it for it in sized if it.registry == host), key=lambda it: it.ended_at or 0)
        own, names = own[-MOST_PULLS:], dict.fromkeys(pull.image for pull in own[-MOST_PULLS:])
        images = [_image(name, sizes[name], described.get(name)) for name in names]
        unlimited = dict.fromkeys(_OF_NODES if registries else (), float("inf"))
        result = fit(own, images, unlimited | of_nodes)
        of_nodes |= {name: result.limits[name] for name in _OF_NODES if name in result.limits}
        registries.append(
            {"host": host} | _NO_OTHER_LIMIT | _written(result.limits, _OF_REGISTRIES)
        )
        findings += _findings(host, len(own), result, set(of_nodes))
    fields = {
        "registries": registries,
        "nodeGroups": [dict.fromkeys(_OF_NODES.values(), "0") | _written(of_nodes, _OF_NODES)],
        # A catalog's own entries may have layers, which these would replace.
        "images": [
            {"names": [name], "sizeBytes": sizes[name]} for name in sorted(sizes.keys() - described)
        ],
    }
    return Calibration({name: value for name, value in fields.items() if value}, findings)


def _image(name: str, size: int, described: CatalogImage | None) -> CatalogImage:
    layers = described.layers if described else ()
    return CatalogImage(max(size, sum(each for _, each in layers)), (name,), layers=layers)


def _written(limits: dict[str, float], fields: dict[str, str]) -> dict[str, str]:
    return {
        field: format_duration(limits[name]) if name == LATENCY else _rate(limits[name])
        for name, field in fields.items()
        if name in limits
    }


def _rate(value: float) -> str:
    """Three digits are more than any fit deserves."""
    return f"{float(f'{value / 1e6:.3g}'):f}".rstrip("0").rstrip(".") + "M" if value > 1e3 else "1k"


def _findings(host: str, count: int, result: Fit, of_nodes: set[str]) -> list[str]:
    errors = [abs(ours / pull.seconds - 1) for pull, ours in result.held_out]
    sizes = [pull.size or 1 for pull, _ in result.held_out]
    median, by_bytes = statistics.median(errors), statistics.fmean(errors, sizes)
    which = "of images that the fit never saw" if result.by_image else "that were held out"
    worst, modelled = result.worst
    lines = [
        f"{host}: on {len(errors)} of {count} pulls {which}, the median error is {median:.0%}, "
        f"the mean by bytes {by_bytes:.0%}, and the largest {max(errors):.0%}.",
        f"{host}: of all pulls, {worst.image} is furthest off. It took {worst.seconds:.1f} s, "
        f"and the model has {modelled:.1f} s.",
    ]
    is_far_off = not 1 / _POOR_FACTOR < modelled / worst.seconds < _POOR_FACTOR
    if max(median, by_bytes) > _POOR_ERROR or (is_far_off and abs(modelled - worst.seconds) > 1):
        lines.append(
            f"{host}: that is a poor fit. Nodes may have had some layers already; "
            "pass real layers with --image-catalog."
        )
    if result.limits.keys() | of_nodes == {LATENCY}:
        lines.append(
            f"{host}: no rate was found, so an image of any size would take the same time."
        )
    for ours in dict.fromkeys(first for first, _ in result.confused):
        others = (_WORDS[it] for it in _WORDS if (ours, it) in result.confused)
        lines.append(
            f"{host}: these pulls cannot tell {_WORDS[ours]} from {' or '.join(others)}. "
            "Do not trust what the result predicts for a change of one of them."
        )
    doubted = {name for pair in result.confused for name in pair}
    if UNPACK in doubted:
        lines.append(f"{host}: if you know the rate of unpacking, pass it with --unpack-rate.")
    unseen = [_WORDS[it] for it in _WORDS if it not in {*result.limits, *doubted, *of_nodes}]
    if unseen:
        lines.append(f"{host}: no sign of a limit in {', '.join(unseen)}. The result sets none.")
    return lines
