"""Metric documents, Prometheus' discovery and `/stats/summary`."""

import json

from prometheus_client.parser import text_string_to_metric_families

from tests.support.port import KWOK, GuardedPort, Prometheus, document, install_crds
from tests.support.waiting import eventually
from tests.support.world import entry, logged

USING = {"annotations": {"kwok.x-k8s.io/usage-cpu": "250m", "kwok.x-k8s.io/usage-memory": "1000"}}


def series(name, value="", dimension="node", kind="gauge", buckets=(), **labels):
    listed = [{"name": label, "value": text} for label, text in labels.items()]
    given = {"name": name, "kind": kind, "dimension": dimension, "labels": listed}
    return given | ({"buckets": buckets} if buckets else {"value": value})


def page(*metrics, path="/metrics/nodes/{nodeName}/mine"):
    return document("Metric", "mine", path=path, metrics=metrics)


def scrape(port, route="mine"):
    status, text = port.get(f"/metrics/nodes/{port.world.name('a')}/{route}")
    assert status == 200, text
    return {
        (each.name, *each.labels.values()): each.value
        for family in text_string_to_metric_families(text)
        for each in family.samples
    }


def test_a_page_has_series_by_node_pod_and_container(world):
    pod, note = "pod.metadata.name", 'a "b"\nc\\'
    buckets = [
        {"le": 1, "value": "2"},
        {"le": 2, "value": "1", "hidden": True},
        {"le": 5, "value": 3},
    ]
    mine = page(
        series("node_bytes", 'node.Usage("memory")'),
        series("started_total", "node.StartedContainersTotal()", kind="counter"),
        series("pod_cores", 'pod.Usage("cpu")', "pod", pod=pod),
        series(
            "bytes", 'pod.Usage("memory", container.name)', "container", pod=pod, c="container.name"
        ),
        series("noted", "1", "pod", note='pod.metadata.annotations["note"]'),
        series("waits", kind="histogram", buckets=buckets),
    )
    port = GuardedPort(world, documents=[mine])
    metadata = {"annotations": USING["annotations"] | {"note": note}}
    world.await_phase(world.add_pod("r.io/a:1", "r.io/b:1", name="two", metadata=metadata))
    expected = {
        ("node_bytes",): 2**20 + 2000,
        ("started_total",): 3,
        ("pod_cores", "p"): 0.001,
        ("pod_cores", "two"): 0.5,
        ("bytes", "p", "c0"): 2**20,
        ("bytes", "two", "c0"): 1000,
        ("bytes", "two", "c1"): 1000,
        ("noted", note): 1,
        ("waits_bucket", "1"): 2,
        ("waits_bucket", "5"): 6,
        ("waits_bucket", "+Inf"): 6,
        ("waits_sum",): 19,
        ("waits_count",): 6,
    }

    def is_whole():
        assert scrape(port) == expected
        return True

    eventually(is_whole)
    assert [each["metric"] for each in logged(port.controller, "left out")] == ["noted"]
    assert port.get("/metrics/nodes/absent/mine")[0] == port.get("/metrics/other")[0] == 404


def test_a_live_page_can_stand_in_for_the_built_in_one(world):
    install_crds(world)
    port = GuardedPort(world, "--enable-crds=Metric")
    own = page(series("mine", "7"), path="/metrics/nodes/{nodeName}/metrics/resource")
    world.api.create(f"{KWOK}/metrics", own)
    eventually(lambda: scrape(port, "metrics/resource") == {("mine",): 7})
    world.api.delete(f"{KWOK}/metrics/mine")
    eventually(lambda: ("node_memory_working_set_bytes",) in scrape(port, "metrics/resource"))


def test_prometheus_discovers_and_scrapes_every_node_with_a_token(world):
    world.add_node("b")
    world.add_pod(name="q", node="b", metadata=USING)
    mine = page(series("cores", 'node.Usage("cpu")'))
    port = GuardedPort(
        world, "--authentication-token-webhook", "--anonymous-auth=false", documents=[mine]
    )
    token = world.token(
        "scraper", {"apiGroups": [""], "resources": ["nodes/metrics"], "verbs": ["get"]}
    )
    url = f"https://127.0.0.1:{port.number}/discovery/prometheus"
    access = {
        "authorization": {"type": "Bearer", "credentials": token},
        "tls_config": {"insecure_skip_verify": True},
    }
    discovery = {"url": url, "refresh_interval": "1s"} | access
    prometheus = Prometheus(world, {"job_name": "fake", "http_sd_configs": [discovery]} | access)
    a, b = world.name("a"), world.name("b")
    prometheus.await_values("cores", "instance", {a: 0.001, b: 0.25})
    expected = {"p": 2**20, "q": 1000}
    prometheus.await_values("pod_memory_working_set_bytes", "pod", expected)


def test_the_summary_has_usage_and_the_image_disk_of_the_node_that_is_asked_for(world):
    sizes = [entry(1000, "r.io/app:1"), entry(5000, "r.io/big:1")]
    port = GuardedPort(world, world.catalog(*sizes), "--image-disk-capacity=100000")
    world.await_phase(world.add_pod("r.io/big:1", name="big", metadata=USING))
    world.await_tags("r.io/app:1", "r.io/big:1")
    summary = json.loads(port.get(f"/stats/nodes/{world.name('a')}/stats/summary")[1])
    node, pods = summary["node"], {each["podRef"]["name"]: each for each in summary["pods"]}
    assert node["nodeName"] == world.name("a")
    disk = {"capacityBytes": 100_000, "usedBytes": 6000, "availableBytes": 94_000}
    assert node["runtime"]["imageFs"].items() >= disk.items()
    assert node["memory"]["workingSetBytes"] == 2**20 + 1000
    assert pods["big"]["containers"][0]["cpu"]["usageNanoCores"] == 250_000_000
    assert pods["p"]["podRef"]["uid"] == world.pod("p")["metadata"]["uid"]
    # An API server proxies to no node on loopback, so this is what its proxy would send.
    proxied = {"X-Forwarded-Uri": f"{world.node_path('a')}/proxy/stats/summary"}
    for headers in (proxied, {"Host": world.name("a")}):
        brief = json.loads(port.get("/stats/summary?only_cpu_and_memory=true", headers=headers)[1])
        assert brief["node"]["nodeName"] == world.name("a") and "fs" not in brief["node"]
    assert port.get("/stats/summary")[0] == 404
