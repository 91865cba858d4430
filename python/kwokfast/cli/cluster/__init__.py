"""`kwokfast cluster`."""

import click

from kwokfast.cli.cluster import clock, inspection, life, run, snapshots

command = click.Group(
    "cluster",
    help="Run a real control plane on loopback.",
    commands=[
        life.up,
        life.down,
        run.run,
        clock.advance,
        snapshots.snapshot,
        inspection.kubeconfig,
        inspection.list_clusters,
        inspection.status,
        inspection.logs,
    ],
)
