"""What a new user tries on the embedded cluster, with real kubectl and the real controllers."""

import socket
import subprocess

import pytest

import kwokfast
from tests.support.api import Api
from tests.support.waiting import eventually
from tests.support.world import World, cli, fetch, kubectl, kubectl_command

CPU, MEMORY = "kwok.x-k8s.io/usage-cpu", "kwok.x-k8s.io/usage-memory"
DRA = "/apis/resource.k8s.io/v1"


@pytest.fixture(scope="module")
def api():
    manager = [
        "--horizontal-pod-autoscaler-sync-period=1s",
        "--horizontal-pod-autoscaler-downscale-stabilization=1s",
    ]
    with kwokfast.Cluster(kubelet=True, flags={"kube-controller-manager": manager}) as cluster:
        yield Api(cluster.kubeconfig)


@pytest.fixture
def world(api, tmp_path):
    made = World(api, tmp_path)
    yield made
    made.close()


def scale_nodes(world, *arguments):
    result = cli(
        "scale", "nodes", *arguments, "--name", world.id, "--kubeconfig", world.api.kubeconfig
    )
    assert result.returncode == 0, result.stderr


def asking(name="app", **requests):
    return {"name": name, "image": "r.io/app:1", "resources": {"requests": requests}}


def workload(replicas, *containers, **more):
    template = {"metadata": {"labels": {"app": "web"}}, "spec": {"containers": containers}}
    spec = {"replicas": replicas, "selector": {"matchLabels": {"app": "web"}}, "template": template}
    return {"metadata": {"name": "web"}, "spec": spec | more}


def top(world, *arguments):
    lines = kubectl(world, "top", *arguments, "--no-headers").splitlines()
    return [line.split() for line in lines]


def test_top_nodes_and_pods(world):
    for node in "ab":
        world.add_node(node, labels={"pool": node}, capacity={"cpu": "4", "memory": "8Gi"})
    world.add_pod(
        name="asks", containers=[asking(cpu="1", memory="1Gi"), asking("side", cpu="200m")]
    )
    metadata = {"annotations": {CPU: "1400m", MEMORY: "511Mi"}, "labels": {"kind": "told"}}
    world.add_pod(name="told", metadata=metadata)
    world.add_pod(name="waits", containers=[asking() | {"image": "NOT VALID"}])
    for pod in ("asks", "told"):
        world.await_phase(pod)
    eventually(
        lambda: top(world, "pods") == [["asks", "600m", "513Mi"], ["told", "1400m", "511Mi"]]
    )
    assert top(world, "pods", "-A", "-l", "kind=told") == [[world.id, "told", "1400m", "511Mi"]]
    assert top(world, "pod", "asks", "--containers") == [
        ["asks", "app", "500m", "512Mi"],
        ["asks", "side", "100m", "1Mi"],
    ]
    busy, idle = (
        [world.name("a"), "2000m", "50%", "1024Mi", "12%"],
        [world.name("b"), "0m", "0%", "0Mi", "0%"],
    )
    assert top(world, "nodes") == [busy, idle]
    assert top(world, "nodes", "-l", "pool=b") == top(world, "node", world.name("b")) == [idle]
    assert 'no running pod named "waits"' in kubectl(world, "top", "pod", "waits", fails=True)
    assert 'node named "gone"' in kubectl(world, "top", "node", "gone", fails=True)
    raw = "/apis/metrics.k8s.io/v1beta1/pods?labelSelector=a=("
    assert "BadRequest" in kubectl(world, "get", "--raw", raw, fails=True)
    world.annotate({"kwokfast.io/state": "down"})
    eventually(lambda: [world.name("a"), *["<unknown>"] * 4] in top(world, "nodes"))


def test_the_kubelets_port_is_closed_to_anonymous_callers(world):
    world.add_node()
    world.await_ready()
    world.await_phase(world.add_pod(name="p"))
    port = world.node()["status"]["daemonEndpoints"]["kubeletEndpoint"]["Port"]
    paths = (f"containerLogs/{world.id}/p/c0", "apis/metrics.k8s.io/v1beta1/pods", "discovery/prometheus")  # fmt: skip
    assert [fetch(f"http://127.0.0.1:{port}/{path}")[0] for path in paths] == [401] * 3


