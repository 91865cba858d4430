import csv
import io
import random
import re
from html.parser import HTMLParser
from pathlib import Path

import pytest
from msgspec.structs import astuple, replace

from kwokfast.kubelet.images.ended_pull import EndedPull
from kwokfast.study.answer.intervals import estimate, student_t
from kwokfast.study.answer.page import render_page
from kwokfast.study.answer.pods_csv import render_pods
from kwokfast.study.answer.results import summarise
from kwokfast.study.answer.table import render_text
from kwokfast.study.design.study import parse_study
from kwokfast.study.figures.table import FIGURES, SERVICE_FIGURES, parts_of
from kwokfast.study.figures.workload import WorkloadRun
from kwokfast.study.play.record.phases import Span, split
from kwokfast.study.play.record.pulls import PullLog
from kwokfast.study.reasons import Reason, WaitCause
from kwokfast.study.run_record import Phases, PodRecord, PullCost, Run, Uncreated
from tests.support.studies import study

STUCK = Reason(WaitCause.NOT_READY)


def pod(ready, why=None, job="", workload="w"):
    times = {
        "asked": 10,
        "created": 11,
        "scheduled": 13,
        "ready": ready,
        "waited_until": ready or 1813,
    }
    phases = Phases(1, 2, pull_queue=1, download=4, unpack=2, other=(ready or 20) - 20)
    pulled = PullCost(1, 0, 30, 10)
    return PodRecord(
        workload=workload, job=job, gpus=2, why=why, phases=phases, pulled=pulled, **times
    )


def run(*pods, variant="baseline", seed=1, **fields):
    return Run(variant=variant, seed=seed, pods=list(pods), simulated_seconds=1, **fields)


def figures_of(run, workload, at):
    return {key: kind.of(WorkloadRun(run, workload, at)) for key, kind in FIGURES.items()}


def answer(times, **fields):
    """`times` has each variant's runs, as the moment at which their one pod was Ready."""
    design = parse_study(study(variants=dict.fromkeys(times), **fields), Path(), "s", "s")
    runs = [
        run(pod(at, None if at else STUCK), variant=name, seed=seed)
        for name in times
        for seed, at in enumerate(times[name])
    ]
    return design, runs, summarise(design, runs, real_time=False)


def test_a_workloads_figures_leave_other_workloads_out():
    figures = figures_of(run(*map(pod, range(21, 41)), pod(999, workload="x")), "w", at=10)
    counts = {"pods": 20} | dict.fromkeys(
        ("neverReady", "preempted", "finished", "failed", "failedJobs"), 0
    )
    times = {"lastReady": 30, "meanWait": 19.5, "p50": 19, "p90": 27, "p99": 29, "makespan": None}
    costs = {"idleGpuHours": 20 * 2 * 17.5 / 3600, "cacheHitRate": 0, "bindRate": None}
    costs |= {"bytesFromRegistry": 600, "bytesFromPeers": 200, "bytesFromStores": 0}
    phases = dict(zip(parts_of("phases"), [1, 2, 0, 0, 7, 0, 0, 19.5], strict=True))
    phases |= zip(parts_of("phases.pull"), [1, 4, 2], strict=True)
    assert figures == pytest.approx(
        counts | times | costs | phases | dict.fromkeys(SERVICE_FIGURES)
    )


def test_pods_bound_a_second_are_given_in_real_time_only():
    pods = [replace(pod(30), scheduled=13 + number / 4) for number in range(9)]
    assert figures_of(run(*pods, real_time=True), "w", 0)["bindRate"] == 4
    assert figures_of(run(*pods), "w", 0)["bindRate"] is None


