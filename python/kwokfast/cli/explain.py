"""`kwokfast explain NAMESPACE/POD`."""

import asyncio
import os

import click

from kwokfast.cli.common import POD_NAME, connection_options, plain_failures
from kwokfast.explain import explain_pod
from kwokfast.followed_clock import clocks_beside
from kwokfast.kube.commands import connect
from kwokfast.study.answer.shareable import printable


@click.command("explain")
@click.argument("name", type=POD_NAME, metavar="NAMESPACE/POD")
@connection_options
def command(name: tuple[str, str], **connection: str) -> None:
    """Say why a pod is not Ready, and how long is left."""

    async def explain() -> list[str]:
        async with connect(**connection) as client:
            with clocks_beside(connection["kubeconfig"], os.environ) as clocks:
                now = clocks.date.now()
            return await explain_pod(client, *name, now)

    with plain_failures():
        click.echo(printable("\n".join(asyncio.run(explain()))))
