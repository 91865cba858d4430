"""Image sync as one would write it on the typed client: list, watch, and patch what differs."""

import asyncio
import sys
from collections import defaultdict
from collections.abc import Awaitable, Callable
from typing import Any

from kubernetes_asyncio import client, config, watch

from benches.plain_index import image_list


async def main(kubeconfig: str) -> None:
    await config.load_kube_config(kubeconfig)
    api = client.CoreV1Api()
    listed: dict[str, list[Any]] = {}
    disks: defaultdict[str, set[str]] = defaultdict(set)
    dirty: asyncio.Queue[str] = asyncio.Queue()

    def on_node(node: Any) -> None:
        listed[node.metadata.name] = [image.names for image in node.status.images or ()]

    def on_pod(pod: Any) -> None:
        images = {each.image for each in (pod.spec.init_containers or []) + pod.spec.containers}
        if pod.spec.node_name and not images <= disks[pod.spec.node_name]:
            disks[pod.spec.node_name] |= images
            dirty.put_nowait(pod.spec.node_name)

    async def sync(lister: Callable[..., Awaitable[Any]], handle: Callable[[Any], None]) -> str:
        token = None
        while True:
            page = await lister(limit=500, _continue=token)
            for item in page.items:
                handle(item)
            if not (token := page.metadata._continue):
                return page.metadata.resource_version

    async def follow(lister: Any, handle: Callable[[Any], None], version: str) -> None:
        async for event in watch.Watch().stream(lister, resource_version=version):
            handle(event["object"])

    async def write() -> None:
        while name := await dirty.get():
            images = image_list(disks[name])
            if listed[name] != (names := [image["names"] for image in images]):
                listed[name] = names
                await api.patch_node_status(name, {"status": {"images": images}})

    streams = ((api.list_node, on_node), (api.list_pod_for_all_namespaces, on_pod))
    versions = [await sync(*stream) for stream in streams]
    watches = (follow(*stream, version) for stream, version in zip(streams, versions, strict=True))
    await asyncio.gather(*watches, *(write() for _ in range(16)))


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
