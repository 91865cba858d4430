"""Finds out how a cluster is doing, from its directory and its programs."""

import asyncio
import contextlib
from collections import Counter
from typing import Any

import msgspec

from kwokfast.cluster.control import overview
from kwokfast.cluster.names import API_SERVER, ETCD, KUBELET
from kwokfast.cluster.runtime.probes import answers
from kwokfast.cluster.state import ClusterState
from kwokfast.cluster.store.directory import ClusterDirectory
from kwokfast.errors import ConfigError
from kwokfast.kube.client import Request
from kwokfast.kube.commands import connect
from kwokfast.kube.errors import ApiError
from kwokfast.kube.objects.accessors import is_ready
from kwokfast.kube.reflector import list_objects
from kwokfast.timestamps import stamp_of

_PATIENCE_SECONDS = 3.0


def brief(directory: ClusterDirectory) -> dict[str, Any]:
    """This asks no program, and so is quick for any number of clusters."""
    try:
        state, condition = directory.state, "running" if directory.running() else "stopped"
    except ConfigError:
        state, condition = ClusterState(), "unreadable"
    port = state.ports.get(API_SERVER)
    return {
        "name": directory.path.name,
        "state": condition,
        "kubernetes": state.versions.get("kubernetes"),
        "server": f"https://127.0.0.1:{port}" if port and condition == "running" else None,
        "directory": str(directory.path),
    }


async def full(directory: ClusterDirectory) -> dict[str, Any]:
    status, ports = brief(directory), directory.state.ports
    if status["state"] != "running":
        return status | {"healthy": False, "programs": {}}
    supervised = overview(directory.control)
    pids, ready_urls = supervised.pids, supervised.ready_urls

    async def is_healthy(name: str) -> bool:
        if pids[name] is None:
            return False
        if name in ready_urls:
            return await asyncio.to_thread(all, map(answers, ready_urls[name]))
        return await _answers(directory, name, ports)

    health = await asyncio.gather(*map(is_healthy, pids))
    # A component shows the first of its ports, which is the one that says it is ready.
    shown = {name.partition("/")[0]: port for name, port in reversed(ports.items())}
    shown.pop(ETCD, None)  # it has one only for its metrics
    status["healthy"] = bool(health) and all(health)
    status["programs"] = {
        name: {"pid": pid, "port": shown.get(name), "healthy": is_up}
        for (name, pid), is_up in zip(pids.items(), health, strict=True)
    }
    if supervised.simulated_date:
        status["simulatedDate"] = stamp_of(supervised.simulated_date)
    if (sizing := supervised.sizing).flags:
        status["sizing"] = msgspec.to_builtins(sizing)
    if status["programs"].get(API_SERVER, {}).get("healthy"):
        with contextlib.suppress(ApiError):
            status |= await _counts(directory)
    return status


async def _answers(directory: ClusterDirectory, name: str, ports: dict[str, int]) -> bool:
    """The API server speaks for etcd, as its only client."""
    path = {ETCD: "/readyz/etcd", API_SERVER: "/readyz", KUBELET: "/readyz"}.get(name, "/healthz")
    port = ports.get(API_SERVER if name == ETCD else name)
    server = f"{'http' if name == KUBELET else 'https'}://127.0.0.1:{port}"
    with contextlib.suppress(ApiError, ConfigError):
        async with connect(str(directory.kubeconfig), master=server) as client:
            request = Request("GET", path, "health", timeout=_PATIENCE_SECONDS)
            return (await client.send(request)).status == 200
    return False


async def _counts(directory: ClusterDirectory) -> dict[str, Any]:
    nodes, pods = Counter[str](), Counter[str]()
    async with connect(str(directory.kubeconfig)) as client:
        async for node in list_objects(client, "/api/v1/nodes"):
            nodes["Ready" if is_ready(node) else "NotReady"] += 1
        async for pod in list_objects(client, "/api/v1/pods"):
            pods[pod["status"].get("phase", "Pending")] += 1
    return {"nodes": dict(nodes), "pods": dict(pods)}
