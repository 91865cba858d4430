"""The kubelet's port, spoken to directly: usage, TLS, bad requests and bad readers."""

import contextlib
import http.client
import socket
import ssl
import struct
import time
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from kwokfast.kubelet.server.followers import MAX_FOLLOWERS
from kwokfast.kubelet.server.listener import MAX_CONNECTIONS
from tests.support.stages import stage
from tests.support.waiting import eventually
from tests.support.world import complaints, fetch, free_port, logged

CPU, MEMORY = "kwok.x-k8s.io/usage-cpu", "kwok.x-k8s.io/usage-memory"
BYTES, SECONDS = "memory_working_set_bytes", "cpu_usage_seconds_total"


class Port:
    def __init__(self, world, *flags):
        self.world, self.number = world, free_port()
        self.controller = world.start(f"--node-port={self.number}", *flags)

    def get(self, path):
        return fetch(f"http://127.0.0.1:{self.number}{path}")

    def route(self, node="a"):
        return f"/metrics/nodes/{self.world.name(node)}/metrics/resource"

    def scrape(self, node="a"):
        """Return each value by its metric, pod and container."""
        status, text = self.get(self.route(node))
        assert status == 200, text
        return {
            (each.name, *filter(None, map(each.labels.get, ("pod", "container")))): each.value
            for family in text_string_to_metric_families(text)
            for each in family.samples
        }

    def memory_of(self, pod, container="c0"):
        return self.scrape()[f"container_{BYTES}", pod, container]

    def open(self, request=b"", receive_buffer=None):
        connection = self.world.cleanup.enter_context(socket.socket())
        if receive_buffer:
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, receive_buffer)
        connection.settimeout(30)
        connection.connect(("127.0.0.1", self.number))
        connection.sendall(request)
        return connection


def get(path):
    return f"GET {path} HTTP/1.1\r\nHost: x\r\n\r\n".encode()


def rule(kind, name, *usages, namespace=None, **spec):
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    return {
        "apiVersion": "kwok.x-k8s.io/v1alpha1",
        "kind": kind,
        "metadata": metadata,
        "spec": {"usages": usages} | spec,
    }


def test_a_scrape_has_the_kubelets_series_and_counters_that_only_rise(world):
    world.add_node()
    asks = {"name": "c0", "image": "r.io/app:1", "resources": {"requests": {"memory": "4Ki"}}}
    world.add_pod(name="asks", containers=[asks])
    port = Port(world, "--usage-fraction=0.25")
    world.await_ready()
    world.await_phase("asks")
    world.await_phase(
        world.add_pod(
            "r.io/a:1",
            "r.io/b:1",
            name="told",
            metadata={"annotations": {CPU: "1000", MEMORY: "5"}},
        )
    )
    assert (
        world.node()["metadata"]["annotations"]["metrics.k8s.io/resource-metrics-path"]
        == port.route()
    )
    assert (
        len(
            lists := [
                call
                for call in world.proxy.calls
                if call.path == "/api/v1/pods" and not call.is_watch
            ]
        )
        == 1
    ), lists
    first = eventually(lambda: (seen := port.scrape())[f"node_{BYTES}",] == 1024 + 10 and seen)
    assert (first[f"pod_{BYTES}", "told"], first[f"container_{BYTES}", "told", "c1"]) == (10, 5)
    assert abs(first["container_start_time_seconds", "told", "c0"] - time.time()) < 60
    assert first[f"node_{SECONDS}",] == pytest.approx(
        first[f"pod_{SECONDS}", "told"] + first[f"pod_{SECONDS}", "asks"]
    )

    world.api.merge(f"{world.pods}/told", {"metadata": {"annotations": {CPU: "1m", MEMORY: "7"}}})
    second = eventually(lambda: (seen := port.scrape())[f"pod_{BYTES}", "told"] == 14 and seen)
    assert all(second[key] > first[key] for key in first if key[0].endswith(SECONDS))
    world.remove_pod("told")
    third = eventually(lambda: (seen := port.scrape())[f"node_{BYTES}",] == 1024 and seen)
    assert third[f"node_{SECONDS}",] > second[f"node_{SECONDS}",]


