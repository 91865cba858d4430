"""`kwokfast cluster up` with many nodes, beside the time that merely storing them takes."""

import asyncio
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import uvloop

import kwokfast
from benches.measure import Figures, check, cpu_seconds, memory_mib
from kwokfast.cluster.control import overview
from kwokfast.cluster.populate.scale import scale
from kwokfast.cluster.populate.templates import node_template
from kwokfast.cluster.store.directory import ClusterDirectory
from kwokfast.kube.client import METADATA_LIST
from kwokfast.kube.commands import connect

_STALL_SECONDS = 120


def store_only(nodes: int) -> Figures:
    """The server has started already, and nothing watches it."""

    async def store(kubeconfig: Path) -> Figures:
        async with connect(str(kubeconfig)) as client:
            began = time.monotonic()
            await scale(client, "/api/v1/nodes", "node", nodes, node_template({}, {}, {}))
            return {"until all nodes are there, s": time.monotonic() - began}

    with kwokfast.Cluster(scheduler=False, controller_manager=False) as cluster:
        return uvloop.run(store(cluster.kubeconfig))


def up(nodes: int, pods: int, idle_seconds: float) -> Figures:
    """Memory and CPU are those of all five programs."""
    with tempfile.TemporaryDirectory() as scratch:
        where, kubeconfig = f"--dir={scratch}/cluster", Path(scratch, "cluster/kubeconfig")
        try:
            began = time.monotonic()
            _kwokfast("cluster", "up", where, f"--nodes={nodes}")
            figures = {"until all nodes are there, s": time.monotonic() - began}
            pids = overview(ClusterDirectory(kubeconfig.parent).control).pids
            if pods:
                figures |= _fill(kubeconfig, nodes, pods)
            before = cpu_seconds(pids.values())
            time.sleep(idle_seconds)
            figures["idle cores"] = (cpu_seconds(pids.values()) - before) / idle_seconds
            figures["peak memory, MiB"] = sum(map(memory_mib, pids.values()))
            figures["kwokfast's peak memory, MiB"] = memory_mib(pids["kwokfast"])
            status = json.loads(_kwokfast("cluster", "status", where, "-o", "json"))
        finally:
            _kwokfast("cluster", "down", where)
    check(status["nodes"] == {"Ready": nodes}, f"the nodes are {status['nodes']}")
    check(status["pods"] == ({"Running": pods} if pods else {}), f"the pods are {status['pods']}")
    check({it: own["pid"] for it, own in status["programs"].items()} == pids, "a program died")
    return figures


def _fill(kubeconfig: Path, nodes: int, pods: int) -> Figures:
    """Most pods come bound, as the scheduler would take over half an hour to place them all."""
    template, scheduled = kubeconfig.with_name("bound.json"), max(pods // 100, 1)
    spec = {"nodeName": "node-$(INDEX)", "containers": [{"name": "app", "image": "r.example/a:1"}]}
    template.write_text(json.dumps({"apiVersion": "v1", "kind": "Pod", "spec": spec}))

    def add(count: int, name: str, *flags: str) -> float:
        began = time.monotonic()
        _kwokfast(
            "scale", "pods", str(count), f"--name={name}", f"--kubeconfig={kubeconfig}", *flags
        )
        uvloop.run(_await_no_pending_pod(kubeconfig))
        return time.monotonic() - began

    bound = sum(
        add(min(nodes, pods - scheduled - first), f"from-{first}", f"--template={template}")
        for first in range(0, pods - scheduled, nodes)
    )
    rate = scheduled / add(scheduled, "scheduled", "--cpu=1")
    return {"until the bound pods run, s": bound, "pods a second through the scheduler": rate}


async def _await_no_pending_pod(kubeconfig: Path) -> None:
    path = "/api/v1/pods?fieldSelector=status.phase%3DPending&resourceVersion=0"
    least, moved_at = sys.maxsize, time.monotonic()
    async with connect(str(kubeconfig)) as client:
        while left := len(
            (await client.call("GET", path, "pods", accept=METADATA_LIST))["items"] or ()
        ):
            if left < least:
                least, moved_at = left, time.monotonic()
            check(time.monotonic() - moved_at < _STALL_SECONDS, f"{left} pods stay Pending")
            # A look costs the server more, the more there are.
            await asyncio.sleep(0.5 + left / 1500)


def _kwokfast(*arguments: str) -> str:
    command = [sys.executable, "-m", "kwokfast", *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    check(not done.returncode, f"kwokfast {' '.join(arguments[:2])} failed:\n{done.stderr}")
    return done.stdout
