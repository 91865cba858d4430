"""The 22 end-to-end cases of kwok that concern its controller, restated. Each is one test here.

All but the two for a single node share a cluster from `kwokfast cluster up`.
"""

import json

import pytest

from tests.support.api import Api
from tests.support.port import EXAMPLES, KWOK, Prometheus, Running, document, forward
from tests.support.stages import stage
from tests.support.waiting import eventually
from tests.support.world import World, cli, condition, fetch, kubectl

LIVE = "Stage,ClusterLogs,ClusterAttach,ClusterExec,ClusterPortForward"
RBAC = "/apis/rbac.authorization.k8s.io/v1"


def succeed(*arguments):
    result = cli(*arguments)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def directory(tmp_path_factory, fault_file):
    folder = tmp_path_factory.mktemp("cases")
    flags = [
        f"--enable-crds={LIVE}",
        "--stage-scope=selected",
        "--allow-exec=env",
        "--allow-exec-env=WHERE",
    ]
    flags += [f"--allow-log-files={folder.parent}", "--allow-port-forward=127.0.0.1:*"]
    try:
        succeed("cluster", "up", f"--dir={folder}/c", *(f"--flag=kwokfast={it}" for it in flags))
        world = World(Api(folder / "c/kubeconfig"), folder)
        for crds in ("stage-crd.yaml", "kwok-crds.yaml"):
            kubectl(world, "apply", "-f", EXAMPLES / crds)
            kubectl(world, "wait", "--for=condition=established", "-f", EXAMPLES / crds)
        world.close()
        yield folder / "c"
    finally:
        cli("cluster", "down", f"--dir={folder}/c")


@pytest.fixture
def case(directory, tmp_path):
    """It has the Ready node "a"."""
    made = World(Api(directory / "kubeconfig"), tmp_path)
    made.add_node(capacity={"cpu": "32", "memory": "64Gi", "pods": "110"})
    made.await_ready()
    yield made
    made.close()


@pytest.fixture
def single(world):
    for node in "ab":
        world.add_node(node, annotations={})
    world.start(f"--manage-single-node={world.name('a')}")
    return world


def running(world, name="p", **spec):
    return world.await_phase(world.add_pod(name=name, **spec))


def live(world, plural, resource):
    path = f"{KWOK}/{plural}/{resource['metadata']['name']}"
    world.api.create(f"{KWOK}/{plural}", resource)
    world.cleanup.callback(world.api.delete, path)
    return path


def check_node(world):
    world.await_ready()
    eventually(world.lease)
    world.api.delete(world.node_path("a"))
    assert world.api.find(world.node_path("a")) is None


def check_pod(world):
    own, hosts = running(world)["status"], running(world, "host", hostNetwork=True)["status"]
    assert own["podIP"] != own["hostIP"] == hosts["podIP"]
    kubectl(world, "delete", "pod", "p", "host", "--timeout=25s")


def test_node(case):
    check_node(case)


def test_pod(case):
    check_pod(case)


def test_single_node(single):
    check_node(single)
    assert single.lease("b") is None


def test_single_nodes_pod(single):
    single.add_pod(name="elsewhere", node="b")
    check_pod(single)
    assert single.pod("elsewhere")["status"]["phase"] == "Pending"


def test_stage(case):
    """A Stage can play on a Stage."""
    when = [(".metadata.name", "In", "own"), (".status", "DoesNotExist")]
    step = {"patch": {"root": "status", "template": "seen: true", "subresource": "status"}}
    path = live(case, "stages", stage("own", "Stage", when, KWOK[6:], steps=[step]))
    eventually(lambda: case.api.get(path)["status"]["seen"])


def test_jsonpatch(case):
    def replacing(kind, when, path, value):
        template = json.dumps([{"op": "replace", "path": path, "value": value}])
        patch = {"root": "status", "subresource": "status", "type": "json", "template": template}
        live(case, "stages", stage(kind.lower(), kind, [when], next={"patches": [patch]}))

    running(case)
    replacing("Pod", (".status.phase", "In", "Running"), "/phase", "Failed")
    replacing("Node", (".status.capacity.cpu", "In", "32"), "/capacity/cpu", "2")
    case.await_phase("p", "Failed")
    eventually(lambda: case.node()["status"]["capacity"]["cpu"] == "2")


def test_impersonation(case):
    rule = {"apiGroups": [""], "resources": ["namespaces/status"], "verbs": ["patch"]}
    case.token("writer", rule)
    patch = {
        "root": "status",
        "subresource": "status",
        "template": "conditions: [{type: example.com/seen, status: 'True'}]",
        "impersonation": {"username": f"system:serviceaccount:{case.id}:writer"},
    }
    when = [(".metadata.name", "In", case.id), (".status.conditions", "DoesNotExist")]
    live(case, "stages", stage("as-writer", "Namespace", when, steps=[{"patch": patch}]))
    eventually(lambda: condition(case.api.get(f"/api/v1/namespaces/{case.id}"), "example.com/seen"))


@pytest.mark.parametrize("order", ["and_its_end", "claim_first", "together", "pod_first"])
def test_volume(case, order):
    claims = f"/api/v1/namespaces/{case.id}/persistentvolumeclaims"
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    volumes = [{"name": "v", "persistentVolumeClaim": {"claimName": "c"}}]

    def bound():
        return (claim := case.api.get(f"{claims}/c"))["status"]["phase"] == "Bound" and claim

    if order == "pod_first":
        case.add_pod(name="p", volumes=volumes)
    case.api.create(claims, {"metadata": {"name": "c"}, "spec": spec})
    if order in ("and_its_end", "claim_first"):
        eventually(bound)
    if order != "pod_first":
        case.add_pod(name="p", volumes=volumes)
    case.await_phase("p")
    volume = f"/api/v1/persistentvolumes/{eventually(bound)['spec']['volumeName']}"
    assert case.api.get(volume)["spec"]["claimRef"]["namespace"] == case.id
    if order == "and_its_end":
        kubectl(case, "delete", "pod/p", "pvc/c")
        eventually(lambda: case.api.find(volume) is None)


