"""`kwokfast demo`."""

import asyncio
from importlib import resources
from pathlib import Path

import click

from kwokfast.cli.cluster.shell import export_line
from kwokfast.cli.common import plain_failures
from kwokfast.cluster.launch import Launch
from kwokfast.cluster.populate.scale import scale
from kwokfast.cluster.populate.templates import node_template, pod_template
from kwokfast.cluster.runtime.binaries import cache_directory
from kwokfast.cluster.spec import resolve_spec
from kwokfast.cluster.store.directory import ClusterDirectory, named_directory
from kwokfast.config.files.text import replace_file
from kwokfast.config.kinds.catalog import CatalogImage, read_catalogs
from kwokfast.errors import ConfigError
from kwokfast.kube.commands import connect
from kwokfast.leftovers import scratch_directory
from kwokfast.study.answer.table import render_text
from kwokfast.study.design.study import read_study
from kwokfast.study.folder import PAGE
from kwokfast.study.runner import conduct

_FILES = Path(str(resources.files("kwokfast.study"))) / "demo"
_CATALOG = _FILES / "catalog.yaml"
_KEPT_NODES, _KEPT_PODS_PER_IMAGE = 40, 5


@click.command("demo")
@click.option("--keep", is_flag=True, help="Then leave a cluster running, for kubectl.")
@click.option("--real-time", is_flag=True, help="Skip no time.")
def command(keep: bool, real_time: bool) -> None:
    """Show what image lists do to the real scheduler."""
    directory, page = named_directory("demo"), cache_directory() / "demo-report.html"
    if keep and directory.read_state() is not None:
        raise ConfigError(
            "an earlier demo's cluster is still there; run `kwokfast cluster down --name demo`"
        )
    study = read_study(_FILES / "study.yaml")
    with plain_failures(), scratch_directory() as folder:
        study, results = conduct(study, Path(folder), real_time=real_time, is_shown=True)
        page.parent.mkdir(parents=True, exist_ok=True)
        replace_file(page, Path(folder, PAGE).read_bytes())
    click.echo(f"\n{render_text(study, results)}\nThe page is {page}")
    if keep:
        _leave_cluster(directory)
        click.echo("\nA cluster with such nodes and pods is running:")
        click.echo(f"  {export_line(directory.kubeconfig)}")
        click.echo("  kubectl get nodes\n  kwokfast cluster down --name demo")


def _leave_cluster(directory: ClusterDirectory) -> None:
    async def populate() -> None:
        images = (it.names[0] for it in read_catalogs([_CATALOG]) if isinstance(it, CatalogImage))
        async with connect(str(directory.kubeconfig)) as client:
            await scale(client, "/api/v1/nodes", "worker", _KEPT_NODES, node_template({}, {}, {}))
            for number, image in enumerate(images):
                path = "/api/v1/namespaces/default/pods"
                template = pod_template({}, {}, {}, [image])
                await scale(client, path, f"model-{number}", _KEPT_PODS_PER_IMAGE, template)

    flags = {"kwokfast": [f"--image-catalog={_CATALOG}"]}
    with plain_failures(), Launch(resolve_spec(kubelet=True, flags=flags), directory) as launch:
        asyncio.run(populate())
        launch.detach()
