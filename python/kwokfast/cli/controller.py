"""`kwokfast [flags]`: the controller."""

import logging
import os
import signal
import sys

import click

from kwokfast import logs
from kwokfast.config.load import load_config, log_settings
from kwokfast.config.settings import flag_name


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

    from kwokfast.kubelet import run_until_stopped

    uvloop.run(run_until_stopped(config))
