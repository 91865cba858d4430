"""Makes the nodes that `--nodes` asks for, and shows how far that has come."""

import asyncio

import click

from kwokfast.cli.cluster.wishes import Wishes
from kwokfast.cli.progress import progress
from kwokfast.cluster import first_nodes
from kwokfast.cluster.kubelet_traits import KubeletTraits
from kwokfast.cluster.sizing.choice import LARGEST_USUAL_SIZE
from kwokfast.cluster.sizing.resize import prepare_for
from kwokfast.cluster.spec import ClusterSpec
from kwokfast.cluster.store.directory import ClusterDirectory
from kwokfast.kube.commands import connect


class FirstNodes:
    def __init__(self, directory: ClusterDirectory, spec: ClusterSpec, wishes: Wishes) -> None:
        self._directory, self._spec, self._wishes = directory, spec, wishes
        self._kubelet = kubelet = spec.kubelet or KubeletTraits()
        is_large = directory.read_state() is None and (wishes.nodes or 0) > LARGEST_USUAL_SIZE
        # They are stored before the cluster starts, unless a component may want to see each come.
        self.come_first = is_large and kubelet.only_registers_nodes and not spec.components

    def before_start(self) -> None:
        if self.come_first and (count := self._wishes.nodes):
            with progress("Storing nodes") as show:
                first_nodes.store_ready_nodes(
                    self._directory, self._spec, count, self._wishes.labels, show
                )

    def after_start(self) -> None:
        if self._wishes.nodes is not None:
            asyncio.run(self._fill(self._wishes.nodes))

    async def _fill(self, count: int) -> None:
        async with connect(str(self._directory.kubeconfig)) as client:
            if self.come_first:
                with progress("Taking leases") as show:
                    await first_nodes.await_leases(client, count, show)
                return
            if words := await prepare_for(client, self._directory, first_nodes.GROUP, count):
                click.echo(words, err=True)
            with progress("Creating nodes") as show:
                await first_nodes.add_nodes(client, count, self._wishes.labels, show)
            if self._kubelet.readies_new_nodes:
                with progress("Ready") as show:
                    await first_nodes.await_ready(client, count, show)
