"""The options that say which cluster is meant."""

from pathlib import Path

import click

from kwokfast.cli.common import NAME, options
from kwokfast.cluster.store.directory import ClusterDirectory, named_directory
from kwokfast.errors import ConfigError

location = options(
    click.option(
        "--name", type=NAME, default="default", show_default=True, help="The cluster's name."
    ),
    click.option(
        "--dir", "path", type=Path, metavar="DIR", help="Its directory, in place of a name."
    ),
)


def directory_of(name: str, path: Path | None) -> ClusterDirectory:
    return ClusterDirectory(path.expanduser().absolute()) if path else named_directory(name)


def existing(name: str, path: Path | None) -> ClusterDirectory:
    if (directory := directory_of(name, path)).read_state() is None:
        raise ConfigError(
            f"there is no cluster in {directory.path}; `kwokfast cluster list` shows the named ones"
        )
    return directory
