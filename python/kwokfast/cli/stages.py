"""`kwokfast stages test`."""

import os
import random
import time
from pathlib import Path
from typing import Any

import click
import orjson

from kwokfast.config.files.documents import read_objects, to_yaml
from kwokfast.config.files.schema import Excerpt, convert
from kwokfast.config.load import load_config
from kwokfast.errors import ConfigError
from kwokfast.kubelet import StagePreview

_CONFIG_KINDS = ("Stage", "KwokConfiguration", "ImageCatalog")


class _PreviewedMetadata(Excerpt, frozen=True):
    name: str
    finalizers: list[str] = []


class _Object(Excerpt, frozen=True):
    api_version: str
    kind: str
    metadata: _PreviewedMetadata


@click.group("stages")
def command() -> None:
    """Work with kwok's Stages."""


@command.command("test")
@click.argument("files", nargs=-1, type=Path)
@click.option("-c", "--config", multiple=True, type=Path, metavar="FILE", help="A file of Stages.")
@click.option(
    "-f", "--object", "objects", multiple=True, type=Path, metavar="FILE", help="A file of objects."
)
@click.option(
    "--seed", type=int, envvar="KWOKFAST_SEED", help="Makes weights and jitter repeatable."
)
@click.option(
    "-o", "--output", type=click.Choice(["yaml", "json"]), default="yaml", help="The format."
)
def test(
    files: tuple[Path, ...],
    config: tuple[Path, ...],
    objects: tuple[Path, ...],
    seed: int | None,
    output: str,
) -> None:
    """Print which Stages match each object, their delays and their patches, with no cluster.

    FILES hold Stages or objects, in any order. Exits 1 if a template fails.
    """
    config += tuple(
        path for path in files if any(_is_config(document) for _, document in read_objects(path))
    )
    loaded = load_config({"config": [str(path) for path in config]}, os.environ)
    resources = [
        _checked(document, place)
        for path in (*objects, *(path for path in files if path not in config))
        for place, document in read_objects(path)
    ]
    if not loaded.stages or not resources:
        raise ConfigError(
            "give a file of Stages and a file with an object: kwokfast stages test STAGES OBJECT"
        )
    preview = StagePreview(
        loaded, resources, random.getrandbits(63) if seed is None else seed, time.time()
    )
    results = [preview.of(resource) for resource in resources]
    if output == "json":
        click.echo(b"\n".join(orjson.dumps(each, option=orjson.OPT_INDENT_2) for each in results))
    else:
        click.echo(to_yaml(*results), nl=False)
    for warning in dict.fromkeys(preview.warnings):
        click.echo(f"kwokfast: warning: {warning}", err=True)
    if preview.errors:
        raise click.ClickException(preview.errors[0])


def _is_config(document: object) -> bool:
    return isinstance(document, dict) and document.get("kind") in _CONFIG_KINDS


def _checked(document: Any, place: str) -> Any:
    convert(document, _Object, place)
    try:
        orjson.dumps(document)
    except orjson.JSONEncodeError as error:
        raise ConfigError(f"{place}: {error}") from None
    return document
