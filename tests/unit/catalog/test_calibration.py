"""`kwokfast catalog calibrate` finds known rates again, and says what it cannot know."""

import json
import random
import re

import pytest
import yaml

from kwokfast.catalog.calibration.events import read_events
from kwokfast.catalog.calibration.replay import PlannedPull, replay
from kwokfast.config.index import IndexOptions
from kwokfast.config.kinds.catalog import CatalogImage, Registry, read_catalogs
from kwokfast.config.kinds.node_groups import NodeGroup
from kwokfast.config.settings import Settings
from kwokfast.config.units import format_duration
from kwokfast.timestamps import stamp_of
from tests.support.world import cli

MB, T0 = 10**6, 1_800_000_000


def event(image, seconds, size, node="n", at=T0):
    took = format_duration(seconds)
    message = f'Successfully pulled image "{image}" in {took} ({took} including waiting)'
    message += f". Image size: {size} bytes." if size else ""
    return {
        "kind": "Event",
        "message": message,
        "source": {"host": node},
        "lastTimestamp": stamp_of(at),
    }


def measured(images, asks, noise, **rates):
    """Return the Events of a cluster that has these rates."""
    draw, sizes = random.Random(1), {image.names[0]: image.size for image in images}
    flags = {"latency": "image_pull_latency", "node_bandwidth": "image_pull_bandwidth"}
    given = {flags.get(name, f"image_{name}"): rate for name, rate in rates.items()}
    settings = Settings(serialize_image_pulls=False, **given)
    ended = replay(IndexOptions(settings, tuple(images), on_request=True), asks)
    return [
        event(ask.image, (it.times[2] - ask.at) * draw.gauss(1, noise), sizes[ask.image], ask.node, T0 + it.times[2])
        for ask, it in zip(asks, ended, strict=True)
    ]  # fmt: skip