def test_a_rollouts_wait_is_traced_back_through_the_pods_that_held_it_up():
    def step(created, ready, queue):
        phases = Phases(created, pull_queue=queue, download=3)
        return PodRecord(
            workload="w", asked=0, created=created, ready=ready, waited_until=ready, phases=phases
        )

    names = "phases.creation", "phases.pull.queue", "phases.pull.download"
    rollout = figures_of(run(step(1, 204, 200), step(204.5, 207.5, 0), step(208, 211, 0)), "w", 0)
    assert [rollout[name] for name in names] == [2, 200, 9]
    waves = figures_of(run(step(1, 4, 0), step(500, 503, 0)), "w", 0)
    assert [waves[name] for name in names] == [500, 0, 3]


@pytest.mark.parametrize("seed", range(20))
def test_phases_add_up_however_their_spans_overlap(seed):
    draw = random.Random(seed)
    spans = [
        Span(draw.choice(Phases.__struct_fields__), draw.uniform(0, 100), draw.uniform(0, 120))
        for _ in range(9)
    ]
    phases = split(10, 90, [Span("boot", 0, 20), *spans])
    assert sum(astuple(phases)) == pytest.approx(80, abs=0.001) and phases.boot >= 10


def test_no_chart_runs_past_the_horizon():
    design, runs, results = answer({"a": [4000]}, horizon="70m", expect=["a.w.lastReady < 3h"])
    (axis,) = re.findall(r'<div class="x">(.*?)</div>', render_page(design, runs, results))
    assert axis.endswith('<span style="left:100.0%">1 h 10 min</span>')


def test_pods_that_never_get_there_are_never_left_out_of_a_time():
    stuck = figures_of(run(pod(21), *[pod(None, STUCK)] * 9), "w", at=10)
    assert (stuck["neverReady"], stuck["idleGpuHours"]) == (9, pytest.approx(9, abs=0.01))
    assert {stuck[name] for name in ("lastReady", "p50", "p90", "p99", "phases.pull")} == {None}
    short = figures_of(run(*[pod(21)] * 9, uncreated=[Uncreated("w", 1, STUCK)]), "w", at=10)
    assert [short[name] for name in ("pods", "p90", "p99", "lastReady")] == [10, 10, None, None]
    assert estimate({1: 5, 2: None, 3: 5}, {}).mean is None


def test_intervals_hold_the_true_mean_and_ratio_nineteen_times_in_twenty():
    draw, means, ratios, alarms = random.Random(1), 0, 0, 0
    for _ in range(1000):
        shared = [draw.gauss(100, 10) for _ in range(4)]
        base, twin, half = (
            {seed: share * each + draw.gauss(0, 1) for seed, each in enumerate(shared)}
            for share in (1, 1, 0.5)
        )
        own = estimate(half, base)
        means += own.low <= 50 <= own.high
        ratios += own.ratio.low <= 0.5 <= own.ratio.high
        alarms += not estimate(twin, base).ratio.noise
        # Unpaired, the shared spread of 10 % would give an interval several times as wide.
        assert own.ratio.high - own.ratio.low < 0.12
    assert all(925 <= count <= 975 for count in (means, ratios, 1000 - alarms))
    assert [round(student_t(n), 2) for n in (11, 20, 120)] == [2.2, 2.09, 1.98]


@pytest.mark.parametrize(
    ("times", "sentence"),
    [
        ({"a": [500, 502]}, "In a, the last pod of w is Ready after 8 min 21 s."),
        ({"a": [500, 502], "b": [400, 401], "c": [50, 50.2]}, "With c, the last pod of w is Ready after 50.1 s, against 8 min 21 s in a: 90% less waiting."),
        ({"a": [50, 54, 52], "b": [53, 49, 51]}, "In a, the last pod of w is Ready after 52 s; the best variant, b at 51 s, is within the noise."),
        ({"a": [50, 51], "b": [80, 81.6]}, "In a, the last pod of w is Ready after 50.5 s, which no variant beats: the closest, b, takes 80.8 s."),
        ({"a": [50], "b": [30]}, "In a, the last pod of w is Ready after 50 s, and with b it is 30 s; one run cannot rule out noise."),
        ({"a": [None, None], "b": [30, 30]}, "In a, 1 of the 1 pods of w never became Ready; with b, the last pod of w is Ready after 30 s."),
        ({"a": [50, 50], "b": [30, None]}, "In a, the last pod of w is Ready after 50 s; with b, 0.5 of the 1 pods of w never became Ready."),
    ],
)  # fmt: skip
def test_the_finding_says_no_more_than_the_runs_show(times, sentence):
    assert answer(times)[2].finding == sentence


