"""Asks the API server what each DaemonSet's pods will be like, after admission and its defaults."""

import asyncio

from kwokfast.kube.client import Client
from kwokfast.kube.errors import ApiError
from kwokfast.kube.objects.types import Object
from kwokfast.kube.pacing import patiently
from kwokfast.study.play.changes import OwnerChange
from kwokfast.study.play.fit.needs import needs_of
from kwokfast.study.play.record.layout import Layout


class DaemonPreviews:
    def __init__(self, client: Client, layout: Layout) -> None:
        self._client, self._layout = client, layout
        self._generations: dict[str, int] = {}
        self._changed: asyncio.Queue[tuple[str, Object | None]] = asyncio.Queue()

    def on_owner(self, change: OwnerChange) -> None:
        if (owner := change.resource) is None:
            if self._generations.pop(change.uid, None):
                self._changed.put_nowait((change.uid, None))
            return
        generation = owner["metadata"]["generation"]
        if owner["kind"] == "DaemonSet" and self._generations.get(change.uid) != generation:
            self._generations[change.uid] = generation
            self._changed.put_nowait((change.uid, owner))

    async def run(self) -> None:
        while True:
            uid, owner = await self._changed.get()
            if owner and (pod := await self._preview(owner)):
                self._layout.daemons[uid] = needs_of(pod)
            else:
                self._layout.daemons.pop(uid, None)

    async def _preview(self, owner: Object) -> Object | None:
        """A pod that the server refuses takes no room."""
        template, metadata = owner["spec"]["template"], owner["metadata"]
        reference = {"apiVersion": "apps/v1", "kind": "DaemonSet", "controller": True}
        reference |= {field: metadata[field] for field in ("name", "uid")}
        own = {"generateName": "preview-", "ownerReferences": [reference]}
        pod = template | {"metadata": template["metadata"] | own}
        path = f"/api/v1/namespaces/{metadata['namespace']}/pods?dryRun=All"

        async def ask() -> Object | None:
            try:
                admitted: Object = await self._client.call("POST", path, "pods", pod)
            except ApiError as error:
                if error.is_retryable and error.status != 403:
                    raise
                return None
            return admitted

        return await patiently(ask)
