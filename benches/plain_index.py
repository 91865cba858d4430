"""The index as one would write it in plain Python: orjson, dicts and sets."""

import functools
import hashlib
from collections import defaultdict
from typing import Any

import orjson


@functools.cache
def describe(image: str) -> dict[str, Any]:
    """Return an entry for a fully qualified, tagged image."""
    digest = hashlib.sha256(image.encode()).hexdigest()
    return {
        "names": [f"{image.rpartition(':')[0]}@sha256:{digest}", image],
        "sizeBytes": int(digest[:7], 16),
    }


def image_list(images: set[str]) -> list[dict[str, Any]]:
    return sorted(map(describe, images), key=lambda entry: (-entry["sizeBytes"], entry["names"]))[
        :50
    ]


class PlainIndex:
    def __init__(self) -> None:
        self._disks: defaultdict[str, set[str]] = defaultdict(set)
        self._pods: dict[str, tuple[str, list[str]]] = {}
        self._changed: set[str] = set()
        self._partial = b""

    def set_node(self, name: str) -> None:
        self._disks[name] = set()

    def feed(self, _resource: str, data: bytes) -> None:
        *lines, self._partial = (self._partial + data).split(b"\n")
        for line in lines:
            event = orjson.loads(line)
            uid, spec = event["object"]["metadata"]["uid"], event["object"]["spec"]
            if event["type"] == "DELETED":
                self._pods.pop(uid, None)
                continue
            images = [each["image"] for each in spec.get("initContainers", []) + spec["containers"]]
            self._pods[uid] = (node := spec["nodeName"], images)
            if not self._disks[node].issuperset(images):
                self._disks[node].update(images)
                self._changed.add(node)

    def changed_nodes(self) -> list[str]:
        changed, self._changed = list(self._changed), set()
        return changed

    def images(self, node: str) -> list[dict[str, Any]]:
        return image_list(self._disks[node])
