"""`kwokfast study FILE` and `kwokfast study record`."""

import asyncio
import sys
from pathlib import Path

import click

from kwokfast.cli.common import ParsedParam, connection_options, plain_failures
from kwokfast.config.files.text import STANDARD_INPUT, replace_file
from kwokfast.config.units import parse_duration
from kwokfast.errors import ConfigError
from kwokfast.kube.client import Client
from kwokfast.kube.commands import connect
from kwokfast.kube.pacing import patiently
from kwokfast.kube.reflector import list_objects
from kwokfast.study.answer.table import render_text
from kwokfast.study.design.study import read_study
from kwokfast.study.folder import PAGE
from kwokfast.study.record.cluster import RecordedCluster
from kwokfast.study.record.dumps import read_dump
from kwokfast.study.record.files import STUDY_FILE, study_files
from kwokfast.study.runner import check_consent, conduct
from kwokfast.study.schedule import MOST_JOBS

_UNEXPECTED, _INVALID = 1, 3


class _RunsByDefault(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        named = not args or args[0] in (*self.commands, *ctx.help_option_names)
        return super().parse_args(ctx, args if named else ["run", *args])


@click.group("study", cls=_RunsByDefault, subcommand_metavar="FILE [-o DIR] [--real-time]")
def command() -> None:
    """Compare variants of a workload on the real scheduler and controllers.

    `kwokfast study FILE` is short for `kwokfast study run FILE`.
    """


@command.command()
@click.argument("file", type=Path)
@click.option(
    "-o",
    "--output",
    type=Path,
    metavar="DIR",
    help="For the page, the results and the finished runs. Default: NAME-results, here.",
)
@click.option("--real-time", is_flag=True, help="Skip no time.")
@click.option(
    "--run-components",
    is_flag=True,
    help="Run the programs that the study names, and allow all else that can reach this machine.",
)
@click.option(
    "--keep-logs", is_flag=True, help="Keep the logs of each run's programs, in DIR/logs."
)
@click.option(
    "-j",
    "--jobs",
    type=click.IntRange(1, MOST_JOBS),
    metavar="N",
    help="Runs that go side by side. Default: one for each two cores, up to 8.",
)
def run(
    file: Path,
    output: Path | None,
    real_time: bool,
    run_components: bool,
    keep_logs: bool,
    jobs: int | None,
) -> None:
    """Run a study.

    Exits 1 if its goal or an expectation is not met, 2 for a bad file and 3 for an invalid run.
    """
    study, output = read_study(file), output or Path(f"{file.stem}-results")
    try:
        with plain_failures():
            check_consent(study, "" if run_components else "--run-components")
            study, results = conduct(
                study, output, real_time=real_time, is_shown=True, jobs=jobs, keep_logs=keep_logs
            )
    except KeyboardInterrupt:
        click.echo("Stopped. The same command goes on from the runs that have finished.", err=True)
        raise
    click.echo(f"\n{render_text(study, results)}\nThe page is {output / PAGE}")
    sys.exit(_INVALID if not results.valid else 0 if results.passed else _UNEXPECTED)


@command.command()
@click.option(
    "-f",
    "--filename",
    "files",
    multiple=True,
    type=Path,
    metavar="FILE",
    help="The output of `kubectl get nodes,pods -A -o json` or of `kubectl cluster-info dump`, a "
    "directory of such files, or - for standard input. Repeatable. Default: the current cluster.",
)
@click.option(
    "-o",
    "--output",
    type=Path,
    default="recorded",
    show_default=True,
    metavar="DIR",
    help=f"For {STUDY_FILE} and the files that it names.",
)
@click.option(
    "--window",
    type=ParsedParam("DURATION", parse_duration),
    default="24h",
    show_default=True,
    help="Pods of this last stretch arrive as they did. Older ones are there from the start.",
)
@connection_options
def record(files: tuple[Path, ...], output: Path, window: float, **connection: str) -> None:
    """Write a study of a cluster's own nodes, images and pods."""
    cluster = RecordedCluster()
    for path in files:
        for place, resource in read_dump(STANDARD_INPUT if path == Path("-") else path):
            cluster.add(place, resource)
    if not files:
        with plain_failures():
            cluster = asyncio.run(_record_live(connection))
    try:
        texts, summary = study_files(cluster, window)
    except ConfigError as error:
        raise ConfigError(f"{files[0] if files else 'the cluster'}: {error}") from None
    for name in texts:
        if (output / name).exists():
            raise ConfigError(f"{output / name} exists; choose another directory with --output")
    try:
        output.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ConfigError(f"{output}: cannot write here: {error.strerror}") from None
    for name, text in texts.items():
        replace_file(output / name, text.encode())
    click.echo("\n".join([*summary, f"Run it with: kwokfast study {output / STUDY_FILE}"]))


async def _record_live(connection: dict[str, str]) -> RecordedCluster:
    async def read(client: Client) -> RecordedCluster:
        cluster = RecordedCluster()
        for kind in ("Node", "Pod"):
            async for each in list_objects(client, f"/api/v1/{kind.lower()}s"):
                cluster.add(f"the {kind} {each['metadata']['name']}", each | {"kind": kind})
        return cluster

    async with connect(**connection) as client:
        return await patiently(lambda: read(client))
