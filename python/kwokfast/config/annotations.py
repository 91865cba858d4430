"""The names that kwokfast and its users put on objects, and the warning for a misspelt one."""

import functools
from collections.abc import Iterator, Mapping

from kwokfast.config.files.schema import suggestion

_PREFIX = "kwokfast.io/"

RUN_TIME, EXIT_CODE = f"{_PREFIX}run-time", f"{_PREFIX}exit-code"
CONTAINERS = f"{_PREFIX}containers"
STATE, PRESSURE = f"{_PREFIX}state", f"{_PREFIX}pressure"
STAGED = f"{_PREFIX}staged"
# What a restart must not lose: how long a pod's downloads took, a node's cache of them, and how far
# a new node has come.
DOWNLOADED, CACHED_DOWNLOADS = f"{_PREFIX}downloaded", f"{_PREFIX}cached-downloads"
STARTUP = f"{_PREFIX}startup"
EXPLAIN = f"{_PREFIX}explain"  # a question from `kwokfast explain`, and then the answer

# A capacity that is only there for pods to request. The image disk keeps its default size.
NOMINAL_STORAGE = "kwokfast.io/nominal-storage"
DOWN, SHUTDOWN = "down", "shutdown"  # the values of STATE
PRESSURE_KINDS = ("memory", "disk", "pid")
CLUSTER_DNS, CLUSTER_DOMAIN = "kwokfast.io/cluster-dns", "kwokfast.io/cluster-domain"
# metrics-server's way to tell apart nodes that share a listener.
METRICS_PATH = "metrics.k8s.io/resource-metrics-path"
VOLUME_DRIVER = "volumes.kwokfast.io"

# What users write, and then what we note on objects ourselves.
_KNOWN = {
    "pod": (
        ("run-time", "exit-code", "containers"),
        ("static-pod-file", "static-pod-name", "downloaded", "explain"),
    ),
    "node": (
        ("state", "pressure"),
        (
            *("nominal-storage", "cluster-dns", "cluster-domain", "served-at"),
            *("extended-resources", "cached-downloads", "startup"),
        ),
    ),
}


def misspelt(kind: str, annotations: Mapping[str, str]) -> Iterator[str]:
    for key in annotations:
        if key.startswith(_PREFIX) and key != STAGED and (problem := _problem(kind, key[:100])):
            yield problem


@functools.lru_cache(maxsize=256)
def _problem(kind: str, key: str) -> str:
    name, (of_users, own) = key.removeprefix(_PREFIX), _KNOWN[kind]
    if name in of_users or name in own:
        return ""
    if name in _KNOWN[other := "pod" if kind == "node" else "node"][0]:
        return f"{key}: it belongs on a {other}"
    hint = suggestion(name, of_users)
    for each in of_users:
        hint = hint.replace(each, _PREFIX + each)
    return f"{key}: unknown annotation; {hint}"
