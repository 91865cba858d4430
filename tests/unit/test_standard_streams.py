"""What our processes print reaches a slow reader whole."""

import fcntl
import json
import os
import signal
import subprocess
import sys
import termios

import msgspec
import pytest

from kwokfast.cluster.names import API_SERVER
from kwokfast.cluster.store.directory import ClusterDirectory
from kwokfast.study.design.study import parse_study
from kwokfast.study.play.messages import RunRequest
from tests.support.studies import study, write
from tests.support.waiting import eventually

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells a pipe's size"),
    pytest.mark.parametrize("unbuffered", ["", "1"]),
]
LONG = "x" * 100_000


def interrupted(unbuffered, *arguments, stream="stdout", given=b""):
    """Return what a module prints if it is stopped and goes on while its pipe is full."""
    command = [sys.executable, "-m", *arguments]
    environment = os.environ | {"PYTHONUNBUFFERED": unbuffered}
    with subprocess.Popen(command, env=environment, stdin=-1, **{stream: -1}) as process:
        pipe = getattr(process, stream)
        size = fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, 4096)
        with process.stdin:
            process.stdin.write(given)
        full = size.to_bytes(4, sys.byteorder)
        eventually(lambda: fcntl.ioctl(pipe, termios.FIONREAD, bytes(4)) == full)
        process.send_signal(signal.SIGSTOP)
        os.waitpid(process.pid, os.WUNTRACED)
        process.send_signal(signal.SIGCONT)
        return pipe.read().decode()


def test_the_answer_of_a_run_is_whole(unbuffered, tmp_path):
    (plan,) = parse_study(study(), tmp_path, "s.yaml", "s").runs(real_time=True)
    kubeconfig = write(tmp_path, "kubeconfig", {"kind": "Config", "current-context": LONG})
    order = msgspec.json.encode(RunRequest(plan, str(kubeconfig), {API_SERVER: 1}, ""))
    printed = interrupted(unbuffered, "kwokfast.study.play.worker", given=order)
    assert LONG in json.loads(printed)["bad_input"]


def etcd_log(folder, text):
    """Return the command that prints it."""
    (directory := ClusterDirectory(folder)).write_state()
    (log := directory.log("etcd")).parent.mkdir()
    log.write_text(text)
    return "kwokfast", "cluster", "logs", "etcd", "--dir", folder


def test_a_commands_bytes_are_whole(unbuffered, tmp_path):
    assert interrupted(unbuffered, *etcd_log(tmp_path, LONG)) == LONG


def test_a_commands_error_is_whole(unbuffered):
    assert LONG in interrupted(unbuffered, "kwokfast", "report", LONG, stream="stderr")


def test_a_reader_that_has_left_is_no_cause_for_a_message(unbuffered, tmp_path):
    logs = etcd_log(tmp_path, "short\n")
    environment = os.environ | {"PYTHONUNBUFFERED": unbuffered}
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing, "wb") as pipe:
        ended = subprocess.run(
            [sys.executable, "-m", *logs], env=environment, stdout=pipe, stderr=-1
        )
    assert ended.stderr == b""
