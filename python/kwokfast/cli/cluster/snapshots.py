"""`kwokfast cluster snapshot save` and `restore`."""

import contextlib
from pathlib import Path

import click

from kwokfast.cli.cluster.life import resolve, start
from kwokfast.cli.cluster.location import directory_of, existing, location
from kwokfast.cli.cluster.shell import EvaluatedCommand, export_line
from kwokfast.cli.cluster.wishes import PROGRAMS
from kwokfast.cli.common import plain_failures
from kwokfast.cluster.names import ETCD
from kwokfast.cluster.runtime.binaries import DEFAULT_VERSION, find_binaries, minor_of, version_text
from kwokfast.cluster.state import StartOptions
from kwokfast.cluster.store import snapshot as archive
from kwokfast.cluster.store.directory import ClusterDirectory
from kwokfast.cluster.store.revision import bump_revision
from kwokfast.errors import ConfigError, StartupError


@click.group()
def snapshot() -> None:
    """Save all of a cluster's objects to a file, or go back to them."""


@snapshot.command()
@location
@click.argument("file", type=Path)
@click.option("--force", is_flag=True, help="Replace the file if it exists.")
def save(name: str, path: Path | None, file: Path, force: bool) -> None:
    """Save a running or a kept cluster. The file has its Secrets too."""
    directory = existing(name, path)
    if file.exists() and not (force and file.is_file()):
        raise ConfigError(f"{file} exists; name another file, or replace it with --force")
    with plain_failures(), directory.data_locked():
        archive.save(directory, file)
    click.echo(f"Saved the cluster to {file}.", err=True)


@snapshot.command(cls=EvaluatedCommand)
@location
@click.argument("file", type=Path)
def restore(name: str, path: Path | None, file: Path) -> None:
    """Replace a cluster's objects with a snapshot's, and start it. It need not exist yet."""
    directory = directory_of(name, path)
    state = directory.read_state()
    ran = (state and state.ports) or PROGRAMS.values()
    parts = {part: program in ran for part, program in PROGRAMS.items()}
    with plain_failures(), contextlib.ExitStack() as on_failure:
        try:
            directory.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            if state is None:
                on_failure.callback(directory.remove)
                directory.write_state()
        except OSError as error:
            raise ConfigError(f"{directory.path}: cannot write here: {error.strerror}") from None
        with directory.data_locked(), directory.scratch() as scratch:
            description = archive.unpack(file, unpacked := scratch / "etcd")
            options = _options_for(description, directory, file, is_new=state is None)
            spec, options = resolve(directory, options, parts, forget=False)
            if state is not None:
                etcd = find_binaries([ETCD], spec.kubernetes_version, spec.binaries)[ETCD]
                revision = bump_revision(etcd, unpacked, state.restored_at_revision)
                directory.write_state(restored_at_revision=revision)
            if directory.running():
                directory.stop()
                on_failure.callback(_start_as_before, directory, parts)
            if description.clock_ahead > (ahead := directory.state.clock_ahead):
                directory.write_state(clock_ahead=description.clock_ahead)
                on_failure.callback(directory.write_state, clock_ahead=ahead)
            with archive.data_replaced(directory, unpacked) as make_final:
                start(directory, spec, options, make_final)
        on_failure.pop_all()
    click.echo(export_line(directory.kubeconfig, spec.kubernetes_version))


def _options_for(
    description: archive.Description, directory: ClusterDirectory, file: Path, *, is_new: bool
) -> StartOptions:
    """Neither etcd nor Kubernetes can be trusted with the data of another minor version."""
    minor = minor_of(description.kubernetes)
    version = minor if is_new and minor != DEFAULT_VERSION else ""
    own = directory.state.versions or {ETCD: version_text(find_binaries([ETCD], version)[ETCD])}
    for program, saved in ((ETCD, description.etcd), ("kubernetes", description.kubernetes)):
        if saved and minor_of(own.get(program, saved)) != minor_of(saved):
            remedy = "put that etcd on PATH" if program == ETCD else "restore it under a new --name"
            raise ConfigError(
                f"{file} is from {program} {saved}, and this cluster has {own[program]}; {remedy}"
            )
    clock = "simulated" if description.clock_ahead else ""
    return StartOptions(directory=str(Path.cwd()), kubernetes_version=version, clock=clock)


def _start_as_before(directory: ClusterDirectory, parts: dict[str, bool]) -> None:
    click.echo("The restore failed, so the cluster goes on with its earlier objects.", err=True)
    with contextlib.suppress(ConfigError, StartupError):
        start(
            directory,
            *resolve(directory, StartOptions(directory=str(Path.cwd())), parts, forget=False),
        )
