"""Tells whether a kubeconfig leads to a cluster that kwokfast has started."""

import contextlib
import os

from kwokfast.cluster.names import API_SERVER
from kwokfast.cluster.store.directory import ClusterDirectory, named_directories
from kwokfast.errors import ConfigError
from kwokfast.kube.auth.kubeconfig import find_target
from kwokfast.kube.endpoint import Endpoint


def local_cluster_at(server: Endpoint, kubeconfig: str, context: str) -> ClusterDirectory | None:
    """Look beside the kubeconfig, and among the named clusters, in case that is a copy."""
    if server.host != "127.0.0.1":
        return None
    target = find_target(kubeconfig, context, os.environ)
    beside = [ClusterDirectory(file.resolve().parent) for file in (target.files if target else ())]
    for directory in (*beside, *named_directories()):
        with contextlib.suppress(ConfigError, OSError):
            is_up = directory.control.exists() and directory.running()
            if is_up and directory.state.ports.get(API_SERVER) == server.port:
                return directory
    return None
