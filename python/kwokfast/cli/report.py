"""`kwokfast report FILE...`."""

from pathlib import Path

import click

from kwokfast.config.files.text import refuse_to_replace, replace_file
from kwokfast.errors import ConfigError
from kwokfast.report.page import TITLE, render_page
from kwokfast.report.runs import read_summary
from kwokfast.report.table import render_table


@click.command("report")
@click.argument("paths", type=Path, nargs=-1, required=True, metavar="FILE...")
@click.option(
    "-o",
    "--output",
    type=Path,
    default="report.html",
    show_default=True,
    metavar="FILE",
    help="The page.",
)
def command(paths: tuple[Path, ...], output: Path) -> None:
    """Print the summaries of runs side by side, and write a page with plots."""
    if output.resolve() in map(Path.resolve, paths):
        raise ConfigError(f"--output: {output} is one of the reports; name another file")
    refuse_to_replace(output, f"<title>{TITLE}</title>", "a page that this command wrote")
    distinct = len({path.stem for path in paths}) == len(paths)
    runs = [(path.stem if distinct else str(path), read_summary(path)) for path in paths]
    click.echo(render_table(runs))
    replace_file(output, render_page(runs).encode(errors="replace"))
    click.echo(f"\nPlots: {output}")