def test_pod_scheduled_conditions(case):
    for pod in (running(case, "bound"), running(case, "scheduled", nodeName="")):
        assert condition(pod, "PodScheduled")["status"] == "True"


def test_logs(case):
    running(case)
    (log := case.folder / "log").write_text("2027-01-01T00:00:00Z stdout F first\n")
    live(case, "clusterlogs", document("ClusterLogs", logs=[{"logsFile": str(log)}]))
    eventually(lambda: kubectl(case, "logs", "p") == "first\n")
    following = Running(case, "logs", "-f", "p")
    with log.open("a") as file:
        file.write("2027-01-01T00:00:01Z stdout F second\n")
    assert following.await_text("second\n") == "first\nsecond\n"


def test_attach(case):
    running(case)
    (log := case.folder / "log").touch()
    live(case, "clusterattaches", document("ClusterAttach", attaches=[{"logsFile": str(log)}]))
    sessions = [Running(case, "attach", "-q", "p")]

    def hears():
        if sessions[-1].process.poll() is not None:  # kwokfast had yet to see the document
            sessions.append(Running(case, "attach", "-q", "p"))
        with log.open("a") as file:
            file.write("2027-01-01T00:00:00Z stdout F heard\n")
        return sessions[-1].output().startswith("heard\n")

    eventually(hears)


def test_exec(case):
    running(case)
    local = {"envs": [{"name": "WHERE", "value": "here"}]}
    live(case, "clusterexecs", document("ClusterExec", execs=[{"local": local}]))
    eventually(lambda: "WHERE=here" in kubectl(case, "exec", "p", "--", "env"))


def test_port_forward(case):
    running(case)
    target = {"address": "127.0.0.1", "port": kubelet_port(case)}
    live(case, "clusterportforwards", document("ClusterPortForward", forwards=[{"target": target}]))
    eventually(lambda: fetch(f"http://127.0.0.1:{forward(case, 'p', 80)[1]}/healthz")[0] == 200)


def kubelet_port(world):
    return world.node()["status"]["daemonEndpoints"]["kubeletEndpoint"]["Port"]


def test_resource_usage(case):
    def uses(*expected):
        return kubectl(case, "top", "pod", "p", "--no-headers").split() == ["p", *expected]

    running(case)
    eventually(lambda: uses("1m", "1Mi"))
    more = ("kwok.x-k8s.io/usage-cpu=100m", "kwok.x-k8s.io/usage-memory=100Mi")
    kubectl(case, "annotate", "pod", "p", *more)
    eventually(lambda: uses("100m", "100Mi"))


def test_metrics(case, directory):
    status = json.loads(succeed("cluster", "status", f"--dir={directory}", "-o", "json"))
    pair = {"cert_file": f"{case.api.pki}/admin.crt", "key_file": f"{case.api.pki}/admin.key"}
    jobs = [
        {
            "job_name": name,
            "scheme": "http" if name == "kwokfast" else "https",
            "tls_config": pair | {"insecure_skip_verify": True},
            "static_configs": [{"targets": [f"127.0.0.1:{program['port']}"]}],
        }
        for name, program in status["programs"].items()
        if program["port"]
    ]
    prometheus = Prometheus(case, *jobs)
    names = ("kube-apiserver", "kube-scheduler", "kube-controller-manager", "kwokfast")
    prometheus.await_values("up", "job", dict.fromkeys(names, 1))


def test_workable(case, directory):
    succeed("scale", "nodes", 1, f"--kubeconfig={case.api.kubeconfig}")
    succeed("scale", "pods", 1, f"--namespace={case.id}", f"--kubeconfig={case.api.kubeconfig}")
    case.await_phase("pod-0")
    assert succeed("cluster", "status", f"--dir={directory}").count(" ok") == 5
    assert succeed("cluster", "kubeconfig", f"--dir={directory}") == case.api.kubeconfig.read_text()


@pytest.mark.slow
def test_benchmark(case):
    """At a tenth of kwok's size, and with no limit on time, for which there are benchmarks."""
    where = f"--kubeconfig={case.api.kubeconfig}"
    succeed("scale", "nodes", 200, where)
    succeed("scale", "pods", 500, f"--namespace={case.id}", where)
    started = f"{case.pods}?fieldSelector=status.phase=Running"
    eventually(lambda: len(case.api.items(started)) == 500, timeout=120)
    succeed("scale", "pods", 0, f"--namespace={case.id}", where)
    eventually(lambda: not case.api.items(case.pods), timeout=120)


def test_restart(case, directory):
    before = running(case)
    succeed("cluster", "down", f"--dir={directory}", "--keep-data")
    succeed("cluster", "up", f"--dir={directory}")
    case.api = Api(directory / "kubeconfig")
    assert running(case, "later")["status"]["podIP"] != before["status"]["podIP"]
    assert case.pod("p")["status"] == before["status"]


def test_snapshot(case, directory):
    before, file = running(case), case.folder / "saved.tar.gz"
    succeed("cluster", "snapshot", "save", file, f"--dir={directory}")
    kubectl(case, "delete", "pod/p", f"node/{case.name('a')}")
    case.add_node("b")
    running(case, "later", node="b")
    succeed("cluster", "snapshot", "restore", file, f"--dir={directory}")
    case.api = Api(directory / "kubeconfig")
    assert case.pod("p")["metadata"]["uid"] == before["metadata"]["uid"]
    assert case.pod("later") is None
    running(case, "after")
