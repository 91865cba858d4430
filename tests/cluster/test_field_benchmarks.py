"""The real kube-burner and ClusterLoader2, run as docs/start/benchmarks.md says.

They need KUBE_BURNER_BIN, or CLUSTERLOADER_BIN and its `testing` folder in CLUSTERLOADER_TESTS.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]
WORKER = "node-role.kubernetes.io/worker"


def write(folder, name, document):
    (folder / name).write_text(yaml.safe_dump(document))


def given(variable):
    if not (value := os.environ.get(variable)):
        pytest.skip(f"the real program is not at hand; set {variable}")
    return Path(value).absolute()


def run(flags, command, folder):
    whole = [sys.executable, "-m", "kwokfast", "cluster", "run", *flags, "--", *command]
    result = subprocess.run(
        whole, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    assert result.returncode == 0, result.stdout[-6000:]


@pytest.mark.parametrize(("pods", "rate", "delay"), [(5000, 50, 0), (300, 20, 2)])
def test_kube_burner_measures_every_pod_and_its_delay(tmp_path, pods, rate, delay):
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
    flags = [
        "--nodes=100",
        f"--label={WORKER}=",
        *([f"--flag=kwokfast=--pod-start-delay={delay}s"] if delay else []),
    ]
    run(flags, [given("KUBE_BURNER_BIN"), "init", "-c", "config.yml"], tmp_path)
    measured = json.loads((tmp_path / "out/podLatencyMeasurement-density.json").read_text())
    assert len(measured) == pods
    assert min(it["podReadyLatency"] for it in measured) == 1000 * delay


@pytest.mark.parametrize("profile", ["instant", "realistic"])
@pytest.mark.parametrize("name", ["density", "load"])
def test_clusterloaders_stock_tests_pass(tmp_path, name, profile):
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
    run(["--nodes=20", f"--profile={profile}"], command, tmp_path)
    assert 'failures="0" errors="0"' in (tmp_path / "out/junit.xml").read_text()
