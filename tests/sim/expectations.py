"""What a settled cluster looks like, worked out from its objects alone."""

import ipaddress
import json
from collections import Counter

from tests.sim.loop import now
from tests.sim.scenario import (
    CPUS,
    GIGABYTES,
    GPU,
    ORDERS,
    PRESSURE,
    SHARED_RANGE,
    STARTUP_TAINT,
    STATE,
)
from tests.sim.world import FAKE, NAMESPACE


def check_converged(scenario):
    objects = scenario.objects
    for node in nodes_up(scenario):
        pods = pods_on(objects, node)
        _check_images(scenario, node, pods)
        if scenario.mode != "images only":
            _check_node(scenario, node, pods)
            for pod in pods:
                _check_pod(scenario, node, pod, pods)
    for node in objects.all("nodes") if "silence" in scenario.features else ():
        notes = node["metadata"].get("annotations", {})
        if FAKE.items() <= notes.items() and STATE in notes:
            assert _conditions(node)["Ready"]["status"] == "Unknown", node
            for pod in pods_on(objects, node):
                assert _conditions(pod).get("Ready", {}).get("status") != "True", pod
    return True


def check_addresses_are_unique(objects):
    used = Counter(address for pod in objects.all("pods") for address in _addresses(pod))
    assert [address for address, count in used.items() if count > 1] == []


def nodes_up(scenario):
    given = [
        (node, node["metadata"].get("annotations", {})) for node in scenario.objects.all("nodes")
    ]
    return [node for node, notes in given if FAKE.items() <= notes.items() and STATE not in notes]


def pods_on(objects, node):
    return [
        pod for pod in objects.all("pods") if pod["spec"]["nodeName"] == node["metadata"]["name"]
    ]


def has_ended(pod):
    return pod["status"]["phase"] in ("Succeeded", "Failed")


def _addresses(pod):
    if pod["spec"].get("hostNetwork") or "podIP" not in pod["status"] or has_ended(pod):
        return []
    return [each["ip"] for each in pod["status"].get("podIPs", [{"ip": pod["status"]["podIP"]}])]


def _conditions(resource):
    return {each["type"]: each for each in resource["status"].get("conditions", ())}


def _check_images(scenario, node, pods):
    listed = {name for image in node["status"].get("images", ()) for name in image["names"]}
    for pod in pods:
        if scenario.mode != "kubelet" or pod["status"]["phase"] == "Running":
            wanted = {each["image"] for each in pod["spec"]["containers"]}
            wanted |= {
                each["image"]["reference"]
                for each in pod["spec"].get("volumes", ())
                if "image" in each
            }
            assert wanted <= listed, pod


def _check_node(scenario, node, pods):
    name, features = node["metadata"]["name"], scenario.features
    assert _conditions(node)["Ready"]["status"] == "True", node
    if "no leases" not in features:
        lease = scenario.objects.stored["leases"]["kube-node-lease", name]
        assert any(
            call.key[1] == name and call.status == 200
            for call in scenario.world.server.writes("leases", now() - 11)
        )
        assert lease["metadata"]["ownerReferences"][0]["uid"] == node["metadata"]["uid"]
    if "static pods" in features:
        mirror = scenario.world.pod(f"static-{name}")
        assert mirror["spec"]["containers"][0]["image"] == scenario.static_image
        assert mirror["metadata"]["ownerReferences"][0]["uid"] == node["metadata"]["uid"]
    if "node stages" not in features:
        asked = node["metadata"]["annotations"].get(PRESSURE, "")
        kinds = {"memory": "MemoryPressure", "disk": "DiskPressure", "pid": "PIDPressure"}
        shown = {it for it in kinds if _conditions(node)[kinds[it]]["status"] == "True"}
        assert shown == {it for it in kinds if it in asked}, node
    if "node lives" in features:
        note = json.loads(node["metadata"]["annotations"]["kwokfast.io/startup"])
        is_held = "waitsFor" in note
        keys = [each["key"] for each in node["spec"].get("taints", ())]
        assert (STARTUP_TAINT in keys, GPU not in node["status"]["capacity"]) == (is_held, is_held)
        assert not is_held or not any(
            "replica" in pod["metadata"].get("labels", {})
            and _conditions(pod).get("Ready", {}).get("status") == "True"
            for pod in pods
        ), node
    if "eviction" in features:
        _check_evictions(node, pods)
    if scenario.mode == "kubelet" and "node stages" not in features:
        attached = {
            each
            for pod in pods
            if not has_ended(pod)
            for each in _attachments(scenario.objects, pod)
        }
        assert node["status"].get("volumesInUse", []) == sorted(attached)


def _check_evictions(node, pods):
    left = [it for it in pods if not has_ended(it) and it["metadata"]["name"].startswith("pod-")]
    assert not left or "disk" not in node["metadata"]["annotations"].get(PRESSURE, ""), left
    gigabytes = sum(
        int(pod["metadata"].get("annotations", {}).get("kwok.x-k8s.io/usage-memory", "0")[0])
        for pod in left
        for each in pod["status"].get("containerStatuses", ())
        if "running" in each["state"]
    )
    assert gigabytes < GIGABYTES, left


