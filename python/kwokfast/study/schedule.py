"""Plays a study's runs, several at a time where the machine has room for that."""

import threading
from collections.abc import Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from pathlib import Path

from kwokfast.cluster.machine import machine_cores, machine_memory
from kwokfast.study.design.plan import RunPlan
from kwokfast.study.design.study import Study
from kwokfast.study.folder import OutputFolder, keep_run, kept_run
from kwokfast.study.play.launch import launch
from kwokfast.study.progress import Progress
from kwokfast.study.run_record import Run

MOST_JOBS = 64
_CORES_A_RUN, _MOST_UNASKED = 2, 8
# Rough peaks of a whole control plane, of which twice as much must be there.
_BYTES_A_RUN, _BYTES_A_NODE, _BYTES_A_POD = 1 << 30, 500_000, 200_000


class _Stopped(Exception):
    """Another run has failed, or the user has had enough."""


def jobs_for(study: Study) -> int:
    """Two runs of one component, or with one report, might want the same port or file."""
    if any(variant.components or "report" in variant.settings for variant in study.parts):
        return 1
    largest = max(
        _BYTES_A_NODE * variant.most_nodes + _BYTES_A_POD * variant.pods
        for variant in study.variants
    )
    room = machine_memory() // (2 * (_BYTES_A_RUN + largest))
    return max(min(machine_cores() // _CORES_A_RUN, room, _MOST_UNASKED), 1)


class RunSchedule:
    def __init__(
        self, folder: OutputFolder, progress: Progress, jobs: int, *, keep_logs: bool
    ) -> None:
        self._keeps_logs = keep_logs
        self._folder, self._progress, self.jobs = folder, progress, jobs
        self._is_stopped = threading.Event()
        self._files: dict[int, Path] = {}  # by the id of the plan

    def play(self, plans: Sequence[RunPlan]) -> list[Run]:
        """Return each one's run, which may be kept from an earlier time."""
        # Named now, as a run must not be kept under files that were edited while it was played.
        self._files = {id(plan): self._folder.place_of(plan) for plan in plans}
        runs = {number: kept_run(self._files[id(it)]) for number, it in enumerate(plans)}
        if self._keeps_logs:
            runs |= {n: None for n, it in enumerate(plans) if not self._folder.logs_of(it).exists()}
        left = [number for number, run in runs.items() if run is None]
        self._progress.expect([plans[it] for it in left], kept=len(plans) - len(left))
        if self.jobs > 1 and len(left) > 1:
            runs |= zip(left, self._side_by_side([plans[it] for it in left]), strict=True)
        return [runs[number] or self._play(plan) for number, plan in enumerate(plans)]

    def _side_by_side(self, plans: list[RunPlan]) -> list[Run | None]:
        """An invalid run may have been held up by its neighbours, and is left for later."""

        def attempt(plan: RunPlan) -> Run | None:
            self._progress.begin(plan)
            if (run := self._launch(plan)).invalid:
                self._progress.put_off(plan, run.invalid[0].partition("\n")[0])
                return None
            return self._keep(plan, run)

        with ThreadPoolExecutor(self.jobs) as pool:
            try:
                futures = [pool.submit(attempt, plan) for plan in plans]
                for future in wait(futures, return_when=FIRST_EXCEPTION).done:
                    future.result()
                return [future.result() for future in futures]
            except BaseException:
                self._is_stopped.set()
                pool.shutdown(cancel_futures=True)
                raise

    def _play(self, plan: RunPlan) -> Run:
        self._progress.begin(plan)
        return self._keep(plan, self._launch(plan))

    def _launch(self, plan: RunPlan) -> Run:
        def tell(seconds: float, done: int, pods: int) -> None:
            if self._is_stopped.is_set():
                raise _Stopped
            self._progress.tell(plan, seconds, done, pods)

        return launch(plan, tell, self._folder.logs_of(plan) if self._keeps_logs else None)

    def _keep(self, plan: RunPlan, run: Run) -> Run:
        keep_run(self._files[id(plan)], run)
        self._progress.finish(plan, run)
        return run
