"""The controller as a program: selection, hints, logs, signals and its server."""

import signal
import subprocess
import sys

import pytest

import kwokfast
from tests.support.stages import stage
from tests.support.waiting import eventually
from tests.support.world import FAKE, cli, fetch, free_port, logged


def test_the_two_selectors_combine(world):
    world.add_node("both", labels={"tier": "gpu"})
    world.add_node("label", labels={"tier": "gpu"}, annotations={})
    world.add_node("annotation", labels={"tier": "web"})
    for node in ("both", "label", "annotation"):
        world.add_pod(node=node)
    world.start(
        "--images-only",
        "--manage-nodes-with-label-selector=tier in (gpu,tpu)",
        "--manage-nodes-with-annotation-selector=kwok.x-k8s.io/node",
    )
    world.barrier(labels={"tier": "tpu"})
    assert [len(world.images(node)) for node in ("both", "label", "annotation")] == [1, 0, 0]


def test_with_no_matching_node_it_says_how_to_choose_some_and_adopts_one_later(world):
    world.add_node(annotations={})
    world.add_pod()
    controller = world.start("--images-only")
    (hint,) = eventually(lambda: logged(controller, "no node matches"))
    assert "a --manage flag" in hint["msg"] and hint["nodes_in_cluster"] == 1
    world.annotate(FAKE)
    world.await_tags("r.io/app:1")


def test_short_names_get_one_hint_and_objects_no_line(world):
    world.add_node()
    world.add_pod("docker.io/library/full")
    controller = world.start("--images-only")
    for image in ("nginx", "redis", "user/app"):
        world.add_pod(image)
    eventually(lambda: logged(controller, "--image-names as-written"))
    world.barrier()
    others = [
        record
        for record in controller.logs()
        if record["msg"] not in ("starting", "synced", "progress")
    ]
    assert [record["image"] for record in others] == ["nginx"]


def test_a_progress_line_follows_the_work(world):
    controller = world.start("--images-only")
    world.barrier()
    (line,) = eventually(lambda: logged(controller, "progress"))
    assert line.items() >= {"nodes": 1, "pods": 1, "images": 1, "writes": 1, "queued": 0}.items()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize(
    ("reachable", "awaited"), [(True, "synced"), (False, "cannot reach the API server")]
)
def test_a_signal_ends_it_cleanly(world, number, reachable, awaited):
    server = world.proxy.url if reachable else f"http://127.0.0.1:{free_port()}"
    command = [
        sys.executable,
        "-m",
        "kwokfast",
        "--kubeconfig",
        world.kubeconfig({"server": server}),
    ]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert any(awaited in line for line in process.stderr)
        process.send_signal(number)
        rest = process.stderr.read()
    assert process.returncode == 0
    assert rest.endswith("INFO    stopped\n") and "Traceback" not in rest


def test_health_readiness_and_metrics(world):
    world.add_node()
    world.add_pod()
    gate = world.proxy.hold(lambda call: call.path == "/api/v1/pods")
    base = f"127.0.0.1:{free_port()}"
    world.start("--images-only", f"--server-address={base}", wait=False)
    eventually(lambda: fetch(f"http://{base}/healthz") == (200, "ok"))
    assert fetch(f"http://{base}/readyz")[0] == 503
    gate.opened.set()
    eventually(lambda: fetch(f"http://{base}/readyz") == (200, "ok"))
    write = 'kwokfast_requests_total{code="200",resource="nodes/status",verb="PATCH"} 1.0'
    metrics = eventually(lambda: write in (text := fetch(f"http://{base}/metrics")[1]) and text)
    assert 'kwokfast_objects{kind="nodes"} 1.0' in metrics
    assert 'kwokfast_event_to_write_seconds_count{queue="nodes"} 1.0' in metrics
    assert world.id not in metrics
    taken = cli("--kubeconfig", world.kubeconfig(), "--server-address", base)
    assert taken.returncode == 2 and "--server-address: cannot listen" in taken.stderr


def test_the_rate_limit_spaces_writes(world):
    for number in range(8):
        world.add_node(number)
        world.add_pod(node=number)
    world.start("--images-only", "--kube-api-qps=5", "--kube-api-burst=1")
    writes = eventually(lambda: len(done := world.proxy.writes()) == 8 and done)
    assert writes[-1].at - writes[0].at > 1


def test_the_python_api_raises_for_bad_flags_and_for_a_server_that_never_answers(world):
    with pytest.raises(kwokfast.ConfigError, match="--image-names"):
        world.start("--image-names=docker")
    world.proxy.fail(lambda call: True, 503)
    with pytest.raises(kwokfast.StartupError, match="has not synced"):
        kwokfast.Controller(world.kubeconfig(), timeout=1).__enter__()


@pytest.mark.parametrize(
    "redirect", ["2>/dev/full", "2>&-", "2>&1"], ids=["full", "closed", "broken pipe"]
)
def test_a_log_that_cannot_be_written_stops_nothing(world, redirect):
    world.add_node()
    script = f'exec "$0" -m kwokfast --kubeconfig "$1" {redirect}'
    with subprocess.Popen(
        ["sh", "-c", script, sys.executable, world.kubeconfig()], stdout=subprocess.PIPE
    ) as process:
        process.stdout.close()
        try:
            world.await_phase(world.add_pod())
        finally:
            process.terminate()
    assert process.returncode == 0


def test_kwoks_spellings_of_flags_and_a_directory_of_stages(world):
    run = stage(
        "run", when=[(".status.phase", "In", "Pending")], next={"statusTemplate": "phase: Running"}
    )
    world.write("base/run.yaml", run)
    world.write("base/kustomization.yaml", {"kind": "Kustomization", "resources": ["run.yaml"]})
    world.write("base/unlisted.yaml", "[not, a, stage]")
    world.write("top/kustomization.yaml", {"resources": ["../base"]})
    world.write("plain/twin.yml", run)
    world.add_node()
    controller = world.start(
        "-v=debug-2", f"-c={world.folder / 'top'}", "--config", str(world.folder / "plain")
    )
    assert "conditions" not in world.await_phase(world.add_pod())["status"]
    assert "twin.yml" in logged(controller, "two Stages have one name")[0]["stage"]


def test_configuration_on_standard_input_and_one_that_needs_kustomize(world):
    assert "/dev/stdin: kind: 'Stagee' is unknown" in cli("-c", "-", input="kind: Stagee").stderr
    world.write("patched/kustomization.yaml", {"resources": ["."], "namePrefix": "a-"})
    assert "namePrefix needs kustomize" in cli("-c", world.folder / "patched").stderr
    world.write("loop/kustomization.yaml", {"resources": ["../loop"]})
    assert "includes itself" in cli("-c", world.folder / "loop").stderr


def test_an_absent_kubeconfig_gives_way_to_a_master_as_in_kwok(world):
    controller = world.start(f"--master={world.proxy.url}", kubeconfig=world.folder / "absent")
    assert logged(controller, "--kubeconfig does not exist")
