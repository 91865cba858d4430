"""Finds out how a cluster is doing, from its directory and its programs."""

import asyncio
import contextlib
import os
from collections import Counter
from typing import Any

import msgspec

from kwokfast.cluster.runtime.probes import answers
from kwokfast.cluster.runtime.programs import API_SERVER, ETCD, KUBELET
from kwokfast.cluster.sizing.resize import sizing_of
from kwokfast.cluster.store.directory import ClusterDirectory
from kwokfast.errors import ConfigError
from kwokfast.kube.client import Request
from kwokfast.kube.commands import connect
from kwokfast.kube.errors import ApiError
from kwokfast.kube.objects.accessors import is_ready
from kwokfast.kube.reflector import list_objects

_PATIENCE_SECONDS = 3.0


def brief(directory: ClusterDirectory) -> dict[str, Any]:
    """This asks no program, and so is quick for any number of clusters."""
    try:
        state = directory.read_state() or {}
        condition = "running" if directory.running() else "stopped"
    except ConfigError:
        state, condition = {}, "unreadable"
    port = state.get("ports", {}).get(API_SERVER)
    return {
        "name": directory.path.name,
        "state": condition,
        "kubernetes": state.get("versions", {}).get("kubernetes"),
        "server": f"https://127.0.0.1:{port}" if port and condition == "running" else None,
        "directory": str(directory.path),
    }


async def full(directory: ClusterDirectory) -> dict[str, Any]:
    status, state = brief(directory), directory.read_state() or {}
    if status["state"] != "running":
        return status | {"healthy": False, "programs": {}}
    pids, ports = state.get("pids", {}), state.get("ports", {})
    components = state.get("components", {})
    health = await asyncio.gather(
        *(
            asyncio.to_thread(_is_component_up, pid, components[name])
            if name in components
            else _is_healthy(directory, name, ports)
            for name, pid in pids.items()
        )
    )
    # A component shows the first of its ports, which is the one that says it is ready.
    ports = {name.partition("/")[0]: port for name, port in reversed(ports.items())}
    status["healthy"] = bool(health) and all(health)
    status["programs"] = {
        name: {"pid": pid, "port": ports.get(name), "healthy": is_healthy}
        for (name, pid), is_healthy in zip(pids.items(), health, strict=True)
    }
    if (sizing := sizing_of(directory)) and sizing.flags:
        status["sizing"] = msgspec.to_builtins(sizing)
    if status["programs"].get(API_SERVER, {}).get("healthy"):
        with contextlib.suppress(ApiError):
            status |= await _counts(directory)
    return status


def _is_component_up(pid: int, ready_urls: list[str]) -> bool:
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return all(map(answers, ready_urls))


async def _is_healthy(directory: ClusterDirectory, name: str, ports: dict[str, int]) -> bool:
    """etcd has no port, so the API server speaks for it."""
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
