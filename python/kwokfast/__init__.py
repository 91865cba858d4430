"""A fast fake kubelet that keeps each node's `status.images` true to its pods.

The names in `__all__` are the whole public API. Every submodule is private.
"""

import importlib
from typing import TYPE_CHECKING, Any

from kwokfast._core import VERSION as __version__

if TYPE_CHECKING:
    from kwokfast.cluster.cluster import Cluster
    from kwokfast.cluster.controller_process import Controller
    from kwokfast.errors import ConfigError, StartupError
    from kwokfast.image_index import ImageIndex
    from kwokfast.kube.errors import ApiError
    from kwokfast.study.runner import run_study

__all__ = [
    "ApiError",
    "Cluster",
    "ConfigError",
    "Controller",
    "ImageIndex",
    "StartupError",
    "__version__",
    "run_study",
]

# Loaded on first use, so that the controller and `--help` do not pay for them.
_HOMES = {
    "ApiError": "kube.errors",
    "Cluster": "cluster.cluster",
    "ConfigError": "errors",
    "Controller": "cluster.controller_process",
    "ImageIndex": "image_index",
    "StartupError": "errors",
    "run_study": "study.runner",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'kwokfast' has no attribute {name!r}")
    return getattr(importlib.import_module(f"kwokfast.{_HOMES[name]}"), name)
