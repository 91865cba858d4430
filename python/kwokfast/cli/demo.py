"""`kwokfast demo`."""

import tempfile

import click
import orjson

from kwokfast.cli.cluster.location import export_line
from kwokfast.cli.common import plain_failures
from kwokfast.cluster.binaries import cache_directory
from kwokfast.cluster.cluster import Cluster
from kwokfast.cluster.directory import named_directory
from kwokfast.errors import ConfigError
from kwokfast.study.demo import SCHEDULER_CONFIG, run_demo


@click.command("demo")
@click.option("--keep", is_flag=True, help="Leave the cluster running, for kubectl.")
def command(keep: bool) -> None:
    """Show what image lists do to the real scheduler."""
    directory = named_directory("demo")
    if keep and directory.read_state() is not None:
        raise ConfigError(
            "an earlier demo's cluster is still there; run `kwokfast cluster down --name demo`"
        )
    # The cluster's own kubelet takes the nodes that the demo's runs do not, such as a user's.
    flags = {"kwokfast": ["--manage-nodes-with-label-selector=!arm"]} if keep else {}
    click.echo(
        "Starting etcd, kube-apiserver, kube-scheduler and kube-controller-manager on loopback."
    )
    with tempfile.NamedTemporaryFile() as config:
        config.write(orjson.dumps(SCHEDULER_CONFIG))
        config.flush()
        cluster = Cluster(
            directory.path if keep else None,
            kubelet=keep,
            flags=flags,
            scheduler_config=config.name,
        )
    with plain_failures(), cluster:
        run_demo(
            cluster.kubeconfig, cache_directory() / "demo-report.html", click.echo, hand_over=keep
        )
        if keep:
            cluster._detach()
    if keep:
        click.echo(f"\nThe cluster is still running:\n  {export_line(directory.kubeconfig)}")
        click.echo("  kubectl get nodes\n  kwokfast cluster down --name demo")
