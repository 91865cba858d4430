"""A study's loads, events and autoscalers of pods are read as people write them, or refused."""

import pytest

from kwokfast.errors import ConfigError
from kwokfast.study.design.study import parse_study, read_study
from tests.support.studies import autoscaler, controller, study

WEB = controller("Deployment", "web", "r.io/a:1")
RISING = [(0, 8), (60, 24.5), (180, 0.5)]


def variant(folder, *objects, load=None, **fields):
    workload = {"name": "w", "manifest": [WEB, *objects]} | ({"load": load} if load else {})
    return parse_study(study(workloads=[workload], **fields), folder, "s", "s").variants[-1]


def load_of(folder, text, **fields):
    (folder / "load.csv").write_text(text)
    return variant(folder, load={"cpu": "load.csv"} | fields).workloads[0].load


@pytest.mark.parametrize(
    ("cpu", "steps"),
    [
        (8, [(0, 8)]),
        ("500m", [(0, 0.5)]),
        ({"3m": "500m", "0s": 8, "1m": 24.5, "2m": 24.5}, RISING),
    ],
)
def test_a_load_is_a_number_or_a_map_of_times(tmp_path, cpu, steps):
    assert variant(tmp_path, load={"cpu": cpu}).workloads[0].load == steps


def test_a_load_may_begin_at_a_bare_zero(tmp_path):
    (tmp_path / "s.yaml").write_text(
        "apiVersion: kwokfast.io/v1alpha1\nkind: Study\nnodes: [{count: 1}]\n"
        f"workloads: [{{name: w, manifest: [{WEB}], load: {{cpu: {{0: 8, 9h: 24}}}}}}]"
    )
    assert read_study(tmp_path / "s.yaml").variants[0].workloads[0].load == [(0, 8), (32400, 24)]


@pytest.mark.parametrize(
    "text",
    [
        '"Time","sum(rate(cpu{app=""web""}[5m]))"\n2026-03-02 09:00:00,8\n2026-03-02 09:01:00,24.5\n2026-03-02 09:03:00,0.5',
        '\ufeffsep=,\r\n"Time","web"\r\n1772442000000,8\r\n1772442060000,24.5\r\n1772442120000,\r\n1772442180000,5e-1\r\n',
        "Time;web\n2026-03-02T09:03:00Z;0,5\n2026-03-02T09:01:00Z;24,5\n2026-03-02T09:00:00Z;8\n",
        "time,cores\n00:00,8\n00:01,24.5\n00:03,500m\n",
        "cores\tseconds\nNaN\t0\n8\t30\n24.5\t60\n0.5\t180\n",
    ],
)  # fmt: skip
def test_a_csv_is_read_as_grafana_or_a_spreadsheet_saves_it(tmp_path, text):
    assert load_of(tmp_path, text) == RISING


def test_one_of_several_series_can_be_named(tmp_path):
    assert load_of(tmp_path, "Time,api,web\n0,1,2\n", column="web") == [(0, 2)]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Time,api,web\n0,1,2\n", "several series .'api', 'web'."),
        ("0,8\n60,24\n", "needs a header"),
        ("Time,web\n", "has no load"),
        ("Time,web\n0,8\n0,9\n", "both 8 and 9 cores at 0 s"),
        ("Time,web\n0,80%\n", "line 2: '80%' is not a number of cores"),
        ("Time,web\n0,1.2 K\n", "not a number of cores"),
        ("Time,web\n0,-1\n", "not a number of cores"),
        ('Time,web\n0,"1,200"\n', "may be 1200 or about 1"),
        ("Time,web\n02/03/2026 09:00,8\n", "neither seconds nor a time"),
        ("Time,web\n46083.375,8\n46083.5,9\n", "day numbers"),
        ("Time,web\n0,8\n2026-03-02 09:00:00,8\n", "some of its times are dates"),
        ("Time,web\n" + "0,1\n" * 20_001, "limit of 20,000 rows"),
    ],
    ids=range(12),
)
def test_a_csv_that_could_be_misread_is_refused(tmp_path, text, words):
    with pytest.raises(ConfigError, match=words):
        load_of(tmp_path, text)


@pytest.mark.parametrize(
    ("event", "words"),
    [
        ({"at": None}, r"events\[0\].at: say when"),
        ({"nodes": None}, "give a label selector"),
        ({"do": "explode"}, "explode"),
        ({"nodes": "a=b=c d"}, r"events\[0\].nodes"),
        ({"notice": "2m"}, "notice: it goes only with reclaim"),
        ({"atOnce": 2}, "atOnce: it goes only with drain"),
        ({"do": "reclaim", "for": "1h"}, "for: it goes only with fail and drain"),
        ({"share": 50}, "share"),
        ({"at": "2h"}, "the timeout is over before it has come"),
    ],
)
def test_a_bad_event_is_refused(tmp_path, event, words):
    with pytest.raises(ConfigError, match=words):
        variant(tmp_path, events=[{"at": "1m", "do": "fail", "nodes": "a=b"} | event], timeout="1h")


def test_events_are_all_named_or_none(tmp_path):
    event = {"at": "1m", "do": "drain", "nodes": ""}
    with pytest.raises(ConfigError, match="give all of them a name, or none"):
        variant(tmp_path, events=[event, event | {"name": "upgrade"}])


def test_a_sweep_varies_an_event_by_its_name(tmp_path):
    events = [{"name": "upgrade", "at": "1m", "do": "drain", "nodes": ""}]
    (event,) = variant(tmp_path, events=events, sweep={"events.upgrade.atOnce": [1, 3]}).events
    assert (event.at, event.action, event.at_once) == (60, "drain", 3)


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({"metrics": [{"type": "External"}]}, "web asks for a metric of the type External"),
        ({"metrics": [{"type": "Resource", "resource": {"name": "gpu"}}]}, "the resource gpu"),
        ({"scaleTargetRef": {"kind": "Deployment", "name": "wbe"}}, "wbe, which no workload has"),
    ],
)
def test_an_autoscaler_that_could_never_work_is_refused_by_name(tmp_path, spec, words):
    with pytest.raises(ConfigError, match=words):
        variant(tmp_path, autoscaler("web", 60, **spec))


@pytest.mark.parametrize(
    ("workloads", "words"),
    [
        ([{"pods": 1, "image": "r.io/a:1"}], "load: it goes only with manifest"),
        ([{"manifest": [controller("Job", "j", "r.io/a:1")]}], "needs a manifest with a Deploy"),
        ([{"manifest": [WEB]}] * 2, "w0 and w1 are one service"),
    ],
)
def test_a_load_needs_a_service_of_its_own(tmp_path, workloads, words):
    loaded = [it | {"name": f"w{n}", "load": {"cpu": 1}} for n, it in enumerate(workloads)]
    with pytest.raises(ConfigError, match=words):
        parse_study(study(workloads=loaded), tmp_path, "s", "s")
