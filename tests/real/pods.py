"""Plays the cases on a real node and on a fake one, under one API server."""

import contextlib
import http.client
import json
import random
import tempfile
import threading
import time
from pathlib import Path
from urllib.parse import urlsplit

import kwokfast
from tests.real import cases
from tests.real.compare import names_in, without_pause
from tests.real.node import PAUSE, RealNode
from tests.real.registry import Registry, busybox, layer
from tests.real.trace import Recorder
from tests.support.api import Api
from tests.support.waiting import eventually
from tests.support.world import FAKE, condition

_MEGABYTES = {"app": 0.1, "other": 0.2, "large": 24, "second": 20, "third": 22, "huge": 56}
MANY = [f"r.example/many-{number}:1" for number in range(52)]
_KUBELET = {
    "fileCheckFrequency": "1s",
    # Any disk is that full, so a pass of garbage collection takes all that no pod uses.
    "imageGCHighThresholdPercent": 1,
    "imageGCLowThresholdPercent": 0,
}
_COLLECTION_PERIOD, _TIME_TO_FILL = 300, 150
# A kubelet that is younger than a probe's period puts its first try off by a random part of that.
_LONGEST_PROBE_PERIOD = 10


@contextlib.contextmanager
def control_plane(**options):
    with kwokfast.Cluster(**{"scheduler": False, "controller_manager": False} | options) as cluster:
        yield Api(cluster.kubeconfig)


def watch(api, path, handle):
    """Call `handle` with each event's type, its object and the time, from another thread."""
    connection = http.client.HTTPSConnection(urlsplit(api.url).netloc, context=api.tls)
    version = api.get(path)["metadata"]["resourceVersion"]
    connection.request("GET", f"{path}?watch=true&resourceVersion={version}")

    def follow(response):
        with contextlib.suppress(OSError, ValueError, http.client.HTTPException):
            for event in map(json.loads, response):
                handle(event["type"], event["object"], time.monotonic())

    threading.Thread(target=follow, args=[connection.getresponse()], daemon=True).start()


def run_pod(api, node, name, *images, namespace=None, **container):
    containers = [{"name": f"c{n}", "image": each} | container for n, each in enumerate(images)]
    spec = {
        "nodeName": node,
        "dnsPolicy": "Default",
        "restartPolicy": "Never",
        "containers": containers,
    }
    pods = f"/api/v1/namespaces/{namespace or node}/pods"
    api.create(pods, {"metadata": {"name": name}, "spec": spec})
    return f"{pods}/{name}"


def await_ready(api, path, timeout=60):
    eventually(lambda: condition(api.get(path), "Ready")["status"] == "True", timeout)


def play(names, meanwhile=lambda: None):
    """Return what each node did, and all that it takes to play the same again without a real one.

    `meanwhile` is called in the quiet minutes before the images are collected.
    """
    registry = _filled_registry()
    absent = {"names": ["r.example/absent:1"], "failure": {}}
    catalog = {
        "apiVersion": "kwokfast.io/v1alpha1",
        "kind": "ImageCatalog",
        "images": [*registry.catalog, absent],
        "preload": [{"images": [PAUSE]}],
    }
    with control_plane() as api, contextlib.ExitStack() as stack:
        real = stack.enter_context(RealNode(api, "real", registry.port, **_KUBELET))
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (folder / "manifests").mkdir()
        (folder / "catalog").write_text(json.dumps(catalog))
        flags = [
            *cases.FLAGS,
            f"--image-catalog={folder}/catalog",
            f"--pod-manifest-path={folder}/manifests",
        ]
        status, began = real.await_ready()["status"], time.monotonic()
        room = {field: status[field] for field in ("capacity", "allocatable")}
        # The real disk holds much else, so the fake one must be small to be over the threshold.
        room["capacity"]["ephemeral-storage"] = "2G"
        api.create(
            "/api/v1/nodes", {"metadata": {"name": "fake", "annotations": FAKE}, "status": room}
        )
        manifests = {"real": real.folder / "manifests", "fake": folder / "manifests"}
        for node in manifests:
            api.create("/api/v1/namespaces", {"metadata": {"name": node}})
        with kwokfast.Controller(api.kubeconfig, *flags):
            for path in [run_pod(api, node, "first", cases.APP) for node in manifests]:
                await_ready(api, path)
            registry.connection_rate = cases.CONNECTION_RATE
            registry.request_delay = cases.REQUEST_DELAY
            eventually(lambda: time.monotonic() - began > _LONGEST_PROBE_PERIOD)
            pods, traces = _play_cases(api, names, manifests)
            meanwhile()
            images = {}
            if len(names) == len(cases.CASES):
                images["collected"] = _collected_lists(api)
                registry.connection_rate = registry.request_delay = 0
                # The next pass must not meet the lists while they fill.
                if (left := (began - time.monotonic()) % _COLLECTION_PERIOD) < _TIME_TO_FILL:
                    time.sleep(left + 10)
                images["capped"] = _fill_lists(api)
    versions = {it: status["nodeInfo"][it] for it in ("kubeletVersion", "containerRuntimeVersion")}
    shared = {"versions": versions, "room": room, "catalog": catalog, "pods": pods}
    return [
        shared
        | {"traces": traces[node], "images": {it: lists[node] for it, lists in images.items()}}
        for node in manifests
    ]