def test_a_bad_annotation_gives_a_warning_and_the_default(world):
    world.add_node()
    port = Port(world)
    for name, text in {"words": 'lots"\n', "negative": "-1", "huge": "1e999"}.items():
        world.await_phase(world.add_pod(name=name, metadata={"annotations": {MEMORY: text}}))
        assert eventually(lambda name=name: port.memory_of(name)) == 1 << 20
    (warning,) = logged(port.controller, "ignoring a bad usage")
    assert warning["pod"] == f"{world.id}/words" and MEMORY in warning["problem"]


def test_usage_documents_apply_to_pods_that_stages_run(world):
    by_labels = 'Quantity(pod.metadata.labels["size"]) * int(node.metadata.labels["times"])'
    running = "phase: Running\ncontainerStatuses:\n{{ range .spec.containers }}\n- {name: {{ .name }}, image: x, imageID: x, ready: true, restartCount: 0, state: {running: {startedAt: {{ Now | Quote }} }}}\n{{ end }}"
    config = world.write(
        "usage.yaml",
        stage("run", when=[(".status.phase", "In", "Pending")], next={"statusTemplate": running}),
        rule("ClusterResourceUsage", "all", {"usage": {"memory": {"expression": by_labels}}}),
        rule(
            "ResourceUsage",
            "own",
            {"containers": ["c1"], "usage": {"memory": {"value": "1Ki"}}},
            namespace=world.id,
        ),
    )
    world.add_node(labels={"times": "3"})
    port = Port(world, f"--config={config}")
    world.add_pod("r.io/a:1", "r.io/b:1", name="own")
    world.add_pod(name="sized", metadata={"labels": {"size": "2k"}})
    eventually(lambda: (port.memory_of("sized"), port.memory_of("own", "c1")) == (6000, 1024))
    world.api.merge(world.node_path("a"), {"metadata": {"labels": {"times": "4"}}})
    world.api.merge(f"{world.pods}/sized", {"metadata": {"labels": {"size": "1k"}}})
    eventually(lambda: port.memory_of("sized") == 4000)
    assert port.get(f"/containerLogs/{world.id}/sized/c0") == (
        200,
        'Pulled image "x"\nStarted container c0\n',
    )


def test_live_usage_documents(world):
    crds, plural = (
        "/apis/apiextensions.k8s.io/v1/customresourcedefinitions",
        "clusterresourceusages",
    )
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    crd = {
        "metadata": {
            "name": f"{plural}.kwok.x-k8s.io",
            "annotations": {"api-approved.kubernetes.io": "unapproved"},
        },
        "spec": {
            "group": "kwok.x-k8s.io",
            "scope": "Cluster",
            "names": {"plural": plural, "kind": "ClusterResourceUsage"},
            "versions": [{"name": "v1alpha1", "served": True, "storage": True, "schema": schema}],
        },
    }
    world.add_node()
    port = Port(world, "--enable-crds=ClusterResourceUsage")
    world.await_phase(world.add_pod(name="p"))
    assert port.memory_of("p") == 1 << 20
    world.api.create(crds, crd)
    world.cleanup.callback(world.api.delete, f"{crds}/{plural}.kwok.x-k8s.io")
    eventually(lambda: world.api.find(f"/apis/kwok.x-k8s.io/v1alpha1/{plural}"))
    rules = f"/apis/kwok.x-k8s.io/v1alpha1/{plural}"
    world.api.create(
        rules, rule("ClusterResourceUsage", "broken", {"usage": {"memory": {"expression": "("}}})
    )
    world.api.create(
        rules, rule("ClusterResourceUsage", "good", {"usage": {"memory": {"value": 9}}})
    )
    eventually(lambda: port.memory_of("p") == 9 and logged(port.controller, "broken usage rule"))
    world.api.delete(f"{rules}/good")
    eventually(lambda: port.memory_of("p") == 1 << 20)