def layered(counts):
    """Images of many sizes, each of as many equal layers as one of `counts`."""
    draw, images = random.Random(2), []
    for number in range(24):
        count, size = counts[number % len(counts)], int(2 ** draw.uniform(1, 11)) * MB
        layers = tuple((f"{number}-{n}", size // count) for n in range(count))
        images.append(CatalogImage(size, (f"r.io/app-{number}:1",), layers=layers))
    return images


def one_at_a_time(images):
    return [PlannedPull(n * 1000, f"n{n}", image.names[0]) for n, image in enumerate(images * 2)]


def calibrated(folder, events, images=(), *flags):
    (folder / "events").write_text(json.dumps({"kind": "List", "items": events}))
    entries = [{"names": it.names, "layers": [{"digest": d, "size": s} for d, s in it.layers]} for it in images]  # fmt: skip
    catalog = {"apiVersion": "kwokfast.io/v1alpha1", "kind": "ImageCatalog", "images": entries}
    (folder / "layers").write_text(json.dumps(catalog))
    result = cli("catalog", "calibrate", "-f", folder / "events", "--image-catalog", folder / "layers", "-o", folder / "out", *flags)  # fmt: skip
    assert result.returncode == 0, result
    assert all(f"# {line}" in (folder / "out").read_text() for line in result.stderr.splitlines())
    items = read_catalogs([folder / "out"])
    groups = [item for item in items if isinstance(item, NodeGroup)]
    return [it for it in items if isinstance(it, Registry)], groups, result.stderr


def test_images_of_different_depths_tell_downloading_from_unpacking(tmp_path):
    images = layered([1, 2, 4, 8])
    rates = {"latency": 1.2, "connection_bandwidth": 40 * MB, "unpack_rate": 90 * MB}
    events = measured(images, one_at_a_time(images), 0.03, **rates)
    (registry,), (nodes,), said = calibrated(tmp_path, events, images)
    found = registry.latency, registry.connection_bandwidth, nodes.unpack_rate
    assert found == pytest.approx(tuple(rates.values()), rel=0.1)
    assert (registry.bandwidth, nodes.bandwidth, "cannot tell" in said) == (
        None,
        float("inf"),
        False,
    )
    assert (
        int(re.search(r"of images that the fit never saw, the median error is (\d+)%", said)[1])
        <= 5
    )


def test_images_of_one_layer_cannot_until_the_rate_of_unpacking_is_given(tmp_path):
    images = layered([1])
    events = measured(images, one_at_a_time(images), 0.03, latency=1, connection_bandwidth=40 * MB, unpack_rate=80 * MB)  # fmt: skip
    said = calibrated(tmp_path, events, images)[2]
    assert "cannot tell the rate of a connection from the rate of unpacking" in said
    (registry,), (nodes,), said = calibrated(tmp_path, events, images, "--unpack-rate=80M")
    assert (registry.connection_bandwidth, nodes.unpack_rate) == pytest.approx(
        (40 * MB, 80 * MB), rel=0.1
    )


def test_without_real_layers_no_rate_is_claimed_to_be_known(tmp_path):
    images = layered([1, 2, 4, 8])
    events = measured(images, one_at_a_time(images), 0.03, latency=1, connection_bandwidth=40 * MB)
    (doubt,) = re.findall("cannot tell .*", said := calibrated(tmp_path, events)[2])
    assert "connection" in doubt and "unpacking" in doubt and "pass it with --unpack-rate" in said


def test_storms_show_the_registrys_bandwidth_despite_images_that_were_there(tmp_path):
    images = layered([3])[:12]
    asks = [PlannedPull(n * 5000, f"n{n}-{k}", it.names[0]) for n, it in enumerate(images) for k in range([1, 2, 12][n % 3])]  # fmt: skip
    events = measured(
        images, asks, 0.02, latency=1, node_bandwidth=60 * MB, registry_bandwidth=200 * MB
    )
    events += [event(it.names[0], 0.9, it.size, "warm", T0 + 2500) for it in images[:4]]
    (registry,), _, _ = calibrated(tmp_path, events, images)
    assert registry.bandwidth == pytest.approx(200 * MB, rel=0.1)


def test_images_of_one_size_cannot_tell_latency_from_a_rate(tmp_path):
    events = [
        event(f"r.io/app:{n}", 5 + n / 100, 100 * MB, f"n{n}", T0 + 100 * n) for n in range(20)
    ]
    events += [event("other.io/app:1", 1, MB), event("r.io/old:1", 1, None)]
    said = calibrated(tmp_path, events)[2]
    assert "cannot tell the latency from" in said
    assert "other.io: 1 pulls are too few" in said and "1 pulls are left out" in said


def test_every_form_that_kubectl_prints_is_read(tmp_path):
    core = event("nginx", 61.5, 5, "n1")
    newer = {"kind": "Event", "note": core["message"], "reportingInstance": "n1", "deprecatedLastTimestamp": core["lastTimestamp"], "eventTime": None}  # fmt: skip
    other = {"kind": "Event", "message": 'Container image "nginx" already present on machine'}
    header = "LAST SEEN   TYPE     REASON   OBJECT   SOURCE   MESSAGE\n"
    forms = {
        json.dumps({"kind": "EventList", "items": [core, other]}): ("n1", T0 + 0.5),
        yaml.safe_dump({"apiVersion": "v1", "kind": "List", "items": [newer]}): ("n1", T0 + 0.5),
        f"{header}5m   Normal   Pulled   pod/p   kubelet, n1   {core['message']}   5m   1\n": ("n1", None),
        f"{header}5m   Normal   Pulled   pod/p   {core['message']}\n": ("", None),
    }  # fmt: skip
    for text, place in forms.items():
        (tmp_path / "events").write_text(text.replace("\n", "\r\n"), encoding="utf-16")
        assert read_events(tmp_path / "events") == [
            ("docker.io/library/nginx:latest", 61.5, 5, *place, False)
        ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("No resources found\n", "found 0 usable Pulled Events"),
        ('{"kind": "Pod"}', "pass the output of `kubectl get events`"),
        ('{"kind": "Event", "lastTimestamp": "noon"}', "'noon' is not a time"),
        ('{"kind": "Event", "message": 1}', "message: expected str"),
    ],
)
def test_bad_input_is_named(text, message):
    result = cli("catalog", "calibrate", "-f", "-", input=text)
    assert (result.returncode, result.stdout, message in result.stderr) == (2, "", True), result
