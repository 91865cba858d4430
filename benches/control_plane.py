"""A real control plane that is filled once, and then restored for each run."""

import asyncio
import contextlib
import os
import re
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import orjson

import kwokfast
from benches import objects
from benches.measure import check
from kwokfast.cluster.runtime.binaries import find_binaries, version_of
from kwokfast.kube.client import METADATA_ONLY, Client, Request
from kwokfast.kube.commands import connect, for_each

PODS = "/api/v1/namespaces/default/pods"
_WRITE = re.compile(
    r'^apiserver_request_total\{code="(\d+)".*resource="(nodes|pods|leases|events)".*'
    r'subresource="(\w*)",verb="(POST|PUT|PATCH|APPLY|DELETE)".*\} (\S+)$',
    re.MULTILINE,
)


def etcd_binary() -> str:
    return os.environ.get("ETCD_BIN") or find_binaries(["etcd"])["etcd"]


def etcd_is_current() -> bool:
    return version_of(etcd_binary()) >= (3, 6)


class ControlPlane:
    def __init__(self, scratch: Path, nodes: int, pods: int, light: bool) -> None:
        self.nodes, self.pods, self.light, self._scratch = nodes, pods, light, scratch
        with self._cluster("filled") as cluster:
            asyncio.run(self._fill(cluster.kubeconfig))

    @contextlib.contextmanager
    def restored(self, *, is_whole: bool = False) -> Iterator[kwokfast.Cluster]:
        """Only a cluster that `is_whole` has a scheduler and the controllers."""
        for part in ("etcd", "pki"):
            shutil.copytree(self._scratch / "filled" / part, self._scratch / "run" / part)
        shutil.copy(self._scratch / "filled/cluster.json", self._scratch / "run")
        try:
            with self._cluster("run", is_whole=is_whole) as cluster:
                yield cluster
        finally:
            shutil.rmtree(self._scratch / "run")

    @contextlib.contextmanager
    def _cluster(self, name: str, *, is_whole: bool = False) -> Iterator[kwokfast.Cluster]:
        assets = self._scratch / "bin"
        if not assets.exists():
            assets.mkdir()
            others = find_binaries(["kube-apiserver", "kube-scheduler", "kube-controller-manager"])
            for program, path in (others | {"etcd": etcd_binary()}).items():
                (assets / program).symlink_to(Path(path).absolute())
        with (
            mock.patch.dict(os.environ, KUBEBUILDER_ASSETS=str(assets)),
            kwokfast.Cluster(
                self._scratch / name, scheduler=is_whole, controller_manager=is_whole
            ) as cluster,
        ):
            yield cluster

    async def _fill(self, kubeconfig: Path) -> None:
        async with connect(str(kubeconfig)) as client:
            await for_each(
                range(self.nodes),
                lambda n: create(client, "/api/v1/nodes", objects.node(f"node-{n}")),
            )
            await for_each(range(self.pods), lambda n: self.create_pod(client, n))

    async def create_pod(self, client: Client, number: int) -> None:
        make, image = (
            objects.light_pod if self.light else objects.pod,
            objects.image_of(number, self.nodes),
        )
        await create(client, PODS, make(f"pod-{number}", f"node-{number % self.nodes}", image))


@contextlib.contextmanager
def control_plane(nodes: int, pods: int, light: bool) -> Iterator[ControlPlane]:
    """etcd's data goes on a RAM disk where there is one, so that no run waits for a disk."""
    with tempfile.TemporaryDirectory(
        dir="/dev/shm" if nodes > 100 and os.access("/dev/shm", os.W_OK) else None
    ) as scratch:
        yield ControlPlane(Path(scratch), nodes, pods, light)


async def create(client: Client, path: str, resource: dict[str, Any]) -> None:
    response = await client.send(
        Request("POST", path, "objects", orjson.dumps(resource), accept=METADATA_ONLY)
    )
    check(response.status == 201, f"creating {resource['metadata']['name']} gave {response.status}")


async def writes(client: Client) -> Counter[str]:
    """Return the server's own count of writes so far, by kind."""
    text = (
        await client.send(Request("GET", "/metrics", "metrics", accept="text/plain", timeout=120))
    ).body.decode()
    counts: Counter[str] = Counter()
    for code, resource, subresource, verb, count in _WRITE.findall(text):
        kind = f"{verb} {resource}/{subresource}".rstrip("/")
        counts[f"writes: {kind}" if code < "300" else "writes refused"] += int(float(count))
    return counts
