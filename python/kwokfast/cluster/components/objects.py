"""Applies a component's objects: most before it starts, and those that need it once it is ready."""

from kwokfast.cluster.components.webhooks import CALLER_PATHS, DEFINITIONS, WebhookRoutes
from kwokfast.errors import ConfigError
from kwokfast.kube.apply import apply_request
from kwokfast.kube.client import METADATA_ONLY, Client, Request, segment
from kwokfast.kube.commands import ensure, for_each
from kwokfast.kube.discovery import Discovery, Resource
from kwokfast.kube.errors import ApiError
from kwokfast.kube.objects.types import Object
from kwokfast.kube.pacing import patiently

Placed = tuple[str, Object]  # with the words that locate it in errors

_CRD = "CustomResourceDefinition"
_MANAGER = "kwokfast-component"


class Applier:
    def __init__(self, client: Client, routes: WebhookRoutes) -> None:
        self._client, self._routes, self._discovery = client, routes, Discovery(client)

    async def before_start(self, objects: list[Placed], services: list[str]) -> list[Placed]:
        """Return those that must wait: what calls the program, and what cannot yet be taken."""
        objects = [each for each in objects if _title(each[1]) not in services]
        objects += [(f"the Service {name}", _loopback_service(name)) for name in services]
        namespaces = {resource["metadata"].get("namespace") for _, resource in objects}
        for name in filter(None, namespaces):
            await ensure(self._client, "/api/v1/namespaces", {"metadata": {"name": name}})
        definitions = [each for each in objects if each[1]["kind"] == _CRD]
        await for_each(definitions, self._define)
        later = [each for each in objects if each[1]["kind"] in CALLER_PATHS]
        for place, resource in objects:
            if resource["kind"] not in (_CRD, *CALLER_PATHS):
                try:
                    await self._apply(resource)
                except ApiError as error:
                    # The component may install its kind, or be the one that converts it.
                    if error.status != 404 and (error.status < 500 or error.is_unfit_for_apply):
                        raise _refused(place, error) from None
                    later.append((place, resource))
        return later

    async def once_ready(self, objects: list[Placed]) -> None:
        for each in objects:
            await self._insist(*each)

    async def _define(self, placed: Placed) -> None:
        await self._insist(*placed)
        spec = placed[1]["spec"]
        for version in (each["name"] for each in spec["versions"] if each["served"]):
            try:
                group_version = f"{spec['group']}/{version}"
                await self._discovery.find_once_served(group_version, spec["names"]["kind"])
            except ApiError as error:
                raise _refused(placed[0], error) from None

    async def _insist(self, place: str, resource: Object) -> None:
        try:
            await self._discovery.find_once_served(resource["apiVersion"], resource["kind"])
            await patiently(lambda: self._apply(resource))
        except ApiError as error:
            raise _refused(place, error) from None

    async def _apply(self, resource: Object) -> None:
        kind = await self._discovery.find(resource["apiVersion"], resource["kind"])
        request = apply_request(kind, self._routes.led(resource), _MANAGER)
        if (response := await self._client.send(request)).status >= 300:
            raise ApiError.from_response(response)
        # A status stands in for a controller that is not run, as for a queue that must be open.
        metadata = resource["metadata"]
        if (
            resource.get("status")
            and metadata.get("name")
            and await self._is_custom(resource, kind)
        ):
            path = kind.path(metadata.get("namespace") or "default", metadata["name"], "status")
            try:
                await self._client.call("PATCH", path, kind.plural, {"status": resource["status"]})
            except ApiError as error:
                if error.status != 404:  # as it is if the kind keeps its status with the rest
                    raise

    async def _is_custom(self, resource: Object, kind: Resource) -> bool:
        """A group's name does not tell, as projects such as the VPA have one under k8s.io."""
        name = f"{kind.plural}.{resource['apiVersion'].rpartition('/')[0]}"
        request = Request("GET", f"{DEFINITIONS}/{segment(name)}", "crds", accept=METADATA_ONLY)
        return (await self._client.send(request)).status == 200


def _title(resource: Object) -> str:
    metadata = resource["metadata"]
    name = f"{metadata.get('namespace') or 'default'}/{metadata.get('name')}"
    return name if resource["kind"] == "Service" else ""


def _loopback_service(title: str) -> Object:
    """Until a new webhook has been led to its port, the server then dials nothing but loopback."""
    namespace, _, name = title.partition("/")
    spec = {"type": "ExternalName", "externalName": "127.0.0.1"}
    metadata = {"name": name, "namespace": namespace}
    return {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec}


def _refused(place: str, error: ApiError) -> ConfigError:
    return ConfigError(f"{place}: the API server answered {error.status}: {error.message}")
