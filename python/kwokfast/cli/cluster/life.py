"""`kwokfast cluster up` and `down`."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import click

from kwokfast.cli.cluster.location import directory_of, location
from kwokfast.cli.cluster.nodes import FirstNodes
from kwokfast.cli.cluster.shell import EvaluatedCommand, export_line
from kwokfast.cli.cluster.wishes import PROGRAMS, wish_options, wishes_of
from kwokfast.cli.common import plain_failures
from kwokfast.cluster.control import overview
from kwokfast.cluster.launch import Launch
from kwokfast.cluster.spec import CLIENT_RATES, CLOCKS, ClusterSpec, resolve_spec
from kwokfast.cluster.start_options import remember, with_earlier
from kwokfast.cluster.state import StartOptions
from kwokfast.cluster.store.directory import ClusterDirectory


@click.command(cls=EvaluatedCommand)
@location
@wish_options
@click.option(
    "--forget-flags", is_flag=True, help="Do not use the flags of a kept cluster's last start."
)
def up(name: str, path: Path | None, forget_flags: bool, **given: Any) -> None:
    """Start a cluster and leave it running. Prints the line that points kubectl at it."""
    directory, wishes = directory_of(name, path), wishes_of(given)
    with plain_failures():
        spec, used = resolve(directory, wishes.start, wishes.parts, forget=forget_flags)
        nodes = FirstNodes(directory, spec, wishes)
        with _removed_on_failure(directory) if nodes.come_first else contextlib.nullcontext():
            nodes.before_start()
            start(directory, spec, used)
        click.echo(export_line(directory.kubeconfig, spec.kubernetes_version))
        nodes.after_start()


def resolve(
    directory: ClusterDirectory, given: StartOptions, parts: dict[str, bool], *, forget: bool
) -> tuple[ClusterSpec, StartOptions]:
    """Return the cluster's spec and options, with what its last start fills in."""
    used = with_earlier(given, directory, functools.partial(click.echo, err=True), forget=forget)
    # Earlier flags for a program that is now left out are kept for a later start.
    left_out = {program for part, program in PROGRAMS.items() if not parts[part]}
    by_program: dict[str, list[str]] = {}
    for program, flag in used.flags:
        if given.flags or program not in left_out:
            by_program.setdefault(program, []).append(flag)
    with contextlib.chdir(used.directory):
        spec = resolve_spec(
            scheduler_config=(used if parts["scheduler"] else given).scheduler_config or None,
            flags=by_program,
            kubernetes_version=used.kubernetes_version or None,
            binaries={
                program: file
                for program, file in used.binaries.items()
                if given.binaries or program not in left_out
            },
            client_rates=used.client_rates or CLIENT_RATES[0],
            components=used.components or (),
            clock=used.clock or CLOCKS[0],
            **parts,
        )
    return spec, used


def start(
    directory: ClusterDirectory,
    spec: ClusterSpec,
    options: StartOptions,
    finish_restore: Callable[[], None] | None = None,
) -> None:
    """A restore has the data locked already, and `finish_restore` is called once it is up."""
    with Launch(spec, directory, is_data_locked=finish_restore is not None) as launch:
        remember(options, directory)
        if finish_restore:
            finish_restore()
        launch.detach()
    if words := overview(directory.control).sizing.words():
        click.echo(words, err=True)
    click.echo(
        f"The cluster is up; its logs are in {directory.path / 'logs'}. To use it:", err=True
    )


@contextlib.contextmanager
def _removed_on_failure(directory: ClusterDirectory) -> Iterator[None]:
    try:
        yield
    except BaseException:
        # If it runs, it is that of another command which got there first.
        if not directory.running():
            directory.remove()
        raise


@click.command()
@location
@click.option("--keep-data", is_flag=True, help="Keep its objects for the next `cluster up`.")
def down(name: str, path: Path | None, keep_data: bool) -> None:
    """Stop a cluster and delete its directory."""
    directory = directory_of(name, path)
    if directory.read_state() is None:
        click.echo(f"There is no cluster in {directory.path}.", err=True)
        return
    with plain_failures():
        directory.stop()
    if keep_data:
        directory.keep()
    else:
        directory.remove()
    click.echo("The cluster is down.", err=True)
