"""Writes a study's nodes and objects, and words a refusal as a fault of the study."""

import re

import orjson

from kwokfast.clock import Clock, pause
from kwokfast.cluster.populate.devices import add_device_class, set_devices
from kwokfast.cluster.populate.scale import scale
from kwokfast.cluster.populate.templates import ObjectTemplate
from kwokfast.config.annotations import STATE
from kwokfast.errors import ConfigError
from kwokfast.kube.apply import apply_request
from kwokfast.kube.client import Client, Request
from kwokfast.kube.commands import ensure
from kwokfast.kube.discovery import Discovery
from kwokfast.kube.errors import ApiError
from kwokfast.kube.objects.types import Object
from kwokfast.kube.pacing import backoff, patiently
from kwokfast.kube.writes import delete_now, pod_path
from kwokfast.study.design.plan import PlannedNodeGroup
from kwokfast.study.play.actors.dropped import check_kept
from kwokfast.study.play.actors.quota import OverQuota, await_enforcement

_OF_A_QUOTA = re.compile(r"(exceeded|status unknown for) quota.*")
_MOST_CONFLICTS = 12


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

    async def end_the_quiet(self) -> None:
        """Have the clock take short steps again, as it does when an object comes or goes."""
        path, name = "/api/v1/namespaces/kube-system/configmaps", "kwokfast-change"
        await ensure(self.client, path, {"metadata": {"name": name}})
        await patiently(lambda: self.client.call("DELETE", f"{path}/{name}", "configmaps"))

    async def cordon(self, name: str, *, is_on: bool = True) -> None:
        await self._patch_node(name, {"spec": {"unschedulable": is_on}})

    async def set_state(self, name: str, state: str | None) -> None:
        """Tell a node's kubelet to go down or to shut down, or with None to come back."""
        await self._patch_node(name, {"metadata": {"annotations": {STATE: state}}})

    async def _patch_node(self, name: str, patch: Object) -> None:
        path = f"/api/v1/nodes/{name}"
        try:
            await patiently(lambda: self.client.call("PATCH", path, "nodes", patch))
        except ApiError as error:
            if error.status != 404:
                raise

    async def evict(self, namespace: str, name: str, uid: str, *, is_dry_run: bool = False) -> bool:
        """Return False if a disruption budget does not allow it just now."""
        path = f"{pod_path(namespace, name)}/eviction{'?dryRun=All' if is_dry_run else ''}"
        eviction: Object = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": name},
        }
        eviction["deleteOptions"] = {"preconditions": {"uid": uid}}
        try:
            await self.client.call("POST", path, "pods/eviction", eviction)
        except ApiError as error:
            return error.status == 404
        return True

    async def apply(self, place: str, resource: Object) -> str:
        """Return the object's uid."""
        try:
            kind = await self._discovery.find_once_served(resource["apiVersion"], resource["kind"])
            request = apply_request(kind, resource, "kwokfast-study")
            response = await self._send_until_no_conflict(request, place)
        except ApiError as error:
            if error.is_retryable:
                raise
            raise ConfigError(f"{place}: {error}") from None
        if not self._has_webhooks:
            check_kept(resource, response, place)
        if resource["kind"] == "ResourceQuota":
            await await_enforcement(self.client, self._clock, response)
        return str(response["metadata"]["uid"])

    async def _send_until_no_conflict(self, request: Request, place: str) -> Object:
        """A quota's admission gives up when too many count themselves against it at once."""
        for failures in range(1, _MOST_CONFLICTS):
            try:
                return await patiently(lambda: self._send(request, place))
            except ApiError as error:
                if error.status != 409:
                    raise
            await pause(backoff(failures))
        return await patiently(lambda: self._send(request, place))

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