def _filled_registry():
    registry, draw = Registry(), random.Random(1)
    sizes = {f"r.example/{name}:1": megabytes * 1e6 for name, megabytes in _MEGABYTES.items()}
    sizes |= {name: 1000 * number for number, name in enumerate(MANY, 1)}
    for name, size in (sizes | {"docker.io/library/short:latest": 3e5}).items():
        registry.push(name, [busybox(), layer({"padding": draw.randbytes(int(size))})])
    return registry


def _play_cases(api, names, manifests):
    recorders, pods = {node: Recorder(node) for node in manifests}, {}
    for node, recorder in recorders.items():
        watch(api, f"/api/v1/namespaces/{node}/pods", recorder.on_pod)
        watch(api, f"/api/v1/namespaces/{node}/events", recorder.on_event)
    for name in names:
        # As the server fills it in, which the in-memory one would not.
        pod = cases.pod_of(name)
        filled = api.create("/api/v1/namespaces/real/pods?dryRun=All", pod)
        pods[name] = pod | {"spec": filled["spec"], "status": filled["status"]}
    began = time.monotonic()
    for at, name, verb, body in cases.schedule({name: cases.pod_of(name) for name in names}):
        time.sleep(max(began + at - time.monotonic(), 0))
        for node, recorder in recorders.items():
            namespace = f"/api/v1/namespaces/{node}"
            path, manifest = f"{namespace}/pods/{name}", manifests[node] / f"{name}.json"
            if verb == "create" and body["kind"] != "Pod":
                api.create(f"{namespace}/{body['kind'].lower()}s", body)
            elif verb == "create":
                recorder.begin(name, time.monotonic())
                api.create(f"{namespace}/pods", body | {"spec": body["spec"] | {"nodeName": node}})
            elif verb == "write":
                recorder.begin(name, time.monotonic())
                manifest.write_text(
                    json.dumps(body | {"metadata": {"name": name, "namespace": node}})
                )
            elif verb == "remove":
                manifest.unlink()
            elif verb == "delete":
                api.delete(path, **({} if body is None else {"gracePeriodSeconds": body}))
            elif verb == "patch":
                api.strategic(path, body)
            else:
                api.strategic(f"{path}/{verb}", {"status" if verb == "status" else "spec": body})
    with contextlib.suppress(AssertionError):  # the comparison names a pod that has not gone
        eventually(lambda: all(each.is_over() for each in recorders.values()), 40)
    return pods, {node: recorder.traces for node, recorder in recorders.items()}


def _collected_lists(api):
    """Return the lists once the unused images have gone, which can take a kubelet two passes.

    Another of its timers, with the same period, notes new images. If that overtakes a pass, the
    images are dated after the pass began, and so are too young even for a minimum age of 0.
    """
    return agreed_lists(api, lambda names: cases.UNUSED not in names, 2 * _COLLECTION_PERIOD)


def _fill_lists(api):
    """Have each node pull more images than it lists."""
    paths = [run_pod(api, node, "many", *MANY, command=["true"]) for node in ("real", "fake")]
    for path in paths:
        eventually(lambda path=path: api.get(path)["status"]["phase"] == "Succeeded", 180)
    return agreed_lists(api, lambda names: all(each in names for each in MANY[-40:]))


def agreed_lists(api, is_due, timeout=60):
    """Return both nodes' image lists once they agree and `is_due` holds of their names.

    A kubelet lists an image up to 40 s late, and so does the profile. After `timeout` seconds the
    lists are returned as they are, for the comparison to show how they differ.
    """
    lists = {}

    def agree():
        for node in ("real", "fake"):
            lists[node] = api.get(f"/api/v1/nodes/{node}")["status"].get("images", [])
        are_due = all(is_due(names_in(images)) for images in lists.values())
        return are_due and without_pause(lists["real"]) == without_pause(lists["fake"])

    with contextlib.suppress(AssertionError):
        eventually(agree, timeout)
    return lists
