"""Runs a whole study."""

import contextlib
import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from kwokfast.cluster.names import API_SERVER
from kwokfast.cluster.runtime.binaries import find_binaries
from kwokfast.cluster.runtime.component_programs import find_program
from kwokfast.config.files.text import replace_file
from kwokfast.errors import ConfigError
from kwokfast.leftovers import scratch_directory
from kwokfast.study.answer.page import render_page
from kwokfast.study.answer.pods_csv import render_pods
from kwokfast.study.answer.results import Results, results_document, summarise
from kwokfast.study.design.cautions import variant_notes
from kwokfast.study.design.consent import needing_consent
from kwokfast.study.design.study import Study, parse_study, read_study
from kwokfast.study.folder import PAGE, PODS, RESULTS, OutputFolder
from kwokfast.study.progress import Progress
from kwokfast.study.schedule import MOST_JOBS, RunSchedule, jobs_for
from kwokfast.study.search import search


def run_study(
    study: str | os.PathLike[str] | Mapping[str, Any],
    output: str | os.PathLike[str] | None = None,
    *,
    real_time: bool = False,
    progress: bool = False,
    run_components: bool = False,
    jobs: int | None = None,
) -> dict[str, Any]:
    """Run a study, and return what its `results.json` holds.

    `study` is a file, or its content as a dict. With `output`, the files are written there, and
    runs that it already has are not made again. `progress` is shown on standard error. A bad study
    raises ConfigError. Invalid runs and failed expectations show in `valid` and `passed`.
    `run_components` is consent to its programs, and to all else that can reach this machine.
    `jobs` runs go side by side, and by default one for each two cores.
    """
    if jobs is not None and not (isinstance(jobs, int) and 1 <= jobs <= MOST_JOBS):
        raise ConfigError(f"jobs: expected a whole number from 1 to {MOST_JOBS}")
    if isinstance(study, Mapping):
        try:
            document = msgspec.json.decode(msgspec.json.encode(dict(study), enc_hook=os.fspath))
        except (TypeError, RecursionError) as error:
            raise ConfigError(f"the study holds a value that JSON cannot: {error}") from None
        parsed = parse_study(document, Path.cwd(), "the study", "study")
    else:
        parsed = read_study(Path(study))
    check_consent(parsed, "" if run_components else "run_components=True")
    with contextlib.ExitStack() as stack:
        folder = Path(output or stack.enter_context(scratch_directory()))
        _, results = conduct(parsed, folder, real_time=real_time, is_shown=progress, jobs=jobs)
        return results_document(results)


def check_consent(study: Study, lacking_consent: str) -> None:
    """A study from somebody else must do nothing to this machine unasked."""
    asked = (line for variant in study.parts for line in needing_consent(variant))
    if lacking_consent and (lines := dict.fromkeys(ascii(each)[1:-1] for each in asked)):
        raise ConfigError(
            "these parts of the study can run programs, write files or open connections as you. "
            f"If you trust them and the study's files, give {lacking_consent}:\n  "
            + "\n  ".join(lines)
        )
    for each in (it for it in study.components if it.command):
        find_program(each, find_binaries([API_SERVER]).values())


def conduct(
    study: Study,
    output: Path,
    *,
    real_time: bool,
    is_shown: bool,
    jobs: int | None = None,
    keep_logs: bool = False,
) -> tuple[Study, Results]:
    """The study comes back with the variants that the search for its goal has added."""
    folder, plans = OutputFolder(output), list(study.runs(real_time=real_time))
    with folder.taken():
        jobs = jobs or jobs_for(study)
        with Progress(is_shown, jobs, is_open_ended=bool(study.goal)) as progress:
            progress.say(variant_notes([plan.variant for plan in plans]))
            schedule = RunSchedule(folder, progress, jobs, keep_logs=keep_logs)
            runs = schedule.play(plans)
            if not any(run.pods or run.uncreated or run.invalid for run in runs):
                raise ConfigError(
                    "no workload made a pod; a study has only Kubernetes' own controllers, "
                    "and those under `components`"
                )
            if study.goal:
                added = search(study, runs, schedule.play, jobs, real_time=real_time)
                study = dataclasses.replace(study, variants=study.variants + added)
        results = summarise(study, runs, real_time=real_time)
        text = msgspec.json.format(msgspec.json.encode(results_document(results)), indent=1)
        replace_file(output / RESULTS, text + b"\n")
        replace_file(output / PODS, render_pods(study, runs))
        replace_file(output / PAGE, render_page(study, runs, results).encode(errors="replace"))
    return study, results
