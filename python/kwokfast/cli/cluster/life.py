"""`kwokfast cluster up` and `down`."""

import asyncio
import contextlib
import functools
from collections.abc import Callable, Iterator
from pathlib import Path

import click

from kwokfast.cli.cluster.location import directory_of, location
from kwokfast.cli.cluster.shell import EvaluatedCommand, export_line
from kwokfast.cli.common import ParsedParam, plain_failures
from kwokfast.cli.progress import progress
from kwokfast.cluster import first_nodes
from kwokfast.cluster.control import overview
from kwokfast.cluster.kubelet_traits import KubeletTraits
from kwokfast.cluster.launch import Launch
from kwokfast.cluster.names import CONTROLLER_MANAGER, KUBELET, SCHEDULER
from kwokfast.cluster.sizing.choice import LARGEST_USUAL_SIZE
from kwokfast.cluster.sizing.resize import prepare_for
from kwokfast.cluster.spec import CLIENT_RATES, CLOCKS, ClusterSpec, parse_version, resolve_spec
from kwokfast.cluster.start_options import remember, with_earlier
from kwokfast.cluster.state import StartOptions
from kwokfast.cluster.store.directory import ClusterDirectory
from kwokfast.kube.commands import connect

PROGRAMS = {"scheduler": SCHEDULER, "controller_manager": CONTROLLER_MANAGER, "kubelet": KUBELET}
_MAX_NODES = 1_000_000


def _component_flag(text: str) -> tuple[str, str]:
    program, _, flag = text.partition("=")
    if not flag.startswith("-"):
        raise ValueError("write PROGRAM=--flag=value, as in kube-scheduler=--v=4")
    return program, flag


@click.command(cls=EvaluatedCommand)
@location
@click.option(
    "--nodes", type=click.IntRange(0, _MAX_NODES), metavar="N", help="Have this many Ready nodes."
)
@click.option(
    "--kubernetes-version",
    type=ParsedParam("VERSION", parse_version),
    help="Such as 1.33 or 1.33.4, from conda-forge. Default: the programs on PATH, else 1.34.",
)
@click.option(
    "--client-rates",
    type=click.Choice(CLIENT_RATES),
    help="The requests a second of the scheduler and the controllers: raised to 5,000, "
    "which is the default here, or Kubernetes' own default of 50 and 20.",
)
@click.option(
    "--clock",
    type=click.Choice(CLOCKS),
    help="With a simulated one, `cluster advance` can move time on. Default: real.",
)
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
    "--components", type=Path, metavar="FILE", help="Your own programs, such as a scheduler."
)
@click.option(
    "--flag",
    "flags",
    type=ParsedParam("PROGRAM=FLAG", _component_flag),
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
    nodes: int | None,
    kubernetes_version: str | None,
    client_rates: str | None,
    clock: str | None,
    profile: str | None,
    scheduler_config: Path | None,
    components: Path | None,
    flags: list[tuple[str, str]],
    forget_flags: bool,
    **parts: bool,
) -> None:
    """Start a cluster and leave it running. Prints the line that points kubectl at it."""
    directory = directory_of(name, path)
    given = StartOptions(
        flags=[*([(KUBELET, f"--profile={profile}")] if profile else []), *flags],
        scheduler_config=str(scheduler_config.absolute()) if scheduler_config else "",
        directory=str(Path.cwd()),
        kubernetes_version=kubernetes_version or "",
        client_rates=client_rates or "",
        components=str(components.absolute()) if components else "",
        clock=clock or "",
    )
    with plain_failures():
        spec, used = resolve(directory, given, parts, forget=forget_flags)
        is_large = directory.read_state() is None and (nodes or 0) > LARGEST_USUAL_SIZE
        kubelet = spec.kubelet or KubeletTraits()
        # A component may want to see each node come.
        are_stored = is_large and kubelet.only_registers_nodes and not spec.components
        with _removed_on_failure(directory) if are_stored else contextlib.nullcontext():
            if are_stored and nodes:
                with progress("Storing nodes") as show:
                    first_nodes.store_ready_nodes(directory, spec, nodes, show)
            start(directory, spec, used)
        click.echo(export_line(directory.kubeconfig, spec.kubernetes_version))
        if nodes is not None:
            wait = kubelet.readies_new_nodes
            asyncio.run(_fill(directory, nodes, are_stored=are_stored, wait=wait))


async def _fill(directory: ClusterDirectory, count: int, *, are_stored: bool, wait: bool) -> None:
    async with connect(str(directory.kubeconfig)) as client:
        if are_stored:
            with progress("Taking leases") as show:
                await first_nodes.await_leases(client, count, show)
            return
        if words := await prepare_for(client, directory, first_nodes.GROUP, count):
            click.echo(words, err=True)
        with progress("Creating nodes") as show:
            await first_nodes.add_nodes(client, count, show)
        if wait:
            with progress("Ready") as show:
                await first_nodes.await_ready(client, count, show)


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
