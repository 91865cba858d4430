"""The images that a cluster's nodes list, with each image counted once per node."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from kwokfast.kube.client import Client
from kwokfast.kube.objects.images import image_key
from kwokfast.kube.objects.types import Object
from kwokfast.kube.reflector import list_objects


@dataclass
class CountedImage:
    names: dict[str, None] = field(default_factory=dict)  # valid ones, in the order first seen
    size: int = 0
    nodes: int = 0

    @property
    def title(self) -> str:
        return next((name for name in self.names if "@" not in name), next(iter(self.names)))


async def take_census(client: Client, selector: str) -> tuple[int, list[CountedImage]]:
    """Return the number of nodes, and their images."""
    census = ImageCensus()
    async for node in list_objects(client, "/api/v1/nodes", {"labelSelector": selector}):
        census.add(node["status"].get("images", ()))
    return census.nodes, census.images


class ImageCensus:
    """Entries that share a digest are one image."""

    def __init__(self) -> None:
        self.nodes = 0
        self.images: list[CountedImage] = []
        self._by_key: dict[str, CountedImage] = {}

    def add(self, listed: Iterable[Object]) -> None:
        """Count one node's list."""
        images, by_key = self.images, self._by_key
        self.nodes += 1
        counted: set[int] = set()
        for entry in listed:
            valid = {name: key for name in entry.get("names") or () if (key := image_key(name))}
            # A tag moves, so it identifies an entry only where there is no digest.
            keys = [key for key in valid.values() if "@" in key] or list(valid.values())
            if not keys:
                continue
            if (image := next((by_key[key] for key in keys if key in by_key), None)) is None:
                images.append(image := CountedImage())
            by_key |= dict.fromkeys(keys, image)
            image.names |= dict.fromkeys(valid)
            image.size = max(image.size, entry.get("sizeBytes", 0))
            image.nodes += id(image) not in counted
            counted.add(id(image))


def catalog_entries(images: Iterable[CountedImage]) -> list[Object]:
    # Later entries win, so a tag that has moved goes to the image that most nodes have.
    ordered = sorted(images, key=lambda image: (image.nodes, image.title))
    return [{"names": list(image.names), "sizeBytes": image.size} for image in ordered]
