"""`kwokfast cluster run`."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import click
import msgspec

from kwokfast.cli.cluster.life import resolve
from kwokfast.cli.cluster.nodes import FirstNodes
from kwokfast.cli.cluster.shell import spare_kubectl
from kwokfast.cli.cluster.wishes import wish_options, wishes_of
from kwokfast.cli.common import plain_failures
from kwokfast.cluster.control import overview
from kwokfast.cluster.launch import Launch
from kwokfast.cluster.store.directory import ClusterDirectory
from kwokfast.errors import ConfigError
from kwokfast.leftovers import scratch_directory, signal_if_we_die

_KILLED_BY = 128  # as in a shell, plus the signal's number


@click.command(context_settings={"allow_interspersed_args": False})
@wish_options
@click.argument("command", nargs=-1, required=True)
def run(command: tuple[str, ...], **given: Any) -> None:
    """Run a COMMAND against a new cluster, which is then deleted. Exits as the command did."""
    wishes = wishes_of(given)
    with plain_failures(), scratch_directory() as scratch:
        directory = ClusterDirectory(scratch / "cluster")
        spec, _ = resolve(directory, wishes.start, wishes.parts, forget=True)
        path = filter(None, [os.environ.get("PATH"), spare_kubectl(spec.kubernetes_version)])
        own = {"KUBECONFIG": str(directory.kubeconfig), "PATH": os.pathsep.join(path)}
        if not shutil.which(command[0], path=own["PATH"]):
            raise ConfigError(f"there is no program {command[0]!r} to run")
        (nodes := FirstNodes(directory, spec, wishes)).before_start()
        with Launch(msgspec.structs.replace(spec, is_durable=False), directory):
            if words := overview(directory.control).sizing.words():
                click.echo(words, err=True)
            nodes.after_start()
            code = _exit_code_of(command, os.environ | own)
    sys.exit(code if code >= 0 else _KILLED_BY - code)


def _exit_code_of(command: Sequence[str], environment: Mapping[str, str]) -> int:
    """It gets our signals. Its children end with it, unless it must share our terminal's group."""
    has_terminal = os.isatty(0)
    try:
        child = subprocess.Popen(command, env=environment, start_new_session=not has_terminal)
    except OSError as error:
        raise ConfigError(f"cannot run {command[0]}: {error.strerror}") from None
    target = child.pid if has_terminal else -child.pid

    def pass_on(number: int, _frame: object = None) -> None:
        with contextlib.suppress(ProcessLookupError):
            if not (has_terminal and number == signal.SIGINT):  # which it has had already
                os.kill(target, number)

    with contextlib.ExitStack() as stack:
        stack.enter_context(signal_if_we_die("KILL", target))
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            stack.callback(signal.signal, number, signal.signal(number, pass_on))
        code = child.wait()
        if not has_terminal:
            pass_on(signal.SIGKILL)
    return code
