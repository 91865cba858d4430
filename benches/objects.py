"""The nodes and pods of every benchmark. Pods are shaped like a Deployment's, unless light."""

from typing import Any

IMAGES = 200
SIDECAR = "registry.example/mesh/proxy:v1.24.3"


def image_of(pod_number: int, nodes: int) -> str:
    """Pod `n` is on node `n % nodes`, and a node's pods use different images."""
    return (
        f"registry.example/team/app-{(pod_number * 7 + pod_number // nodes * 13) % IMAGES}:v1.2.3"
    )


def images_on(node_number: int, nodes: int, pods: int) -> set[str]:
    own = {image_of(number, nodes) for number in range(node_number, pods, nodes)}
    return own | {SIDECAR} if own else own


def node(name: str) -> dict[str, Any]:
    resources = {"cpu": "32", "memory": "256Gi", "pods": "110"}
    labels = {
        "kubernetes.io/hostname": name,
        "kubernetes.io/os": "linux",
        "kubernetes.io/arch": "amd64",
    }
    addresses = [
        {"type": "InternalIP", "address": "127.0.0.1"},
        {"type": "Hostname", "address": name},
    ]
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": labels, "annotations": {"kwok.x-k8s.io/node": "fake"}},
        "spec": {},
        "status": {"capacity": resources, "allocatable": resources, "addresses": addresses},
    }


def pod(name: str, node_name: str, image: str) -> dict[str, Any]:
    app = {
        "name": "app",
        "image": image,
        "ports": [{"containerPort": 8080}],
        "env": [{"name": "MODE", "value": "production"}],
        "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}},
    }
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": name,
            "namespace": "default",
            "labels": {"app": "web", "tier": "front"},
        },
        "spec": {"nodeName": node_name, "containers": [app, {"name": "proxy", "image": SIDECAR}]},
    }


def light_pod(name: str, node_name: str, image: str) -> dict[str, Any]:
    """A pod of two bare containers. kwok gains more from so small a pod than we do."""
    containers = [{"name": "app", "image": image}, {"name": "proxy", "image": SIDECAR}]
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": "default"},
        "spec": {"nodeName": node_name, "containers": containers},
    }


def stored_pod(name: str, node_name: str, image: str) -> dict[str, Any]:
    """Return the pod with the defaults and managed fields that a server adds, without a status."""
    stored = pod(name, node_name, image)
    mount = {
        "name": "kube-api-access",
        "readOnly": True,
        "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount",
    }
    for container in stored["spec"]["containers"]:
        container |= {
            "terminationMessagePath": "/dev/termination-log",
            "terminationMessagePolicy": "File",
        }
        container |= {"imagePullPolicy": "IfNotPresent", "volumeMounts": [mount]}
    sources = [
        {"serviceAccountToken": {"expirationSeconds": 3607, "path": "token"}},
        {"configMap": {"name": "kube-root-ca.crt"}},
    ]
    stored["spec"] |= {
        "volumes": [
            {"name": "kube-api-access", "projected": {"sources": sources, "defaultMode": 420}}
        ],
        "restartPolicy": "Always",
        "terminationGracePeriodSeconds": 30,
        "dnsPolicy": "ClusterFirst",
        "serviceAccountName": "default",
        "securityContext": {},
        "schedulerName": "default-scheduler",
        "tolerations": [
            {
                "key": f"node.kubernetes.io/{key}",
                "operator": "Exists",
                "effect": "NoExecute",
                "tolerationSeconds": 300,
            }
            for key in ("not-ready", "unreachable")
        ],
        "priority": 0,
        "enableServiceLinks": True,
        "preemptionPolicy": "PreemptLowerPriority",
    }
    managed = {
        "manager": "kube-controller-manager",
        "operation": "Update",
        "fieldsType": "FieldsV1",
        "fieldsV1": _fields(stored),
    }
    stored["metadata"] |= {
        "uid": f"0c5a1f2e-7d3b-4e8f-{name}",
        "resourceVersion": "1",
        "generation": 1,
        "creationTimestamp": "2026-01-01T00:00:00Z",
        "ownerReferences": [
            {
                "apiVersion": "apps/v1",
                "kind": "ReplicaSet",
                "name": "web",
                "uid": "6f1d",
                "controller": True,
            }
        ],
        "managedFields": [managed],
    }
    return stored


def _fields(value: object) -> dict[str, Any]:
    if isinstance(value, dict):
        return {f"f:{key}": _fields(item) for key, item in value.items()}
    if isinstance(value, list):
        return {f'k:{{"name":"{number}"}}': _fields(item) for number, item in enumerate(value)}
    return {}
