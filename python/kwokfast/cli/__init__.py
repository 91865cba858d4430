"""The command line. Each command has a module, loaded only when it is asked for."""

import errno
import importlib
import re
import sys

import click

from kwokfast._core import VERSION
from kwokfast.cli.controller import run
from kwokfast.config.command_line import controller_options
from kwokfast.config.files.schema import suggestion
from kwokfast.errors import ConfigError
from kwokfast.standard_streams import keep_writes_whole

_COMMANDS = (
    "catalog", "cluster", "demo", "dns", "explain", "images", "report", "scale", "stages", "study",
)  # fmt: skip
_BAD_PATH = (errno.EACCES, errno.ENAMETOOLONG, errno.ENOTDIR, errno.ELOOP, errno.EROFS)


class _Commands(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        # Go's programs take -v=debug, where click would keep the sign as part of the value.
        return super().parse_args(ctx, [re.sub(r"^(-[cv])=", r"\1", each) for each in args])

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        if cmd_name not in _COMMANDS:
            raise click.UsageError(
                f"no command is named {cmd_name!r}; {suggestion(cmd_name, _COMMANDS)}"
            )
        command: click.Command = importlib.import_module(f"{__name__}.{cmd_name}").command
        return command


def main() -> None:
    """Exit 2 on bad usage or configuration and 1 on any other failure, with one message."""
    keep_writes_whole()
    root = _Commands(
        "kwokfast",
        params=controller_options(),
        callback=run,
        invoke_without_command=True,
        help="A fast fake kubelet. With no command, runs the controller.\n\n"
        "Each flag can also be set as a variable, such as KWOKFAST_IMAGES_ONLY=true.",
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    try:
        click.version_option(VERSION)(root).main(prog_name="kwokfast", standalone_mode=False)
    except (click.Abort, KeyboardInterrupt):
        sys.exit(130)
    except click.ClickException as error:
        click.echo(f"kwokfast: {error.format_message()}", err=True)
        sys.exit(error.exit_code)
    except ConfigError as error:
        click.echo(f"kwokfast: {error}", err=True)
        sys.exit(2)
    except OSError as error:
        if error.filename is None:
            raise
        # Even to ask whether a path exists fails, if a folder on the way is closed to the user.
        click.echo(f"kwokfast: {error.filename}: {error.strerror}", err=True)
        sys.exit(2 if error.errno in _BAD_PATH else 1)
