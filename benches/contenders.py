"""The programs that race, and what each must achieve."""

import contextlib
import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from kwokfast.cluster.processes import die_with_parent, end_all

ROOT = Path(__file__).parents[1]
_FAST_STAGES = ("node/fast", "node/heartbeat-with-lease", "pod/fast")
_CIDR = "--cidr=100.64.0.0/10"


@dataclass(frozen=True)
class Contender:
    name: str
    command: Callable[[Path, int], list[str]]  # from the kubeconfig and the lease's seconds
    runs_pods: bool = True
    lists_images: bool = False

    @contextlib.contextmanager
    def running(self, kubeconfig: Path, lease_seconds: int) -> Iterator[subprocess.Popen[bytes]]:
        with (kubeconfig.parent / "contender.log").open("ab") as log:
            # A home of its own keeps a user's ~/.kwok out of the race.
            environment = os.environ | {"HOME": str(kubeconfig.parent)}
            command = self.command(kubeconfig, lease_seconds)
            process = subprocess.Popen(
                command,
                cwd=ROOT,
                env=environment,
                stdout=log,
                stderr=log,
                preexec_fn=die_with_parent,
            )
        try:
            yield process
        finally:
            end_all([process], grace=5)


def ours(name: str, *flags: str) -> Contender:
    def command(kubeconfig: Path, lease_seconds: int) -> list[str]:
        common = [f"--kubeconfig={kubeconfig}", f"--node-lease-duration-seconds={lease_seconds}"]
        return [sys.executable, "-m", "kwokfast", *common, _CIDR, *flags]

    return Contender(
        name, command, "--images-only" not in flags, "--sync-node-images=false" not in flags
    )


def typed_client() -> Contender:
    def command(kubeconfig: Path, _lease_seconds: int) -> list[str]:
        return [sys.executable, "-m", "benches.typed_controller", str(kubeconfig)]

    return Contender("typed client", command, runs_pods=False, lists_images=True)


def floor() -> Contender:
    def command(kubeconfig: Path, _lease_seconds: int) -> list[str]:
        return [sys.executable, "-m", "benches.floor", str(kubeconfig)]

    return Contender("floor", command)


def reader(server: str) -> Contender:
    def command(kubeconfig: Path, _lease_seconds: int) -> list[str]:
        return [sys.executable, "-m", "benches.reader", str(kubeconfig), server]

    return Contender("reader", command)


def fast_stage_flags() -> list[str]:
    """kwok's Stages are not ours to ship: KWOK_STAGES names `kustomize/stage` in its source."""
    near_binary = (
        folder / "kustomize/stage" for folder in Path(os.environ.get("KWOK_BIN", "")).parents
    )
    for folder in (
        os.environ.get("KWOK_STAGES"),
        *near_binary,
        ROOT.parent / "shared/corpus/stages/kwok",
    ):
        if folder and Path(folder, _FAST_STAGES[0]).is_dir():
            files = (
                file for part in _FAST_STAGES for file in sorted(Path(folder, part).glob("*.yaml"))
            )
            return [f"--config={file.absolute()}" for file in files if file.stem != "kustomization"]
    return []


def tuned_kwok() -> Contender | None:
    binary, stages = os.environ.get("KWOK_BIN"), fast_stage_flags()
    if not binary or not stages:
        return None

    def command(kubeconfig: Path, lease_seconds: int) -> list[str]:
        workers = dict.fromkeys(
            ("podPlayStageParallelism", "nodePlayStageParallelism", "nodeLeaseParallelism"), 32
        )
        options = workers | {"podsOnNodeSyncParallelism": 8}
        tuning = kubeconfig.parent / "kwok.json"
        tuning.write_text(
            json.dumps(
                {
                    "apiVersion": "config.kwok.x-k8s.io/v1alpha1",
                    "kind": "KwokConfiguration",
                    "options": options,
                }
            )
        )
        return [
            *(
                str(Path(binary).absolute()),
                f"--kubeconfig={kubeconfig}",
                f"--config={tuning}",
                *stages,
                "-v",
                "WARN",
            ),
            *("--manage-all-nodes=true", "--node-ip=127.0.0.1", _CIDR),
            f"--node-lease-duration-seconds={lease_seconds}",
        ]

    return Contender("kwok", command)
