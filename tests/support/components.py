"""Components that need nothing from outside: our small operator, and a second kube-scheduler."""

import sys
from pathlib import Path

from tests.support.studies import write

_SCRIPT = Path(__file__).with_name("small_operator.py")


def operator(*roles, **fields):
    options = ["--port=$(PORT_hook)", "--certificates=$(CERT_DIR)"]
    command = [sys.executable, "-I", str(_SCRIPT), *options, *roles]
    ready = "https://127.0.0.1:$(PORT_hook)/healthz"
    return {"name": "operator", "command": command, "ready": ready, "timers": "none"} | fields


def webhook(name="teams"):
    """It names the Service ops/hook."""
    hook = {
        "name": "teams.example.com",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "clientConfig": {"service": {"namespace": "ops", "name": "hook", "path": "/mutate"}},
        "objectSelector": {"matchExpressions": [{"key": "team", "operator": "Exists"}]},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}],
    }  # fmt: skip
    kind = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": "MutatingWebhookConfiguration"}
    return kind | {"metadata": {"name": name}, "webhooks": [hook]}


def second_scheduler(folder):
    """It packs pods tightly, where the cluster's own spreads them."""
    packing = {"type": "MostAllocated", "resources": [{"name": "nvidia.com/gpu", "weight": 1}]}
    profile = {
        "schedulerName": "second",
        "plugins": {"score": {"disabled": [{"name": "*"}], "enabled": [{"name": "NodeResourcesFit"}]}},
        "pluginConfig": [{"name": "NodeResourcesFit", "args": {"scoringStrategy": packing}}],
    }  # fmt: skip
    config = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "leaderElection": {"leaderElect": False},
        "clientConnection": {"kubeconfig": "$(KUBECONFIG)"},
        "profiles": [profile],
    }
    serving = ["--bind-address=127.0.0.1", "--secure-port=$(PORT_hook)"]
    serving += ["--tls-cert-file=$(CERT_DIR)/tls.crt", "--tls-private-key-file=$(CERT_DIR)/tls.key"]
    return {
        "name": "second",
        "files": [str(write(folder, "second.yaml", config))],
        "command": ["kube-scheduler", "--config=$(DIR)/second.yaml", *serving],
        "ready": "https://127.0.0.1:$(PORT_hook)/readyz",
    }


def farm_kinds():
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    version = {"name": "v1", "served": True, "storage": True, "schema": schema}
    return [
        {
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": f"{kind.lower()}s.farm.example"},
            "spec": {
                "group": "farm.example",
                "scope": "Namespaced",
                "names": {"kind": kind, "plural": f"{kind.lower()}s"},
                "versions": [version | {"subresources": {"status": {}}}],
            },
        }
        for kind in ("Farm", "Barn")
    ]
