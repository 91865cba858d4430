"""Kinds of pull, timed on a real node and worked out by the model."""

import contextlib
import random
import re
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from kwokfast.catalog.calibration.replay import PlannedPull, replay
from kwokfast.config.index import IndexOptions
from kwokfast.config.kinds.catalog import parse_catalog
from kwokfast.config.load import load_config
from kwokfast.config.units import parse_duration
from tests.real.node import BINARIES, RealNode, containerd_version
from tests.real.pods import await_ready, control_plane, run_pod
from tests.real.registry import Registry, busybox, layer
from tests.support.api import Api
from tests.support.waiting import eventually


class Kind(NamedTuple):
    """An image is its layers in megabytes. Those with a letter in front are shared by that name.

    `images` are pulled at once, on a node that has pulled the `present` ones.
    """

    images: list[str]
    present: tuple[str, ...] = ()
    node: str = "serial"
    connection_rate: float = 4e6
    total_rate: float = 0
    request_delay: float = 0.1
    compresses: bool = False


# These are not scored. They show what this machine's unpacking and each layer's handling take.
FITTED = {
    "unpacking": Kind(["80"], connection_rate=32e6),
    "unpacking what compresses": Kind(["24"], connection_rate=16e6, compresses=True),
    "30 empty layers": Kind(["0.001 " * 30]),
}
KINDS = {
    **FITTED,
    "one layer": Kind(["20"]),
    "one small layer": Kind(["4"]),
    "three equal layers": Kind(["16 16 16"]),
    "four equal layers": Kind(["10 10 10 10"]),
    "nine equal layers": Kind(["6 " * 9]),
    "a big layer first": Kind(["20 4 4 4 4"]),
    "a big layer last": Kind(["6 6 6 18"]),
    "45 tiny layers": Kind(["0.1 " * 45]),
    "a slow registry, 12 layers": Kind(["1 " * 12], request_delay=0.5),
    "a registry's total rate": Kind(["10 10 10"], total_rate=6e6),
    "a fast registry": Kind(["60 30 15"], connection_rate=16e6),
    "one layer that compresses": Kind(["16"], compresses=True),
    "four layers that compress": Kind(["8 8 8 8"], compresses=True),
    "nine layers that compress": Kind(["5 " * 9], compresses=True),
    "a queue of three images": Kind(["8", "8", "8"]),
    "a base that is there": Kind(["a20 12"], present=("a20 1",)),
    "a top layer that is there, on another base": Kind(["10 a24"], present=("1 a24",)),
    "the same, with blobs discarded": Kind(["10 a24"], present=("1 a24",), node="discarding"),
    "two images side by side": Kind(["16", "16"], node="parallel"),
    "three images of three layers side by side": Kind(["8 8 8"] * 3, node="parallel"),
    "five images side by side": Kind(["10"] * 5, node="parallel"),
    "side by side on a small base": Kind(["a1 16"] * 3, node="parallel"),
    "side by side on a large base": Kind(["a12 8"] * 3, node="parallel"),
    "side by side with one top layer": Kind(["4 a16"] * 2, node="parallel"),
}
_NODES = {
    "serial": {},
    "parallel": {"serializeImagePulls": False},
    "discarding": {"discards": True},
}
_AT_ONCE = 2  # nodes. More would be short of CPU
# Before any layer, containerd asks for the tag, the manifest and the configuration in turn.
_FIRST_REQUESTS = 3


def measure(names):
    """Return each kind's images, and the seconds until the last of them was pulled."""
    serial = [name for name in names if KINDS[name].node == "serial"]
    groups = [serial[::2], serial[1::2]]
    groups += [
        [name for name in names if KINDS[name].node == it] for it in ("parallel", "discarding")
    ]
    with control_plane() as api, ThreadPoolExecutor(_AT_ONCE) as pool:
        parts = pool.map(
            lambda pair: _on_one_node(Api(api.kubeconfig), *pair), enumerate(filter(None, groups))
        )
        found = {name: each for part in parts for name, each in part.items()}
    return {"containerd": containerd_version(), "kinds": {name: found[name] for name in names}}


