"""The assembly that stands in for clock_gettime. That of another processor runs in an emulator."""

import platform
import shutil
import subprocess
import time
from pathlib import Path

import pytest

HERE = Path(__file__).parent
SOURCES = HERE.parents[3] / "rust/clock/src"
REAL = 1_800_000_000_999_999_999
DATE, TIMERS = (6, 1_600_000_000_123_456_789), (0, -5_000_000_001)
COARSE_DATE, COARSE_TIMERS, FAILING = 5, 6, 21


@pytest.fixture(scope="module", params=["x86_64", "aarch64"])
def call(request, tmp_path_factory):
    processor, program = request.param, tmp_path_factory.mktemp("wrapper") / "call"
    compiler = f"{processor}-linux-gnu-gcc"
    emulator = [] if processor == platform.machine() else [f"qemu-{processor}"]
    if not all(map(shutil.which, [compiler, *emulator])):
        pytest.skip(f"it needs {' and '.join([compiler, *emulator])}")
    syntax = ".intel_syntax noprefix\n" if processor == "x86_64" else ""
    (assembly := program.with_suffix(".S")).write_text(
        syntax + (SOURCES / f"wrapper_{processor}.s").read_text()
    )
    build = [compiler, "-static", "-znoexecstack", "-o", program, HERE / "call_wrapper.c", assembly]
    subprocess.run(build, check=True)

    def call(clock, is_proving=0):
        arguments = map(str, (clock, is_proving, *DATE, *TIMERS))
        output = subprocess.check_output([*emulator, program, *arguments])
        result, *parts = map(int, output.split())
        return result, tuple(parts)

    return call


def shown(shift, offset):
    return 0, divmod((REAL >> shift) + offset, 10**9)


@pytest.mark.parametrize("is_proving", [0, 1])
def test_the_date_and_the_timers_each_go_by_their_own_dial(call, is_proving):
    for clock in (time.CLOCK_REALTIME, COARSE_DATE):
        assert call(clock, is_proving) == shown(*DATE)
    for clock in (
        time.CLOCK_MONOTONIC,
        time.CLOCK_MONOTONIC_RAW,
        COARSE_TIMERS,
        time.CLOCK_BOOTTIME,
    ):
        assert call(clock, is_proving) == shown(*TIMERS)


def test_cpu_time_and_failures_pass_unchanged(call):
    for clock in (time.CLOCK_PROCESS_CPUTIME_ID, time.CLOCK_THREAD_CPUTIME_ID, time.CLOCK_TAI, -6):
        assert call(clock) == shown(0, 0)
    assert call(FAILING)[0] == -22
