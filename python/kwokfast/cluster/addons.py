"""The objects through which the embedded cluster's kubelet gives it metrics, storage and boots."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from kwokfast.cluster.boot_guard import set_boot_guard
from kwokfast.cluster.kubelet_traits import KubeletTraits
from kwokfast.cluster.spec import ClusterSpec
from kwokfast.config.annotations import VOLUME_DRIVER
from kwokfast.errors import StartupError
from kwokfast.kube.client import Client
from kwokfast.kube.commands import connect, ensure
from kwokfast.kube.errors import ApiError
from kwokfast.kube.objects.types import Object
from kwokfast.kube.pacing import patiently

_API_SERVICES, _METRICS = "/apis/apiregistration.k8s.io/v1/apiservices", "v1beta1.metrics.k8s.io"
_METRICS_ROUTE = "/apis/metrics.k8s.io/v1beta1"
_DISCOVERY = ",".join(
    f"application/json;g=apidiscovery.k8s.io;v={version};as=APIGroupDiscoveryList"
    for version in ("v2", "v2beta1")  # Kubernetes 1.29 has only the second
)
_OURS = {"app.kubernetes.io/managed-by": "kwokfast"}
_AVAILABLE_SECONDS = 60.0
_SERVICE = {
    "metadata": {"name": "kwokfast", "labels": _OURS},
    "spec": {"type": "ExternalName", "externalName": "127.0.0.1"},
}
_STORAGE_CLASS = {
    "metadata": {
        "name": "standard",
        "labels": _OURS,
        "annotations": {"storageclass.kubernetes.io/is-default-class": "true"},
    },
    "provisioner": VOLUME_DRIVER,
}


def install_addons(kubeconfig: Path, spec: ClusterSpec, node_port: int, minor: int) -> None:
    kubelet = spec.kubelet or KubeletTraits()
    metrics_port = node_port if kubelet.serves_metrics else None
    _install(kubeconfig, lambda client: register_metrics(client, metrics_port))
    _install(kubeconfig, lambda client: set_boot_guard(client, minor, is_on=spec.guards_boots))
    if kubelet.provisions_volumes:
        install_storage_class(kubeconfig)


def install_storage_class(kubeconfig: Path) -> None:
    path = "/apis/storage.k8s.io/v1/storageclasses"
    _install(kubeconfig, lambda client: ensure(client, path, _STORAGE_CLASS))


def _install(kubeconfig: Path, act: Callable[[Client], Awaitable[object]]) -> None:
    async def install() -> None:
        async with connect(str(kubeconfig)) as client:
            await patiently(lambda: act(client))

    # In a thread of its own, because the caller may be inside an event loop.
    with ThreadPoolExecutor(1) as pool:
        try:
            pool.submit(asyncio.run, install()).result()
        except ApiError as error:
            raise StartupError(f"cannot set up the kubelet's own objects: {error}") from None
        except TimeoutError:
            raise StartupError(
                "the API server has not taken up the kubelet's own objects"
            ) from None


async def register_metrics(client: Client, port: int | None) -> None:
    """Lead metrics.k8s.io to that port on loopback, or with None to nowhere."""
    # One left from an earlier start has a dead port, and would stall discovery. Others' stay.
    selector = "labelSelector=" + "%3D".join(*_OURS.items())
    await client.call("DELETE", f"{_API_SERVICES}?{selector}", "apiservices")
    if port is None:
        return
    await ensure(client, "/api/v1/namespaces/kube-system/services", _SERVICE)
    if await ensure(client, _API_SERVICES, _api_service(port)):
        async with asyncio.timeout(_AVAILABLE_SECONDS):
            while not await _served(client):
                await asyncio.sleep(0.05)


async def _served(client: Client) -> bool:
    """kubectl asks discovery first, which learns of a group a little after its route works."""
    with contextlib.suppress(ApiError):
        groups = await client.call("GET", "/apis", "discovery", accept=_DISCOVERY)
        for group in groups["items"]:
            if group["metadata"]["name"] == "metrics.k8s.io":
                current = group["versions"][0].get("freshness") == "Current"
                return current and bool(await client.call("GET", _METRICS_ROUTE, "metrics"))
    return False


def _api_service(port: int) -> Object:
    return {
        "metadata": {"name": _METRICS, "labels": _OURS},
        "spec": {
            "group": "metrics.k8s.io",
            "version": "v1beta1",
            "groupPriorityMinimum": 100,
            "versionPriority": 100,
            "service": {"namespace": "kube-system", "name": "kwokfast", "port": port},
            "insecureSkipTLSVerify": True,
        },
    }
