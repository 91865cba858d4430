"""What a study makes of a run's process that ends badly."""

import sys

import pytest

from kwokfast.errors import StartupError
from kwokfast.study.design.study import parse_study
from kwokfast.study.play.launch import _work
from kwokfast.study.play.messages import RunRequest
from tests.support.studies import study


def test_a_process_that_dies_in_the_middle_of_its_answer_is_reported(tmp_path, monkeypatch):
    (worker := tmp_path / "worker").write_text(
        """#!/bin/sh\necho out of memory >&2; printf '{"progress":[1,2,3]}\\n{"run":'; kill -9 $$"""
    )
    worker.chmod(0o700)
    monkeypatch.setattr(sys, "executable", str(worker))
    (plan,), told = parse_study(study(), tmp_path, "s.yaml", "s").runs(real_time=True), []
    with (
        (tmp_path / "log").open("w+b") as log,
        pytest.raises(StartupError, match="exited -9:\nout of memory"),
    ):
        _work(RunRequest(plan, "", {}, ""), log, lambda *it: told.append(it))
    assert told == [(1, 2, 3)]
