"""Who runs nodes and pods: the built-in kubelet, Stages, both, or another program."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from kwokfast.config.kinds.stages import NODE, POD, Stage
from kwokfast.config.settings import Settings


@dataclass(frozen=True)
class Mode:
    """The defaults are those of `--images-only`, under which another program runs everything."""

    kubelet_runs_nodes: bool = False
    kubelet_runs_pods: bool = False
    stages_run_nodes: bool = False
    stages_run_pods: bool = False
    shares_objects: bool = False  # the built-in kubelet runs what no Stage has selected
    watches_stages: bool = False
    serves_kubelet_port: bool = False
    lease_seconds: int = 0

    @classmethod
    def of(cls, settings: Settings, stages: Sequence[Stage] = ()) -> Self:
        if settings.images_only:
            return cls()
        is_live = "Stage" in settings.enable_crds
        staged_nodes = is_live or any(stage.kind == NODE for stage in stages)
        staged_pods = is_live or any(stage.kind == POD for stage in stages)
        shares = settings.stage_scope == "selected" and bool(stages or is_live)
        return cls(
            kubelet_runs_nodes=shares or not staged_nodes,
            kubelet_runs_pods=shares or not staged_pods,
            stages_run_nodes=staged_nodes,
            stages_run_pods=staged_pods,
            shares_objects=shares,
            watches_stages=is_live,
            serves_kubelet_port=bool(settings.node_port),
            lease_seconds=settings.node_lease_duration_seconds,
        )

    @property
    def images_only(self) -> bool:
        return not (self.kubelet_runs_nodes or self.stages_run_nodes)
