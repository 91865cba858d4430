"""Resolves an image to its digest, size and layers, as containerd would count them."""

import hashlib
from typing import Annotated, NamedTuple

import msgspec

from kwokfast._core import parse_reference
from kwokfast.catalog.registry.errors import RegistryError
from kwokfast.catalog.registry.platforms import Platform, preference
from kwokfast.catalog.registry.session import RegistrySession
from kwokfast.config.files.schema import Excerpt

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


async def resolve(session: RegistrySession, image: str, platform: Platform) -> Resolved:
    try:
        repository, tag, digest = parse_reference(image)
    except ValueError as error:
        raise RegistryError(str(error)) from None
    host, _, path = repository.partition("/")
    wanted = digest or tag or "latest"
    names: list[str] = []
    size = 0
    for _ in range(_MAX_NESTING):
        body = await session.get(host, path, f"manifests/{wanted}", _ACCEPT)
        size += len(body)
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
            return Resolved(names, size + manifest.config.size + sum(layers.values()), layers)
        else:
            raise RegistryError("the manifest is of schema 1, which gives no sizes")
    raise RegistryError("its indexes nest too deeply")


def _choose(candidates: list[_Descriptor], wanted: Platform) -> str:
    ranks = (preference(wanted, each.platform) if each.platform else None for each in candidates)
    if runnable := [(rank, each) for rank, each in zip(ranks, candidates, strict=True) if rank]:
        return max(runnable, key=lambda pair: pair[0])[1].digest
    if unmarked := [each.digest for each in candidates if each.platform is None]:
        return unmarked[0]
    others = ", ".join(sorted({str(each.platform) for each in candidates} - {"unknown/unknown"}))
    raise RegistryError(
        f"it has no {wanted} image; --platform can be {others[:300] or 'nothing else'}"
    )
