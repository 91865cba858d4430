"""Stages on the real API server."""

import contextlib
from pathlib import Path

import pytest
import yaml

from tests.support.stages import stage
from tests.support.waiting import eventually
from tests.support.world import FAKE, complaints, entry, logged

EXAMPLES = Path(__file__).parents[2] / "examples"
STAGES = "/apis/kwok.x-k8s.io/v1alpha1/stages"
PENDING = (".status.phase", "In", "Pending")
RUN = stage("run", when=[PENDING], next={"statusTemplate": "phase: Running\npodIP: {{ PodIP }}"})
NO_WAIT = {
    f"pod-{name}.stage.kwok.x-k8s.io/{kind}": "10ms"
    for kind in ("delay", "jitter-delay")
    for name in (
        "create",
        "init-container-running",
        "init-container-completed",
        "ready",
        "complete",
        "delete",
    )
}


def start(world, *stages, flags=()):
    return world.start("-c", str(world.write("stages.yaml", *stages)), *flags)


def labelling(name, value="1", **spec):
    return stage(
        name,
        **spec,
        steps=[{"patch": {"root": "metadata", "template": f"labels: {{{name}: '{value}'}}"}}],
    )


def labels(world, pod):
    return world.pod(pod)["metadata"].get("labels", {})


def corpus_flags(corpus, *patterns):
    return [
        f"--config={file}"
        for pattern in patterns
        for file in sorted((corpus / "stages").glob(f"{pattern}*.yaml"))
    ]


def test_stages_alone_run_their_kind_and_the_built_in_kubelet_the_other(world):
    world.add_node()
    start(world, RUN)
    status = world.await_phase(world.add_pod())["status"]
    assert "containerStatuses" not in status and status["podIP"].startswith("100.")
    world.await_ready()
    world.await_tags("r.io/app:1")
    assert world.lease()


def test_every_kind_of_step_plays_in_order(world):
    def patch(template, **fields):
        return {"patch": {"template": template} | fields}

    config_map = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: shared}\ndata: { {{ .metadata.name }}: seen }"
    steps = [
        {"event": {"type": "Normal", "reason": "Staged", "message": "hello"}},
        {"finalizers": {"add": [{"value": "example.com/ours"}]}},
        patch("labels: {merged: '1'}", root="metadata", type="merge"),
        patch("- {op: add, path: /labels/json, value: '1'}", root="metadata", type="json"),
        {"apply": {"template": config_map, "type": "merge"}},
        patch("phase: Running", root="status", subresource="status"),
    ]
    ending = {"finalizers": {"remove": [{"value": "example.com/ours"}]}, "delete": True}
    world.add_node()
    start(
        world,
        stage("all", when=[PENDING], steps=steps),
        stage("end", when=["has(self.metadata.deletionTimestamp)"], next=ending),
    )
    world.add_pod(name="plain")
    world.add_pod(name="held", metadata={"finalizers": ["example.com/theirs"]})
    for name in ("plain", "held"):
        assert world.await_phase(name)["metadata"]["labels"] == {"merged": "1", "json": "1"}
    world.barrier()
    assert len(world.proxy.writes("pods/plain")) == 4
    assert world.api.get(f"/api/v1/namespaces/{world.id}/configmaps/shared")["data"].keys() >= {
        "plain",
        "held",
    }
    assert {"plain", "held"} <= eventually(
        lambda: (
            len(events := world.events("Staged")) == 3
            and {each["involvedObject"]["name"] for each in events}
        )
    )
    for name in ("plain", "held"):
        world.api.delete(f"{world.pods}/{name}", gracePeriodSeconds=3600)
    eventually(
        lambda: (
            world.pod("plain") is None
            and world.pod("held")["metadata"]["finalizers"] == ["example.com/theirs"]
        )
    )