def test_an_invalid_run_counts_towards_no_figure():
    design, runs, _ = answer({"a": [50, 50]}, expect=["a.w.lastReady < 51"])
    spoilt = run(pod(900), variant="a", seed=9, invalid=["etcd died"])
    results = summarise(design, [*runs, spoilt], real_time=False)
    assert (results.valid, results.passed) == (False, True)
    assert results.variants["a"]["w"]["lastReady"].runs == [50, 50]
    assert "seed 9 is invalid and left out: etcd died." in render_text(design, results)
    nothing = summarise(design, [spoilt], real_time=False)
    assert not nothing.passed and nothing.finding.startswith("There is no finding")
    assert "invalid" in render_page(design, [spoilt], nothing)


def test_users_text_stays_text_on_the_page_and_in_the_csv():
    hostile = '=1+1"><script>alert(1)</script><img src=x>'
    design, runs, _ = answer({"a": [50], hostile: [30]}, title=f"</title>{hostile}")
    runs.append(
        run(
            pod(None, why=Reason(WaitCause.FAILED, f"\x1b[2J{hostile}"), job="@SUM(A1)"),
            variant=hostile,
            seed=5,
        )
    )
    results, tags, texts = summarise(design, runs, real_time=False), set(), []
    page = HTMLParser()
    page.handle_starttag, page.handle_data = lambda tag, _: tags.add(tag), texts.append
    page.feed(render_page(design, runs, results))
    assert "svg" in tags and not tags & {"script", "img", "link", "a"} and hostile in texts
    last = list(csv.DictReader(io.StringIO(render_pods(design, runs).decode())))[-1]
    assert (last["variant"], last["job"], last["ready"]) == (f"'{hostile}", "'@SUM(A1)", "")
    assert "\x1b" not in render_text(design, results)


def test_a_wait_behind_the_same_image_is_that_images_download():
    now = [0.0]
    log = PullLog(lambda: now[0])
    for number, image in enumerate(["r.io/big:1", "r.io/big:1", "small"]):
        log.on_pull(number, number, "node", image)
    log.on_ended(EndedPull(0, (0, 0, 100), "pulled", 900, "", 70, (900, 200)))
    log.on_ended(EndedPull(1, (0, 100, 101), "pulled", 900, "", 101, (0, 0)))
    log.on_ended(EndedPull(2, (0, 101, 102), "failed", 5, "503", 102, (0, 0)))
    now[0] = 112
    log.on_pull(3, 2, "node", "small")
    assert log.is_pulling(2) and not log.is_pulling(1)
    log.on_ended(EndedPull(3, (112, 112, 115), "pulled", 5, "", 114, (5, 0)))
    assert log.cost(0, ["r.io/big:1"], 100) == PullCost(1, 0, 700, 200)
    log.background_bytes[0] = (100, 40)
    assert log.cost(0, ["r.io/big:1"], 100) == PullCost(1, 0, 760, 240)
    assert log.cost(1, ["r.io/big:1"], 101) == PullCost(1, 0, 0, 0)
    assert log.cost(2, ["docker.io/library/small", "r.io/big:1"], 115) == PullCost(2, 1, 5, 0)
    assert [split(0, end, log.spans_of(key)) for key, end in enumerate([100, 101, 115])] == [
        Phases(download=70, unpack=30),
        Phases(download=71, unpack=30),
        Phases(pull_queue=112, download=2, unpack=1),
    ]
