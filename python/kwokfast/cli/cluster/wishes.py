"""The options with which `cluster up` and `cluster run` are told what to start."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from kwokfast.cli.common import ParsedParam, options
from kwokfast.cluster.names import API_SERVER, CONTROLLER_MANAGER, KUBELET, SCHEDULER
from kwokfast.cluster.populate.options import parse_label
from kwokfast.cluster.spec import CLIENT_RATES, CLOCKS, parse_version
from kwokfast.cluster.state import StartOptions
from kwokfast.errors import ConfigError

PROGRAMS = {"scheduler": SCHEDULER, "controller_manager": CONTROLLER_MANAGER, "kubelet": KUBELET}
_MAX_NODES = 1_000_000


@dataclass(frozen=True)
class Wishes:
    start: StartOptions
    parts: dict[str, bool]  # whether each of `PROGRAMS` runs
    nodes: int | None
    labels: dict[str, str]


def wishes_of(given: dict[str, Any]) -> Wishes:
    """`given` has the values of `wish_options`."""

    def absolute(name: str) -> str:
        return str(given[name].expanduser().absolute()) if given[name] else ""

    if given["label"] and given["nodes"] is None:
        raise ConfigError("--label is for the nodes that --nodes makes; give that too")
    shorthands = [
        (KUBELET, "--profile", given["profile"]),
        (API_SERVER, "--audit-log-path", absolute("audit_log")),
    ]
    flags = [(program, f"{name}={value}") for program, name, value in shorthands if value]
    start = StartOptions(
        flags=[*flags, *given["flag"]],
        scheduler_config=absolute("scheduler_config"),
        directory=str(Path.cwd()),
        kubernetes_version=given["kubernetes_version"] or "",
        binaries=dict(given["binary"]),
        client_rates=given["client_rates"] or "",
        components=absolute("components"),
        clock=given["clock"] or "",
    )
    return Wishes(start, {it: given[it] for it in PROGRAMS}, given["nodes"], dict(given["label"]))


def _program_and_flag(text: str) -> tuple[str, str]:
    program, _, flag = text.partition("=")
    if not flag.startswith("-"):
        raise ValueError("write PROGRAM=--flag=value, as in kube-scheduler=--v=4")
    return program, flag


def _program_and_binary(text: str) -> tuple[str, str]:
    program, _, path = text.partition("=")
    if not path:
        raise ValueError("write PROGRAM=PATH, as in kube-scheduler=bin/my-scheduler")
    return program, str(Path(path).expanduser().absolute())


wish_options = options(
    click.option(
        "--nodes",
        type=click.IntRange(0, _MAX_NODES),
        metavar="N",
        help="Have this many Ready nodes.",
    ),
    click.option(
        "--label",
        type=ParsedParam("KEY=VALUE", parse_label),
        multiple=True,
        help="A label for those nodes. Repeatable.",
    ),
    click.option(
        "--kubernetes-version",
        type=ParsedParam("VERSION", parse_version),
        help="Such as 1.33 or 1.36.2. Default: the programs on PATH, else 1.34.",
    ),
    click.option(
        "--binary",
        type=ParsedParam("PROGRAM=PATH", _program_and_binary),
        multiple=True,
        help="Your own build of one of the control plane's programs. Repeatable.",
    ),
    click.option(
        "--client-rates",
        type=click.Choice(CLIENT_RATES),
        help="The requests a second of the scheduler and the controllers: raised to 5,000, "
        "which is the default here, or Kubernetes' own default of 50 and 20.",
    ),
    click.option(
        "--clock",
        type=click.Choice(CLOCKS),
        help="With a simulated one, `cluster advance` can move time on. Default: real.",
    ),
    click.option(
        "--scheduler/--no-scheduler", default=True, help="Leave it out to bring your own."
    ),
    click.option(
        "--controller-manager/--no-controller-manager", default=True, help="Run the controllers."
    ),
    click.option("--kubelet/--no-kubelet", default=True, help="Run kwokfast for all nodes."),
    click.option(
        "--profile",
        type=click.Choice(["instant", "realistic"]),
        help="The kubelet's profile. Short for --flag kwokfast=--profile=NAME.",
    ),
    click.option(
        "--audit-log",
        type=click.Path(dir_okay=False, path_type=Path),
        help="Keep the API server's audit log. "
        "Short for --flag kube-apiserver=--audit-log-path=FILE.",
    ),
    click.option(
        "--scheduler-config", type=Path, metavar="FILE", help="A KubeSchedulerConfiguration."
    ),
    click.option(
        "--components", type=Path, metavar="FILE", help="Your own programs, such as a scheduler."
    ),
    click.option(
        "--flag",
        type=ParsedParam("PROGRAM=FLAG", _program_and_flag),
        multiple=True,
        help="An extra flag for etcd, kube-apiserver, kube-scheduler, "
        "kube-controller-manager or kwokfast. Repeatable.",
    ),
)
