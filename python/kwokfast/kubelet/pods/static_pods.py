"""Keeps one mirror pod per manifest on each of our nodes."""

import asyncio
from pathlib import Path

from kwokfast.clock import Clock
from kwokfast.kube.client import Client
from kwokfast.kube.errors import ApiError
from kwokfast.kube.objects.types import Object
from kwokfast.kube.writes import delete_now, pod_path
from kwokfast.kubelet.pods.manifests import Scan, scan
from kwokfast.kubelet.rules.pod.static_pods import (
    Manifest,
    MirrorPod,
    mirror_name,
    mirror_pod,
    read_mirror,
)
from kwokfast.kubelet.state.node_table import TrackedNode
from kwokfast.kubelet.work.pool import WorkerPool
from kwokfast.logs import log, warn_sparingly

# A change counts once the files have held still this long, as editors save in several steps.
_SETTLE_SECONDS = 0.2

_Name = tuple[str, str]  # a manifest's namespace and name


class StaticPods:
    def __init__(
        self, path: Path, period: float, client: Client, pool: WorkerPool, clock: Clock
    ) -> None:
        self._path, self._period, self._client, self._clock = path, period, client, clock
        self._queue = pool.queue("mirror pods", self._reconcile)
        self._manifests: dict[_Name, Manifest] = {}
        self._broken: dict[str, str] | None = None  # None until the directory has been read
        self._existing: dict[str, dict[_Name, MirrorPod]] = {}
        self._by_key: dict[int, MirrorPod] = {}
        self._up: dict[str, str] = {}  # the uid of each node that is up
        self._validated: set[str] = set()

    async def run(self) -> None:
        last: Scan | None = None
        while True:
            try:
                found = await asyncio.to_thread(scan, self._path)
            except OSError as error:
                warn_sparingly(
                    "manifests",
                    "cannot read --pod-manifest-path; mirrors stay as they are",
                    cause=error,
                )
            else:
                if last is not None and found != last:
                    last = found
                    await asyncio.sleep(_SETTLE_SECONDS)
                    continue
                last = found
                self._adopt(found)
            await asyncio.sleep(self._period)

    def on_pod(self, key: int, pod: Object | None) -> None:
        self._remove(key)
        if pod and (mirror := read_mirror(pod)):
            name = (mirror.namespace, mirror.manifest_name)
            self._by_key[key] = self._existing.setdefault(mirror.node, {})[name] = mirror
            self._review(mirror.node, name)

    def on_node(self, node: TrackedNode) -> None:
        if node.up == (node.name in self._up):
            return
        if node.up:
            self._up[node.name] = node.uid
        else:
            del self._up[node.name]
        self._review_node(node.name)

    def review_all(self) -> None:
        """Also for after a list: a server that was restored from a backup may have lost a write."""
        for node_name in self._up:
            self._review_node(node_name)

    def _remove(self, key: int) -> None:
        if mirror := self._by_key.pop(key, None):
            name = (mirror.namespace, mirror.manifest_name)
            on_node = self._existing.get(mirror.node, {})
            # A relist shows the replacement before it shows that the old one is gone.
            if on_node.get(name) is mirror:
                del on_node[name]
            if not on_node:
                self._existing.pop(mirror.node, None)
            self._review(mirror.node, name)

    def _adopt(self, found: Scan) -> None:
        for file, problem in found.broken.items():
            if (self._broken or {}).get(file) != problem:
                log.warning("ignoring a static pod manifest; its mirrors stay", problem=problem)
        manifests = {
            name: each for name, each in self._manifests.items() if each.file in found.broken
        }
        manifests |= {(each.namespace, each.name): each for each in found.manifests}
        if (manifests, found.broken) != (self._manifests, self._broken):
            self._manifests, self._broken = manifests, found.broken
            self._validated &= {each.digest for each in manifests.values()}
            self.review_all()

    def _review_node(self, node_name: str) -> None:
        for name in self._manifests | self._existing.get(node_name, {}):
            self._review(node_name, name)

    def _review(self, node_name: str, name: _Name) -> None:
        if node_name in self._up and (
            name in self._manifests or name in self._existing.get(node_name, ())
        ):
            self._queue.add((node_name, name))
        else:
            self._queue.forget((node_name, name))

    async def _reconcile(self, key: tuple[str, _Name]) -> bool:
        node_name, name = key
        if node_name not in self._up or self._broken is None:
            return False
        node_uid = self._up[node_name]
        manifest, mirror = self._manifests.get(name), self._existing.get(node_name, {}).get(name)
        if mirror is None:
            return manifest is not None and await self._create(manifest, node_name, node_uid)
        if mirror.deleting:
            return False
        if manifest is None:
            if mirror.file in self._broken:
                return False
        elif manifest.hash_on(node_uid) == mirror.hash:
            return False
        elif manifest.digest not in self._validated:
            # A manifest that the server would refuse must not cost the mirror that works.
            await self._create(manifest, node_name, node_uid, dry_run=True)
        path = pod_path(mirror.namespace, mirror_name(mirror.manifest_name, node_name))
        await delete_now(self._client, path, "pods", mirror.uid)
        return True

    async def _create(
        self, manifest: Manifest, node_name: str, node_uid: str, *, dry_run: bool = False
    ) -> bool:
        path = f"/api/v1/namespaces/{manifest.namespace}/pods{'?dryRun=All' if dry_run else ''}"
        pod = mirror_pod(manifest, node_name, node_uid, self._clock.now())
        try:
            await self._client.call("POST", path, "pods", pod)
        except ApiError as error:
            if error.status != 409 or not dry_run:
                error.message = f"{manifest.file}: {error.message}"
                raise
        self._validated.add(manifest.digest)
        return True