def test_an_autoscaler_follows_usage_up_and_down(world):
    world.add_node()
    deployments = f"/apis/apps/v1/namespaces/{world.id}/deployments"
    world.api.create(deployments, workload(1, asking(cpu="200m")))
    kubectl(world, "autoscale", "deployment", "web", "--min=1", "--max=4", "--cpu=50%")

    def settles_at(replicas, usage):
        def running():
            pods = world.api.items(world.pods)
            for pod in pods:
                if pod["metadata"].get("annotations", {}).get(CPU) != usage:
                    subprocess.run(
                        kubectl_command(
                            world,
                            "annotate",
                            "pod",
                            pod["metadata"]["name"],
                            f"{CPU}={usage}",
                            "--overwrite",
                        )
                    )
            wanted = world.api.get(f"{deployments}/web")["spec"]["replicas"]
            return (wanted, [pod["status"]["phase"] for pod in pods]) == (
                replicas,
                ["Running"] * replicas,
            )

        eventually(running, 90)

    settles_at(1, "100m")
    settles_at(4, "400m")
    settles_at(1, "10m")


def test_logs_tell_a_containers_life(world):
    world.add_node()
    world.await_ready()
    world.await_phase(world.add_pod("r.io/app:1", "r.io/other:2", name="calm"))
    story = ['Pulled image "r.io/other:2"', "Started container c1"]
    assert kubectl(world, "logs", "calm", "-c", "c1").splitlines() == story
    assert kubectl(world, "logs", "calm", "-c", "c1", "--tail=1").splitlines() == story[1:]
    assert kubectl(world, "logs", "calm", "--tail=0") == ""
    assert kubectl(world, "logs", "calm", "--limit-bytes=6") == "Pulled"
    assert kubectl(world, "logs", "calm", "--since-time=2999-01-01T00:00:00Z") == ""
    started = world.pod("calm")["status"]["containerStatuses"][1]["state"]["running"]["startedAt"]
    stamped = kubectl(world, "logs", "calm", "-c", "c1", "--timestamps", "--since=1h").splitlines()
    assert [(line[:19], line[31:]) for line in stamped] == [(started[:19], line) for line in story]
    missing = 'previous terminated container "c0" in pod "calm" not found'
    assert missing in kubectl(world, "logs", "calm", "--previous", fails=True)

    annotations = {"kwokfast.io/run-time": "0s", "kwokfast.io/exit-code": "3"}
    world.add_pod(name="crashes", metadata={"annotations": annotations})
    world.await_pod("crashes", lambda status: status["containerStatuses"][0]["restartCount"])
    assert kubectl(world, "logs", "crashes", "-p").splitlines()[-1] == "Exited with code 3 (Error)"
    world.await_pod(world.add_pod("NOT VALID", name="stuck"), lambda status: status["startTime"])
    assert "is waiting to start: InvalidImageName" in kubectl(world, "logs", "stuck", fails=True)


@pytest.mark.parametrize(
    ("end", "rest"),
    [
        ("delete pod p", "Exited with code 0 (Completed)\n"),
        ("delete pod p --force", ""),
        ("set image pod/p c0=r.io/app:2", "Exited with code 0 (Completed)\n"),
    ],
)
def test_a_followed_log_ends_with_its_container(world, end, rest):
    world.add_node()
    world.await_ready()
    world.await_phase(world.add_pod(name="p"))
    command = kubectl_command(world, "logs", "-f", "p", "--tail=1")
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as follower:
        try:
            assert follower.stdout.readline() == "Started container c0\n"
            kubectl(world, *end.split())
            assert follower.wait(30) == 0
        finally:
            follower.kill()
        assert follower.stdout.read() == rest


@pytest.mark.parametrize("command", ["exec p -- ls", "attach p", "port-forward p :80"])
def test_sessions_are_refused_in_a_plain_sentence(world, command):
    world.add_node()
    world.await_ready()
    world.await_phase(world.add_pod(name="p"))
    last = kubectl(world, *command.split(), fails=True).splitlines()[-1]
    assert "this node is simulated by kwokfast, so there is no" in last
    assert "{" not in last


