"""A local cluster, as a Python program sees it."""

import datetime
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

from kwokfast.cluster.components.spec import ComponentList
from kwokfast.cluster.control import advance, overview
from kwokfast.cluster.launch import Launch
from kwokfast.cluster.spec import resolve_spec
from kwokfast.cluster.store.directory import ClusterDirectory
from kwokfast.errors import StartupError


class Cluster:
    """A real etcd, kube-apiserver, kube-scheduler and kube-controller-manager on loopback.

    Use it as a context manager. Its processes end with the block, or with this process.

    `directory` keeps the cluster's data for a later start; without it, nothing is left behind.
    `kubelet` also runs kwokfast for all nodes, with metrics and a StorageClass. `flags` adds flags
    by program name, as in `{"kube-apiserver": ["--feature-gates=ImageVolume=true"]}`.
    `kubernetes_version`, such as "1.33", is installed on first use, and `binaries` has your own
    builds by program name. With `client_rates` of
    "default", the scheduler and the controllers send no more than Kubernetes ships them to.
    `components` are your own programs, as a list of dicts or as a file that has one. With a
    `clock` of "simulated", time runs at its real pace and `advance` can move it on.
    """

    def __init__(
        self,
        directory: str | os.PathLike[str] | None = None,
        *,
        scheduler: bool = True,
        controller_manager: bool = True,
        kubelet: bool = False,
        scheduler_config: str | os.PathLike[str] | None = None,
        flags: Mapping[str, Sequence[str]] | None = None,
        kubernetes_version: str | None = None,
        binaries: Mapping[str, str | os.PathLike[str]] | None = None,
        client_rates: str = "raised",
        components: ComponentList = (),
        clock: str = "real",
    ) -> None:
        self._spec = resolve_spec(
            scheduler=scheduler,
            controller_manager=controller_manager,
            kubelet=kubelet,
            scheduler_config=scheduler_config,
            flags=flags,
            kubernetes_version=kubernetes_version,
            binaries=binaries,
            client_rates=client_rates,
            components=components,
            clock=clock,
        )
        self._kept_in = (
            None if directory is None else ClusterDirectory(Path(directory).expanduser().absolute())
        )
        self._launch: Launch | None = None

    @property
    def kubeconfig(self) -> Path:
        """An administrator's kubeconfig for the running cluster."""
        return self._running.kubeconfig

    @property
    def pids(self) -> dict[str, int]:
        """Each running program's process id, for measuring it. One that dies is restarted."""
        return {name: pid for name, pid in overview(self._running.control).pids.items() if pid}

    def advance(self, duration: str | float | datetime.timedelta) -> datetime.datetime:
        """Have so much time, such as "10m", pass for every program. Return the cluster's date."""
        return advance(self._running.control, duration)

    def __enter__(self) -> Self:
        if self._launch:
            raise StartupError("this cluster is already running")
        self._launch = Launch(self._spec, self._kept_in).__enter__()
        return self

    def __exit__(self, *_exception: object) -> None:
        launch, self._launch = self._launch, None
        if launch:
            launch.__exit__()

    @property
    def _running(self) -> ClusterDirectory:
        if self._launch is None:
            raise StartupError("the cluster is not running; use it in a `with` block")
        return self._launch.directory
