"""The image index without a cluster."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal

import orjson

from kwokfast._core import Store
from kwokfast.config.index import IndexOptions
from kwokfast.config.kinds.catalog import read_catalogs
from kwokfast.config.selectors import Selection
from kwokfast.config.settings import Settings


class ImageIndex:
    """Computes each node's `status.images` from its pods, exactly as the controller does.

    The arguments mean what `--image-catalog`, `--image-names` and `--node-status-max-images` do.
    An index is for one thread at a time.
    """

    def __init__(
        self,
        *,
        catalogs: Iterable[str | os.PathLike[str]] = (),
        image_names: Literal["containerd", "as-written"] = "containerd",
        max_images: int = 50,
    ) -> None:
        if max_images < -1:
            raise ValueError("max_images must be -1, for all, or more")
        if image_names not in ("containerd", "as-written"):
            raise ValueError(f"unknown image naming {image_names!r}")
        paths = [catalogs] if isinstance(catalogs, str | os.PathLike) else catalogs
        settings = Settings(image_names=image_names, node_status_max_images=max_images)
        options = IndexOptions.of(settings, read_catalogs(map(Path, paths)))
        self._store = Store(options, Selection())
        self._skipped = 0

    def set_node(
        self, name: str, images: Iterable[Mapping[str, Any]] = (), *, uid: str = ""
    ) -> None:
        """Add a node with these `status.images` entries, or replace its unused images by them."""
        entries = [(entry.get("names") or [], entry.get("sizeBytes", 0)) for entry in images]
        self._store.set_node(name, uid, entries)

    def remove_node(self, name: str) -> None:
        """Forget a node and its disk. Its pods stay bound to the name."""
        self._store.remove_node(name)

    def set_pod(self, uid: str, node: str, images: Iterable[str]) -> None:
        """Bind a pod with these image references, or change them. The node may come later."""
        self._store.set_pod(uid, node, [images] if isinstance(images, str) else list(images))

    def remove_pod(self, uid: str) -> None:
        """Forget a pod. Its images stay on the node."""
        self._store.remove_pod(uid)

    def feed(self, resource: Literal["nodes", "pods"], data: bytes) -> None:
        """Apply the bytes of a JSON watch, split anywhere. An ERROR event raises ValueError."""
        _, error = self._store.feed(resource, data)
        self._skipped += len(self._store.take_skipped())
        if error is not None:
            raise ValueError(f"the watch ended with an error: {error}")

    def images(self, node: str) -> list[dict[str, Any]]:
        """Return the `status.images` that a node should have. An unknown node raises KeyError."""
        if (listed := self._store.images(node)) is None:
            raise KeyError(node)
        images: list[dict[str, Any]] = orjson.loads(listed)
        return images

    def changed_nodes(self) -> list[str]:
        """Return the nodes, of those touched since the last call, whose own list is out of date."""
        return self._store.take_changed()

    def counts(self) -> dict[str, int]:
        """Return the numbers of `nodes`, `pods`, distinct `images`, and `skipped` objects."""
        counts = self._store.counts()
        return {kind: counts[kind] for kind in ("nodes", "pods", "images")} | {
            "skipped": self._skipped
        }
