"""One test's share of a real cluster: its own nodes, namespace, proxy and controllers."""

import contextlib
import itertools
import json
import os
import secrets
import signal
import socket
import subprocess
import sys
import urllib.error
import urllib.request
import uuid

import kwokfast
from kwokfast.cluster.runtime.binaries import installed_directory
from tests.support.proxy import Proxy
from tests.support.waiting import eventually

LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"
FAKE = {"kwok.x-k8s.io/node": "fake"}


def cli(*arguments, env=None, **options):
    clean = {name: value for name, value in os.environ.items() if "KUBECONFIG" not in name}
    command = [sys.executable, "-m", "kwokfast", *map(str, arguments)]
    return subprocess.run(
        command, capture_output=True, text=True, env=clean | (env or {}), timeout=240, **options
    )


def kubectl_command(world, *arguments, namespaced=True):
    return [
        installed_directory(["kubectl"]) / "kubectl",
        f"--kubeconfig={world.api.kubeconfig}",
        f"--cache-dir={world.folder}",
        *(["-n", world.id] if namespaced else []),
        *arguments,
    ]


def kubectl(world, *arguments, namespaced=True, fails=False):
    """Return what it prints, or with `fails` its error."""
    command = kubectl_command(world, *arguments, namespaced=namespaced)
    result = subprocess.run(command, capture_output=True, text=True, timeout=90)
    assert bool(result.returncode) == fails, result
    return result.stderr if fails else result.stdout


def free_port():
    """Below the range of outgoing connections, any of which could otherwise take it first."""
    while True:
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", 20_000 + secrets.randbelow(10_000)))
            return probe.getsockname()[1]


def fetch(url):
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            url, timeout=10
        ) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()
    except OSError:
        return 0, ""


def entry(size, *names):
    return {"names": list(names), "sizeBytes": size}


def tags(images):
    return [name for image in images for name in image["names"] if "@" not in name]


def condition(resource, kind):
    return {each["type"]: each for each in resource["status"].get("conditions", ())}[kind]


def logged(controller, text):
    return [record for record in controller.logs() if text in record["msg"]]


def complaints(controller, but=None, *, short_leases=False):
    """Warnings and errors. With `short_leases`, a busy machine may have a lease's write time out."""

    def is_excused(record):
        timed_out = "lease" in record.get("doing", "") and "no answer" in record.get("cause", "")
        return (but and but in record["msg"]) or (short_leases and timed_out)

    return [it for it in controller.logs() if it["level"] != "info" and not is_excused(it)]


def kill(controller):
    os.kill(controller.pid, signal.SIGKILL)
    controller.__exit__()


