"""Sends the steps of one Stage for one object."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import orjson

from kwokfast._core import Store, Subject, reply_version
from kwokfast.clock import Clock
from kwokfast.config.annotations import STAGED
from kwokfast.config.kinds.stages import Delete, Finalizers, ObjectKind, RecordEvent, Stage, Write
from kwokfast.config.settings import Settings
from kwokfast.kube.auth.credentials import header
from kwokfast.kube.client import JSON, METADATA_ONLY, Client, Request
from kwokfast.kube.discovery import Discovery, Resource
from kwokfast.kube.errors import ApiError
from kwokfast.kube.http import Response
from kwokfast.kube.objects.types import Object
from kwokfast.kube.writes import delete_now, patch_object
from kwokfast.kubelet.rules.event import Event
from kwokfast.kubelet.stages.render import (
    CONTENT_TYPES,
    Facts,
    StageError,
    finalizer_patch,
    guarded,
    render,
)
from kwokfast.kubelet.state.node_table import NodeTable
from kwokfast.kubelet.work.events import EventRecorder

_FINALIZER_ATTEMPTS = 5


class Outdated(Exception):
    """The object has changed or gone under the Stage. Its next event decides what follows."""


@dataclass(slots=True)
class StageExecution:
    """A Stage under way. Its templates all see the object as it was when it began, as in kwok."""

    stage: Stage
    subject: Subject
    metadata: Object
    seed: int
    node_name: str  # the node that it runs on, if any
    pod_ips: Callable[[], list[str]]
    version: str  # the object's, after our writes so far
    carries_images: bool = False  # a node's patch may take its image list along
    step: int = 0
    wrote: bool = False
    reply: bytes = b""  # the whole object after our last patch, for immediateNextStage


class StageExecutor:
    def __init__(
        self,
        settings: Settings,
        client: Client,
        store: Store,
        nodes: NodeTable,
        events: EventRecorder,
        clock: Clock,
    ) -> None:
        self._settings, self._client, self._store = settings, client, store
        self._nodes, self._events, self._clock = nodes, events, clock
        self._started_at = clock.now()
        self.discovery, self.group_size = Discovery(client), client.group_size

    async def mark(self, kind: ObjectKind, metadata: Object) -> bool:
        """Note on a node or a pod that it is now the Stages'. Return whether that landed."""
        resource = await self.discovery.find(*kind)
        guard = {field: metadata[field] for field in ("uid", "resourceVersion")}
        patch = orjson.dumps({"metadata": guard | {"annotations": {STAGED: "true"}}})
        path = resource.path(metadata.get("namespace", ""), metadata["name"])
        return (
            await patch_object(self._client, f"{path}/status", f"{resource.plural}/status", patch)
            is not None
        )

    async def resume(self, execution: StageExecution, resource: Resource) -> None:
        """Take the steps that are left. After an exception, `execution.step` is the failed one."""
        metadata, kind = execution.metadata, execution.stage.kind
        for step in execution.stage.steps[execution.step :]:
            if isinstance(step, RecordEvent):
                event = Event(step.type, step.reason, step.message)
                self._events.record(*kind, metadata, execution.node_name, event, is_owed=True)
            elif isinstance(step, Delete):
                await delete_now(
                    self._client, _path(execution, resource), resource.plural, metadata["uid"]
                )
                execution.wrote, execution.reply = True, b""
            elif isinstance(step, Finalizers):
                await self._change_finalizers(execution, resource, step)
            elif (data := self._render(execution, step)) is not None:
                await (
                    self._apply(execution, step, data)
                    if step.is_apply
                    else self._patch(execution, resource, step, data)
                )
            execution.step += 1

    def _render(self, execution: StageExecution, write: Write) -> Any:
        settings = self._settings
        facts = Facts(
            self._clock.now(),
            self._started_at,
            execution.seed ^ execution.step,
            settings.node_ip,
            settings.node_name,
            settings.node_port,
            {execution.node_name: self._ips_of(execution.node_name)},
            execution.pod_ips() if write.template.uses_pod_ips else [],
        )
        return render(execution.stage, write, execution.subject, facts, self._store, self._ips_of)

    def _ips_of(self, node_name: str) -> list[str]:
        node = self._nodes.nodes.get(node_name)
        return list(node.facts.host_ips if node else ()) or [self._settings.node_ip]

    async def _patch(
        self, execution: StageExecution, resource: Resource, write: Write, patch: Any
    ) -> None:
        guards = {"uid": execution.metadata["uid"]}
        if write.template.uses_node_images:
            # The list is a snapshot, and must not wipe an entry that somebody has added since.
            guards["resourceVersion"] = execution.version
        body = guarded(patch, guards)
        if not (execution.wrote or execution.subject.changed_by(body, write.patch_type)):
            return
        version, with_images = execution.version, self._with_images(execution, write, patch)
        await self._send_patch(
            execution,
            resource,
            with_images or body,
            write.patch_type,
            write.subresource,
            write.username,
        )
        if with_images and execution.version != version:
            self._store.spend_version(execution.metadata["name"], version)

    def _with_images(self, execution: StageExecution, write: Write, patch: Any) -> bytes | None:
        plain = write.subresource == "status" and write.patch_type != "json" and not write.username
        if not (
            execution.carries_images
            and plain
            and not execution.wrote
            and patch.keys() == {"status"}
        ):
            return None
        if not isinstance(status := patch["status"], dict) or not status or "images" in status:
            return None
        made = self._store.node_patch(execution.metadata["name"], orjson.dumps(status).decode())
        return made[0] if made and made[1] == execution.version else None

    async def _change_finalizers(
        self, execution: StageExecution, resource: Resource, change: Finalizers
    ) -> None:
        """The patch goes by position, so it carries the version that it was made from."""
        metadata = execution.metadata
        for _ in range(_FINALIZER_ATTEMPTS):
            if not (patch := finalizer_patch(metadata.get("finalizers") or [], change)):
                return None
            guards = {
                "uid": execution.metadata["uid"],
                "resourceVersion": metadata["resourceVersion"],
            }
            try:
                return await self._send_patch(execution, resource, guarded(patch, guards), "json")
            except Outdated:
                response = await self._client.send(
                    Request("GET", _path(execution, resource), resource.plural)
                )
                if response.status != 200:
                    raise
                metadata = orjson.loads(response.body)["metadata"]
                if metadata.get("uid") != guards["uid"]:
                    raise
        raise Outdated

    async def _send_patch(
        self,
        execution: StageExecution,
        resource: Resource,
        body: bytes,
        patch_type: str,
        subresource: str = "",
        username: str = "",
    ) -> None:
        whole = execution.stage.immediate and subresource in ("", "status")
        request = Request(
            "PATCH",
            _path(execution, resource, subresource),
            f"{resource.plural}/{subresource}".rstrip("/"),
            body,
            CONTENT_TYPES[patch_type],
            JSON if whole or subresource not in ("", "status") else METADATA_ONLY,
            headers=username and header("Impersonate-User", username),
        )
        # A JSON patch may append, and so do harm if it is repeated.
        response = await (
            self._client.send(request)
            if patch_type == "json" or username
            else self._client.send_repeatable(request, is_urgent=True)
        )
        # A 404 may also mean that this kind has no such subresource, which is the Stage's fault.
        if response.status >= 300:
            error = ApiError.from_response(response)
            if error.is_outdated and not error.is_unknown_route:
                raise Outdated
        _check(execution, response)
        version = reply_version(response.body) or execution.version
        execution.wrote = execution.wrote or version != execution.version
        execution.version = version
        execution.reply = response.body if whole else b""

    async def _apply(self, execution: StageExecution, write: Write, data: Object) -> None:
        """Create the object, or patch it if it is there."""
        client = self._client
        target = await self.discovery.find(data["apiVersion"], data["kind"])
        metadata = data["metadata"] = data.get("metadata") or {}
        if target.namespaced and not metadata.get("namespace"):
            metadata["namespace"] = execution.metadata.get("namespace") or "default"
        namespace, name = str(metadata.get("namespace", "")), str(metadata.get("name", ""))
        headers = header("Impersonate-User", write.username)
        request = Request(
            "POST", target.path(namespace), target.plural, orjson.dumps(data), headers=headers
        )
        if not write.subresource:
            response = await client.send(request)
            if response.status != 409:
                return _check(execution, response)
        if not name:
            raise StageError(f"{execution.stage.place}: {write.field}: the object needs a name")
        # The manager's name is kwok's, so that objects which it applied stay ours to change.
        query = "?fieldManager=kwok&force=true" if write.patch_type == "apply" else ""
        path = target.path(namespace, name, write.subresource) + query
        patch = request._replace(
            method="PATCH", path=path, content_type=CONTENT_TYPES[write.patch_type]
        )
        return _check(execution, await client.send(patch))


def _path(execution: StageExecution, resource: Resource, subresource: str = "") -> str:
    return resource.path(
        execution.metadata.get("namespace", ""), execution.metadata["name"], subresource
    )


def _check(execution: StageExecution, response: Response) -> None:
    if response.status >= 300:
        step = execution.stage.steps[execution.step]
        field = step.field if isinstance(step, Write) else "finalizers"
        raise StageError(f"{execution.stage.place}: {field}: {ApiError.from_response(response)}")
