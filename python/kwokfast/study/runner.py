"""Runs a whole study."""

import contextlib
import dataclasses
import os
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from kwokfast.cluster.binaries import find_binaries
from kwokfast.cluster.components.install import find_program
from kwokfast.cluster.programs import API_SERVER
from kwokfast.config.files.text import replace_file
from kwokfast.errors import ConfigError
from kwokfast.leftovers import scratch_directory
from kwokfast.study.answer.page import render_page
from kwokfast.study.answer.pods_csv import render_pods
from kwokfast.study.answer.results import Results, results_document, summarise
from kwokfast.study.design.cautions import variant_notes
from kwokfast.study.design.plan import RunPlan
from kwokfast.study.design.study import Study, parse_study, read_study
from kwokfast.study.folder import PAGE, PODS, RESULTS, OutputFolder, keep_run, kept_run
from kwokfast.study.play.launch import launch
from kwokfast.study.progress import Progress
from kwokfast.study.run_record import Run
from kwokfast.study.search import search

_REPLAYS = 2


def run_study(
    study: str | os.PathLike[str] | Mapping[str, Any],
    output: str | os.PathLike[str] | None = None,
    *,
    real_time: bool = False,
    progress: bool = False,
    run_components: bool = False,
) -> dict[str, Any]:
    """Run a study, and return what its `results.json` holds.

    `study` is a file, or its content as a dict. With `output`, the files are written there, and
    runs that it already has are not made again. `progress` is shown on standard error. A bad study
    raises ConfigError. Invalid runs and failed expectations show in `valid` and `passed`.
    A study's components are programs of its author's choice, and need `run_components`.
    """
    if isinstance(study, Mapping):
        try:
            document = msgspec.json.decode(msgspec.json.encode(dict(study), enc_hook=os.fspath))
        except (TypeError, RecursionError) as error:
            raise ConfigError(f"the study holds a value that JSON cannot: {error}") from None
        parsed = parse_study(document, Path.cwd(), "the study", "study")
    else:
        parsed = read_study(Path(study))
    check_components(parsed, "" if run_components else "run_components=True")
    with contextlib.ExitStack() as stack:
        folder = Path(output or stack.enter_context(scratch_directory()))
        return results_document(conduct(parsed, folder, real_time=real_time, is_shown=progress)[1])


def check_components(study: Study, lacking_consent: str) -> None:
    """A study from somebody else must run nothing unasked."""
    runnable = [each for each in study.components if each.command]
    if runnable and lacking_consent:
        commands = dict.fromkeys(ascii(shlex.join(each.command))[1:-1] for each in runnable)
        raise ConfigError(
            f"the study has components, which run as you. If you trust these commands and the "
            f"study's files, give {lacking_consent}:\n  " + "\n  ".join(commands)
        )
    for each in runnable:
        find_program(each, find_binaries([API_SERVER]).values())


def conduct(
    study: Study, output: Path, *, real_time: bool, is_shown: bool
) -> tuple[Study, Results]:
    """The study comes back with the variants that the search for its goal has added."""
    folder, plans = OutputFolder(output), list(study.runs(real_time=real_time))
    with folder.taken():
        files = list(map(folder.place_of, plans))
        kept = list(map(kept_run, files))
        with Progress(plans, kept, is_shown, is_open_ended=bool(study.goal)) as progress:

            def play_more(plan: RunPlan) -> Run:
                run = kept_run(file := folder.place_of(plan))
                progress.add(plan, is_kept=bool(run))
                return run or _play(plan, file, progress)

            progress.say(variant_notes([plan.variant for plan in plans]))
            runs = [
                run or _play(plan, file, progress)
                for plan, file, run in zip(plans, files, kept, strict=True)
            ]
            if not any(run.pods or run.uncreated or run.invalid for run in runs):
                raise ConfigError(
                    "no workload made a pod; a study has only Kubernetes' own controllers, "
                    "and those under `components`"
                )
            if study.goal:
                added = search(study, runs, play_more, real_time=real_time)
                study = dataclasses.replace(study, variants=study.variants + added)
        results = summarise(study, runs, real_time=real_time)
        text = msgspec.json.format(msgspec.json.encode(results_document(results)), indent=1)
        replace_file(output / RESULTS, text + b"\n")
        replace_file(output / PODS, render_pods(study, runs))
        replace_file(output / PAGE, render_page(study, runs, results).encode(errors="replace"))
    return study, results


def _play(plan: RunPlan, file: Path, progress: Progress) -> Run:
    progress.begin(plan)
    run = launch(plan, progress.tell)
    for attempt in range(1, _REPLAYS + 1):
        if run.jumped_too_soon:
            progress.say([f"Playing it again, as {run.invalid[-1]}."])
            run = launch(plan, progress.tell, attempt)
    keep_run(file, run)
    progress.finish(run)
    return run
