"""Starts a clean cluster and a worker for one run, and ends both whatever happens."""

import contextlib
import subprocess
import sys
import tempfile
from collections.abc import Callable
from typing import IO

import msgspec
import orjson

from kwokfast._core import VERSION
from kwokfast.cluster.addons import install_storage_class
from kwokfast.cluster.control import overview
from kwokfast.cluster.launch import Launch
from kwokfast.cluster.names import CONTROLLER_MANAGER, ETCD, SCHEDULER
from kwokfast.cluster.processes import end_all
from kwokfast.cluster.spec import resolve_spec
from kwokfast.cluster.store.directory import ClusterDirectory
from kwokfast.errors import ConfigError, ProgramFailure, StartupError
from kwokfast.study.design.plan import RunPlan
from kwokfast.study.design.settings import config_of
from kwokfast.study.play.messages import Message, RunRequest
from kwokfast.study.run_record import Run

# That controller writes to each new node, 20 a second, and has no bearing on pods.
_WITHOUT_TTL = "--controllers=*,-ttl"
_NEVER_GIVES_UP = ["--node-monitor-grace-period=87600h", "--node-startup-grace-period=87600h"]
# The scheduler's metrics are read after most changes, and these are the longest of them.
_UNREAD_METRICS = "--disabled-metrics=" + ",".join(
    (
        "scheduler_plugin_execution_duration_seconds",
        "scheduler_framework_extension_point_duration_seconds",
        "scheduler_queueing_hint_execution_duration_seconds",
        "scheduler_event_handling_duration_seconds",
        "rest_client_request_duration_seconds",
        "rest_client_rate_limiter_duration_seconds",
        "rest_client_request_size_bytes",
        "rest_client_response_size_bytes",
        "kubernetes_feature_enabled",
    )
)
_MAX_WARNINGS = 5


def launch(plan: RunPlan, tell: Callable[[float, int, int], None], attempt: int = 0) -> Run:
    try:
        with _cluster_for(plan) as cluster:
            return _run_on(cluster.directory, plan, tell, attempt)
    except ProgramFailure as failure:
        variant = plan.variant
        if failure.program == SCHEDULER or failure.program in variant.control_plane.flags:
            raise ConfigError(f"variant {variant.name!r}: controlPlane: {failure}") from None
        if failure.program not in {each.name for each in variant.components}:
            raise
        return Run(
            variant=plan.variant.name,
            seed=plan.seed,
            simulated_seconds=0,
            wall_seconds=0,
            lag_seconds=0,
            invalid=[str(failure).rstrip()],
            notes=[],
            versions={"kwokfast": VERSION},
            pods=[],
            uncreated=[],
        )


def _run_on(
    directory: ClusterDirectory,
    plan: RunPlan,
    tell: Callable[[float, int, int], None],
    attempt: int,
) -> Run:
    state, names = directory.state, {each.name for each in plan.variant.components}
    if config_of(plan.variant.settings, plan.variant.catalog).settings.provision_volumes:
        install_storage_class(directory.kubeconfig)

    def exits() -> dict[str, tuple[str, str]]:
        """Return the programs that have died. Without a component, the run is not worth ending."""
        found = overview(directory.control).exits
        for name in names & found.keys():
            raise ProgramFailure(name, *found[name])
        return found

    def watch_and_tell(seconds: float, done: int, pods: int) -> None:
        exits()
        tell(seconds, done, pods)

    pids = [
        pid for name, pid in overview(directory.control).pids.items() if pid and name not in names
    ]
    order = RunRequest(plan, str(directory.kubeconfig), state.ports, pids, attempt)
    with tempfile.TemporaryFile() as log:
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


def _cluster_for(plan: RunPlan) -> Launch:
    variant, given = plan.variant, plan.variant.control_plane
    ours = [_WITHOUT_TTL, *([] if variant.changes_nodes else _NEVER_GIVES_UP)]
    flags = given.flags | {CONTROLLER_MANAGER: [*ours, *given.flags.get(CONTROLLER_MANAGER, ())]}
    flags[SCHEDULER] = [_UNREAD_METRICS, *given.flags.get(SCHEDULER, ())]
    rates = "default" if given.rates == "default" else "raised"
    spec = resolve_spec(
        flags=flags,
        scheduler_config=given.scheduler_config,
        client_rates=rates,
        components=variant.components,
    )
    boots_nodes = config_of(variant.settings, variant.catalog).boots_nodes
    # The study's own nodes are created with their condition.
    has_others = bool(variant.components or variant.changes_nodes)
    return Launch(msgspec.structs.replace(spec, boots_nodes=boots_nodes and has_others), None)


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
            for line in worker.stdout:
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
