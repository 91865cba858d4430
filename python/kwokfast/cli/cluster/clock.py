"""`kwokfast cluster advance`."""

from pathlib import Path

import click

from kwokfast.cli.cluster.location import existing, location
from kwokfast.cli.common import plain_failures
from kwokfast.cluster import control
from kwokfast.errors import StartupError


@click.command(context_settings={"ignore_unknown_options": True})
@location
@click.argument("duration")
def advance(name: str, path: Path | None, duration: str) -> None:
    """Have a DURATION, such as 10m, pass for every program. It needs `up --clock simulated`."""
    directory = existing(name, path)
    with plain_failures():
        if not directory.running():
            raise StartupError("the cluster is not running; `kwokfast cluster up` starts it")
        date = control.advance(directory.control, duration)
    click.echo(f"In the cluster it is now {date:%Y-%m-%dT%H:%M:%SZ}.", err=True)
