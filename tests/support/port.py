"""A kubelet's port that knows its callers, and the programs that talk to one."""

import contextlib
import http.client
import json
import os
import select
import ssl
import subprocess
from pathlib import Path
from urllib.parse import urlencode

from kwokfast.cluster.runtime.binaries import installed_directory
from tests.support.waiting import eventually
from tests.support.world import fetch, free_port, kubectl, kubectl_command

KWOK = "/apis/kwok.x-k8s.io/v1alpha1"
EXAMPLES = Path(__file__).parents[2] / "examples"


def document(kind, name="all", namespace=None, **spec):
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    return {
        "apiVersion": "kwok.x-k8s.io/v1alpha1",
        "kind": kind,
        "metadata": metadata,
        "spec": spec,
    }


def tls(certificate=None):
    """`certificate` is the path of a pair, less its .crt and .key."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if certificate:
        context.load_cert_chain(f"{certificate}.crt", f"{certificate}.key")
    return context


def install_crds(world):
    kubectl(world, "apply", "-f", EXAMPLES / "kwok-crds.yaml")
    world.cleanup.callback(kubectl, world, "delete", "-f", EXAMPLES / "kwok-crds.yaml")
    kubectl(world, "wait", "--for=condition=established", "-f", EXAMPLES / "kwok-crds.yaml")


class GuardedPort:
    """It serves the node "a", on which the pod "p" runs."""

    def __init__(self, world, *flags, documents=()):
        self.world, self.number, self.admin = world, free_port(), world.api.pki / "admin"
        config = [f"--config={world.write('port.yaml', *documents)}"] if documents else []
        world.add_node()
        world.add_pod(name="p")
        known = f"--client-ca-file={world.api.pki / 'ca.crt'}"
        self.controller = world.start(f"--node-port={self.number}", known, *config, *flags)
        world.await_phase("p")
        world.await_ready()

    def get(
        self, path, certificate=None, token=None, source="127.0.0.1", is_plain=False, headers=()
    ):
        where = {"host": "127.0.0.1", "port": self.number, "source_address": (source, 0)}
        connection = http.client.HTTPSConnection(**where, context=tls(certificate))
        if is_plain:
            connection = http.client.HTTPConnection(**where)
        with contextlib.closing(connection):
            bearer = {"Authorization": f"Bearer {token}"} if token else {}
            connection.request("GET", path, headers=bearer | dict(headers))
            response = connection.getresponse()
            return response.status, response.read().decode()


class Running:
    """A kubectl that goes on until it ends or the test does."""

    def __init__(self, world, *arguments, **options):
        options = {"stdin": subprocess.DEVNULL, "stderr": subprocess.STDOUT} | options
        command = kubectl_command(world, *arguments)
        self.process = world.cleanup.enter_context(
            subprocess.Popen(command, stdout=subprocess.PIPE, **options)
        )
        world.cleanup.callback(self.process.kill)
        self._seen = b""

    def output(self):
        out = self.process.stdout
        while select.select([out], [], [], 0)[0] and (more := os.read(out.fileno(), 1 << 16)):
            self._seen += more
        return self._seen.decode()

    def await_text(self, text):
        def seen():
            assert text in self.output()
            return self.output()

        return eventually(seen)


def forward(world, pod, port):
    """Return the running kubectl, and its local port."""
    running = Running(world, "port-forward", "--address=127.0.0.1", pod, f":{port}")
    return running, int(running.await_text(" -> ").split(" -> ")[0].rpartition(":")[2])


class Prometheus:
    """The real one, from conda-forge."""

    def __init__(self, world, *jobs):
        binary = installed_directory(["prometheus"], "prometheus", ["prometheus"]) / "prometheus"
        self.address = f"127.0.0.1:{free_port()}"
        config = {"global": {"scrape_interval": "1s"}, "scrape_configs": jobs}
        command = [
            binary,
            f"--config.file={world.write('prometheus.yaml', config)}",
            f"--storage.tsdb.path={world.folder / 'series'}",
            f"--web.listen-address={self.address}",
        ]
        process = world.cleanup.enter_context(subprocess.Popen(command))
        world.cleanup.callback(process.kill)

    def await_values(self, expression, by, expected):
        """`expected` has each value by its label `by`."""

        def are_there():
            found = self._get(f"query?{urlencode({'query': expression})}")["result"]
            values = {each["metric"].get(by): float(each["value"][1]) for each in found}
            targets = self._get("targets")["activeTargets"]
            assert values == expected, [(it["scrapeUrl"], it["lastError"]) for it in targets]
            return True

        eventually(are_there)

    def _get(self, path):
        status, text = fetch(f"http://{self.address}/api/v1/{path}")
        assert status == 200, text
        return json.loads(text)["data"]
