"""Resolves an image to its digest, size and layers, as containerd would count them."""

import hashlib
import re
from typing import Annotated, NamedTuple

import msgspec

from kwokfast._core import parse_reference
from kwokfast.config.schema import Excerpt
from kwokfast.registry.errors import RegistryError
from kwokfast.registry.session import Session

_ACCEPT = ", ".join(
    f"application/vnd.{kind}+json"
    for kind in (
        "oci.image.index.v1",
        "oci.image.manifest.v1",
        "docker.distribution.manifest.list.v2",
        "docker.distribution.manifest.v2",
    )
)
_MAX_NESTING = 3


class Platform(Excerpt, frozen=True):
    os: str = ""
    architecture: str = ""
    variant: str = ""

    def __str__(self) -> str:
        return "/".join(
            re.sub(r"[^\w.-]", "?", part)
            for part in (self.os, self.architecture, self.variant)
            if part
        )


class _Descriptor(Excerpt, frozen=True):
    digest: Annotated[str, msgspec.Meta(pattern=r"^(sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128})\Z")]
    size: Annotated[int, msgspec.Meta(ge=0, le=1 << 50)]
    platform: Platform | None = None


class _Manifest(Excerpt, frozen=True):
    manifests: list[_Descriptor] | None = None
    config: _Descriptor | None = None
    layers: list[_Descriptor] | None = None


class Resolved(NamedTuple):
    names: list[str]
    size: int
    layers: dict[str, int]


def parse_platform(text: str) -> Platform:
    if not (match := re.fullmatch(r"(\w+)/(\w+)(?:/([\w.]+))?", text)):
        raise ValueError(f"{text!r} is not a platform; write one like linux/amd64 or linux/arm/v7")
    return Platform(os=match[1], architecture=match[2], variant=match[3] or "")


async def resolve(session: Session, image: str, platform: Platform) -> Resolved:
    try:
        repository, tag, digest = parse_reference(image)
    except ValueError as error:
        raise RegistryError(str(error)) from None
    host, _, path = repository.partition("/")
    wanted = digest or tag or "latest"
    names: list[str] = []
    for _ in range(_MAX_NESTING):
        body = await session.get(host, path, f"manifests/{wanted}", _ACCEPT)
        algorithm = wanted.partition(":")[0] if ":" in wanted else "sha256"
        actual = f"{algorithm}:{hashlib.new(algorithm, body).hexdigest()}"
        if ":" in wanted and actual != wanted:
            raise RegistryError("the manifest does not match its digest")
        # A node lists the digest that the registry answered first: the index's, if there is one.
        names = names or [f"{repository}@{actual}", *([] if digest else [f"{repository}:{wanted}"])]
        try:
            manifest = msgspec.json.decode(body, type=_Manifest)
        except (msgspec.DecodeError, RecursionError):
            raise RegistryError("the manifest is not valid") from None
        if manifest.manifests is not None:
            wanted = _choose(manifest.manifests, platform)
        elif manifest.config:
            layers = {layer.digest: layer.size for layer in manifest.layers or ()}
            return Resolved(names, len(body) + manifest.config.size + sum(layers.values()), layers)
        else:
            raise RegistryError("the manifest is of schema 1, which gives no sizes")
    raise RegistryError("its indexes nest too deeply")


def _choose(candidates: list[_Descriptor], wanted: Platform) -> str:
    for candidate in candidates:
        has = candidate.platform
        if (
            has
            and (has.os, has.architecture) == (wanted.os, wanted.architecture)
            and wanted.variant in ("", has.variant)
        ):
            return candidate.digest
    if unmarked := [each.digest for each in candidates if each.platform is None]:
        return unmarked[0]
    others = ", ".join(sorted({str(each.platform) for each in candidates} - {"unknown/unknown"}))
    raise RegistryError(
        f"it has no {wanted} image; --platform can be {others[:300] or 'nothing else'}"
    )