@pytest.mark.parametrize("given", [True, False])
def test_one_port_speaks_tls_and_plain_http(world, given):
    pki = world.api.pki
    world.add_node()
    port = Port(
        world,
        *[f"--tls-cert-file={pki}/server.crt", f"--tls-private-key-file={pki}/server.key"] * given,
    )
    world.await_ready()
    tls = ssl.create_default_context(cafile=pki / "ca.crt")
    if not given:
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    with contextlib.closing(
        http.client.HTTPSConnection("127.0.0.1", port.number, context=tls)
    ) as secure:
        secure.request(
            "GET", "/metrics/resource", headers={"Host": f"{world.name('a')}:{port.number}"}
        )
        assert f"node_{BYTES} 1 " in secure.getresponse().read().decode()
    assert port.get("/readyz") == (200, "ok")


def test_nodes_follow_a_listener_that_moves_unless_their_address_is_their_own(world):
    def reached_at(node):
        status = world.node(node)["status"]
        (address,) = (
            each["address"] for each in status["addresses"] if each["type"] == "InternalIP"
        )
        return address, status["daemonEndpoints"]["kubeletEndpoint"]["Port"]

    world.add_node("bare", addresses=[])
    world.add_node("own")
    for address in ("127.0.0.1", "127.0.0.2"):
        port = Port(world, f"--node-ip={address}")
        wanted = [(address, port.number), ("127.0.0.1", port.number)]
        eventually(lambda wanted=wanted: [reached_at("bare"), reached_at("own")] == wanted)
        port.controller.__exit__()


def test_the_port_can_be_bound_apart_from_the_address_that_nodes_get(world):
    world.add_node(addresses=[])
    port = Port(world, "--node-ip=127.0.0.9", "--address=127.0.0.1")
    world.await_ready()
    assert world.node()["status"]["addresses"] == [{"type": "InternalIP", "address": "127.0.0.9"}]
    assert port.get("/healthz") == (200, "ok")


def test_a_node_loses_the_hostname_that_would_keep_an_api_server_from_our_port(world):
    def kinds():
        return [each["type"] for each in world.node()["status"]["addresses"]]

    world.add_node(addresses=[])
    with world.running():
        world.await_ready()
    assert kinds() == ["InternalIP", "Hostname"]
    Port(world)
    eventually(lambda: kinds() == ["InternalIP"])


def test_a_bad_request_gets_a_4xx_that_names_the_cause(world):
    world.add_node()
    world.add_node("real", annotations={})
    world.add_pod(name="theirs", node="real")
    port = Port(world)
    world.await_phase(world.add_pod(name="p"))
    logs = f"/containerLogs/{world.id}"
    for path, status, cause in [
        (port.route("none"), 404, f'node "{world.name("none")}"'),
        (port.route("real"), 404, "not one that this process simulates"),
        ("/metrics/resource", 404, "/metrics/nodes/NAME/metrics/resource"),
        (f"{logs}/none/c0", 404, 'pod "none" does not exist'),
        (f"{logs}/theirs/c0", 404, 'pod "theirs" does not exist'),
        (f"{logs}/p/none", 404, 'container "none" not found'),
        (f"{logs}/p%2Cspec.nodeName=x/c0", 400, "not a valid pod name"),
        ("/containerLogs/..%2Fsecrets/p/c0", 400, "not a valid namespace name"),
        (f"{logs}/p/c0?tailLines=-1", 400, "tailLines: '-1'"),
        (f"{logs}/p/c0?follow=perhaps", 400, "follow: 'perhaps'"),
        (f"{logs}/p/c0?sinceTime=noon", 400, "sinceTime"),
        (f"/exec/{world.id}/p/none", 404, "not found in pod"),
        (f"/exec/{world.id}/p/c0?command=id", 400, "this node is simulated"),
        *(
            (path, 404, "is not served")
            for path in ("/logs/", "/pods", "/apis/metrics.k8s.io/v1beta1")
        ),
    ]:
        answer = port.get(path)
        assert (answer[0], cause in answer[1]) == (status, True), (path, answer)
    for request, status in [
        (b"\x00nonsense\r\n\r\n", b" 400 "),
        (get("/" + "x" * 20_000), b" 400 "),
        (get(f"{logs}/p/%ff"), b" 404 "),
        (get("/healthz").replace(b"GET", b"DELETE"), b" 405 "),
    ]:
        assert status in port.open(request).recv(20)
    assert port.open(b"\x16 is no handshake").recv(20)[:4] != b"HTTP"
    world.annotate({"kwokfast.io/state": "down"})
    eventually(lambda: port.get(port.route()) == (503, f'node "{world.name("a")}" is down'))
    assert complaints(port.controller) == []


