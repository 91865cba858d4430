"""Services under load and events. The examples are held to their arithmetic and to real time."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import yaml

import kwokfast
from tests.support.studies import autoscaler, controller, fault, means_of, service, study

EXAMPLES = Path(__file__).parents[3] / "examples/studies/service"
START, BOOT, HPA_PERIOD, NODE_PASS, PRICE = 40, 90, 15, 5, 0.2


def example(name, **fields):
    document = yaml.safe_load((EXAMPLES / f"{name}.yaml").read_text()) | {"repeats": 1}
    document["workloads"][0]["manifest"] = [yaml.safe_load((EXAMPLES / "web.yaml").read_text())]
    return document | fields


def figures(results, variant="baseline", workload="web"):
    assert results["valid"], results["runs"]
    return means_of(results["variants"][variant][workload]) | means_of(results["clusters"][variant])


@pytest.mark.slow
@pytest.mark.long
def test_the_rush_hour_waits_for_the_autoscaler_a_boot_and_a_start():
    results = kwokfast.run_study(example("rush-hour"))
    web = figures(results)
    assert 0 <= web["underCapacity"] - BOOT - START <= HPA_PERIOD + NODE_PASS + 2
    # 40 pods take 10 nodes. Six of them stay for the HPA's 5 min and the autoscaler's 10 more.
    assert (web["nodes"], web["minReady"], web["failed"]) == (10, 12, 0)
    assert web["cost"] == pytest.approx(PRICE * (4 * 24 + 6 * 9.25), abs=0.05)
    assert results["finding"].startswith("In baseline, web is under capacity for 2 min ")
    assert not [note for note in results["notes"] if "scaling" in note]


@pytest.mark.slow
@pytest.mark.long
def test_placeholders_are_the_cheapest_way_to_keep_up():
    document = example("keeping-up", horizon="12m")
    document["workloads"][0]["load"] = {"cpu": {"0s": 8, "8m": 24}}
    del document["options"]["lower-target"]
    results = kwokfast.run_study(document)
    assert results["goal"]["best"] == ["placeholders"]
    assert 0 <= figures(results, "placeholders")["underCapacity"] - START <= HPA_PERIOD + 4
    assert 0 <= figures(results, "quick-boot")["underCapacity"] - START - 20 <= HPA_PERIOD + 7


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["model", "cluster-autoscaler"])
def test_an_outage_lasts_until_new_nodes_serve(kind, tmp_path, monkeypatch):
    if kind != "model":
        if not (program := os.environ.get("CLUSTER_AUTOSCALER_BIN")):
            pytest.skip("the real cluster-autoscaler is not at hand; set CLUSTER_AUTOSCALER_BIN")
        (tmp_path / kind).symlink_to(Path(program).absolute())
        monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    results = kwokfast.run_study(example("outage", autoscaler=kind, horizon="55m"))
    zone, spot = figures(results, "zone-fails"), figures(results, "spot-reclaimed")
    assert (zone["minReady"], zone["failed"], spot["minReady"], spot["failed"]) == (8, 4, 4, 8)
    assert 0 <= spot["timeToRecover"] - BOOT - START <= 25
    # Pods are evicted after 50 s and 5 min. Each node that is bought in the zone loses 15 min more.
    lost, late = divmod(zone["timeToRecover"] - (40 + 300 + BOOT + START), 900)
    assert lost == zone["nodes"] - 4 and late <= 50 * (1 + lost)


@pytest.mark.slow
def test_a_zone_that_has_failed_does_not_heal_itself_with_a_new_node():
    nodes = [{"name": "n", "count": 1, "max": 3, "cpu": 1, "zones": ["a"]}]
    # Where every node has failed, Kubernetes evicts nothing.
    nodes.append({"name": "small", "count": 1, "cpu": "500m", "zones": ["b"]})
    event = {"at": "1m", "do": "fail", "nodes": "topology.kubernetes.io/zone=a", "for": "10m"}
    workloads = [{"name": "web", "manifest": [service("web", 1)]}]
    web = figures(kwokfast.run_study(study(nodes=nodes, workloads=workloads, events=[event])))
    assert (web["minReady"], web["failed"], web["nodes"]) == (0, 1, 3)
    assert 600 <= web["timeToRecover"] <= 600 + NODE_PASS + 2


@pytest.mark.slow
@pytest.mark.long
def test_an_upgrade_goes_at_the_pace_of_its_budget():
    results = kwokfast.run_study(example("upgrade"))
    slow, quick = figures(results, "one-pod-at-a-time"), figures(results, "four-at-a-time")
    assert (slow["minReady"], quick["minReady"], slow["preempted"]) == (11, 8, 3 + 4 + 4 + 4)
    assert 0 <= quick["drainTime"] - 4 * 180 <= 5
    # Each pod but a node's first waits until the one before serves, and for the next try.
    assert 0 <= slow["drainTime"] - 4 * 180 - 11 * START <= 11 * 5 + 5


@pytest.mark.slow
def test_a_drain_that_its_budget_forbids_has_no_time():
    document = example("upgrade", variants={}, horizon="3m")
    document["workloads"][1]["manifest"][0]["spec"]["maxUnavailable"] = 0
    results = kwokfast.run_study(document)
    assert (figures(results)["drainTime"], figures(results)["minReady"]) == (None, 12)
    assert "the drain never ends" in results["finding"]


@pytest.mark.slow
def test_an_autoscaler_without_a_load_scales_and_is_said_to_have_none(monkeypatch):
    results = kwokfast.run_study(fault("hpa", monkeypatch, horizon="8m"))
    assert figures(results)["pods"] == 60
    assert any("no `load`" in note for note in results["notes"])


@pytest.mark.slow
def test_a_rollout_is_one_service_that_shares_one_load():
    old, new = service("web", 4), service("web", 4, "r.io/b:1")
    new["spec"]["strategy"] = {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}
    # It ignores SIGTERM, and so is killed.
    old["spec"]["template"]["spec"]["containers"][0]["command"] = ["sleep", "infinity"]
    workloads = [
        {"name": "web", "manifest": [old], "load": {"cpu": 3.5}},
        {"name": "next", "manifest": [new], "at": "30s"},
    ]
    fields = study(workloads=workloads, settings={"pod-start-delay": "10s"}, horizon="2m")
    web = figures(kwokfast.run_study(fields))
    assert (web["minReady"], web["failed"]) == (3, 0)
    assert web["underCapacity"] == pytest.approx(4 * 10, abs=3)


@pytest.mark.slow
def test_a_job_whose_node_is_reclaimed_is_queued_again():
    nodes = [{"name": "spot", "count": 1}, {"name": "spare", "count": 1, "at": "10s"}]
    job = {"name": "w", "pods": 2, "image": "r.io/a:1", "runTime": "100s", "requeue": True}
    event = {"at": "50s", "do": "reclaim", "nodes": "kubernetes.io/hostname=spot-0"}
    results = kwokfast.run_study(study(nodes=nodes, workloads=[job], events=[event]))
    assert figures(results, workload="w")["makespan"] == pytest.approx(50 + 1.5 + 100, abs=3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fields", "words"),
    [
        (
            {"events": [{"at": "1s", "do": "fail", "nodes": "type=kwik"}]},
            "no node matches 'type=kwik' at 1 s; they have type=kwok",
        ),
        (
            {},
            "HorizontalPodAutoscaler default/web never got its metrics: .*missing request for cpu",
        ),
    ],
)
def test_what_has_no_effect_is_an_error(fields, words):
    objects = [controller("Deployment", "web", "r.io/a:1"), autoscaler("web", 50)]
    document = study(workloads=[{"name": "web", "manifest": objects}], horizon="40s", **fields)
    with pytest.raises(kwokfast.ConfigError, match=words):
        kwokfast.run_study(document)


def cut_short(name):
    """Pods start in 5 s and nodes boot in 10, and all is over within three minutes."""
    document = example(name, horizon="150s")
    web, template = (
        (workload := document["workloads"][0]),
        workload["manifest"][0]["spec"]["template"],
    )
    template["metadata"]["annotations"] = {"kwokfast.io/containers": "web: {startTime: 5s}"}
    bearing = {"operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 10}
    template["spec"]["tolerations"] = [bearing]
    document["nodes"][0]["boot"] = "10s"
    if "load" in web:
        web["load"] = {"cpu": {"0s": 8, "50s": 24}}
    for event in (it for own in (document, *document.get("variants", {}).values()) for it in own.get("events", ())):  # fmt: skip
        event |= {"at": "20s"} | {"drain": {"for": "10s"}, "reclaim": {"notice": "10s"}}.get(event["do"], {})  # fmt: skip
        if event["do"] == "fail":
            event["nodes"] = "kubernetes.io/hostname=pool-0"
    return document


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.skipif(not os.environ.get("REAL_TIME"), reason="it takes minutes; set REAL_TIME=1")
@pytest.mark.parametrize(
    ("name", "figure", "timers"),
    [
        ("rush-hour", "underCapacity", HPA_PERIOD + NODE_PASS),
        ("outage", "timeToRecover", 10 + 2 * NODE_PASS),
        ("upgrade", "drainTime", 11 * 5),
    ],
)
def test_an_example_agrees_with_real_time(name, figure, timers):
    """They differ by where in their periods the controllers' timers happen to be."""
    with ThreadPoolExecutor() as pool:
        real = pool.submit(kwokfast.run_study, cut_short(name), real_time=True, jobs=2)
        simulated = kwokfast.run_study(cut_short(name))
    for variant in simulated["variants"]:
        ours, theirs = figures(simulated, variant), figures(real.result(), variant)
        print(variant, figure, ours[figure], theirs[figure])
        assert (ours["minReady"], ours["failed"]) == (theirs["minReady"], theirs["failed"])
        assert ours[figure] == pytest.approx(theirs[figure], abs=timers)
