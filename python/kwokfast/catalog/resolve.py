"""Asks registries for the sizes and layers of images, and finds the images in manifests."""

import asyncio
import os
import ssl
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import aiohttp

from kwokfast.catalog.registry import manifests
from kwokfast.catalog.registry.credentials import Keychain, default_providers
from kwokfast.catalog.registry.errors import RegistryError
from kwokfast.catalog.registry.platforms import Platform
from kwokfast.catalog.registry.session import RegistrySession
from kwokfast.config.files.documents import read_documents
from kwokfast.config.files.text import STANDARD_INPUT
from kwokfast.errors import ConfigError

_CONCURRENCY = 8


async def resolve_all(
    images: list[str], platform: Platform, plain_http: Sequence[str], ca_file: Path | None
) -> tuple[list[dict[str, Any]], list[str]]:

    tls = ssl.create_default_context()
    try:
        if ca_file:
            tls.load_verify_locations(ca_file)
    except OSError:
        raise ConfigError(f"--ca-file: {ca_file} is not a readable PEM file") from None
    entries: dict[str, dict[str, Any]] = {}
    problems: dict[str, str] = {}
    remaining = iter(images)

    async def work(session: RegistrySession) -> None:
        for image in remaining:
            try:
                names, size, layers = await manifests.resolve(session, image, platform)
            except RegistryError as error:
                problems[image] = f"{image!r}: {error}"
            else:
                listed = [{"digest": digest, "sizeBytes": each} for digest, each in layers.items()]
                entries[image] = {"names": names, "sizeBytes": size, "layers": listed}

    connector, timeout = aiohttp.TCPConnector(ssl=tls), aiohttp.ClientTimeout(total=60)
    async with aiohttp.ClientSession(
        connector=connector, timeout=timeout, cookie_jar=aiohttp.DummyCookieJar()
    ) as http:
        session = RegistrySession(http, Keychain(default_providers(os.environ)), plain_http)
        await asyncio.gather(*(work(session) for _ in range(_CONCURRENCY)))
    return [entries[each] for each in images if each in entries], [
        problems[each] for each in images if each in problems
    ]


def images_in(path: Path) -> Iterator[str]:
    if path == Path("-"):
        path = STANDARD_INPUT
    inside = (
        file
        for file in sorted(path.rglob("*"))
        if file.suffix in (".yaml", ".yml", ".json") and file.is_file()
    )
    for file in inside if path.is_dir() else [path]:
        yield from _images_of(read_documents(file))


def _images_of(value: object, field: str = "") -> Iterator[str]:
    """Find pod specs at any depth, so that every workload and custom resource is covered."""
    if isinstance(value, list):
        for item in value:
            yield from _images_of(item, field)
    elif isinstance(value, dict):
        image = value.get("image")
        if field == "volumes" and isinstance(image, dict):
            image = image.get("reference")
        if isinstance(image, str) and field in (
            "containers",
            "initContainers",
            "ephemeralContainers",
            "volumes",
        ):
            yield image
        for key, item in value.items():
            yield from _images_of(item, key)
