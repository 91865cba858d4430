"""The chart, installed by real helm, and the controller run as its pods would run it."""

import pytest
import yaml

from tests.support.chart import install, run_pod
from tests.support.helm import DEPLOY, helm, plain_manifests
from tests.support.stages import stage
from tests.support.waiting import eventually
from tests.support.world import entry, fetch, free_port, kubectl, logged

RUN = stage(
    "run",
    when=[(".status.phase", "In", "Pending")],
    next={"statusTemplate": "phase: Running", "finalizers": {"add": [{"value": "example.com/x"}]}},
)


def may(world, verb, resource, namespace=""):
    resource, _, subresource = resource.partition("/")
    group = "coordination.k8s.io" if resource == "leases" else ""
    attributes = {
        "verb": verb,
        "group": group,
        "resource": resource,
        "subresource": subresource,
        "namespace": namespace,
    }
    review = {
        "spec": {"user": f"system:serviceaccount:{world.id}:sim", "resourceAttributes": attributes}
    }
    return world.api.create("/apis/authorization.k8s.io/v1/subjectaccessreviews", review)["status"][
        "allowed"
    ]


def test_the_defaults_run_a_whole_kubelet_in_a_restricted_pod(world, monkeypatch):
    install(world, args=["--enable-events"], catalog={"images": [entry(7, "r.io/app:1")]})
    world.add_node()
    controller = run_pod(world, monkeypatch)
    world.await_phase(pod := world.add_pod())
    world.api.delete(f"{world.pods}/{pod}")
    eventually(lambda: world.pod(pod) is None and world.events("Started") and world.lease())
    assert world.await_tags("r.io/app:1")[0]["sizeBytes"] == 7
    assert logged(controller, "denies permission") == []
    assert (
        not may(world, "patch", "nodes")
        and not may(world, "get", "secrets")
        and not may(world, "update", "leases", world.id)
    )
    world.api.merge(
        f"/api/v1/namespaces/{world.id}",
        {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}},
    )
    template = world.api.get(f"/apis/apps/v1/namespaces/{world.id}/statefulsets/sim")["spec"][
        "template"
    ]
    assert world.api.create(
        f"{world.pods}?dryRun=All", template | {"metadata": {"name": "restricted"}}
    )
    flow = f"/apis/flowcontrol.apiserver.k8s.io/v1/flowschemas/{world.id}-sim"
    assert eventually(lambda: world.api.get(flow)["status"]["conditions"])[0]["reason"] == "Found"


def test_images_only_writes_node_status_and_its_own_leases_and_nothing_else(world, monkeypatch):
    install(world, mode="images-only", shards=2, standbys=1)
    for number in range(6):
        world.add_node(number)
        world.add_pod(node=number)
    controllers = [run_pod(world, monkeypatch, 0), run_pod(world, monkeypatch, 1, "sim-standby-1")]
    for number in range(6):
        world.await_tags("r.io/app:1", node=number)
    assert [logged(each, "denies permission") for each in controllers] == [[], []]
    allowed = {
        (verb, resource, namespace)
        for verb in ("create", "update", "patch", "delete")
        for resource in ("nodes", "nodes/status", "pods", "pods/status", "events", "leases")
        for namespace in ("kube-node-lease", world.id)
        if may(world, verb, resource, namespace) and resource != "nodes/status"
    }
    assert allowed == {("create", "leases", world.id), ("update", "leases", world.id)}


def test_stages_from_values_and_from_the_cluster(world, monkeypatch, stage_crd):
    stage_crd()
    install(world, mode="stages", stages=[RUN])
    ready = stage(
        "ready", "Node", next={"statusTemplate": "conditions: [{type: Ready, status: 'True'}]"}
    )
    world.api.create("/apis/kwok.x-k8s.io/v1alpha1/stages", ready)
    world.add_node()
    controller = run_pod(world, monkeypatch)
    world.await_phase(world.add_pod())
    world.await_ready()
    assert logged(controller, "denies permission") == []


def test_the_plain_manifests_are_the_charts_and_apply(world):
    stored = (DEPLOY / "manifests" / "kwokfast.yaml").read_text()
    assert list(yaml.safe_load_all(stored)) == list(yaml.safe_load_all(plain_manifests())), (
        "run `make manifests`"
    )
    assert "statefulset.apps/kwokfast" in kubectl(
        world, "apply", "-k", DEPLOY / "manifests", namespaced=False
    )


