"""`kwokfast cluster kubeconfig`, `list`, `status` and `logs`."""

import asyncio
import sys
import time
from collections import deque
from pathlib import Path

import click
import orjson

from kwokfast.cli.cluster.location import directory_of, existing, location
from kwokfast.cli.common import plain_failures
from kwokfast.cluster.activity import follow as follow_activity
from kwokfast.cluster.control import Sizing
from kwokfast.cluster.names import KUBELET
from kwokfast.cluster.scraping import scrape_config
from kwokfast.cluster.status import brief, full
from kwokfast.cluster.store.directory import ClusterDirectory, named_directories
from kwokfast.config.files.documents import to_yaml
from kwokfast.config.files.schema import suggestion
from kwokfast.errors import ConfigError
from kwokfast.report.table import columns

_output = click.option(
    "-o", "--output", type=click.Choice(["table", "json"]), default="table", help="The format."
)


@click.command()
@location
@click.option("--path", "only_path", is_flag=True, help="Print the file's path, not its content.")
def kubeconfig(name: str, path: Path | None, only_path: bool) -> None:
    """Print a running cluster's kubeconfig."""
    directory = _running(name, path)
    click.echo(directory.kubeconfig if only_path else directory.kubeconfig.read_text().rstrip())


@click.command("list")
@_output
def list_clusters(output: str) -> None:
    """List the named clusters, running or kept."""
    clusters = list(map(brief, named_directories()))
    if output == "json":
        click.echo(orjson.dumps(clusters, option=orjson.OPT_INDENT_2))
    elif clusters:
        fields = ("name", "state", "kubernetes", "server")
        rows = ([each[field] or "-" for field in fields] for each in clusters)
        click.echo(columns([[field.upper() for field in fields], *rows]))
    else:
        click.echo("There is no named cluster; `kwokfast cluster up` starts one.", err=True)


@click.command()
@location
@click.option(
    "-o",
    "--output",
    type=click.Choice(["table", "json", "prometheus"]),
    default="table",
    help="The format. The last is a configuration that scrapes every program.",
)
@click.option("-w", "--watch", is_flag=True, help="Show nodes and pods until the cluster stops.")
def status(name: str, path: Path | None, output: str, watch: bool) -> None:
    """Show a cluster's programs, nodes and pods. Exits 1 unless all its programs are healthy."""
    if output == "prometheus" and watch:
        raise ConfigError("a Prometheus configuration does not change; leave --watch out")
    if output == "prometheus":
        click.echo(to_yaml(scrape_config(_running(name, path))), nl=False)
        return
    if watch:
        with plain_failures():
            asyncio.run(_watch(_running(name, path), output))
        return
    with plain_failures():
        found = asyncio.run(full(existing(name, path)))
    if output == "json":
        click.echo(orjson.dumps(found, option=orjson.OPT_INDENT_2))
    elif not found["programs"]:
        click.echo(f"The cluster in {found['directory']} is {found['state']}.")
    else:
        click.echo(
            f"Kubernetes {found['kubernetes'] or '(version unknown)'} is at {found['server']}."
        )
        rows = [
            [
                program,
                str(it["pid"] or "-"),
                str(it["port"] or "-"),
                "ok" if it["healthy"] else "failing",
            ]
            for program, it in found["programs"].items()
        ]
        click.echo(columns([["PROGRAM", "PID", "PORT", "HEALTH"], *rows]))
        for kind in filter(found.__contains__, ("nodes", "pods")):
            click.echo(_counted(kind, found[kind]))
        if "simulatedDate" in found:
            click.echo(f"Simulated date: {found['simulatedDate']}")
        if "sizing" in found:
            click.echo(Sizing(**found["sizing"]).words())
    sys.exit(0 if found["healthy"] else 1)


@click.command()
@location
@click.argument("program", default=KUBELET)
@click.option("-f", "--follow", is_flag=True, help="Go on until the cluster stops.")
@click.option("--tail", type=click.IntRange(0), metavar="N", help="Only the last N lines.")
def logs(name: str, path: Path | None, program: str, follow: bool, tail: int | None) -> None:
    """Print the log of one of a cluster's programs, by default kwokfast's."""
    directory = existing(name, path)
    known = sorted(each.stem for each in directory.log("").parent.glob("*.log"))
    if program not in known:
        hint = suggestion(program, known) if known else "it has no logs"
        raise ConfigError(f"the cluster has no log of {program!r}; {hint}")
    out = sys.stdout.buffer
    with directory.log(program).open("rb") as file:
        out.writelines(file if tail is None else deque(file, tail))
        out.flush()
        while follow:
            time.sleep(0.1)
            follow = directory.running()
            out.writelines(file)
            out.flush()


def _running(name: str, path: Path | None) -> ClusterDirectory:
    directory = directory_of(name, path)
    if directory.read_state() is None or not directory.running():
        raise ConfigError(
            f"no cluster is running in {directory.path}; start one with `kwokfast cluster up`"
        )
    return directory


def _counted(kind: str, counts: dict[str, int]) -> str:
    words = ", ".join(f"{count:,} {state}" for state, count in counts.items())
    return f"{kind.title()}: {words or 'none'}"


async def _watch(directory: ClusterDirectory, output: str) -> None:
    async for now in follow_activity(directory):
        if output == "json":
            click.echo(orjson.dumps(now))
            continue
        parts = [_counted(kind, now[kind]) for kind in ("nodes", "pods")]
        starts = f"Starts a second: {now['startsPerSecond']:g}"
        click.echo("  ".join([time.strftime("%H:%M:%S"), *parts, starts]))
        for reason, count in now["waiting"].items():
            click.echo(f"{count:>12,} waiting: {reason}")
