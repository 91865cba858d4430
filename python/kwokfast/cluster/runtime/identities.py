"""Who each program is to the API server, which decides its priority level. They are kubeadm's."""

from pathlib import Path

from kwokfast.cluster.names import CONTROLLER_MANAGER, KUBELET, SCHEDULER
from kwokfast.cluster.store.directory import ClusterDirectory
from kwokfast.kube.objects.types import Object

_RBAC = "rbac.authorization.k8s.io"
_USERS_AND_GROUPS = {
    SCHEDULER: ("system:kube-scheduler", ""),
    CONTROLLER_MANAGER: ("system:kube-controller-manager", ""),
    KUBELET: ("kwokfast", "system:nodes"),
}
# A kubelet's own rights end at its node. Ours has all nodes, and a Stage may write anything.
KUBELET_BINDING: Object = {
    "apiVersion": f"{_RBAC}/v1",
    "kind": "ClusterRoleBinding",
    "metadata": {"name": "kwokfast:local-kubelet"},
    "roleRef": {"apiGroup": _RBAC, "kind": "ClusterRole", "name": "cluster-admin"},
    "subjects": [{"apiGroup": _RBAC, "kind": "User", "name": _USERS_AND_GROUPS[KUBELET][0]}],
}


def write_own_kubeconfig(program: str, directory: ClusterDirectory, server: str) -> Path:
    from kwokfast.cluster.store.pki import issue_client

    file, (user, group) = directory.run / f"{program}.kubeconfig", _USERS_AND_GROUPS[program]
    directory.write_kubeconfig_of(user, file, server, *issue_client(directory.pki, user, group))
    return file
