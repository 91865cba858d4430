"""Creates and finds any objects of the run's cluster."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from kwokfast.config.files.documents import read_objects
from kwokfast.kube.discovery import Resource
from kwokfast.kube.errors import ApiError
from kwokfast.kube.objects.types import Object
from kwokfast.testing.api import Api
from kwokfast.testing.handles import Handle, Node, Pod
from kwokfast.testing.waiting import wait_for

T = TypeVar("T")
CRD = "CustomResourceDefinition"
_HANDLES: dict[tuple[str, str], type[Handle]] = {("v1", "Pod"): Pod, ("v1", "Node"): Node}


class ClusterObjects:
    """What fixtures of any scope can do. Objects that name no namespace go into `namespace`."""

    def __init__(self, kubeconfig: Path, namespace: str) -> None:
        self.kubeconfig, self.namespace = kubeconfig, namespace
        self._api = Api(kubeconfig)

    def close(self) -> None:
        self._api.close()

    def create(self, manifest: Object) -> Handle:
        """Create any object. A CRD is served by the time that this returns."""
        __tracebackhide__ = True
        names = manifest["apiVersion"], manifest["kind"]
        resource = self._find(*names)
        namespace = manifest["metadata"].get("namespace", self.namespace)
        made = self._store(resource, namespace, manifest)
        path = resource.path(namespace, made["metadata"]["name"])
        handle = _HANDLES.get(names, Handle)(self._api, path)
        self._on_created(handle, made)
        if made["kind"] == CRD:
            self.wait_for(lambda: all(map(self._api.find, served_collections(made))))
        return handle

    def create_from(self, file: str | os.PathLike[str]) -> list[Handle]:
        __tracebackhide__ = True
        return [self.create(each) for _, each in read_objects(Path(file), whole_objects=True)]

    def get(self, api_version: str, kind: str, name: str) -> Handle:
        """The object need not exist yet."""
        __tracebackhide__ = True
        path = self._find(api_version, kind).path(self.namespace, name)
        return _HANDLES.get((api_version, kind), Handle)(self._api, path)

    def wait_for(self, probe: Callable[[], T], timeout: float = 30.0) -> T:
        """Return the first true result of `probe`. A failed assertion or lookup means "not yet"."""
        __tracebackhide__ = True
        return wait_for(self._api, self.namespace, probe, timeout)

    def _find(self, api_version: str, kind: str) -> Resource:
        __tracebackhide__ = True
        return self._api.run(self._api.discovery.find_once_served(api_version, kind))

    def _store(self, resource: Resource, namespace: str, manifest: Object) -> Object:
        __tracebackhide__ = True
        return self._api.call(
            "POST", f"{resource.path(namespace)}?fieldValidation=Strict", manifest
        )

    def _on_created(self, handle: Handle, made: Object) -> None:
        """Such an object stays until the run ends."""


class SharedObjects(ClusterObjects):
    """Each of xdist's workers runs a session's fixtures, so most find their objects there."""

    def _store(self, resource: Resource, namespace: str, manifest: Object) -> Object:
        __tracebackhide__ = True
        try:
            return super()._store(resource, namespace, manifest)
        except ApiError as error:
            if error.status != 409:
                raise
        return self._api.call("GET", resource.path(namespace, manifest["metadata"]["name"]))


def served_collections(crd: Object) -> list[str]:
    spec = crd["spec"]
    versions = (each["name"] for each in spec["versions"] if each["served"])
    return [f"/apis/{spec['group']}/{version}/{spec['names']['plural']}" for version in versions]
