"""`kwokfast cluster up|down|kubeconfig`."""

import contextlib
import functools
import os
import shlex
from pathlib import Path

import click

from kwokfast.cli.common import NAME, Parsed, options, plain_failures
from kwokfast.config.errors import ConfigError
from kwokfast.embedded.cluster import Cluster
from kwokfast.embedded.components import CONTROLLER_MANAGER, KUBELET, SCHEDULER
from kwokfast.embedded.directory import ClusterDirectory, named_directory
from kwokfast.embedded.start_options import StartOptions, remember, with_earlier

_PROGRAMS = {"scheduler": SCHEDULER, "controller_manager": CONTROLLER_MANAGER, "kubelet": KUBELET}
_location = options(
    click.option(
        "--name", type=NAME, default="default", show_default=True, help="The cluster's name."
    ),
    click.option(
        "--dir", "path", type=Path, metavar="DIR", help="Its directory, in place of a name."
    ),
)


def _component_flag(text: str) -> tuple[str, str]:
    program, _, flag = text.partition("=")
    if not flag.startswith("-"):
        raise ValueError("write PROGRAM=--flag=value, as in kube-scheduler=--v=4")
    return program, flag


def _directory(name: str, path: Path | None) -> ClusterDirectory:
    return ClusterDirectory(path.expanduser().absolute()) if path else named_directory(name)


def export_line(kubeconfig: os.PathLike[str]) -> str:
    return f"export KUBECONFIG={shlex.quote(os.fspath(kubeconfig))}"


@click.group("cluster")
def command() -> None:
    """Run a real control plane on loopback."""


@command.command()
@_location
@click.option("--scheduler/--no-scheduler", default=True, help="Leave it out to bring your own.")
@click.option(
    "--controller-manager/--no-controller-manager", default=True, help="Run the controllers."
)
@click.option("--kubelet/--no-kubelet", default=True, help="Run kwokfast for all nodes.")
@click.option(
    "--profile",
    type=click.Choice(["instant", "realistic"]),
    help="The kubelet's profile. Short for --flag kwokfast=--profile=NAME.",
)
@click.option("--scheduler-config", type=Path, metavar="FILE", help="A KubeSchedulerConfiguration.")
@click.option(
    "--flag",
    "flags",
    type=Parsed("PROGRAM=FLAG", _component_flag),
    multiple=True,
    help="An extra flag for etcd, kube-apiserver, kube-scheduler, "
    "kube-controller-manager or kwokfast. Repeatable.",
)
@click.option(
    "--forget-flags", is_flag=True, help="Do not use the flags of a kept cluster's last start."
)
def up(
    name: str,
    path: Path | None,
    profile: str | None,
    scheduler_config: Path | None,
    flags: list[tuple[str, str]],
    forget_flags: bool,
    **parts: bool,
) -> None:
    """Start a cluster and leave it running. Prints the line that points kubectl at it."""
    directory = _directory(name, path)
    flags = [(KUBELET, f"--profile={profile}"), *flags] if profile else flags
    config = str(scheduler_config.absolute()) if scheduler_config else ""
    given = StartOptions(flags=list(flags), scheduler_config=config, directory=str(Path.cwd()))
    used = (
        given
        if forget_flags
        else with_earlier(given, directory, functools.partial(click.echo, err=True))
    )
    # Earlier flags for a program that is now left out are kept for a later start.
    left_out = {program for part, program in _PROGRAMS.items() if not parts[part]}
    by_program: dict[str, list[str]] = {}
    for program, flag in used.flags:
        if flags or program not in left_out:
            by_program.setdefault(program, []).append(flag)
    config = used.scheduler_config if parts["scheduler"] else config
    cluster = Cluster(directory.path, scheduler_config=config or None, flags=by_program, **parts)
    with plain_failures(), contextlib.chdir(used.directory), cluster:
        remember(used, directory)
        cluster._detach()
    click.echo(
        f"The cluster is up; its logs are in {directory.path / 'logs'}. To use it:", err=True
    )
    click.echo(export_line(directory.kubeconfig))


@command.command()
@_location
@click.option("--keep-data", is_flag=True, help="Keep its objects for the next `cluster up`.")
def down(name: str, path: Path | None, keep_data: bool) -> None:
    """Stop a cluster and delete its directory."""
    directory = _directory(name, path)
    if directory.read_state() is None:
        click.echo(f"There is no cluster in {directory.path}.", err=True)
        return
    with plain_failures():
        directory.stop()
    if not keep_data:
        directory.remove()
    click.echo("The cluster is down.", err=True)


@command.command()
@_location
@click.option("--path", "only_path", is_flag=True, help="Print the file's path, not its content.")
def kubeconfig(name: str, path: Path | None, only_path: bool) -> None:
    """Print a running cluster's kubeconfig."""
    directory = _directory(name, path)
    if directory.read_state() is None or not directory.running():
        raise ConfigError(
            f"no cluster is running in {directory.path}; start one with `kwokfast cluster up`"
        )
    click.echo(directory.kubeconfig if only_path else directory.kubeconfig.read_text().rstrip())