def test_any_kind_with_server_side_apply_and_impersonation(world):
    secret = "apiVersion: v1\nkind: Secret\nmetadata: {name: copy}\nstringData: {value: {{ Quote .data.value }}}"
    copy = stage(
        "copy",
        "ConfigMap",
        [(".metadata.namespace", "In", world.id)],
        steps=[{"apply": {"template": secret}}],
    )
    as_nobody = {
        "patch": {
            "root": "status",
            "subresource": "status",
            "template": "replicas: 7",
            "impersonation": {"username": "nobody"},
        }
    }
    controller = start(
        world,
        copy,
        stage("sets", "ReplicaSet", api_group="apps/v1", steps=[as_nobody]),
        stage("later", "Absent", api_group="example.com/v1"),
    )
    maps = f"/api/v1/namespaces/{world.id}/configmaps"
    world.api.create(maps, {"metadata": {"name": "source"}, "data": {"value": "a"}})
    eventually(lambda: world.api.find(f"/api/v1/namespaces/{world.id}/secrets/copy"))
    world.api.merge(f"{maps}/source", {"data": {"value": "b"}})
    eventually(
        lambda: (
            world.api.get(f"/api/v1/namespaces/{world.id}/secrets/copy")["data"]
            == {"value": "Yg=="}
        )
    )
    template = {
        "metadata": {"labels": {"a": "b"}},
        "spec": {"containers": [{"name": "c", "image": "x"}]},
    }
    world.api.create(
        f"/apis/apps/v1/namespaces/{world.id}/replicasets",
        {
            "metadata": {"name": "r"},
            "spec": {"selector": {"matchLabels": {"a": "b"}}, "template": template},
        },
    )
    eventually(
        lambda: 'User "nobody" cannot patch' in logged(controller, "denies permission")[0]["cause"]
    )
    assert "Absent" in logged(controller, "cannot watch a kind")[0]["cause"]


def test_a_timer_is_cancelled_when_its_stage_stops_matching_and_kept_when_it_goes_on(world):
    world.add_node()
    start(
        world,
        labelling(
            "late",
            when=[(".metadata.labels.stop", "DoesNotExist")],
            delay={"durationMilliseconds": 2000},
        ),
    )
    cancelled, busy = world.add_pod(), world.add_pod()
    world.api.merge(f"{world.pods}/{cancelled}", {"metadata": {"labels": {"stop": ""}}})
    touches = iter(range(10**6))
    eventually(
        lambda: (
            "late"
            in world.api.merge(
                f"{world.pods}/{busy}", {"metadata": {"labels": {"touch": str(next(touches))}}}
            )["metadata"]["labels"]
        )
    )
    assert labels(world, cancelled) == {"stop": ""}


def test_a_patch_that_changes_nothing_is_not_sent(world):
    world.add_node()
    start(world, labelling("same"))
    pod = world.add_pod(name="labelled", metadata={"labels": {"same": "1"}})
    other = world.add_pod()
    eventually(lambda: labels(world, other))
    world.barrier()
    assert (world.proxy.writes(pod, ok=False), len(world.proxy.writes(other, ok=False))) == ([], 1)


def test_immediate_next_stage_does_not_wait_for_the_watch(world):
    world.add_node()
    pod = world.add_pod()
    world.proxy.hold(lambda call: call.is_watch and "pods" in call.path)
    first = labelling(
        "first", when=[(".metadata.labels.first", "DoesNotExist")], immediateNextStage=True
    )
    start(world, first, labelling("second", when=[(".metadata.labels.first", "Exists")]))
    eventually(lambda: labels(world, pod) == {"first": "1", "second": "1"})


def test_a_stage_that_fails_midway_resumes_where_it_stopped(world):
    world.add_node()
    steps = [
        *labelling("begun")["spec"]["steps"],
        {"patch": {"root": "status", "subresource": "status", "template": "phase: Running"}},
    ]
    start(world, stage(when=[(".metadata.labels.begun", "DoesNotExist")], steps=steps))
    failed = world.proxy.fail(
        lambda call: "/pods/" in call.path and call.path.endswith("/status"), 503, times=2
    )
    world.await_phase(world.add_pod())
    assert len(failed) == 2


