"""`kwokfast [flags]`: the controller."""

import logging
import os
import signal
import sys

import click

from kwokfast import logs
from kwokfast.config.load import load_config, log_settings
from kwokfast.config.settings import FLAGS, flag_name


def controller_options() -> list[click.Parameter]:
    """Click only collects each flag's texts; `load_config` parses them, as it does variables."""
    options: list[click.Parameter] = []
    for name, flag in FLAGS.items():
        shown = f"  [default: {flag.default}]" if flag.default not in ("", "false") else ""
        switch = {} if flag.metavar else {"is_flag": False, "flag_value": "true"}
        options.append(
            click.Option(
                [*flag.aliases, flag_name(name), name],
                multiple=True,
                metavar=flag.metavar or "[BOOL]",
                help=flag.help + shown,
                hidden=not flag.help,
                **switch,  # type: ignore[arg-type]
            )
        )
    return options


@click.pass_context
def run(context: click.Context, /, **given: tuple[str, ...]) -> None:
    if context.invoked_subcommand:
        logs.configure("text", logging.WARNING)
        for name in filter(given.get, given):
            raise click.UsageError(
                f"{flag_name(name)} here is the controller's; put a command's flags after its name"
            )
        return
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: sys.exit(0))
    # A socket must not take the place of a standard stream that was closed.
    while (spare := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(spare)
    early = log_settings(given, os.environ)
    logs.configure(early.log_format, early.log_level)
    config = load_config(given, os.environ)

    import uvloop

    from kwokfast.kubelet.controller.main import run_until_stopped

    uvloop.run(run_until_stopped(config))