class World:
    """Nodes are given short names, such as "a", and get the test's id in front."""

    def __init__(self, api, folder):
        self.api, self.folder = api, folder
        self.id = f"t{uuid.uuid4().hex[:8]}"
        self.pods = f"/api/v1/namespaces/{self.id}/pods"
        self.cleanup = contextlib.ExitStack()
        self.proxy = Proxy(api)
        self.cleanup.callback(self.proxy.close)
        self._numbers = itertools.count()
        api.create("/api/v1/namespaces", {"metadata": {"name": self.id}})
        with contextlib.suppress(Exception):  # the controller-manager may get there first
            api.create(
                f"/api/v1/namespaces/{self.id}/serviceaccounts", {"metadata": {"name": "default"}}
            )

    def close(self):
        self.cleanup.close()
        for kind in (
            "apps/v1/deployments",
            "apps/v1/replicasets",
            "apps/v1/daemonsets",
            "apps/v1/statefulsets",
            "batch/v1/jobs",
        ):
            group, _, plural = kind.rpartition("/")
            self.api.delete(f"/apis/{group}/namespaces/{self.id}/{plural}")
        self.api.delete(self.pods, gracePeriodSeconds=0)
        self.api.delete("/api/v1/nodes")
        for pod in self.api.items(self.pods):
            if pod["metadata"].get("finalizers"):
                with contextlib.suppress(Exception):
                    self.api.merge(
                        f"{self.pods}/{pod['metadata']['name']}", {"metadata": {"finalizers": None}}
                    )

    def write(self, name, *documents):
        path = self.folder / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(
            "\n---\n".join(
                each if isinstance(each, str) else json.dumps(each) for each in documents
            )
        )
        return path

    def catalog(self, *images, **more):
        catalog = {
            "apiVersion": "kwokfast.io/v1alpha1",
            "kind": "ImageCatalog",
            "images": images,
            **more,
        }
        return f"--image-catalog={self.write(f'catalog-{next(self._numbers)}.json', catalog)}"

    def kubeconfig(self, cluster=None, user=None):
        config = {
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "clusters": [{"name": "test", "cluster": cluster or {"server": self.proxy.url}}],
            "users": [{"name": "test", "user": user or {}}],
        }
        return self.write(f"kubeconfig-{next(self._numbers)}", config)

    def start(self, *flags, kubeconfig=None, wait=True):
        """Start a controller that talks through the proxy."""
        flags = ("--node-status-update-frequency=50ms", *flags)
        controller = kwokfast.Controller(kubeconfig or self.kubeconfig(), *flags, wait=wait)
        # pytest shows this if the test fails.
        self.cleanup.callback(lambda: print(*controller.logs(), sep="\n"))
        return self.cleanup.enter_context(controller)

    @contextlib.contextmanager
    def running(self, *flags):
        controller = self.start(*flags)
        yield controller
        controller.__exit__()

    def name(self, node):
        return f"{self.id}-{node}"

    def node_path(self, node):
        return f"/api/v1/nodes/{self.name(node)}"

    def add_node(self, node="a", images=(), annotations=FAKE, labels=None, spec=None, **status):
        metadata = {"name": self.name(node), "annotations": annotations, "labels": labels or {}}
        status = {
            "images": images,
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
        } | status
        return self.api.create(
            "/api/v1/nodes", {"metadata": metadata, "spec": spec or {}, "status": status}
        )

    def node(self, node="a"):
        return self.api.get(self.node_path(node))

    def images(self, node="a"):
        return self.node(node)["status"].get("images", [])

    def set_images(self, images, node="a"):
        self.api.merge(f"{self.node_path(node)}/status", {"status": {"images": images}})

    def annotate(self, annotations, node="a"):
        self.api.merge(self.node_path(node), {"metadata": {"annotations": annotations}})

    def await_tags(self, *expected, node="a"):
        def listed():
            assert sorted(tags(self.images(node))) == sorted(expected)
            return True

        eventually(listed)
        return self.images(node)

    def await_ready(self, *nodes):
        for node in nodes or "a":
            eventually(lambda node=node: condition(self.node(node), "Ready")["status"] == "True")

    def lease(self, node="a"):
        return self.api.find(f"{LEASES}/{self.name(node)}")

    def add_pod(self, *images, name=None, node="a", metadata=None, **spec):
        name = name or f"pod-{next(self._numbers)}"
        containers = [
            {"name": f"c{n}", "image": image} for n, image in enumerate(images or ["r.io/app:1"])
        ]
        spec = {"nodeName": self.name(node), "containers": containers} | spec
        self.api.create(self.pods, {"metadata": {"name": name} | (metadata or {}), "spec": spec})
        return name

    def pod(self, name):
        return self.api.find(f"{self.pods}/{name}")

    def await_pod(self, name, test):
        return eventually(lambda: (pod := self.pod(name)) and test(pod["status"]) and pod)

    def await_phase(self, name, phase="Running"):
        return self.await_pod(name, lambda status: status["phase"] == phase)

    def remove_pod(self, name):
        self.api.delete(f"{self.pods}/{name}", gracePeriodSeconds=0)

    def events(self, reason, namespace=None):
        events = self.api.items(f"/api/v1/namespaces/{namespace or self.id}/events")
        return [event for event in events if event["reason"] == reason]

    def barrier(self, **node):
        """Return once the controller has acted on all that came before, in both streams."""
        name = f"barrier-{next(self._numbers)}"
        self.add_node(name, **node)
        self.add_pod("r.io/barrier:1", name=name, node=name)
        self.await_tags("r.io/barrier:1", node=name)

    def token(self, account, *rules):
        """Return a token of a new service account that may do just this."""
        accounts = f"/api/v1/namespaces/{self.id}/serviceaccounts"
        rbac, name = "/apis/rbac.authorization.k8s.io/v1", f"{self.id}-{account}"
        self.api.create(accounts, {"metadata": {"name": account}})
        self.api.create(f"{rbac}/clusterroles", {"metadata": {"name": name}, "rules": rules})
        binding = {
            "metadata": {"name": name},
            "roleRef": {"kind": "ClusterRole", "name": name},
            "subjects": [{"kind": "ServiceAccount", "name": account, "namespace": self.id}],
        }
        self.api.create(f"{rbac}/clusterrolebindings", binding)
        return self.api.create(f"{accounts}/{account}/token", {"spec": {}})["status"]["token"]
