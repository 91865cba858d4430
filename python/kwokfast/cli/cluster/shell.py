"""What `cluster up` and `snapshot restore` print for a shell to `eval`."""

import contextlib
import shlex
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from kwokfast.cluster.runtime.binaries import kubectl_folder
from kwokfast.errors import StartupError

# kubectl passes over a file that does not exist, but stops at a path that cannot.
_FAILED = "export KUBECONFIG=/dev/null/the-cluster-did-not-start; false"


class EvaluatedCommand(click.Command):
    """If it fails, so does the `eval`, and the shell is left with no cluster at all."""

    def make_context(self, *arguments: Any, **options: Any) -> click.Context:
        with _failure_printed():
            return super().make_context(*arguments, **options)

    def invoke(self, ctx: click.Context) -> Any:
        with _failure_printed():
            return super().invoke(ctx)


def export_line(kubeconfig: Path, kubernetes_version: str | None = None) -> str:
    """It also puts our kubectl on PATH, if there is none."""
    line = f"export KUBECONFIG={shlex.quote(str(kubeconfig))}"
    folder = spare_kubectl(kubernetes_version)
    return f'{line} PATH="$PATH":{shlex.quote(folder)}' if folder else line


def spare_kubectl(kubernetes_version: str | None) -> str:
    """Return the folder to add to PATH, if that needs one."""
    try:
        return "" if shutil.which("kubectl") else str(kubectl_folder(kubernetes_version))
    except (StartupError, OSError) as error:
        click.echo(f"There is no kubectl on PATH, and kwokfast has none to add: {error}", err=True)
        return ""


@contextlib.contextmanager
def _failure_printed() -> Iterator[None]:
    try:
        yield
    except click.exceptions.Exit:
        raise
    except BaseException:
        if not sys.stdout.isatty():
            click.echo(_FAILED)
        raise
