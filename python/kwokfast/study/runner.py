"""Runs a whole study."""

import contextlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from kwokfast.config.files.text import replace_file
from kwokfast.errors import ConfigError
from kwokfast.leftovers import scratch_directory
from kwokfast.study.answer.page import render_page
from kwokfast.study.answer.pods_csv import render_pods
from kwokfast.study.answer.results import Results, summarise
from kwokfast.study.design.plan import RunPlan
from kwokfast.study.design.study import Study, parse_study, read_study
from kwokfast.study.folder import PAGE, PODS, RESULTS, OutputFolder, keep_run, kept_run
from kwokfast.study.play.launch import launch
from kwokfast.study.progress import Progress
from kwokfast.study.run_record import Run

_REPLAYS = 2


def run_study(
    study: str | os.PathLike[str] | Mapping[str, Any],
    output: str | os.PathLike[str] | None = None,
    *,
    real_time: bool = False,
    progress: bool = False,
) -> dict[str, Any]:
    """Run a study, and return what its `results.json` holds.

    `study` is a file, or its content as a dict. With `output`, the files are written there, and
    runs that it already has are not made again. `progress` is shown on standard error. A bad study
    raises ConfigError. Invalid runs and failed expectations show in `valid` and `passed`.
    """
    if isinstance(study, Mapping):
        try:
            document = msgspec.json.decode(msgspec.json.encode(dict(study), enc_hook=os.fspath))
        except (TypeError, RecursionError) as error:
            raise ConfigError(f"the study holds a value that JSON cannot: {error}") from None
        parsed = parse_study(document, Path.cwd(), "the study", "study")
    else:
        parsed = read_study(Path(study))
    with contextlib.ExitStack() as stack:
        folder = Path(output or stack.enter_context(scratch_directory()))
        results = conduct(parsed, folder, real_time=real_time, is_shown=progress)
    plain: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(results))
    return plain


def conduct(study: Study, output: Path, *, real_time: bool, is_shown: bool) -> Results:
    folder, plans = OutputFolder(output), list(study.runs(real_time=real_time))
    with folder.taken():
        files = list(map(folder.place_of, plans))
        kept, runs = list(map(kept_run, files)), []
        with Progress(plans, kept, is_shown) as progress:
            progress.say(
                dict.fromkeys(
                    it for plan in plans for each in plan.variant.workloads for it in each.notes
                )
            )
            for plan, file, run in zip(plans, files, kept, strict=True):
                if run is None:
                    progress.begin(plan)
                    keep_run(file, run := _play(plan, progress))
                    progress.finish(run)
                runs.append(run)
        if not any(run.pods or run.uncreated or run.invalid for run in runs):
            raise ConfigError(
                "no workload made a pod; a study has only Kubernetes' own controllers"
            )
        results = summarise(study, runs, real_time=real_time)
        text = msgspec.json.format(msgspec.json.encode(results), indent=1)
        replace_file(output / RESULTS, text + b"\n")
        replace_file(output / PODS, render_pods(study, runs))
        replace_file(output / PAGE, render_page(study, runs, results).encode(errors="replace"))
    return results


def _play(plan: RunPlan, progress: Progress) -> Run:
    for _ in range(_REPLAYS):
        if not (run := launch(plan, progress.tell)).jumped_too_soon:
            return run
        progress.say([f"Playing it again, as {run.invalid[-1]}."])
    return launch(plan, progress.tell)
