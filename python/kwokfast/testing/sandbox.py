"""One test's share of the cluster."""

import contextlib
import itertools
import os
import secrets
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self, TypeVar
from urllib.parse import urlencode

from kwokfast.config.files import read_documents, read_objects, to_yaml
from kwokfast.kube.commands import ensure
from kwokfast.kube.types import Object
from kwokfast.populate.options import resources_of
from kwokfast.populate.templates import DEFAULT_IMAGE, GROUP_LABEL, node_template
from kwokfast.rules.objects import conditions_by_type
from kwokfast.testing.api import Api, absent_is_fine
from kwokfast.testing.handles import Handle, Node, Pod
from kwokfast.testing.waiting import wait_for

T = TypeVar("T")

_NODES = "/api/v1/nodes"
_HANDLES: dict[tuple[str, str], type[Handle]] = {("v1", "Pod"): Pod, ("v1", "Node"): Node}


class Sandbox:
    """`kubeconfig` has this test's `namespace` as its default, for the program under test."""

    def __init__(self, cluster_kubeconfig: Path, folder: Path) -> None:
        self.namespace = f"test-{secrets.token_hex(4)}"
        self.kubeconfig = folder / "kubeconfig"
        self.nodes: list[Node] = []
        (config,) = read_documents(cluster_kubeconfig)
        config["contexts"][0]["context"]["namespace"] = self.namespace
        self.kubeconfig.touch(mode=0o600)
        self.kubeconfig.write_text(to_yaml(config))
        self._home, self._numbers = f"/api/v1/namespaces/{self.namespace}", itertools.count()
        self._at_exit = contextlib.ExitStack()

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            self._api = api = stack.enter_context(contextlib.closing(Api(self.kubeconfig)))
            own_nodes = {"scheduler.alpha.kubernetes.io/node-selector": self._selector}
            metadata = {"name": self.namespace, "annotations": own_nodes}
            api.call("POST", "/api/v1/namespaces", {"metadata": metadata})
            stack.callback(self._clean_up)
            account = {"metadata": {"name": "default"}}
            api.run(ensure(api.client, f"{self._home}/serviceaccounts", account))
            self._at_exit = stack.pop_all()
        return self

    def __exit__(self, *_exception: object) -> None:
        self._at_exit.close()

    @property
    def node(self) -> Node:
        return self.nodes[0]

    def add_nodes(
        self,
        count: int = 1,
        *,
        labels: Mapping[str, str] | None = None,
        cpu: str | float | None = None,
        memory: str | None = None,
        ephemeral_storage: str | None = None,
        gpus: int | None = None,
        max_pods: int | None = None,
    ) -> list[Node]:
        """Return them once they are Ready and open to pods."""
        __tracebackhide__ = True
        sizes = {"cpu": cpu, "memory": memory, "ephemeral_storage": ephemeral_storage}
        resources = resources_of(sizes | {"gpus": gpus, "max_pods": max_pods})
        template, made = node_template({}, labels or {}, resources), []
        for index in range(len(self.nodes), len(self.nodes) + count):
            self._api.call("POST", _NODES, template.render(self.namespace, index))
            made.append(Node(self._api, f"{_NODES}/{self.namespace}-{index}"))
        self.nodes += made
        for node in made:
            self.wait_for(lambda node=node: _is_open(node.read()))  # type: ignore[misc]
        return made

    def add_pod(
        self,
        *containers: str | Object,
        sidecars: Sequence[str | Object] = (),
        name: str | None = None,
        wait: bool = True,
        **spec: Any,
    ) -> Pod:
        """A container is a name or a spec. Unless `wait` is false, the pod is Ready on return."""
        __tracebackhide__ = True
        fields = {"containers": list(map(_container, containers or ["app"]))} | spec
        helpers = [_container(each) | {"restartPolicy": "Always"} for each in sidecars]
        fields["initContainers"] = helpers + fields.get("initContainers", [])
        metadata = {"name": name or f"pod-{next(self._numbers)}"}
        pod = self.create({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": fields})
        assert isinstance(pod, Pod)
        if wait:
            self.wait_for(lambda: pod.ready)
        return pod

    def create(self, manifest: Object) -> Handle:
        """Create any object. One that is not in this namespace is also deleted after the test."""
        __tracebackhide__ = True
        api, names = self._api, (manifest["apiVersion"], manifest["kind"])
        kind = api.run(api.discovery.find(*names))
        namespace = manifest["metadata"].get("namespace", self.namespace)
        made = api.call("POST", f"{kind.path(namespace)}?fieldValidation=Strict", manifest)
        handle = _HANDLES.get(names, Handle)(api, kind.path(namespace, made["metadata"]["name"]))
        if not kind.namespaced or namespace != self.namespace:
            self._at_exit.callback(handle.delete)
        return handle

    def create_from(self, file: str | os.PathLike[str]) -> list[Handle]:
        __tracebackhide__ = True
        return [
            self.create(manifest) for _, manifest in read_objects(Path(file), whole_objects=True)
        ]

    def get(self, api_version: str, kind: str, name: str) -> Handle:
        """The object need not exist yet."""
        resource = self._api.run(self._api.discovery.find(api_version, kind))
        path = resource.path(self.namespace, name)
        return _HANDLES.get((api_version, kind), Handle)(self._api, path)

    def pods(self, selector: str = "") -> list[Pod]:
        """Return the namespace's pods whose labels match, by name."""
        listed = self._api.call(
            "GET", f"{self._home}/pods?{urlencode({'labelSelector': selector})}"
        )
        found = {f"{self._home}/pods/{each['metadata']['name']}": each for each in listed["items"]}
        self._api.seen |= found
        return [Pod(self._api, path) for path in found]

    def wait_for(self, probe: Callable[[], T], timeout: float = 30.0) -> T:
        """Return the first true result of `probe`. A failed assertion or lookup means "not yet"."""
        __tracebackhide__ = True
        return wait_for(self._api, self.namespace, probe, timeout)

    @property
    def _selector(self) -> str:
        return f"{GROUP_LABEL}={self.namespace}"

    def _clean_up(self) -> None:
        """Nothing here waits. The namespace controller finishes in its own time."""
        with absent_is_fine():
            self._api.call("DELETE", self._home)
        self._api.call("DELETE", f"{self._home}/pods?gracePeriodSeconds=0")
        self._api.call("DELETE", f"{_NODES}?{urlencode({'labelSelector': self._selector})}")


def _container(given: str | Object) -> Object:
    return {"name": "app", "image": DEFAULT_IMAGE} | (
        {"name": given} if isinstance(given, str) else given
    )


def _is_open(node: Object) -> bool:
    is_ready = conditions_by_type(node["status"]).get("Ready", {}).get("status") == "True"
    return is_ready and not node["spec"].get("taints")