def test_a_stateful_sets_claims_come_and_go(world):
    world.add_node()
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "3Gi"}}}
    stateful = workload(
        2,
        asking(),
        volumeClaimTemplates=[{"metadata": {"name": "data"}, "spec": claim}],
        persistentVolumeClaimRetentionPolicy={"whenScaled": "Delete", "whenDeleted": "Delete"},
    )
    scratch = {"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": claim}}}
    stateful["spec"]["template"]["spec"]["volumes"] = [scratch]
    world.api.create(f"/apis/apps/v1/namespaces/{world.id}/statefulsets", stateful)

    def settled(*pods):
        assert {
            pod["metadata"]["name"]: pod["status"]["phase"] for pod in world.api.items(world.pods)
        } == dict.fromkeys(pods, "Running")
        volumes = world.api.items("/api/v1/persistentvolumes")
        assert {
            each["spec"]["claimRef"]["name"]: (
                each["status"]["phase"],
                each["spec"]["capacity"]["storage"],
            )
            for each in volumes
        } == {name: ("Bound", "3Gi") for pod in pods for name in (f"data-{pod}", f"{pod}-scratch")}
        assert world.node()["status"].get("volumesInUse", []) == sorted(
            f"kubernetes.io/csi/volumes.kwokfast.io^{each['metadata']['name']}" for each in volumes
        )
        return True

    eventually(lambda: settled("web-0", "web-1"), 90)
    kubectl(world, "scale", "statefulset", "web", "--replicas=1")
    eventually(lambda: settled("web-0"), 90)
    kubectl(world, "delete", "statefulset", "web")
    eventually(settled, 90)


def test_a_class_that_waits_for_a_consumer_and_retains(world):
    world.add_node()
    storage_class = {
        "metadata": {"name": world.id},
        "provisioner": "volumes.kwokfast.io",
        "volumeBindingMode": "WaitForFirstConsumer",
        "reclaimPolicy": "Retain",
    }
    world.api.create("/apis/storage.k8s.io/v1/storageclasses", storage_class)
    claims = f"/api/v1/namespaces/{world.id}/persistentvolumeclaims"
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    world.api.create(
        claims, {"metadata": {"name": "c"}, "spec": spec | {"storageClassName": world.id}}
    )
    eventually(lambda: world.events("WaitForFirstConsumer"))
    assert world.api.items("/api/v1/persistentvolumes") == []
    volumes = [{"name": "v", "persistentVolumeClaim": {"claimName": "c"}}]
    world.await_phase(pod := world.add_pod(nodeName="", volumes=volumes))
    volume = f"/api/v1/persistentvolumes/{world.api.get(f'{claims}/c')['spec']['volumeName']}"
    world.remove_pod(pod)
    world.api.delete(f"{claims}/c")
    eventually(lambda: world.api.get(volume)["status"]["phase"] == "Released")
    world.barrier()
    assert "deletionTimestamp" not in world.api.get(volume)["metadata"]
    world.api.merge(volume, {"spec": {"persistentVolumeReclaimPolicy": "Delete"}})
    eventually(lambda: world.api.find(volume) is None)


def test_a_device_is_allocated_released_and_allocated_again(world):
    scale_nodes(world, 1, "--devices", 1)
    request = {"name": "one", "exactly": {"deviceClassName": "devices.kwokfast.io"}}
    template = {"metadata": {"name": "t"}, "spec": {"spec": {"devices": {"requests": [request]}}}}
    world.api.create(f"{DRA}/namespaces/{world.id}/resourceclaimtemplates", template)
    wants = {
        "nodeName": "",
        "restartPolicy": "Never",
        "resourceClaims": [{"name": "d", "resourceClaimTemplateName": "t"}],
    }

    def holders():
        return {
            claim["status"]["reservedFor"][0]["name"]: result["device"]
            for claim in world.api.items(f"{DRA}/namespaces/{world.id}/resourceclaims")
            for result in claim["status"]
            .get("allocation", {})
            .get("devices", {})
            .get("results", ())
        }

    world.await_phase(world.add_pod(name="first", **wants))
    world.add_pod(name="second", **wants)
    world.await_pod(
        "second", lambda status: "cannot allocate all claims" in status["conditions"][0]["message"]
    )
    assert holders() == {"first": "device-0"}
    kubectl(world, "annotate", "pod", "first", "kwokfast.io/run-time=0s")
    world.await_phase("first", "Succeeded")
    world.await_phase("second")
    assert holders() == {"second": "device-0"}
    kubectl(world, "delete", "pod", "second")
    eventually(lambda: holders() == {})