def test_faulty_stages_are_reported_once_and_other_objects_go_on(world):
    world.add_node()
    endless = stage(
        "endless",
        when=[(".metadata.name", "In", "stuck")],
        weight=1,
        next={"statusTemplate": "{{ range 1000000000 }}{{ end }}"},
    )
    controller = start(
        world,
        RUN,
        endless,
        stage("bad-jq", when=[(".metadata.name | tonumber", "Exists")]),
        flags=["--disregard-status-with-label-selector=skip"],
    )
    world.add_pod(name="stuck")
    world.add_pod(name="skipped", metadata={"labels": {"skip": ""}})
    for _ in range(3):
        world.await_phase(world.add_pod())
    assert (
        "Stage 'endless': spec.next.statusTemplate: line 1: over the budget"
        in logged(controller, "a Stage failed")[0]["cause"]
    )
    assert len(logged(controller, "an expression failed")) == 1
    assert world.pod("skipped")["status"]["phase"] == "Pending"


def test_pod_ips_run_on_past_a_full_range_with_one_warning(world):
    world.add_node(annotations={})
    pods = [world.add_pod() for _ in range(5)]
    controller = start(world, RUN, flags=["--cidr=10.9.0.0/30"])
    world.annotate(FAKE)
    assert len({world.await_phase(pod)["status"]["podIP"] for pod in pods}) == 5
    assert len(logged(controller, "has run out")) == 1


def test_a_seed_repeats_the_controllers_choices(world):
    world.add_node()
    coin = [
        labelling(side, when=[(".metadata.labels", "DoesNotExist")]) for side in ("heads", "tails")
    ]
    tosses = []
    for _ in range(2):
        with contextlib.ExitStack() as stack:
            stack.push(start(world, *coin, flags=["--seed=5"]))
            pods = [world.add_pod(name=f"p{number}") for number in range(24)]
            tosses.append([eventually(lambda pod=pod: labels(world, pod)) for pod in pods])
        world.api.delete(world.pods, gracePeriodSeconds=0)
    assert tosses[0] == tosses[1] and {"heads": "1"} in tosses[0] and {"tails": "1"} in tosses[0]


def test_live_stages_are_installed_overwritten_broken_and_deleted(world, stage_crd):
    world.add_node()
    pod = world.add_pod()
    controller = world.start("--enable-crds=Stage,Exec")
    eventually(lambda: logged(controller, "cannot watch a kind yet"))
    stage_crd()
    world.api.create(STAGES, stage("broken", next={"statusTemplate": "{{ nosuch }}"}))
    world.api.create(STAGES, labelling("mark", "1"))
    eventually(lambda: labels(world, pod) == {"mark": "1"})
    world.api.merge(f"{STAGES}/mark", labelling("mark", "2"))
    eventually(lambda: labels(world, pod) == {"mark": "2"})
    world.api.delete(f"{STAGES}/mark")
    world.api.create(STAGES, RUN)
    world.await_phase(pod)
    assert "labels" not in world.await_phase(world.add_pod())["metadata"]
    assert "nosuch" in logged(controller, "broken Stage")[0]["cause"]
    assert len(logged(controller, "Exec documents have no effect without --allow-exec")) == 1
    assert "conditions" not in world.node()["status"]


@pytest.mark.parametrize("sync", [True, False])
def test_the_node_images_example_and_the_image_sync_never_fight(world, sync):
    seeded = [entry(9 - number, f"r.io/seed:{number}") for number in range(2)]
    world.add_node(
        images=seeded,
        annotations=FAKE | {"example.com/heartbeat": "1100ms"},
        capacity={"pods": "9"},
    )
    world.start(
        f"--config={EXAMPLES / 'node-images-stage.yaml'}",
        f"--sync-node-images={sync}",
        "--node-status-max-images=2",
        world.catalog(entry(100, "r.io/app:1"), entry(100, "r.io/seed:1")),
    )
    world.await_ready()
    world.remove_pod(world.add_pod())
    listed = world.await_tags("r.io/app:1", "r.io/seed:0")
    # Had a Stage's write counted as somebody else's, the hidden entry would return at the catalog's size.
    for _ in range(2):
        done = len(world.proxy.writes("nodes/"))
        eventually(lambda done=done: len(world.proxy.writes("nodes/")) > done)
        world.add_pod("r.io/seed:1")
    assert world.images() == listed
    assert (
        sum("conditions" not in write.json["status"] for write in world.proxy.writes("nodes/"))
        <= sync
    )