def test_followers_are_limited_and_an_abandoned_one_frees_its_place(world):
    world.add_node()
    port = Port(world)
    world.await_phase(world.add_pod(name="p"))
    follow = get(f"/containerLogs/{world.id}/p/c0?follow=true")
    followers = [port.open(follow) for _ in range(MAX_FOLLOWERS)]
    assert all(b" 200 " in each.recv(20) for each in followers)
    assert b" 429 " in port.open(follow).recv(20)
    followers[0].close()
    eventually(lambda: b" 200 " in port.open(follow).recv(20))


@pytest.mark.skipif(not Path("/proc").is_dir(), reason="memory is read from /proc")
def test_readers_that_never_read_cost_bounded_memory_and_stop_no_lease(world):
    def memory():
        return int(Path(f"/proc/{port.controller.pid}/statm").read_text().split()[1]) * 4096

    world.add_node()
    pods = [world.add_pod(*["r.io/app:1"] * 10) for _ in range(150)]
    # A renewal times out within a quarter of this, and a busy machine takes over a second.
    port = Port(world, "--node-lease-duration-seconds=16")
    world.await_phase(pods[-1])
    eventually(lambda: len(port.scrape()) > 4500)
    before = memory()
    # Together they ask for gigabytes.
    for _ in range(100):
        port.open(get(port.route()) * 40, receive_buffer=1024)
    silent = [port.open(b"GET /healthz HT"[: number % 2 * 15]) for number in range(MAX_CONNECTIONS)]
    renewals = set()
    eventually(lambda: renewals.add(world.lease()["spec"]["renewTime"]) or len(renewals) > 3)
    assert port.get("/healthz") == (200, "ok")
    assert silent[0].recv(1) == b""
    assert memory() < before + (64 << 20)
    assert complaints(port.controller) == []


@pytest.mark.skipif(not Path("/proc").is_dir(), reason="sockets are counted in /proc")
def test_connections_cut_at_any_step_leave_no_socket_and_no_noise(world):
    def sockets():
        return len(list(Path(f"/proc/{port.controller.pid}/fd").iterdir()))

    world.add_node()
    port = Port(world)
    world.await_phase(world.add_pod(name="p"))
    before, tls = sockets(), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    follow = get(f"/containerLogs/{world.id}/p/c0?follow=true")
    for secure in (False, True):
        for sent in (b"", b"\x16", b"GET /he", get(port.route()), follow) * 20:
            connection = socket.create_connection(("127.0.0.1", port.number))
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            with tls.wrap_socket(connection) if secure else connection as opened:
                opened.send(sent or b" ")
    assert port.get("/healthz") == (200, "ok")
    # Lookups leave a few connections to the API server open.
    eventually(lambda: sockets() <= before + 10)
    assert complaints(port.controller) == []
