"""Writes a study's nodes and objects, and words a refusal as a fault of the study."""

import re

import orjson

from kwokfast.clock import Clock
from kwokfast.cluster.populate.devices import add_device_class, set_devices
from kwokfast.cluster.populate.scale import scale
from kwokfast.cluster.populate.templates import ObjectTemplate
from kwokfast.errors import ConfigError
from kwokfast.kube.apply import apply_request
from kwokfast.kube.client import Client, Request
from kwokfast.kube.discovery import Discovery
from kwokfast.kube.errors import ApiError
from kwokfast.kube.objects.types import Object
from kwokfast.kube.pacing import patiently
from kwokfast.kube.writes import delete_now
from kwokfast.study.design.plan import PlannedNodeGroup
from kwokfast.study.play.actors.dropped import check_kept
from kwokfast.study.play.actors.quota import OverQuota, await_enforcement

_OF_A_QUOTA = re.compile(r"(exceeded|status unknown for) quota.*")


class ObjectWriter:
    """With `has_webhooks`, a component may drop or change any field on purpose."""

    def __init__(self, client: Client, clock: Clock, *, has_webhooks: bool) -> None:
        self.client, self._clock, self._has_webhooks = client, clock, has_webhooks
        self._discovery = Discovery(client)

    async def add_nodes(self, group: PlannedNodeGroup) -> None:
        try:
            template = ObjectTemplate(group.template, group.zones)
            await scale(self.client, "/api/v1/nodes", group.name, group.count, template)
            if group.devices:
                await add_device_class(self.client)
                await set_devices(self.client, group.name, group.devices)
        except ApiError as error:
            if error.is_retryable:
                raise
            raise ConfigError(f"nodes[{group.name}]: {error}") from None
        if group.count:
            first = await self.client.call("GET", f"/api/v1/nodes/{group.name}-0", "nodes")
            check_kept(group.template, first, f"nodes[{group.name}]")

    async def create_node(self, group: PlannedNodeGroup, node: Object) -> None:
        place, body = f"nodes[{group.name}]", orjson.dumps(node)
        request = Request("POST", "/api/v1/nodes?fieldValidation=Strict", "nodes", body)
        try:
            created = await self._send(request, place)
        except ApiError as error:
            if error.is_retryable:
                raise
            if error.status == 409:  # an earlier attempt landed, and only its answer was lost
                return
            raise ConfigError(f"{place}: {error}") from None
        check_kept(node, created, place)

    async def delete_node(self, name: str, uid: str) -> None:
        await delete_now(self.client, f"/api/v1/nodes/{name}", "nodes", uid)

    async def apply(self, place: str, resource: Object) -> str:
        """Return the object's uid."""
        try:
            kind = await self._discovery.find_once_served(resource["apiVersion"], resource["kind"])
            request = apply_request(kind, resource, "kwokfast-study")
            response = await patiently(lambda: self._send(request, place))
        except ApiError as error:
            if error.is_retryable:
                raise
            raise ConfigError(f"{place}: {error}") from None
        if not self._has_webhooks:
            check_kept(resource, response, place)
        if resource["kind"] == "ResourceQuota":
            await await_enforcement(self.client, self._clock, response)
        return str(response["metadata"]["uid"])

    async def _send(self, request: Request, place: str) -> Object:
        try:
            response = await self.client.send(request)
        except ApiError as error:
            # We may do anything, so it is the object that admission or an apply has turned down.
            if error.status == 403 or error.is_unfit_for_apply:
                error.problem = ""
                if request.resource == "pods" and (words := _OF_A_QUOTA.search(str(error))):
                    raise OverQuota(words[0]) from None
                raise ConfigError(f"{place}: {error}") from None
            raise
        if response.status >= 300:
            raise ApiError.from_response(response)
        written: Object = orjson.loads(response.body)
        return written
