"""Leads webhooks and APIServices from their Services to the components' ports on loopback."""

import asyncio
import base64
from collections.abc import Iterator, Mapping
from pathlib import Path

import orjson

from kwokfast.kube.client import Client, segment
from kwokfast.kube.errors import ApiError
from kwokfast.kube.informer import ObjectSink
from kwokfast.kube.objects.types import Object
from kwokfast.kube.reflector import Reflector

_ADMISSION = "/apis/admissionregistration.k8s.io/v1"
# The kinds through which the API server calls a component.
CALLER_PATHS = {
    "MutatingWebhookConfiguration": f"{_ADMISSION}/mutatingwebhookconfigurations",
    "ValidatingWebhookConfiguration": f"{_ADMISSION}/validatingwebhookconfigurations",
    "APIService": "/apis/apiregistration.k8s.io/v1/apiservices",
}
DEFINITIONS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
_PATHS = {**CALLER_PATHS, "CustomResourceDefinition": DEFINITIONS}
_RETRY_SECONDS = 1.0


class WebhookRoutes:
    """`services` has the port of each NAMESPACE/NAME."""

    def __init__(self, services: Mapping[str, int], authority: Path) -> None:
        self.services, self._bundle = services, base64.b64encode(authority.read_bytes()).decode()

    def led(self, resource: Object) -> Object:
        """Return the object, or a copy in which its webhooks go to loopback."""
        if resource.get("kind") == "APIService":
            return self._led_api_service(resource)
        if not any(map(self._url, _client_configs(resource))):
            return resource
        copy: Object = orjson.loads(orjson.dumps(resource))
        for config in _client_configs(copy):
            if url := self._url(config):
                config.pop("service", None)
                config |= {"url": url, "caBundle": self._bundle}
        return copy

    async def keep_led(self, client: Client) -> None:
        """Do the same to those that anybody registers later, as a component may itself."""
        async with asyncio.TaskGroup() as group:

            def watch(kind: str, path: str) -> Reflector:
                def on_object(_uid: str, resource: Object | None) -> None:
                    if resource and (led := self.led(resource)) is not resource:
                        group.create_task(_replace(client, path, led))

                return Reflector(
                    client, path, ObjectSink(on_object, lambda _why: None, {"kind": kind})
                )

            for kind, path in _PATHS.items():
                group.create_task(watch(kind, path).run())

    def _led_api_service(self, resource: Object) -> Object:
        """The server would want the Service's name in the certificate, which is for loopback."""
        spec = resource.get("spec") or {}
        service = spec.get("service") or {}
        if not (port := self.services.get(f"{service.get('namespace')}/{service.get('name')}")):
            return resource
        led = spec | {"service": service | {"port": port}, "insecureSkipTLSVerify": True}
        led.pop("caBundle", None)
        return resource if led == spec else resource | {"spec": led}

    def _url(self, config: Object) -> str:
        """Return where a webhook is to go, or nothing if it stays as it is."""
        if isinstance(service := config.get("service"), dict):
            port = self.services.get(f"{service.get('namespace')}/{service.get('name')}")
            return f"https://127.0.0.1:{port}{service.get('path') or ''}" if port else ""
        url = str(config.get("url") or "")
        is_own = url.startswith(("https://127.0.0.1:", "https://localhost:"))
        return url if is_own and not config.get("caBundle") else ""


def _client_configs(resource: Object) -> Iterator[Object]:
    conversion = (resource.get("spec") or {}).get("conversion")
    hooks = (
        [conversion.get("webhook")] if isinstance(conversion, dict) else resource.get("webhooks")
    )
    for each in hooks if isinstance(hooks, list) else ():
        if isinstance(each, dict) and isinstance(config := each.get("clientConfig"), dict):
            yield config


async def _replace(client: Client, path: str, resource: Object) -> None:
    """After a conflict, the newer version's own event has this done again."""
    while True:
        try:
            await client.call(
                "PUT", f"{path}/{segment(resource['metadata']['name'])}", "webhooks", resource
            )
        except ApiError as error:
            if not error.is_outdated:
                error.report("lead a webhook to its component")
            if error.is_retryable:
                await asyncio.sleep(_RETRY_SECONDS)
                continue
        return