def _on_one_node(api, number, names):
    registry, node, found = Registry(), f"node-{number}", {}
    api.create("/api/v1/namespaces", {"metadata": {"name": node}})
    with RealNode(api, node, registry.port, number=number, **_NODES[KINDS[names[0]].node]) as real:
        real.await_ready()
        registry.push("r.example/first:1", [busybox()])
        await_ready(api, run_pod(api, node, "first", "r.example/first:1"))
        for name in names:
            kind, label = KINDS[name], f"kind-{list(KINDS).index(name)}"
            before = len(registry.catalog)
            images = _push(registry, label, kind)
            registry.connection_rate = registry.total_rate = registry.request_delay = 0
            _pull(api, node, images[: len(kind.present)])
            registry.connection_rate, registry.total_rate = kind.connection_rate, kind.total_rate
            registry.request_delay = kind.request_delay
            seconds = _pull(api, node, images[len(kind.present) :])
            found[name] = {"images": registry.catalog[before:], "seconds": round(max(seconds), 2)}
    return found


def _push(registry, label, kind):
    draw, shared, images = random.Random(label), {}, []

    def made(word):
        size = int(float(word.lstrip("ab")) * 1e6)
        if not kind.compresses:
            return layer({"data": draw.randbytes(size)})
        # A stretch of a real program shrinks to about a third, as real layers do.
        program = (BINARIES / "kube-apiserver").read_bytes()
        begin = draw.randrange(len(program) - 3 * size)
        return layer({"data": program[begin : begin + 3 * size]})

    for number, text in enumerate((*kind.present, *kind.images)):
        for word in set(text.split()) - shared.keys():
            if word[0].isalpha():
                shared[word] = made(word)
        images.append(f"r.example/{label}-{number}:1")
        registry.push(images[-1], [shared.get(word) or made(word) for word in text.split()])
    return images


def _pull(api, node, images):
    """The images hold no program, so their containers fail at once."""
    pods = [run_pod(api, node, image[10:-2], image) for image in images]

    def seconds():
        events = api.items(f"/api/v1/namespaces/{node}/events?fieldSelector=reason=Pulled")
        told = re.findall(
            r'image "(\S+)" in \S+ \((\S+) including', " ".join(it["message"] for it in events)
        )
        return [parse_duration(dict(told)[image]) for image in images]

    found = eventually(seconds, 90) if images else []
    for path in pods:
        with contextlib.suppress(Exception):
            api.delete(path, gracePeriodSeconds=0)
    return found


def predicted(name, measured, unpack_rate=0, layer_cost=0):
    """The other flags are the registry's own rates."""
    kind, images = KINDS[name], measured["kinds"][name]["images"]
    flags = {
        "image_connection_bandwidth": kind.connection_rate,
        "image_registry_bandwidth": kind.total_rate,
        "image_pull_latency": f"{_FIRST_REQUESTS * kind.request_delay:.3f}s",
        "image_layer_latency": f"{kind.request_delay + layer_cost:.3f}s",
        "image_unpack_rate": round(unpack_rate),
        "image_download_slots": "pull" if measured["containerd"].startswith("1.") else "node",
        "serialize_image_pulls": kind.node != "parallel",
        "image_discard_unpacked_layers": kind.node == "discarding",
    }
    settings = load_config({flag: [str(value)] for flag, value in flags.items()}, {}).settings
    document = {"apiVersion": "kwokfast.io/v1alpha1", "kind": "ImageCatalog", "images": images}
    options = IndexOptions.of(settings, list(parse_catalog(document, name)), on_request=True)
    asks = [PlannedPull(0, "node", each["names"][0]) for each in images]
    ended = replay(options, asks[len(kind.present) :], asks[: len(kind.present)])
    return max(each.times[2] for each in ended)


def errors(measured):
    """Return each kind's real seconds, the model's, and the model's error as a share."""
    # What each fitted kind took beyond its downloads.
    *unpacking, handling = (
        max(measured["kinds"][name]["seconds"] - predicted(name, measured), 0.01) for name in FITTED
    )
    layer_cost = handling / 10  # three connections take 30 layers in ten turns
    sizes = [measured["kinds"][name]["images"][0]["sizeBytes"] for name in FITTED]
    rates = [size / max(it - layer_cost, 0.01) for size, it in zip(sizes, unpacking, strict=False)]
    rows = {}
    for name in [each for each in KINDS if each not in FITTED]:
        real = measured["kinds"][name]["seconds"]
        ours = predicted(name, measured, rates[KINDS[name].compresses], layer_cost)
        rows[name] = real, ours, ours / real - 1
    return rows
