"""One test's share of the cluster."""

import contextlib
import datetime
import itertools
import secrets
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlencode

from kwokfast.cluster import control
from kwokfast.cluster.populate.options import resources_of
from kwokfast.cluster.populate.templates import DEFAULT_IMAGE, GROUP_LABEL, node_template
from kwokfast.cluster.store.directory import ClusterDirectory
from kwokfast.config.files.documents import read_documents, to_yaml
from kwokfast.kube.commands import ensure
from kwokfast.kube.discovery import Resource
from kwokfast.kube.objects.accessors import conditions_by_type
from kwokfast.kube.objects.types import Object
from kwokfast.testing.api import absent_is_fine
from kwokfast.testing.handles import Handle, Node, Pod
from kwokfast.testing.objects import CRD, ClusterObjects, served_collections

# Kubernetes evicts nothing once all nodes are down, which would depend on the other tests.
_ALWAYS_EVICTED = {"node.kubernetes.io/exclude-disruption": ""}
_NODES = "/api/v1/nodes"


class Sandbox(ClusterObjects):
    """`kubeconfig` has this test's `namespace` as its default, for the program under test."""

    def __init__(self, cluster_kubeconfig: Path, folder: Path) -> None:
        namespace, kubeconfig = f"test-{secrets.token_hex(4)}", folder / "kubeconfig"
        (config,) = read_documents(cluster_kubeconfig)
        config["contexts"][0]["context"]["namespace"] = namespace
        kubeconfig.touch(mode=0o600)
        kubeconfig.write_text(to_yaml(config))
        super().__init__(kubeconfig, namespace)
        self.nodes: list[Node] = []
        self._home, self._numbers = f"/api/v1/namespaces/{namespace}", itertools.count()
        self._at_exit = contextlib.ExitStack()
        self._supervisor = ClusterDirectory(cluster_kubeconfig.parent).control

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            stack.callback(self.close)
            own_nodes = {"scheduler.alpha.kubernetes.io/node-selector": self._selector}
            metadata = {"name": self.namespace, "annotations": own_nodes}
            self._api.call("POST", "/api/v1/namespaces", {"metadata": metadata})
            stack.callback(self._clean_up)
            account = {"metadata": {"name": "default"}}
            self._api.run(ensure(self._api.client, f"{self._home}/serviceaccounts", account))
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
        template, made = node_template({}, {**_ALWAYS_EVICTED, **(labels or {})}, resources), []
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

    def advance(self, duration: str | float | datetime.timedelta) -> datetime.datetime:
        """Have so much time, such as "10m", pass for every program. Return the cluster's date."""
        __tracebackhide__ = True
        return control.advance(self._supervisor, duration)

    def pods(self, selector: str = "") -> list[Pod]:
        """Return the namespace's pods whose labels match, by name."""
        listed = self._api.call(
            "GET", f"{self._home}/pods?{urlencode({'labelSelector': selector})}"
        )
        found = {f"{self._home}/pods/{each['metadata']['name']}": each for each in listed["items"]}
        self._api.seen |= found
        return [Pod(self._api, path) for path in found]

    @property
    def _selector(self) -> str:
        return f"{GROUP_LABEL}={self.namespace}"

    def _on_created(self, handle: Handle, made: Object) -> None:
        is_own = made["metadata"].get("namespace") == self.namespace
        # A custom object must go too, or a later test that lists all namespaces would see it.
        if not is_own or "." in made["apiVersion"]:
            self._at_exit.callback(self._remove, handle, made)

    def _remove(self, handle: Handle, made: Object) -> None:
        """Return once its name is free. Whoever would have removed its finalizers has stopped."""
        handle.delete(grace=0)

        def is_gone() -> bool:
            for collection in served_collections(made)[:1] if made["kind"] == CRD else ():
                for each in (self._api.find(collection) or {}).get("items", ()):
                    self._release(_path_in(collection, each["metadata"]))
            # The API server's own finalizer on a CRD is what removes the CRD's objects.
            if made["kind"] != CRD:
                self._release(handle.path)
            return not handle.exists

        self.wait_for(is_gone, timeout=60)

    def _release(self, path: str) -> None:
        with absent_is_fine():
            self._api.call("PATCH", path, {"metadata": {"finalizers": None}})

    def _clean_up(self) -> None:
        """Nothing here waits. The namespace controller finishes in its own time."""
        with absent_is_fine():
            self._api.call("DELETE", self._home)
        self._api.call("DELETE", f"{self._home}/pods?gracePeriodSeconds=0")
        self._api.call("DELETE", f"{_NODES}?{urlencode({'labelSelector': self._selector})}")


def _path_in(collection: str, metadata: Object) -> str:
    base, _, plural = collection.rpartition("/")
    return Resource(base, plural, True).path(metadata.get("namespace", ""), metadata["name"])


def _container(given: str | Object) -> Object:
    return {"name": "app", "image": DEFAULT_IMAGE} | (
        {"name": given} if isinstance(given, str) else given
    )


def _is_open(node: Object) -> bool:
    is_ready = conditions_by_type(node["status"]).get("Ready", {}).get("status") == "True"
    return is_ready and not node["spec"].get("taints")
