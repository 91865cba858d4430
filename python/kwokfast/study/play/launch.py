"""Starts a clean cluster and a worker for one run, and ends both whatever happens."""

import contextlib
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import IO

import msgspec
import orjson

from kwokfast._core import VERSION
from kwokfast.cluster.addons import install_storage_class
from kwokfast.cluster.control import overview
from kwokfast.cluster.launch import Launch
from kwokfast.cluster.names import ETCD, KUBELET, NODE_PORT, SCHEDULER
from kwokfast.cluster.processes import end_all
from kwokfast.cluster.runtime.ports import reserved_port
from kwokfast.cluster.store.directory import ClusterDirectory
from kwokfast.errors import ClockUnavailable, ConfigError, ProgramFailure, StartupError
from kwokfast.study.design.plan import RunPlan
from kwokfast.study.design.settings import config_of
from kwokfast.study.play.cluster_spec import cluster_spec
from kwokfast.study.play.messages import Message, RunRequest
from kwokfast.study.run_record import Run

_MAX_WARNINGS = 5


def launch(plan: RunPlan, tell: Callable[[float, int, int], None], logs: Path | None) -> Run:
    """`logs` is where to keep those of its programs."""
    try:
        with Launch(cluster_spec(plan), None) as cluster:
            try:
                return _run_on(cluster.directory, plan, tell)
            finally:
                if logs:
                    shutil.copytree(cluster.directory.log("").parent, logs, dirs_exist_ok=True)
    except ProgramFailure as failure:
        variant = plan.variant
        if failure.program == SCHEDULER or failure.program in variant.control_plane.flags:
            raise ConfigError(f"variant {variant.name!r}: controlPlane: {failure}") from None
        if failure.program not in {each.name for each in variant.programs}:
            raise
        return Run(
            variant=plan.variant.name,
            seed=plan.seed,
            invalid=[str(failure).rstrip()],
            versions={"kwokfast": VERSION},
        )


def _run_on(
    directory: ClusterDirectory,
    plan: RunPlan,
    tell: Callable[[float, int, int], None],
) -> Run:
    state, names = directory.state, {each.name for each in plan.variant.programs}
    if config_of(plan.variant.settings, plan.variant.catalog).settings.provision_volumes:
        install_storage_class(directory.kubeconfig)

    def exits() -> dict[str, tuple[str, str]]:
        """Return the programs that have died. Without a component, the run is not worth ending."""
        found = (supervised := overview(directory.control)).exits
        if supervised.clock_problem:
            raise ClockUnavailable(supervised.clock_problem)
        for name in names & found.keys():
            raise ProgramFailure(name, *found[name])
        return found

    def watch_and_tell(seconds: float, done: int, pods: int) -> None:
        exits()
        tell(seconds, done, pods)

    ports = state.ports | {NODE_PORT: reserved_port()}
    order = RunRequest(plan, str(directory.kubeconfig), ports, str(directory.pki / "ca.crt"))
    with directory.log(KUBELET).open("w+b") as log:
        try:
            run = _work(order, log, watch_and_tell)
        finally:
            # A dead webhook first shows as a refusal, which is not the cause to name.
            restarted = [f"{name} died and was restarted" for name in exits()]
        return msgspec.structs.replace(
            run,
            invalid=restarted + run.invalid,
            notes=run.notes + _warnings(log),
            versions=run.versions | {ETCD: state.versions[ETCD]},
        )


def _work(order: RunRequest, log: IO[bytes], tell: Callable[[float, int, int], None]) -> Run:
    command = [sys.executable, "-P", "-m", "kwokfast.study.play.worker"]
    pipe = subprocess.PIPE
    with subprocess.Popen(
        command, stdin=pipe, stdout=pipe, stderr=log, start_new_session=True
    ) as worker:
        try:
            assert worker.stdin and worker.stdout
            with contextlib.suppress(BrokenPipeError), worker.stdin:
                worker.stdin.write(msgspec.json.encode(order))
            while (line := worker.stdout.readline()).endswith(b"\n"):
                message = msgspec.json.decode(line, type=Message)
                if message.run:
                    return message.run
                if message.bad_input:
                    raise ConfigError(message.bad_input)
                if message.progress is None:
                    raise StartupError(message.failure)
                tell(*message.progress)
        finally:
            end_all([worker], grace=2)
    log.seek(0)
    tail = log.read().decode(errors="replace")[-4000:]
    raise StartupError(f"the run's process exited {worker.returncode}:\n{tail}")


def _warnings(log: IO[bytes]) -> list[str]:
    log.seek(0)
    found: dict[str, str] = {}
    for line in log:
        with contextlib.suppress(orjson.JSONDecodeError):
            record = orjson.loads(line)
            detail = record.get("problem") or record.get("cause") or record.get("traceback")
            found.setdefault(record["msg"], f": {str(detail)[-600:]}" if detail else "")
    return [f"kwokfast gave a warning:\n{what}{found[what]}" for what in found][:_MAX_WARNINGS]
