"""The real controller process against the replay server."""

import asyncio
import contextlib
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import aiohttp

from benches.contenders import ROOT, ours, reader
from benches.measure import Figures, WrongResult, cpu_seconds, memory_mib
from kwokfast.cluster.processes import die_with_parent, end_all, log_tail
from kwokfast.cluster.runtime.ports import free_ports
from kwokfast.cluster.store.directory import ClusterDirectory
from kwokfast.cluster.store.pki import write_pki
from kwokfast.kube.commands import connect

_STALL_SECONDS = 300
_FEATURES = ("--image-pull-latency=1ms", "--enable-events", "--admit-pods")


def replay_run(
    nodes: int,
    pods: int,
    lease_seconds: int,
    *,
    rounds: int | None = 0,
    every_feature: bool = False,
    shards: int = 1,
    readers: int = 0,
) -> Figures:
    """A cold start, and then `rounds` of replacing every pod, or with 0 one of lease renewals."""
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as stack:
        directory = ClusterDirectory(Path(scratch))
        write_pki(directory.pki)
        sizes = map(str, (nodes, pods, shards + readers))
        command = [sys.executable, "-m", "benches.replay_server", str(directory.pki), *sizes]
        server = stack.enter_context(
            subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, preexec_fn=die_with_parent)
        )
        stack.callback(end_all, [server], grace=1)
        assert server.stdout
        url = f"https://127.0.0.1:{int(server.stdout.readline())}"
        directory.write_kubeconfig(f"{url}/0")
        port = free_ports(["node"], {})["node"] if every_feature else 0
        flags = [*_FEATURES, f"--node-port={port}", f"--report={scratch}/report"] * every_feature
        processes = []
        for index in range(shards + readers):
            own = [f"--master={url}/{index}", f"--shard-count={shards}", f"--shard-index={index}"]
            racer = ours("kwokfast", *flags, *own) if index < shards else reader(f"{url}/{index}")
            running = racer.running(directory.kubeconfig, lease_seconds)
            processes.append(stack.enter_context(running))
        return asyncio.run(_measure(directory.kubeconfig, processes, nodes, pods, rounds, port))


async def _measure(
    kubeconfig: Path,
    processes: list[subprocess.Popen[bytes]],
    nodes: int,
    pods: int,
    rounds: int | None,
    usage_port: int,
) -> Figures:
    """CPU is that of all processes, and memory the first one's."""
    process, pids = processes[0], [each.pid for each in processes]
    async with connect(str(kubeconfig)) as client:

        async def reach(name: str, target: int) -> Counter[str]:
            last, last_at = -1, 0.0
            while (counts := Counter(await client.call("GET", "/counts", "counts")))[name] < target:
                if counts[name] != last:
                    last, last_at = counts[name], time.monotonic()
                ended = any(each.poll() is not None for each in processes)
                if ended or time.monotonic() - last_at > _STALL_SECONDS:
                    log = log_tail(kubeconfig.parent / "contender.log")
                    raise WrongResult(f"{name} stopped at {last}:\n{log}")
                await asyncio.sleep(0.2)
            return counts

        started = time.monotonic()
        await reach("right lists", nodes)
        settled = await reach("running", pods)
        cpu, settled_at = cpu_seconds(pids), time.monotonic()
        figures = {
            "cold start wall time, s": settled_at - started,
            "cold start CPU, s": cpu,
            "cold start writes": settled["writes"],
            "cold start, longest gap between renewals, s": settled["lease gap, ms"] / 1000,
        }
        if rounds:
            for round_number in range(1, rounds + 1):
                if usage_port:
                    await _scrape(usage_port)
                await client.call("GET", f"/counts?replace={pods}", "counts")
                await reach("running", pods * (round_number + 1))
                figures[f"memory after replacing all pods {round_number}x, MiB"] = memory_mib(
                    process.pid, "VmRSS"
                )
        elif rounds == 0:
            renewed = (await reach("leases", settled["leases"] + nodes))["writes"] - settled[
                "writes"
            ]
            figures["settled writes a second"] = renewed / (time.monotonic() - settled_at)
            figures["settled writes per CPU second"] = renewed / max(cpu_seconds(pids) - cpu, 0.01)
            figures["settled memory, MiB"] = memory_mib(process.pid, "VmRSS")
        return figures | {"peak memory, MiB": memory_mib(process.pid)}


async def _scrape(port: int) -> None:
    """Usage is counted only once somebody has asked for it."""
    url = f"http://127.0.0.1:{port}/metrics/nodes/node-0/metrics/resource"
    async with aiohttp.ClientSession(raise_for_status=True) as session, session.get(url) as reply:
        await reply.read()
