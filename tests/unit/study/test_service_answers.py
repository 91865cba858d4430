"""A service's figures, its finding and its timeline, from made-up runs."""

import pytest

from kwokfast.study.answer.page import render_page
from kwokfast.study.answer.results import summarise
from kwokfast.study.design.study import parse_study
from kwokfast.study.figures.service import ServiceRun
from kwokfast.study.figures.stretches import stretches, without
from kwokfast.study.run_record import EventRecord, PodRecord, Run, ServiceStep
from tests.support.studies import controller, study

# It is whole at 10, short from 100 to 160 and from 500 to 510, and overloaded from 90 to 130.
DAY = [(0, 0, 4, 3), (10, 4, 4, 3), (90, 4, 4, 6), (100, 3, 8, 6), (130, 6, 8, 6), (160, 8, 8, 6), (500, 7, 8, 6), (510, 8, 8, 6)]  # fmt: skip


def run(steps, end=10_000, **fields):
    history = [ServiceStep(at, count, wanted, count, load) for at, count, wanted, load in steps]
    pods = [PodRecord(workload="w", asked=0, created=0, ready=10, waited_until=10)]
    return Run(
        variant="baseline",
        seed=1,
        simulated_seconds=end,
        pods=pods,
        services={"w": history},
        **fields,
    )


@pytest.mark.parametrize(
    ("steps", "end", "figures"),
    [
        (DAY, 1000, (3, 60, 40)),
        (DAY[:7], 520, (3, 60, 40)),
        (DAY[:7], 1000, (3, None, 40)),
        (DAY[:4], 120, (3, None, 30)),
        (DAY[:2], 1000, (4, 0, 0)),
        (DAY[:1], 1000, (None, None, None)),
        ([(0, 0, 0, 0), (1, 0, 2, 0), (5, 2, 2, 0)], 9, (2, 0, None)),
    ],
)
def test_figures_count_from_when_it_was_first_whole(steps, end, figures):
    service = ServiceRun(run(steps, end), "w")
    assert (service.min_ready, service.time_to_recover, service.under_capacity) == figures


def test_a_pod_does_not_serve_in_the_holes():
    assert without(stretches([1, 5, 7]), [(0, 2), (3, 4), (8, 9), (20, 30)])[:4] == [
        (2, 3), (4, 5), (7, 8), (9, 20),
    ]  # fmt: skip


def test_the_page_leads_with_the_timeline(tmp_path):
    workload = {"name": "w", "manifest": [controller("Deployment", "secret", "r.io/a:1")]}
    event = {"at": "100s", "do": "fail", "nodes": "zone in (a)", "for": "1m"}
    fields = study(workloads=[workload | {"load": {"cpu": 3}}], events=[event])
    parsed = parse_study(fields, tmp_path, "s", "s")
    runs = [run(DAY, events=[EventRecord("fail", 100, 2, 160)])]
    results = summarise(parsed, runs, real_time=False)
    assert results.finding == (
        "In baseline, w is under capacity for 40 s and is down to 3 serving pods."
    )
    page = render_page(parsed, runs, results)
    assert page.index("<h2>What w goes through") == page.index("<h2>")
    assert page.count('<rect x="9.0" width="5.0"') == page.count('"mark" d="M10.0 ') == 3
    assert "the nodes zone in (a) fail" in page and "secret" not in page
