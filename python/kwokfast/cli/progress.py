"""Shows how far a long command has come."""

import contextlib
import sys
import time
from collections.abc import Iterator

import click
from tqdm import tqdm

from kwokfast.cluster.populate.scale import ShowProgress

_LINE_SECONDS = 10.0


@contextlib.contextmanager
def progress(doing: str) -> Iterator[ShowProgress]:
    """A terminal gets a bar, and a log gets a line now and then."""
    said_at = time.monotonic()
    with tqdm(desc=doing, unit="", disable=None, leave=False) as bar:

        def show(done: int, total: int) -> None:
            nonlocal said_at
            if sys.stderr.isatty():
                bar.total = total
                bar.update(done - bar.n)
            elif time.monotonic() - said_at >= _LINE_SECONDS:
                said_at = time.monotonic()
                click.echo(f"{doing}: {done:,} of {total:,}", err=True)

        yield show