def _attachments(objects, pod):
    for volume in pod["spec"].get("volumes", ()):
        if "iscsi" in volume:
            yield "kubernetes.io/iscsi/127.0.0.1:iqn.2026-01.example:0"
        elif "fc" in volume:
            yield "kubernetes.io/fc/[3600]"
        elif "persistentVolumeClaim" in volume or "ephemeral" in volume:
            name = pod["metadata"]["name"] + (f"-{volume['name']}" if "ephemeral" in volume else "")
            bound = objects.stored["persistentvolumeclaims"][NAMESPACE, name]["spec"]["volumeName"]
            csi = objects.stored["persistentvolumes"]["", bound]["spec"]["csi"]
            yield f"kubernetes.io/csi/{csi['driver']}^{csi['volumeHandle']}"


def _check_pod(scenario, node, pod, neighbours):
    metadata, status = pod["metadata"], pod["status"]
    if metadata["name"].startswith("pod-") and "resources" not in pod["spec"]["containers"][0]:
        assert metadata["labels"]["replica"] == "yes", pod
    if scenario.mode == "kubelet":
        assert metadata.get("annotations", {}).get("kwokfast.io/explain") != "?", pod
    if "deletionTimestamp" in metadata:
        assert metadata["deletionGracePeriodSeconds"] == 0 and metadata.get("finalizers"), pod
        assert scenario.mode != "kubelet" or has_ended(pod), pod
    elif status.get("reason") == "Chaos":
        assert "kwokfast.io/staged" in metadata.get("annotations", {}) or not any(
            each["ready"] for each in status.get("containerStatuses", ())
        ), pod
    elif scenario.mode == "pod stages":
        assert status["phase"] == "Running" and status["podIP"], pod
    elif status["phase"] == "Failed" and "reason" not in status:
        # A container was told to fail, though that may have been taken back since.
        assert "faults" in scenario.features and pod["spec"]["restartPolicy"] == "Never", pod
    elif status["phase"] == "Failed":
        assert status["reason"] in (
            "Terminated",
            *["Evicted"] * bool({"eviction", "admission"} & scenario.features),
            *["Scripted"]
            * ("stages on top" in scenario.features and "scripted" in metadata.get("labels", {})),
            *["OutOfcpu"] * ("admission" in scenario.features),
        ), pod
    elif "podIP" not in status:
        assert _is_full(scenario, node, neighbours) and _conditions(pod), pod
    elif "kwokfast.io/run-time" in metadata.get("annotations", {}):
        assert status["phase"] == "Succeeded", pod
    else:
        orders = json.loads(metadata.get("annotations", {}).get(ORDERS, "{}"))
        is_ready = all(each.get("ready", True) or name == "init" for name, each in orders.items())
        assert (status["phase"], _conditions(pod)["Ready"]["status"]) == (
            "Running",
            str(is_ready),
        ), pod
        assert "stages on top" not in scenario.features or "scripted" not in metadata.get(
            "labels", {}
        )
        is_mirror = "kubernetes.io/config.mirror" in metadata.get("annotations", {})
        lacks_one = is_mirror and "sync loop" in scenario.features
        assert status.get("observedGeneration") == (None if lacks_one else metadata["generation"])
        _check_containers(pod, neighbours)


def _is_full(scenario, node, pods):
    """Whether the node has used up a range by itself."""
    used = [ipaddress.ip_address(address) for pod in pods for address in _addresses(pod)]
    ranges = map(
        ipaddress.ip_network,
        node["spec"].get("podCIDRs", [SHARED_RANGE] * ("shards" not in scenario.features)),
    )
    return any(
        sum(address in each for address in used) == each.num_addresses - 2 for each in ranges
    )


def _check_containers(pod, neighbours):
    specs, statuses = pod["spec"]["containers"], pod["status"]["containerStatuses"]
    assert [each["image"] for each in specs] == [each["image"] for each in statuses], pod
    granted = [each.get("resources", {}) for each in specs] == [
        each["resources"] for each in statuses
    ]
    pending = _conditions(pod).get("PodResizePending")
    assert granted == (pending is None), pod
    if pending and pending["reason"] == "Deferred":
        others = sum(_millicores(each, granted=True) for each in neighbours if each is not pod)
        assert others + _millicores(pod, granted=False) > CPUS * 1000, pod


def _millicores(pod, *, granted):
    statuses = [] if not granted else pod["status"].get("containerStatuses", [])
    shown = {each["name"]: each["resources"] for each in statuses if "resources" in each}

    def request(container):
        text = (
            shown.get(container["name"], container.get("resources", {}))
            .get("requests", {})
            .get("cpu", "0")
        )
        return int(text[:-1]) if text.endswith("m") else int(text) * 1000

    init, sidecar = [*map(request, pod["spec"].get("initContainers", ())), 0, 0][:2]
    return (
        0 if has_ended(pod) else max(init, sidecar + sum(map(request, pod["spec"]["containers"])))
    )
