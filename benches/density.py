"""kube-burner's own kubelet-density workload, with more pods, on a whole control plane.

KUBE_BURNER_BIN names the program, and KUBE_BURNER_DENSITY its `examples/workloads/kubelet-density`.
"""

import asyncio
import json
import os
import shutil
from pathlib import Path

import yaml

from benches.measure import check
from benches.races import Race
from kwokfast.kube.commands import for_each

_WORKER = {"metadata": {"labels": {"node-role.kubernetes.io/worker": ""}}}


def is_at_hand() -> bool:
    return bool(os.environ.get("KUBE_BURNER_BIN") and os.environ.get("KUBE_BURNER_DENSITY"))


async def kubelet_density(race: Race, pods: int, rate: int) -> None:
    """It creates the pods, waits for them, and deletes their namespace."""
    folder = _workload(race.cluster.kubeconfig.with_name("density"), pods, rate)
    await for_each(
        range(race.plane.nodes),
        lambda number: race.client.call("PATCH", f"/api/v1/nodes/node-{number}", "nodes", _WORKER),
    )
    race.start(lease_seconds=40)
    await race.until(lambda: race.observer.converged)
    race.observer.went_unready.clear()  # the node controller saw them before any kubelet did
    async with race.measured():
        burner = await asyncio.create_subprocess_exec(
            *(os.environ["KUBE_BURNER_BIN"], "init", "-c", "kubelet-density.yml"),
            cwd=folder,
            env=os.environ | {"KUBECONFIG": str(race.cluster.kubeconfig)},
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
        )
        output, _ = await burner.communicate()
    race.figures["pods that kube-burner measured"] = measured = _measured_pods(folder)
    race.figures["kube-burner's exit code"], tail = burner.returncode or 0, output.decode()[-2000:]
    check(race.figures["writes: DELETE pods"] >= pods, f"kube-burner did not finish:\n{tail}")
    # Without Events it has no valid latency, so the peer is only held to finishing.
    is_whole = measured == pods and not burner.returncode
    check(race.contender.name == "kwok" or is_whole, f"it measured {measured} pods:\n{tail}")


def _workload(folder: Path, pods: int, rate: int) -> Path:
    shutil.copytree(os.environ["KUBE_BURNER_DENSITY"], folder)
    config = yaml.safe_load((file := folder / "kubelet-density.yml").read_text())
    config["jobs"][0] |= {"jobIterations": pods, "qps": rate, "burst": rate}
    config["metricsEndpoints"] = [{"indexer": {"type": "local", "metricsDirectory": "out"}}]
    file.write_text(yaml.safe_dump(config))
    return folder


def _measured_pods(folder: Path) -> int:
    files = folder.glob("out/podLatencyMeasurement-*.json")
    return sum(len(json.loads(file.read_text())) for file in files)