def test_slices_follow_the_count_and_go_with_their_nodes(world):
    def slices():
        return {
            each["spec"]["nodeName"].removeprefix(world.id): len(each["spec"]["devices"])
            for each in world.api.items(
                f"{DRA}/resourceslices?labelSelector=kwokfast.io/scale-group={world.id}"
            )
        }

    scale_nodes(world, 1)
    scale_nodes(world, 3, "--devices", 2)
    assert slices() == {"-0": 2, "-1": 2, "-2": 2}
    scale_nodes(world, 2, "--devices", 128)
    assert slices() == {"-0": 128, "-1": 128}
    kubectl(world, "delete", "node", world.name(1))
    eventually(lambda: slices() == {"-0": 128})
    scale_nodes(world, 1, "--devices", 0)
    assert slices() == {}
    assert "128" in cli("scale", "nodes", 1, "--devices", 129).stderr


@pytest.mark.slow
def test_a_kept_cluster_moves_its_metrics_to_a_new_port_or_drops_them(tmp_path):
    def start(**more):
        return kwokfast.Cluster(tmp_path / "c", scheduler=False, controller_manager=False, **more)

    with start(kubelet=True) as cluster:
        world = World(Api(cluster.kubeconfig), tmp_path)
        world.cleanup.close()
        world.add_node(addresses=[])
        world.await_ready()
        world.await_phase(world.add_pod(name="p"))
        port = world.node()["status"]["daemonEndpoints"]["kubeletEndpoint"]["Port"]
    with socket.create_server(("127.0.0.1", port)), start(kubelet=True) as cluster:
        world.api = Api(cluster.kubeconfig)
        assert top(world, "pods") == [["p", "1m", "1Mi"]]
        eventually(lambda: "Started" in kubectl(world, "logs", "p", "--request-timeout=2s"))
    with start() as cluster:
        assert Api(cluster.kubeconfig).find("/apis/metrics.k8s.io/v1beta1") is None


def test_a_charts_stateful_set_is_a_template_for_pods_that_ask_for_storage(world):
    app = {
        "name": "db",
        "image": "r.io/db:1",
        "resources": {"requests": {"ephemeral-storage": "1Gi"}},
    }
    pod = {
        "spec": {"containers": [app | {"volumeMounts": [{"name": "data", "mountPath": "/data"}]}]}
    }
    claim = {
        "metadata": {"name": "data"},
        "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}},
    }
    objects = [
        {"kind": "Service", "metadata": {"name": "db"}, "spec": {}},
        {
            "kind": "StatefulSet",
            "metadata": {"name": "db"},
            "spec": {"template": pod, "volumeClaimTemplates": [claim]},
        },
        {"kind": "Pod", "metadata": {"name": "test", "annotations": {"helm.sh/hook": "test"}}}
        | pod,
    ]
    backup = {
        "kind": "CronJob",
        "metadata": {"name": "backup"},
        "spec": {"jobTemplate": {"spec": {"template": {"spec": {"containers": [app]}}}}},
    }
    where = ("--kubeconfig", world.api.kubeconfig)

    def scale_pods(name, *more, documents=objects):
        return cli(
            "scale",
            "pods",
            2,
            "--name",
            name,
            "-n",
            world.id,
            "--template",
            world.write("chart.yaml", *documents),
            *more,
            *where,
        )

    assert cli("scale", "nodes", 1, "--name", "stores", *where).returncode == 0
    assert scale_pods("db").returncode == 0
    assert (
        "from StatefulSet/db, CronJob/backup"
        in scale_pods("job", documents=[*objects, backup]).stderr
    )
    assert (
        scale_pods("job", "--template-object=backup", documents=[*objects, backup]).returncode == 0
    )
    for name in ("db-0", "db-1", "job-0"):
        world.await_phase(name)
    assert (
        world.api.get(f"/api/v1/namespaces/{world.id}/persistentvolumeclaims/db-1-data")["status"][
            "phase"
        ]
        == "Bound"
    )