def test_a_service_monitor_is_optional_and_a_misspelt_value_refused():
    arguments = ("template", DEPLOY / "chart", "--kube-version=1.34.0")
    rendered = helm(*arguments, "--set=serviceMonitor.enabled=true,serviceMonitor.labels.team=perf")
    (monitor,) = (
        each for each in yaml.safe_load_all(rendered) if each and each["kind"] == "ServiceMonitor"
    )
    assert monitor["metadata"]["labels"]["team"] == "perf"
    with pytest.raises(AssertionError, match="shard"):
        helm(*arguments, "--set=shard=2")


def test_logs_usage_and_claims_need_no_more_permissions(world, monkeypatch):
    auth = {"anonymous": True, "clientCA": (world.api.pki / "ca.crt").read_text()}
    install(world, nodePort=(port := free_port()), auth=auth)
    world.add_node(addresses=[])
    controller = run_pod(world, monkeypatch)
    world.await_phase(pod := world.add_pod())
    world.await_ready()
    assert "Started container c0" in kubectl(world, "logs", pod)
    route = world.node()["metadata"]["annotations"]["metrics.k8s.io/resource-metrics-path"]
    assert pod in fetch(f"http://127.0.0.1:{port}{route}")[1]
    world.add_pod(volumes=[{"name": "v", "persistentVolumeClaim": {"claimName": "none"}}])
    eventually(lambda: world.events("FailedMount"))
    assert logged(controller, "denies permission") == []


def test_a_closed_port_still_serves_the_api_server_and_secrets_are_granted_on_request(
    world, monkeypatch
):
    auth = {"clientCA": (world.api.pki / "ca.crt").read_text()}
    install(world, nodePort=(port := free_port()), auth=auth, profile="realistic")
    world.add_node(addresses=[])
    controller = run_pod(world, monkeypatch)
    world.await_phase(pod := world.add_pod("r.io/pause:1"))
    world.await_ready()
    assert "Started container c0" in kubectl(world, "logs", pod)
    assert fetch(f"http://127.0.0.1:{port}/containerLogs/{world.id}/{pod}/c0")[0] == 401
    assert logged(controller, "denies permission") == [] and not may(world, "list", "secrets")
    granted = helm("template", "sim", DEPLOY / "chart", "--set=profile=realistic,watchConfig=true")
    assert "[configmaps, secrets]" in granted and "--wait-for-config=false" not in granted


def test_static_pods_are_mounted_and_may_be_mirrored(world, monkeypatch):
    spec = {"containers": [{"name": "c", "image": "r.io/proxy:1", "args": ['a: "b"\n{{ c }}']}]}
    manifest = {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "proxy", "namespace": world.id},
        "spec": spec,
    }
    install(world, staticPods=[manifest])
    world.add_node()
    controller = run_pod(world, monkeypatch)
    mirror = world.await_phase(f"proxy-{world.name('a')}")
    assert mirror["spec"]["containers"][0]["args"] == spec["containers"][0]["args"]
    assert logged(controller, "denies permission") == []


def test_nodes_may_be_patched_only_to_lift_startup_taints(world, monkeypatch):
    setup = [{"podSelector": "app=cni", "taints": ["cni.example/not-ready"]}]
    install(world, catalog={"nodeGroups": [{"price": 1}, {"setup": setup}]})
    world.add_node()
    controller = run_pod(world, monkeypatch)
    eventually(lambda: world.node()["spec"].get("taints"))
    world.add_pod(metadata={"labels": {"app": "cni"}})
    eventually(lambda: not world.node()["spec"].get("taints"))
    assert logged(controller, "denies permission") == []
    assert "resources: [nodes], verbs: [patch]" not in plain_manifests()


def test_a_default_class_of_fake_volumes_is_made_only_on_request(world, monkeypatch):
    install(world, defaultStorageClass=True)
    controller = run_pod(world, monkeypatch)
    # The volume controller, which does not run here, would add this annotation.
    asked = {"volume.kubernetes.io/storage-provisioner": "volumes.kwokfast.io"}
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    claim = {"metadata": {"name": "data", "annotations": asked}, "spec": spec}
    claims = f"/api/v1/namespaces/{world.id}/persistentvolumeclaims"
    path = f"/api/v1/persistentvolumes/pvc-{world.api.create(claims, claim)['metadata']['uid']}"
    assert eventually(lambda: world.api.find(path))["spec"]["storageClassName"] == f"{world.id}-sim"
    assert logged(controller, "denies permission") == []
    assert "StorageClass" not in plain_manifests()
    for each in (f"{claims}/data", path):
        world.api.merge(each, {"metadata": {"finalizers": None}})
        world.api.delete(each)
