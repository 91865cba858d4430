"""Keeps one mirror pod per manifest on each of our nodes."""

import asyncio
import time
from pathlib import Path

from kwokfast.kube.errors import Refused, Unavailable
from kwokfast.kube.types import Object
from kwokfast.kube.writes import delete_now, pod_path
from kwokfast.logs import log, warn_sparingly
from kwokfast.pods.manifests import Scan, scan
from kwokfast.rules.static_pods import Manifest, Mirror, mirror_name, mirror_pod, read_mirror
from kwokfast.state.node_table import Node
from kwokfast.state.services import Services

# A change counts once the files have held still this long, as editors save in several steps.
_SETTLE_SECONDS = 0.2

_Name = tuple[str, str]  # a manifest's namespace and name


class Mirrors:
    def __init__(self, services: Services, path: Path) -> None:
        self._services, self._path = services, path
        self._queue = services.status_lane.queue("mirror pods", self._sync)
        self._manifests: dict[_Name, Manifest] = {}
        self._broken: dict[str, str] | None = None  # None until the directory has been read
        self._existing: dict[str, dict[_Name, Mirror]] = {}
        self._by_key: dict[int, Mirror] = {}
        self._up: set[str] = set()
        self._validated: set[str] = set()
        services.roster.observers.append(self._observe)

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
            await asyncio.sleep(self._services.settings.file_check_frequency)

    def on_pod(self, key: int, pod: Object | None) -> None:
        self._remove(key)
        if pod and (mirror := read_mirror(pod)):
            name = (mirror.namespace, mirror.manifest_name)
            self._by_key[key] = self._existing.setdefault(mirror.node, {})[name] = mirror
            self._queue.add((mirror.node, name))

    def _remove(self, key: int) -> None:
        if mirror := self._by_key.pop(key, None):
            name, on_node = (
                (mirror.namespace, mirror.manifest_name),
                self._existing.get(mirror.node, {}),
            )
            # A relist shows the replacement before it shows that the old one is gone.
            if on_node.get(name) is mirror:
                del on_node[name]
            if not on_node:
                self._existing.pop(mirror.node, None)
            self._queue.add((mirror.node, name))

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
            for node_name in self._up:
                self._add_node(node_name)

    def _observe(self, node: Node, _resource: Object | None, _body: bytes) -> None:
        if not node.up:
            self._up.discard(node.name)
        elif node.name not in self._up:
            self._up.add(node.name)
            self._add_node(node.name)

    def _add_node(self, node_name: str) -> None:
        for name in self._manifests.keys() | self._existing.get(node_name, {}).keys():
            self._queue.add((node_name, name))

    async def _sync(self, key: tuple[str, _Name]) -> bool:
        node_name, name = key
        if node_name not in self._up or self._broken is None:
            return False
        node_uid = self._services.roster.nodes[node_name].uid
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
        await delete_now(self._services.client, path, "pods", mirror.uid)
        return True

    async def _create(
        self, manifest: Manifest, node_name: str, node_uid: str, *, dry_run: bool = False
    ) -> bool:
        path = f"/api/v1/namespaces/{manifest.namespace}/pods{'?dryRun=All' if dry_run else ''}"
        pod = mirror_pod(manifest, node_name, node_uid, time.time())
        try:
            await self._services.client.call("POST", path, "pods", pod)
        except Refused as error:
            if error.status != 409 or not dry_run:
                raise Refused(error.status, f"{manifest.file}: {error.message}") from None
        except Unavailable as error:
            error.cause = f"{manifest.file}: {error.cause}"
            raise
        self._validated.add(manifest.digest)
        return True
