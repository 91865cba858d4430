"""`kwokfast catalog from-cluster|resolve|calibrate`."""

import asyncio
import functools
import math
import operator
import os
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from kwokfast.catalog.census import catalog_entries
from kwokfast.cli.common import ParsedParam, connection_options, plain_failures
from kwokfast.cli.images import census, selector_option
from kwokfast.config import values
from kwokfast.config.files.documents import to_yaml
from kwokfast.config.files.text import STANDARD_INPUT, refuse_to_replace, replace_file
from kwokfast.config.kinds.catalog import API_VERSION, CatalogImage, read_catalogs
from kwokfast.errors import ConfigError
from kwokfast.kube.client import Client
from kwokfast.kube.commands import connect
from kwokfast.kube.pacing import patiently
from kwokfast.kube.reflector import list_objects

_output = click.option(
    "-o", "--output", type=Path, metavar="FILE", help="Default: standard output."
)


def _platform(text: str) -> Any:
    from kwokfast.catalog.registry.platforms import parse_platform

    return parse_platform(text)


@click.group("catalog")
def command() -> None:
    """Write an ImageCatalog with real sizes or rates."""


@command.command("from-cluster")
@selector_option
@_output
@connection_options
def from_cluster(selector: str, output: Path | None, **connection: str) -> None:
    """Take the images that a cluster's nodes list."""
    _check_output(output)
    _, images = census(selector, connection)
    _write({"images": catalog_entries(images)}, output)


@command.command()
@click.argument("images", nargs=-1)
@click.option(
    "-f",
    "--filename",
    "files",
    multiple=True,
    type=Path,
    metavar="PATH",
    help="Manifests whose images to take: a file or a directory. Repeatable.",
)
@click.option(
    "--platform", type=ParsedParam("OS/ARCH", _platform), default="linux/amd64", show_default=True
)
@click.option(
    "--plain-http", multiple=True, metavar="HOST", help="A registry that may lack TLS. Repeatable."
)
@click.option("--ca-file", type=Path, metavar="FILE", help="More certificates to trust.")
@_output
def resolve(
    images: tuple[str, ...], files: tuple[Path, ...], output: Path | None, **options: Any
) -> None:
    """Ask registries for images' sizes and layers. Exits 1 if any cannot be resolved."""
    from kwokfast.catalog.resolve import images_in, resolve_all

    wanted = list(dict.fromkeys([*images, *(image for path in files for image in images_in(path))]))
    if not wanted:
        raise ConfigError("no image was named; pass some, or manifests with -f")
    _check_output(output)
    entries, problems = asyncio.run(resolve_all(wanted, **options))
    if entries:
        _write({"images": entries}, output)
    for problem in problems:
        click.echo(f"kwokfast: {problem}", err=True)
    sys.exit(1 if problems else 0)


@command.command()
@click.option(
    "-f",
    "--filename",
    "files",
    multiple=True,
    type=Path,
    metavar="FILE",
    help="The output of `kubectl get events`, or - for standard input. Repeatable. "
    "Default: the cluster's Events.",
)
@click.option(
    "--image-catalog",
    "catalogs",
    multiple=True,
    type=Path,
    metavar="FILE",
    help="The images' real layers, and sizes that Events lack. Repeatable.",
)
@click.option(
    "--unpack-rate",
    type=ParsedParam("SIZE", values.bandwidth),
    help="Compressed bytes a second, if you know it.",
)
@_output
@connection_options
def calibrate(
    files: tuple[Path, ...],
    catalogs: tuple[Path, ...],
    unpack_rate: float | None,
    output: Path | None,
    **connection: str,
) -> None:
    """Fit the rates of pulls to a real cluster's Pulled Events."""
    from kwokfast.catalog.calibration import events, settings

    _check_output(output)
    images = [item for item in read_catalogs(catalogs) if isinstance(item, CatalogImage)]
    if files:
        paths = (STANDARD_INPUT if path == Path("-") else path for path in files)
        # Files that were saved an hour apart or less have Events in common.
        pulls = list(
            (
                functools.reduce(
                    operator.or_, (Counter(events.read_events(path)) for path in paths)
                )
            ).elements()
        )
    else:
        with plain_failures():
            pulls = list(events.pulls_in(asyncio.run(_pulled_events(connection))))
    known = unpack_rate if unpack_rate != math.inf else None
    fields, findings = settings.calibrate(pulls, images, known)
    _write(fields, output, findings)
    click.echo("\n".join(findings), err=True)


async def _pulled_events(connection: dict[str, str]) -> list[tuple[str, Any]]:
    async def read(client: Client) -> list[tuple[str, Any]]:
        listed = list_objects(client, "/api/v1/events", {"fieldSelector": "reason=Pulled"})
        return [("an Event", event) async for event in listed]

    async with connect(**connection) as client:
        return await patiently(lambda: read(client))


def _check_output(output: Path | None) -> None:
    if output:
        refuse_to_replace(output, "ImageCatalog", "a catalog")
    if output and not os.access(output.absolute().parent, os.W_OK):
        raise ConfigError(
            f"--output: cannot write {output}; name a file in a directory that exists"
        )


def _write(fields: dict[str, Any], output: Path | None, comments: Sequence[str] = ()) -> None:
    text = "".join(f"# {line}\n" for line in comments)
    text += to_yaml({"apiVersion": API_VERSION, "kind": "ImageCatalog"} | fields)
    if output:
        replace_file(output, text.encode())
    else:
        click.echo(text, nl=False)
