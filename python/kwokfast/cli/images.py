"""`kwokfast images`."""

import asyncio
from collections.abc import Callable

import click
import orjson

from kwokfast.catalog.census import CountedImage, take_census
from kwokfast.cli.common import ParsedParam, connection_options, plain_failures
from kwokfast.config.selectors import parse_selector
from kwokfast.config.units import format_size
from kwokfast.kube.commands import connect
from kwokfast.kube.pacing import patiently
from kwokfast.report.table import columns

_ORDERS: dict[str, Callable[[CountedImage], tuple[int, int]]] = {
    "spread": lambda image: (-image.nodes, -image.size),
    "size": lambda image: (-image.size, -image.nodes),
    "total": lambda image: (-image.size * image.nodes, 0),
}


def _selector(text: str) -> str:
    parse_selector(text)
    return text


selector_option = click.option(
    "-l",
    "--selector",
    type=ParsedParam("SELECTOR", _selector),
    default="",
    help="Only nodes whose labels match.",
)


def census(selector: str, connection: dict[str, str]) -> tuple[int, list[CountedImage]]:
    async def take() -> tuple[int, list[CountedImage]]:
        async with connect(**connection) as client:
            return await patiently(lambda: take_census(client, selector))

    with plain_failures():
        return asyncio.run(take())


@click.command("images")
@selector_option
@click.option("--sort", type=click.Choice(list(_ORDERS)), default="spread", show_default=True)
@click.option(
    "--top", type=click.IntRange(0), default=30, show_default=True, help="How many; 0 is all."
)
@click.option(
    "-o", "--output", type=click.Choice(["table", "json"]), default="table", help="The format."
)
@connection_options
def command(selector: str, sort: str, top: int, output: str, **connection: str) -> None:
    """Show a live cluster's images by spread and size."""
    nodes, images = census(selector, connection)
    shown = sorted(images, key=lambda image: (_ORDERS[sort](image), image.title))[: top or None]
    if output == "json":
        rows = [
            {"names": list(each.names), "sizeBytes": each.size, "nodes": each.nodes}
            for each in shown
        ]
        click.echo(orjson.dumps(rows, option=orjson.OPT_INDENT_2))
        return
    table = [
        [
            each.title,
            f"{each.nodes:,}",
            f"{each.nodes / nodes:.0%}",
            format_size(each.size),
            format_size(each.size * each.nodes),
        ]
        for each in shown
    ]
    if table:
        click.echo(columns([["IMAGE", "NODES", "SPREAD", "SIZE", "TOTAL"], *table]))
    click.echo(f"{len(shown):,} of {len(images):,} images, on {nodes:,} nodes.")
