"""The real kube-burner and ClusterLoader2, run as docs/start/benchmarks.md says.

They need KUBE_BURNER_BIN, or CLUSTERLOADER_BIN and its `testing` folder in CLUSTERLOADER_TESTS.
kube-burner's pace takes two cores, so run them one at a time.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

import kwokfast
from tests.support.api import Api
from tests.support.chart import install, run_pod
from tests.support.world import World, cli, logged

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]
WORKER = "node-role.kubernetes.io/worker"


def write(folder, name, document):
    (folder / name).write_text(yaml.safe_dump(document))


def given(variable):
    if not (value := os.environ.get(variable)):
        pytest.skip(f"the real program is not at hand; set {variable}")
    return Path(value).absolute()


def check(command, folder, **options):
    result = subprocess.run(
        command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
    )
    assert result.returncode == 0, result.stdout[-6000:]


def run_locally(command, folder, nodes, flags=(), profile="instant"):
    own = [f"--nodes={nodes}", f"--label={WORKER}=", f"--profile={profile}"]
    own += [f"--flag=kwokfast={it}" for it in flags]
    check([sys.executable, "-m", "kwokfast", "cluster", "run", *own, "--", *command], folder)


def run_with_the_chart(command, folder, nodes, flags=(), profile="instant"):
    with kwokfast.Cluster() as cluster, pytest.MonkeyPatch.context() as patch:
        world, environment = (
            World(Api(cluster.kubeconfig), folder),
            {"KUBECONFIG": str(cluster.kubeconfig)},
        )
        with world.cleanup:
            install(world, args=flags, profile=profile, defaultStorageClass=True)
            controller = run_pod(world, patch)
            made = cli("scale", "nodes", nodes, f"--label={WORKER}=", "--no-taint", env=environment)
            assert made.returncode == 0, made.stderr
            check(command, folder, env=os.environ | environment)
            assert logged(controller, "denies permission") == []


@pytest.mark.parametrize(
    ("run", "pods", "rate", "delay"),
    [(run_locally, 5000, 50, 0), (run_locally, 300, 20, 2), (run_with_the_chart, 1000, 50, 0)],
)
def test_kube_burner_measures_every_pod_and_its_delay(tmp_path, run, pods, rate, delay):
    containers = [{"name": "c", "image": "registry.k8s.io/pause:3.1"}]
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p-{{.Iteration}}"}}
    write(
        tmp_path,
        "pod.yml",
        pod | {"spec": {"nodeSelector": {WORKER: ""}, "containers": containers}},
    )
    job = {
        "name": "density",
        "namespace": "density",
        "jobIterations": pods,
        "qps": rate,
        "burst": rate,
    }
    job |= {
        "preLoadImages": False,
        "namespacedIterations": False,
        "objects": [{"objectTemplate": "pod.yml", "replicas": 1}],
    }
    config = {"global": {"measurements": [{"name": "podLatency"}]}, "jobs": [job]}
    write(
        tmp_path,
        "config.yml",
        config | {"metricsEndpoints": [{"indexer": {"type": "local", "metricsDirectory": "out"}}]},
    )
    flags = [f"--pod-start-delay={delay}s"] if delay else []
    run([given("KUBE_BURNER_BIN"), "init", "-c", "config.yml"], tmp_path, 100, flags)
    measured = json.loads((tmp_path / "out/podLatencyMeasurement-density.json").read_text())
    assert len(measured) == pods
    assert min(it["podReadyLatency"] for it in measured) == 1000 * delay


@pytest.mark.parametrize(
    ("run", "profile"),
    [(run_locally, "instant"), (run_locally, "realistic"), (run_with_the_chart, "instant")],
)
@pytest.mark.parametrize("name", ["density", "load"])
def test_clusterloaders_stock_tests_pass(tmp_path, name, run, profile):
    script = '"$0" --kubeconfig="$KUBECONFIG" --provider=autopilot --enable-exec-service=false "$@"'
    config = given("CLUSTERLOADER_TESTS") / name / "config.yaml"
    command = [
        "sh",
        "-c",
        script,
        given("CLUSTERLOADER_BIN"),
        f"--testconfig={config}",
        "--report-dir=out",
    ]
    run(command, tmp_path, 20, profile=profile)
    assert 'failures="0" errors="0"' in (tmp_path / "out/junit.xml").read_text()
