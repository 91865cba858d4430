"""Finds the path of any kind of object."""

from typing import NamedTuple

from kwokfast.clock import pause
from kwokfast.kube.client import Client, segment
from kwokfast.kube.errors import ApiError

_CRD_SECONDS = 5.0


class Resource(NamedTuple):
    base: str  # such as /apis/apps/v1
    plural: str
    namespaced: bool

    def path(self, namespace: str = "", name: str = "", subresource: str = "") -> str:
        """Without a namespace, the path of all namespaces' objects."""
        parts = ["namespaces", namespace] if self.namespaced and namespace else []
        parts += filter(None, (self.plural, name, subresource))
        return "/".join([self.base, *map(segment, parts)])


class Discovery:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._found = {
            ("v1", "Node"): Resource("/api/v1", "nodes", False),
            ("v1", "Pod"): Resource("/api/v1", "pods", True),
        }

    async def find_once_served(self, api_version: str, kind: str) -> Resource:
        """A CRD that has just been created takes a moment to be served."""
        deadline = self._client.steady.now() + _CRD_SECONDS
        while self._client.steady.now() < deadline:
            try:
                return await self.find(api_version, kind)
            except ApiError as error:
                if error.is_retryable:
                    raise
            await pause(0.05)
        return await self.find(api_version, kind)

    async def find(self, api_version: str, kind: str) -> Resource:
        """Raise ApiError if the server has no such kind. Only what is found is remembered."""
        if (api_version, kind) not in self._found:
            root = "/apis/" if "/" in api_version else "/api/"
            base = root + "/".join(map(segment, api_version.split("/", 1)))
            try:
                listed = (await self._client.call("GET", base, "discovery")).get("resources", ())
            except ApiError as error:
                if error.is_retryable:
                    raise
                listed = ()
            for each in listed:
                if "/" not in each["name"]:
                    self._found[api_version, each["kind"]] = Resource(
                        base, each["name"], each["namespaced"]
                    )
        if (api_version, kind) not in self._found:
            raise ApiError(
                404, f"it has no kind {kind!r} in {api_version!r}; is its CRD installed?"
            )
        return self._found[api_version, kind]