def test_kwoks_fast_set_with_its_in_cluster_configuration_and_flags(world, corpus, stage_crd):
    stage_crd()
    for flag in corpus_flags(
        corpus, "kwok/node/fast/", "kwok/node/heartbeat-with-lease/", "kwok/pod/fast/"
    ):
        world.api.create(STAGES, yaml.safe_load(Path(flag.partition("=")[2]).read_text()))
    world.add_node()
    controller = world.start(
        *corpus_flags(corpus, "kwok/in-cluster-config"),
        "--node-ip=127.0.0.1",
        "--node-port=0",
        "--manage-all-nodes=false",
        "-v",
        "INFO",
    )
    world.await_ready()
    job = world.add_pod(
        "r.io/job:1",
        restartPolicy="Never",
        metadata={
            "ownerReferences": [{"apiVersion": "batch/v1", "kind": "Job", "name": "j", "uid": "u"}]
        },
    )
    assert world.await_phase(job, "Succeeded")["status"]["podIP"].startswith("10.0.0.")
    world.await_phase(pod := world.add_pod())
    world.await_tags("r.io/app:1", "r.io/job:1")
    world.api.delete(f"{world.pods}/{pod}")
    eventually(lambda: world.pod(pod) is None)
    assert len(logged(controller, "documents have no effect without --")) == 5


def test_kwoks_general_and_chaos_sets(world, corpus):
    world.add_node()
    world.add_node("b", labels={"node-not-ready.stage.kwok.x-k8s.io": "true"})
    controller = world.start(
        *corpus_flags(
            corpus, "kwok/node/fast/", "kwok/node/chaos/", "kwok/pod/general/", "kwok/pod/chaos/"
        )
    )
    pod = world.add_pod(
        initContainers=[{"name": "init", "image": "r.io/init:1"}], metadata={"annotations": NO_WAIT}
    )
    failing = world.add_pod(
        metadata={
            "annotations": NO_WAIT,
            "labels": {"pod-container-running-failed.stage.kwok.x-k8s.io": "true"},
        }
    )
    assert "terminated" in world.await_phase(pod)["status"]["initContainerStatuses"][0]["state"]
    world.await_phase(failing, "Failed")
    eventually(
        lambda: any(
            b'"status":"False","type":"Ready"' in write.body
            for write in world.proxy.writes(world.name("b"))
        )
    )
    world.await_tags("r.io/app:1", "r.io/init:1")
    world.api.delete(f"{world.pods}/{pod}")
    eventually(lambda: world.pod(pod) is None and world.events("Created"))
    assert complaints(controller) == []


def test_kwoks_volume_set(full_world, corpus):
    world = full_world  # only the controller-manager lifts a claim's protection
    world.start(*corpus_flags(corpus, "kwok/volume/fast/"))
    claims = f"/api/v1/namespaces/{world.id}/persistentvolumeclaims"
    spec = {
        "storageClassName": "kwok-volume",
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": "1Gi"}},
    }
    volume = f"/api/v1/persistentvolumes/pvc-{world.api.create(claims, {'metadata': {'name': 'c'}, 'spec': spec})['metadata']['uid']}"
    eventually(
        lambda: (
            world.api.get(f"{claims}/c")["status"]["phase"]
            == "Bound"
            == world.api.get(volume)["status"]["phase"]
        )
    )
    world.api.delete(f"{claims}/c")
    eventually(lambda: world.api.find(f"{claims}/c") is None and world.api.find(volume) is None)
