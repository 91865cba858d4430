"""On a local cluster, a node that somebody else creates takes no pod while it boots."""

import os
import re
import signal

import pytest

import kwokfast
from tests.support.api import Api
from tests.support.studies import HEAD, write
from tests.support.waiting import eventually
from tests.support.world import condition

NODES, PODS = "/api/v1/nodes", "/api/v1/namespaces/default/pods"
COPIED = {"type": "Ready", "status": "True", "lastHeartbeatTime": "2020-01-01T00:00:00Z"}


@pytest.mark.parametrize("version", [None, pytest.param("1.29", marks=pytest.mark.slow)])
def test_pods_wait_unbound_however_late_the_kubelets_first_write_is(tmp_path, version):
    groups = [{"nodeSelector": "pool=slow", "boot": "10m"}]
    catalog = write(tmp_path, "c.yaml", HEAD | {"kind": "ImageCatalog", "nodeGroups": groups})
    flags = {"kwokfast": [f"--image-catalog={catalog}"]}
    with kwokfast.Cluster(kubelet=True, flags=flags, kubernetes_version=version) as cluster:
        api, log = Api(cluster.kubeconfig), cluster.kubeconfig.with_name("logs")
        os.kill(kubelet := cluster.pids["kwokfast"], signal.SIGSTOP)
        made = {"bare": ("slow", []), "copy": ("slow", [COPIED]), "quick": ("other", [])}
        for name, (pool, conditions) in made.items():
            status = {"capacity": {"cpu": "1", "pods": "10"}, "conditions": conditions}
            metadata = {"name": name, "labels": {"pool": pool}}
            api.create(NODES, {"metadata": metadata, "status": status})
            spec = {"nodeSelector": {"pool": pool}, "containers": [{"name": "c", "image": "a"}]}
            api.create(PODS, {"metadata": {"name": name}, "spec": spec})
        refusals = log / "kube-controller-manager.log"
        eventually(lambda: set(re.findall(r'nodes \W+(\w+)\W+ is forbidden', refusals.read_text())) == set(made))  # fmt: skip
        os.kill(kubelet, signal.SIGCONT)
        eventually(lambda: api.get(f"{PODS}/quick")["status"]["phase"] == "Running")
        for name in ("bare", "copy"):
            eventually(lambda it=name: condition(api.get(f"{NODES}/{it}"), "Ready")["status"] == "False")  # fmt: skip
            assert "nodeName" not in api.get(f"{PODS}/{name}")["spec"]
