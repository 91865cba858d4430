"""How a pod's regular containers behave: how long they run, and how they exit."""

import math
from typing import NamedTuple

from kwokfast.config import values
from kwokfast.config.units import parse_duration
from kwokfast.kube.types import Object
from kwokfast.rules.objects import annotations

RUN_TIME = "kwokfast.io/run-time"
EXIT_CODE = "kwokfast.io/exit-code"

_exit_code = values.whole_number(0, 255)


class Behaviour(NamedTuple):
    run_time: float = math.inf
    exit_code: int = 0


def is_of_job(metadata: Object) -> bool:
    owners = metadata.get("ownerReferences") or ()
    return any(owner["kind"] == "Job" and owner["apiVersion"] == "batch/v1" for owner in owners)


def behaviour_of(pod: Object, job_run_time: float, warnings: list[str]) -> Behaviour:
    """A bad annotation adds a warning and counts as absent."""
    run_time, exit_code = job_run_time if is_of_job(pod["metadata"]) else math.inf, 0
    given = annotations(pod)
    if RUN_TIME in given:
        try:
            run_time = parse_duration(given[RUN_TIME])
        except ValueError as error:
            warnings.append(f"{RUN_TIME}: {error}")
    if EXIT_CODE in given:
        try:
            exit_code = _exit_code(given[EXIT_CODE][:64])
        except ValueError as error:
            warnings.append(f"{EXIT_CODE}: {error}")
    return Behaviour(run_time, exit_code)
