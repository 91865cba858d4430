"""`kwokfast dns NAMESPACE/POD`."""

import asyncio
from pathlib import Path

import click

from kwokfast.cli.common import POD_NAME, ParsedParam, connection_options, plain_failures
from kwokfast.config import values
from kwokfast.config.annotations import CLUSTER_DNS, CLUSTER_DOMAIN
from kwokfast.config.files.text import read_text
from kwokfast.errors import ConfigError
from kwokfast.kube.client import segment
from kwokfast.kube.commands import connect
from kwokfast.kube.errors import ApiError
from kwokfast.kube.objects.accessors import annotations
from kwokfast.kube.objects.types import Object
from kwokfast.kube.pacing import patiently
from kwokfast.kubelet import Resolver, parse_resolver, pod_resolver


def _servers(text: str) -> list[str]:
    return [values.name_server(each) for each in text.split(",") if each]


@click.command("dns")
@click.argument("name", type=POD_NAME, metavar="NAMESPACE/POD")
@click.option(
    "--cluster-dns",
    type=ParsedParam("IP,...", _servers),
    multiple=True,
    envvar="KWOKFAST_CLUSTER_DNS",
    help="Default: as the controller of the pod's node.",
)
@click.option(
    "--cluster-domain",
    type=ParsedParam("DOMAIN", values.domain),
    envvar="KWOKFAST_CLUSTER_DOMAIN",
    help="Default: as the controller of the pod's node.",
)
@click.option(
    "--resolv-conf",
    default="/etc/resolv.conf",
    show_default=True,
    metavar="FILE",
    help="Stands for the node's own. Empty for none.",
)
@connection_options
def command(
    name: tuple[str, str],
    cluster_dns: tuple[list[str], ...],
    cluster_domain: str | None,
    resolv_conf: str,
    **connection: str,
) -> None:
    """Print the resolv.conf that a kubelet would write for a pod."""
    host = _read_resolver(Path(resolv_conf).expanduser()) if resolv_conf else None
    with plain_failures():
        pod, of_node = asyncio.run(_look_up(*name, connection))
    try:
        servers = cluster_dns or [_servers(of_node.get(CLUSTER_DNS, ""))]
        if cluster_domain is None:
            cluster_domain = values.domain(of_node.get(CLUSTER_DOMAIN, ""))
    except ValueError as error:
        raise ConfigError(f"the annotations of node {pod['spec']['nodeName']}: {error}") from None
    flat = [server for each in servers for server in each]
    resolver, warnings = pod_resolver(pod, host, flat, cluster_domain)
    for warning in warnings:
        click.echo(f"kwokfast: {warning}", err=True)
    click.echo(resolver.render(), nl=False)


def _read_resolver(path: Path) -> Resolver:
    try:
        return parse_resolver(read_text(path))
    except ConfigError as error:
        raise ConfigError(f"--resolv-conf: {error}") from None
    except ValueError as error:
        raise ConfigError(f"--resolv-conf: {path}: {error}") from None


async def _look_up(
    namespace: str, name: str, connection: dict[str, str]
) -> tuple[Object, dict[str, str]]:
    """Return the pod, and its node's annotations if it has one."""
    async with connect(**connection) as client:
        path = f"/api/v1/namespaces/{namespace}/pods/{segment(name)}"
        pod = await patiently(lambda: client.call("GET", path, "pods"))
        if node := pod["spec"].get("nodeName"):
            path = f"/api/v1/nodes/{segment(node)}"
            try:
                return pod, annotations(await patiently(lambda: client.call("GET", path, "nodes")))
            except ApiError as error:
                if error.status != 404:
                    raise
        return pod, {}
