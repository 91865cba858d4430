"""`kwokfast scale nodes|pods N`."""

import asyncio
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

import click

from kwokfast.cli.common import NAME, F, ParsedParam, connection_options, options, plain_failures
from kwokfast.cli.progress import progress
from kwokfast.cluster.populate.confinement import confined, has_real_nodes, refuse_selected_labels
from kwokfast.cluster.populate.devices import MAX_DEVICES, add_device_class, set_devices
from kwokfast.cluster.populate.options import parse_label, parse_request, parse_zones, resources_of
from kwokfast.cluster.populate.scale import scale
from kwokfast.cluster.populate.templates import (
    GPU,
    GROUP_LABEL,
    ObjectTemplate,
    node_template,
    pod_template,
    read_template,
)
from kwokfast.cluster.sizing.resize import prepare_for
from kwokfast.cluster.store.directory import ClusterDirectory
from kwokfast.cluster.store.finding import local_cluster_at
from kwokfast.config import values
from kwokfast.kube.client import Client, segment
from kwokfast.kube.commands import connect
from kwokfast.kube.pacing import patiently

MAX_COUNT = 10_000_000


def _shared_options(default_name: str) -> Callable[[F], F]:
    quantity = ParsedParam("QUANTITY", parse_request)
    return options(
        click.argument("count", type=click.IntRange(0, MAX_COUNT)),
        click.option(
            "--name",
            type=NAME,
            default=default_name,
            show_default=True,
            help="The group, and its members' name prefix.",
        ),
        click.option(
            "--template",
            type=Path,
            metavar="FILE",
            help="A manifest to copy; $(NAME) and $(INDEX) are filled in.",
        ),
        click.option(
            "--template-object",
            default="",
            metavar="NAME",
            help="Which of the file's objects, if it has several: NAME or KIND/NAME.",
        ),
        click.option(
            "--label", type=ParsedParam("KEY=VALUE", parse_label), multiple=True, help="Repeatable."
        ),
        click.option("--cpu", type=quantity, help="CPUs of each."),
        click.option("--memory", type=quantity, help="Memory of each."),
        click.option("--ephemeral-storage", type=quantity, help="Ephemeral storage of each."),
        click.option("--gpus", type=click.IntRange(0), help=f"{GPU} of each."),
        connection_options,
    )


@click.group("scale")
def command() -> None:
    """Create or remove fake nodes and pods, on any cluster."""


@command.command()
@_shared_options("node")
@click.option("--max-pods", type=click.IntRange(0), help="Pods that each can hold.")
@click.option(
    "--devices", type=click.IntRange(0, MAX_DEVICES), help="Devices in each one's ResourceSlice."
)
@click.option(
    "--zones", type=ParsedParam("N|A,B,...", parse_zones), help="Zones to spread them over."
)
@click.option(
    "--taint/--no-taint",
    default=None,
    help="Keep other pods off them. Default: unless kwokfast started the cluster.",
)
def nodes(zones: list[str] | None, taint: bool | None, **given: Any) -> None:
    """Bring a group of fake nodes to COUNT. Only nodes made by this command are removed."""
    base = _base(given, "Node")

    async def prepare(client: Client) -> tuple[str, ObjectTemplate]:
        tainted = await _may_have_real_work(client, given) if taint is None else taint
        template = node_template(
            base, dict(given["label"]), resources_of(given), zones or (), taint=tainted
        )
        if given["devices"]:
            await add_device_class(client)
        await _prepare_local_cluster(client, given)
        return "/api/v1/nodes", template

    _scale("nodes", given, prepare)


@command.command()
@_shared_options("pod")
@click.option(
    "-n", "--namespace", type=ParsedParam("NAME", values.namespace), help="Default: as kubectl."
)
@click.option(
    "--image", multiple=True, help="One container's image. Repeatable; $(INDEX) is filled in."
)
def pods(namespace: str | None, image: list[str], **given: Any) -> None:
    """Bring a group of pods to COUNT. Only pods made by this command are removed."""
    base = _base(given, "Pod")

    async def prepare(client: Client) -> tuple[str, ObjectTemplate]:
        own = (base.get("metadata") or {}).get("namespace")
        where = str(namespace or own or client.credentials.namespace or "default")
        asked_for, group, count = dict(given["label"]), given["name"], given["count"]
        template = pod_template(base, asked_for, resources_of(given), image)
        if base and count and await _may_have_real_work(client, given):
            template = await confined(client, template, group, count)
            varies = "$(" in str(template.resource["metadata"]["labels"])
            pods = (template.render(group, index) for index in range(count if varies else 1))
            labels = [pod["metadata"]["labels"] for pod in pods]
            await refuse_selected_labels(client, where, labels, asked_for | {GROUP_LABEL: group})
        return f"/api/v1/namespaces/{segment(where)}/pods", template

    _scale("pods", given, prepare)


def _local_cluster(client: Client, given: dict[str, Any]) -> ClusterDirectory | None:
    return local_cluster_at(client.credentials.endpoint, given["kubeconfig"], given["context"])


async def _prepare_local_cluster(client: Client, given: dict[str, Any]) -> None:
    directory = _local_cluster(client, given)
    if directory and (words := await prepare_for(client, directory, given["name"], given["count"])):
        click.echo(words, err=True)


def _base(given: dict[str, Any], kind: str) -> dict[str, Any]:
    path = given["template"]
    return read_template(path, kind, given["template_object"]) if path else {}


async def _may_have_real_work(client: Client, given: dict[str, Any]) -> bool:
    """Somebody's own cluster may have no real node just now, and get one at any time."""
    return not _local_cluster(client, given) or await patiently(lambda: has_real_nodes(client))


def _scale(
    kind: str,
    given: dict[str, Any],
    prepare: Callable[[Client], Awaitable[tuple[str, ObjectTemplate]]],
) -> None:
    async def run() -> None:
        async with connect(given["kubeconfig"], given["context"], given["master"]) as client:
            path, template = await prepare(client)
            with progress(f"Scaling {kind}") as show:
                outcome = await scale(client, path, given["name"], given["count"], template, show)
            if given.get("devices") is not None:
                await set_devices(client, given["name"], given["devices"])
        click.echo(
            f"Group {given['name']} has {given['count']} {kind}: "
            f"{outcome.created} created, {outcome.removed} removed."
        )

    with plain_failures():
        asyncio.run(run())
