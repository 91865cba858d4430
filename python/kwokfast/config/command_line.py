"""The controller's flags as click's options."""

from collections.abc import Mapping, Sequence
from typing import Any

import click

from kwokfast.config.load import Config, given_settings, load_config
from kwokfast.config.settings import FLAGS, flag_name
from kwokfast.errors import ConfigError


def settings_in(arguments: Sequence[str], environ: Mapping[str, str] = {}) -> dict[str, Any]:
    """Return what these flags set. Bad ones set nothing here, as the controller will name them."""
    try:
        return given_settings(_texts(arguments), environ)
    except (click.UsageError, ConfigError):
        return {}


def config_in(arguments: Sequence[str], environ: Mapping[str, str]) -> Config | None:
    """Return what the controller would make of these flags, unless it would refuse them."""
    try:
        return load_config(_texts(arguments), environ)
    except (click.UsageError, ConfigError):
        return None


def _texts(arguments: Sequence[str]) -> dict[str, Any]:
    command = click.Command(None, params=controller_options(), add_help_option=False)
    return command.make_context("kwokfast", list(arguments)).params


def controller_options() -> list[click.Parameter]:
    """Click only collects each flag's texts; `load_config` parses them, as it does variables."""
    options: list[click.Parameter] = []
    for name, flag in FLAGS.items():
        shown = f"  [default: {flag.default}]" if flag.default not in ("", "false") else ""
        switch = {"is_flag": False, "flag_value": "true"} if flag.is_switch else {}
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
