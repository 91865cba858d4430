"""The sizes of a study's images. Where bytes take time, none may be made up."""

from collections.abc import Iterable, Iterator
from typing import Any

from kwokfast._core import lacking_sizes, parse_reference
from kwokfast.config.index import IndexOptions
from kwokfast.errors import ConfigError
from kwokfast.kube.objects.images import image_key
from kwokfast.study.design.manifests import images_in
from kwokfast.study.design.plan import PlannedNodeGroup, Workload

_PAUSE_BYTES = 320_000
# These stand in for real work in many manifests, and hardly differ from one tag to the next.
_SMALL_IMAGES = {"docker.io/library/busybox": 2_200_000, "docker.io/library/alpine": 3_700_000}
_MOST_NAMED = 5


def images_of(workloads: Iterable[Workload]) -> list[str]:
    def found() -> Iterator[str]:
        for workload in workloads:
            yield from images_in([it for _, it in (*workload.objects, *workload.job_template)])
            choices = [job.images for job in workload.jobs]
            choices += [images for images, _ in workload.stream.images] if workload.stream else []
            yield from (image for images in choices for image in images)
            yield from (image for job in workload.jobs for image in job.image_volumes)
            if choices:
                spec = workload.pod["spec"]
                unchanged = spec["containers"][min(map(len, choices)) :]
                yield from images_in(spec | {"containers": unchanged})

    return [image for image in dict.fromkeys(found()) if "$(" not in image]


def known_images(
    images: list[str], groups: list[PlannedNodeGroup], index: IndexOptions
) -> dict[str, Any]:
    """Return the fields of a catalog that has what we know, and the study's own catalogs lack."""
    listed = {
        image_key(name): entry["sizeBytes"]
        for group in groups
        for entry in group.template["status"].get("images") or ()
        if isinstance(entry, dict) and "sizeBytes" in entry
        for name in entry.get("names") or ()
    }
    sizes = []
    for image in lacking_sizes(index, images):
        usual = _PAUSE_BYTES if _is_pause(image) else _SMALL_IMAGES.get(_repository(image))
        if size := listed.get(key := image_key(image), usual):
            sizes.append({"match": key, "sizeBytes": size})
    pauses = list(filter(_is_pause, images))
    return ({"images": sizes} if sizes else {}) | (
        {"preload": [{"images": pauses}]} if pauses else {}
    )


def refuse_made_up_sizes(images: Iterable[str], index: IndexOptions, place: str) -> None:
    if index.pulls.has_rates and (lacking := lacking_sizes(index, list(images))):
        more = f" and {len(lacking) - _MOST_NAMED:,} more" if lacking[_MOST_NAMED:] else ""
        raise ConfigError(
            f"{place}: pulls take time, but no catalog has the size of "
            f"{', '.join(lacking[:_MOST_NAMED])}{more}. State it in a file of the setting "
            "image-catalog, which `kwokfast catalog resolve` can write"
        )


def _is_pause(image: str) -> bool:
    return _repository(image).endswith("/pause")


def _repository(image: str) -> str:
    return parse_reference(image)[0] if image_key(image) else ""
